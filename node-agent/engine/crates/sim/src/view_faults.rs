//! Faults against the snapshot barrier's two agreements. Each needs a set-up that chance hardly ever makes.

use orlop_node::pb;
use orlop_types::PINNED_MAP;
use rand::Rng as _;

use crate::api::is_pinned;
use crate::hosts::Stage;
use crate::plan::MAX_VIEWS;
use crate::run::Run;
use crate::time::{MS, SECOND};
use crate::views::{cut, deafen, restore};

pub(crate) fn inject(run: &mut Run) -> Result<(), String> {
    let is_shared =
        |volume: &pb::Volume, stage: &Stage| !is_pinned(volume) && !volume.snapshot && *stage == Stage::Ready;
    let Some(volume) = run.choose(is_shared) else { return Ok(()) };
    if (run.api().catalog.volumes[volume].map as usize) < run.plan.shape.nodes {
        write_on_both_sides_of_a_barrier(run, volume)?;
    }
    let node = run.cluster.rng.random_range(run.nodes());
    if run.plan.may_lose_nodes && (node > 0 || run.plan.other_map != Some(PINNED_MAP)) {
        delete_a_snapshot_whose_clone_is_forgotten(run, volume, node)?;
    }
    Ok(())
}

/// Makes room for `count` more views beside this volume, and waits until nothing is under way.
fn prepare(run: &mut Run, volume: usize, count: usize) -> Result<(), String> {
    let volumes = run.api().catalog.volumes.iter().enumerate();
    let others: Vec<usize> =
        volumes.filter(|(n, one)| *n != volume && !one.deleted).map(|(n, _)| n).collect();
    others.into_iter().skip(MAX_VIEWS - 1 - count).for_each(|n| run.delete(n));
    run.heal()?;
    settle(run)
}

fn settle(run: &mut Run) -> Result<(), String> {
    run.run_until("every order and I/O ended", |run| {
        let is_ordered = run.hosts.volumes.iter().any(|volume| matches!(volume.stage, Stage::Ordered { .. }));
        !is_ordered && run.hosts.in_flight() == 0 && run.hosts.have_paths()
    })
}

/// The view that was ordered last, once it is taken. It is `None` if it came late.
fn await_last_view(run: &mut Run) -> Result<Option<usize>, String> {
    settle(run)?;
    Ok(Some(run.hosts.volumes.len() - 1).filter(|&n| run.hosts.volumes[n].stage == Stage::Ready))
}

/// Two volumes are cut as a group, and the second one's gateway hears no other node. The others halt, and get writes
/// to shards of which it has no copy. After that it orders writes of its own, still in the old generation.
fn write_on_both_sides_of_a_barrier(run: &mut Run, first: usize) -> Result<(), String> {
    prepare(run, first, 3)?;
    cut(run, &[first], false);
    let Some(second) = await_last_view(run)? else { return Ok(()) };
    let gateway = |run: &mut Run, volume| run.hosts.gateway(&mut run.cluster, volume);
    if gateway(run, first) == gateway(run, second) {
        run.hosts.drop_path(&mut run.cluster, (second, 0), 0);
        settle(run)?;
    }
    let Some(deaf) = gateway(run, second) else { return Ok(()) };

    let hidden = run.api().agents[deaf].unseen.len();
    cut(run, &[first, second], true);
    run.api().agents[deaf].unseen.truncate(hidden);
    deafen(run, deaf);
    run.pause(250 * MS)?;
    run.hosts.write_each_stripe(&mut run.cluster, first);
    run.pause(50 * MS)?;
    run.hosts.write_each_stripe(&mut run.cluster, second);
    run.cluster.coverage.add("writes on both sides of a barrier", 1);
    settle(run)
}

/// A node goes back to an image from before a snapshot was restored, and its agent has it delete that snapshot before
/// a peer can tell it of the clone. It has missed no write, so its copies stay in sync and answer the clone's reads.
fn delete_a_snapshot_whose_clone_is_forgotten(
    run: &mut Run,
    volume: usize,
    node: usize,
) -> Result<(), String> {
    prepare(run, volume, 2)?;
    run.hosts.write_each_stripe(&mut run.cluster, volume);
    settle(run)?;
    cut(run, &[volume], true);
    let Some(snapshot) = await_last_view(run)? else { return Ok(()) };
    // Now only the snapshot reads the first writes.
    run.hosts.write_each_stripe(&mut run.cluster, volume);
    settle(run)?;
    if let Some(engine) = run.cluster.engine(node) {
        engine.destage();
    }
    run.pause(300 * MS)?;
    let image = run.cluster.machines[node].image();
    restore(run, snapshot);
    let Some(clone) = await_last_view(run)? else { return Ok(()) };

    run.heal()?;
    run.cluster.crash(node);
    run.cluster.machines[node].put_back(image);
    let (linked_at, end) = (run.cluster.now + 2 * SECOND / 3, run.cluster.now + 2 * SECOND);
    for other in run.nodes().filter(|&other| other != node) {
        // Without its agent, it evicts no one.
        run.api().agents[other].down_until = end;
        run.cluster.network.blocked.insert((other, node), linked_at);
    }
    run.calm_at = run.calm_at.max(end);
    run.delete(snapshot);
    run.cluster.start(node);
    run.pause(end - run.cluster.now)?;
    run.hosts.read_volume(&mut run.cluster, clone, node);
    run.cluster.coverage.add("snapshots deleted on a node that had forgotten their clone", 1);
    Ok(())
}
