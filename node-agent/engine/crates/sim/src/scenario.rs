//! One seed's run: I/O under faults, then healing and a check of every copy, and last that all space returns.

use orlop_node::pb;
use rand::Rng as _;

use crate::changes::check_changes;
use crate::coverage::Coverage;
use crate::drive::Sabotage;
use crate::hosts::{Stage, Volume};
use crate::plan::Plan;
use crate::run::Run;
use crate::time::{MS, SECOND};
use crate::views::change_views;
use crate::{faults, view_faults};

/// Runs one seed, and says which promise it broke. A panic in the engine counts too.
pub fn run(seed: u64, sabotage: Option<Sabotage>) -> Result<Coverage, String> {
    std::panic::catch_unwind(|| run_phases(seed, sabotage))
        .unwrap_or_else(|_| Err("the engine panicked".into()))
}

fn run_phases(seed: u64, sabotage: Option<Sabotage>) -> Result<Coverage, String> {
    let mut run = Run::new(seed, Plan::new(seed, sabotage))?;
    stress(&mut run)?;
    verify(&mut run)?;
    check_changes(&mut run)?;
    scrub(&mut run)?;
    run.crash_all();
    verify(&mut run)?;
    delete_volumes(&mut run)?;
    run.crash_all();
    run.cluster.coverage.add("runs with two to five nodes", u64::from(run.plan.shape.nodes > 1));
    Ok(run.cluster.coverage)
}

fn stress(run: &mut Run) -> Result<(), String> {
    run.cluster.corrupt_reads = if run.plan.noise { run.cluster.rng.random_range(0.0..=0.1) } else { 0.0 };
    for io in 0..run.plan.ios {
        run.run_until("an I/O ended", |run| run.hosts.writing() < run.plan.depth)?;
        run.hosts.issue_random(&mut run.cluster, &run.plan);
        // Slowly while there is a fault, so that I/O goes on through all of its phases.
        let is_slow = run.cluster.now < run.calm_at + 3 * SECOND && run.cluster.rng.random_ratio(1, 4);
        let pause = run
            .cluster
            .rng
            .random_range(1..=if is_slow { run.plan.slow_gap } else { run.plan.shape.drive_delay });
        run.pause(pause)?;
        if run.cluster.rng.random_ratio(1, run.plan.fault_gap) {
            faults::inject(run)?;
        }
        if run.plan.view_gap.is_some_and(|gap| run.cluster.rng.random_ratio(1, gap)) {
            change_views(run);
        }
        if run.plan.view_faults_at == Some(io) {
            view_faults::inject(run)?;
        }
    }
    Ok(())
}

/// Reads everything through every node, which reads its own copy where it has one.
fn verify(run: &mut Run) -> Result<(), String> {
    run.run_until("the I/O ended", |run| run.hosts.in_flight() == 0)?;
    run.grow(run.template.size_bytes);
    make_room(run)?;
    let is_ordered = |volume: &Volume| matches!(volume.stage, Stage::Ordered { .. });
    run.run_until("every cut was taken", |run| !run.hosts.volumes.iter().any(is_ordered))?;
    run.run_until("the cluster healed", |run| run.is_healed() && run.hosts.have_paths())?;
    run.run_until("every write that was sent had its answer", |run| {
        run.cluster.machines.iter().flat_map(|machine| &machine.engine).all(|one| one.unanswered_puts() == 0)
    })?;
    for node in run.nodes() {
        run.hosts.read_everything(&mut run.cluster, node);
        run.run_until("everything was read", |run| run.hosts.in_flight() == 0)?;
    }
    Ok(())
}

/// A copy whose pool is full cannot catch up, so its administrator frees some space.
fn make_room(run: &mut Run) -> Result<(), String> {
    let deadline = run.cluster.now.max(run.calm_at) + 60 * SECOND;
    run.run_until("a minute passed", |run| {
        !run.plan.may_fill || run.is_healed() || run.cluster.now > deadline
    })?;
    if run.cluster.now > deadline {
        let kept = run.writable();
        (0..run.hosts.volumes.len()).filter(|&n| n != kept).for_each(|n| run.delete(n));
        run.run_until("a path served", |run| run.hosts.have_paths())?;
        run.hosts.trim_everything(&mut run.cluster);
        run.run_until("the trim ended", |run| run.hosts.in_flight() == 0)?;
        run.cluster.coverage.add("pools emptied for a resync", 1);
    }
    Ok(())
}

/// Every copy must equal its primary's, and one scrub must leave the next nothing to find.
fn scrub(run: &mut Run) -> Result<(), String> {
    (run.plan.scrub_gap, run.cluster.corrupt_reads) = (None, 0.0);
    let mut found = Vec::new();
    for _ in 0..1 + usize::from(run.plan.noise) {
        let number = run.cluster.now + 1;
        run.api().scrub.number = number;
        let has_ended =
            |status: pb::Status| status.scrub.is_some_and(|s| (s.number, s.percent) == (number, 100));
        run.run_until("the scrub ended", |run| {
            run.nodes().all(|node| run.cluster.status(node).is_some_and(has_ended))
        })?;
        run.pause(200 * MS)?;
        found.extend(run.cluster.status(0).and_then(|status| status.pool).map(|pool| pool.damaged_blocks));
    }
    let volumes = run.cluster.status(0).map(|status| status.volumes).unwrap_or_default();
    if found.first() != found.last() && volumes.iter().all(|volume| volume.lost_blocks.is_none()) {
        return Err(format!("a second scrub found damage again: {found:?}"));
    }
    Ok(())
}

fn delete_volumes(run: &mut Run) -> Result<(), String> {
    (0..run.hosts.volumes.len()).for_each(|n| run.delete(n));
    run.pause(100 * MS)?;
    run.crash(0);
    let is_purged = |run: &Run, node| {
        let volumes = run.cluster.status(node).map(|status| status.volumes).unwrap_or_default();
        volumes.len() == run.hosts.volumes.iter().filter(|volume| volume.is_served_by(node)).count()
            && volumes.iter().all(|volume| volume.purged)
    };
    run.run_until("the volumes were purged", |run| run.nodes().all(|node| is_purged(run, node)))?;
    let pools: Vec<_> = run.nodes().filter_map(|node| run.cluster.status(node)?.pool).collect();
    match pools.iter().find(|pool| pool.stored_bytes > 0) {
        Some(pool) => {
            Err(run.describe(&format!("{} bytes are stored with no volume left", pool.stored_bytes)))
        }
        None => Ok(()),
    }
}
