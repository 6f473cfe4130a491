//! What a run does to its cluster. Every fault ends by itself.

use orlop_node::pb;
use orlop_types::PINNED_MAP;
use rand::Rng as _;
use rand::seq::{IndexedMutRandom, SliceRandom};

use crate::cluster::Cluster;
use crate::drive::Drive;
use crate::machine::Machine;
use crate::run::Run;
use crate::time::{MS, SECOND};

/// One fault, at random.
pub(crate) fn inject(run: &mut Run) -> Result<(), String> {
    let (nodes, rng) = (run.nodes(), &mut run.cluster.rng);
    let (a, b, volume) = (rng.random_range(nodes.clone()), rng.random_range(nodes), run.writable());
    match run.cluster.rng.random_range(0..39) {
        0..3 => run.crash(a),
        3 => [a, b].into_iter().for_each(|node| run.crash(node)),
        4 => run.crash_all(),
        5 => {
            // Again during the recovery or the takeover.
            run.crash(a);
            run.cluster.start(a);
            let time = run.cluster.rng.random_range(0..30 * run.plan.shape.drive_delay);
            run.pause(time)?;
            run.crash(b);
        }
        6 | 7 => run.cluster.cut(a, b, 20 * MS),
        8..11 => {
            let end = run.end_of_fault();
            run.cluster.freeze(a, end);
        }
        11..15 => partition(run, a, b),
        15 => run.cluster.network.loss = (run.cluster.rng.random_range(0.0..=0.3), run.end_of_fault()),
        16 => run.cluster.machines[a].drives_hang_until = run.end_of_fault(),
        17 => {
            if let Some(engine) = run.cluster.engine(a) {
                engine.begin_stopping();
                run.cluster.machines[a].stop_by = Some(run.cluster.now + 5 * SECOND);
            }
        }
        18 => run.api().down_until = run.end_of_fault(),
        19 => run.api().agents[a].down_until = run.end_of_fault(),
        20 => detach(run, volume),
        30 => {
            // The old host's writes are then on some copies and not on others.
            run.stall(a, b);
            for _ in 0..8 {
                run.hosts.issue_random(&mut run.cluster, &run.plan);
            }
            detach(run, volume);
        }
        31 | 32 if !run.plan.may_fill => move_primaries_and_back(run, a, b),
        36 if !run.plan.may_fill => delay_writes_past_a_round_trip_of_primaries(run, volume)?,
        37 if !run.plan.may_fill && a != b => strand_a_copy_and_a_gateway(run, volume, a, b)?,
        21 | 22 => {
            let (delay, writer) = (run.end_of_fault() - run.cluster.now, writer(run));
            run.hosts.drop_path(&mut run.cluster, (volume, writer), delay);
        }
        23 | 24 if !run.plan.may_fill => replan(run),
        26 | 29 if run.plan.may_lose_nodes && (a > 0 || run.plan.other_map != Some(PINNED_MAP)) => {
            lose_data(run, a)?
        }
        28 => restore_api(run)?,
        38 if !run.plan.may_fill => enlarge_a_drive(run, a)?,
        33 => {
            let size = run.api().catalog.volumes[0].size_bytes;
            run.grow((size << 6).min(run.template.size_bytes));
        }
        25 | 27 | 34 if run.plan.spare_drive && run.cluster.rng.random() => drain(run),
        27 | 34 if run.cluster.rng.random_ratio(1, 3) => move_log(run, a),
        25 => take_images(run),
        27 => run.pause(3 * SECOND / 2)?,
        _ if run.plan.noise => make_noise(run),
        _ => {}
    }
    Ok(())
}

/// Now and then the node loses power before the drive's labels are all written.
fn enlarge_a_drive(run: &mut Run, node: usize) -> Result<(), String> {
    let (machine, rng) = (&mut run.cluster.machines[node], &mut run.cluster.rng);
    let drive = rng.random_range(0..machine.drives.len());
    machine.enlarge(drive, machine.drives[drive].1.medium.len() + rng.random_range(1..64) * 4096);
    if rng.random() {
        let time = rng.random_range(0..100 * MS);
        run.pause(time)?;
        run.crash(node);
    }
    Ok(())
}

/// Orders each node to drain its spare drive, or takes that back. One that is out of the store is wiped and added.
fn drain(run: &mut Run) {
    for node in run.nodes() {
        let spare = run.cluster.machines[node].drives.len() - 1;
        let (path, undo) = (run.cluster.machines[node].path_of(spare), run.cluster.rng.random_ratio(1, 5));
        let Some(engine) = run.cluster.engine(node) else { continue };
        if !engine.status().drives.iter().any(|drive| drive.in_use && drive.path == path) {
            let machine = &mut run.cluster.machines[node];
            machine.drives[spare].1.medium.fill(0);
            // It is refused when the store has had too many.
            let _ = machine.plug(spare, &run.plan.shape);
        } else if engine.drain(if undo { "" } else { &path }).is_ok() {
            run.cluster.coverage.add(if undo { "drains taken back" } else { "drains begun" }, 1);
        }
    }
}

/// To a drive that may be larger or smaller.
fn move_log(run: &mut Run, node: usize) {
    let size = run.plan.shape.log_end() + run.cluster.rng.random_range(56..256) * 4096;
    if run.cluster.engine(node).is_some() && run.cluster.machines[node].drives.len() < 8 {
        run.images.remove(&node);
        // It is refused while the log is moving.
        let _ = run.cluster.machines[node]
            .plug_cache(Drive::new(size, 512, run.plan.shape.sabotage), &run.plan.shape);
    }
}

fn writer(run: &mut Run) -> usize {
    usize::from(run.plan.writers > 1 && run.cluster.rng.random())
}

fn detach(run: &mut Run, volume: usize) {
    let writer = writer(run);
    let volume = &mut run.api().catalog.volumes[volume];
    volume.revision += 1;
    volume.attach_epoch += 1;
    volume.attachments[1 + writer].epoch = volume.attach_epoch;
}

/// A write in the stalled link may reach its primary after that has lost the shard and got it back.
fn move_primaries_and_back(run: &mut Run, from: usize, to: usize) {
    run.stall(from, to);
    run.api().reverse_homes();
    run.move_back_at = Some(run.cluster.now + 2 * SECOND / 3);
}

/// Writes stay in the link to their primary while another takes them and later ones, and gives the shard back.
fn delay_writes_past_a_round_trip_of_primaries(run: &mut Run, volume: usize) -> Result<(), String> {
    let Some(gateway) = run.hosts.gateway(&mut run.cluster, volume) else { return Ok(()) };
    let pb::Catalog { plans, peers, .. } = &run.api().catalog;
    // Neither of the two primaries may be the gateway's node.
    let primary = plans[0].shards.iter().find_map(|homes| match homes.stores[..] {
        [first, .., last] if ![first, last].contains(&peers[gateway].store) => {
            peers.iter().position(|peer| peer.store == first)
        }
        _ => None,
    });
    let Some(primary) = primary else { return Ok(()) };
    let (began, version) = (run.cluster.now, run.api().map().version);
    run.cluster.network.blocked.insert((gateway, primary), began + 2 * SECOND);
    run.calm_at = run.calm_at.max(began + 4 * SECOND);
    (0..2).for_each(|_| run.hosts.write_each_stripe(&mut run.cluster, volume));

    // The primary's agent has the API to itself, so that the shards move before anyone is evicted.
    for node in run.nodes().filter(|&node| node != primary) {
        run.api().agents[node].down_until = began + SECOND;
    }
    run.api().reverse_homes();
    while run.api().map().version == version && run.cluster.now < began + SECOND {
        run.pause(20 * MS)?;
    }
    // From here on, those two would evict each other.
    [gateway, primary].into_iter().for_each(|node| run.api().agents[node].down_until = began + 4 * SECOND);
    run.api().reverse_homes();
    run.pause(began + 3 * SECOND + SECOND / 2 - run.cluster.now)?;
    run.hosts.read_each_stripe(&mut run.cluster, volume, gateway);
    run.cluster.coverage.add("writes delayed while their primary changed", 1);
    Ok(())
}

/// Two nodes are cut off together, and miss writes. One then reaches the others, but cannot store their map. So it
/// asks for leases under its old one, by which the other node still sends it reads.
fn strand_a_copy_and_a_gateway(
    run: &mut Run,
    volume: usize,
    copy: usize,
    gateway: usize,
) -> Result<(), String> {
    let others: Vec<usize> = run.nodes().filter(|node| ![copy, gateway].contains(node)).collect();
    if others.len() < 2 {
        return Ok(());
    }
    let evicted_by = run.cluster.now + 3 * SECOND;
    let (linked_at, end) = (evicted_by + SECOND / 2, evicted_by + 2 * SECOND);
    for (node, until) in [(copy, linked_at), (gateway, end)] {
        run.api().agents[node].down_until = end;
        for &other in &others {
            run.cluster.cut(node, other, 20 * MS);
            run.cluster.network.blocked.extend([((node, other), until), ((other, node), until)]);
        }
    }
    run.calm_at = run.calm_at.max(end);
    run.pause(evicted_by - run.cluster.now)?;
    run.hosts.write_each_stripe(&mut run.cluster, volume);
    run.cluster.machines[copy].drives_hang_until = end;
    run.pause(SECOND)?;
    run.hosts.read_each_stripe(&mut run.cluster, volume, gateway);
    run.cluster.coverage.add("copies stranded with a gateway", 1);
    Ok(())
}

/// Between two nodes or around one, in one direction or both.
fn partition(run: &mut Run, a: usize, b: usize) {
    let (end, nodes, rng) = (run.end_of_fault(), run.nodes(), &mut run.cluster.rng);
    let (others, directions) = (if rng.random() { nodes } else { b..b + 1 }, rng.random_range(1..=4));
    for other in others {
        let pairs = [(directions != 1, (a, other)), (directions != 2, (other, a))];
        run.cluster
            .network
            .blocked
            .extend(pairs.into_iter().filter(|(cut, _)| *cut).map(|(_, pair)| (pair, end)));
    }
    if run.cluster.rng.random() {
        run.api().agents[a].down_until = end;
    }
    run.cluster.coverage.add("partitions", 1);
}

fn replan(run: &mut Run) {
    let mut stores: Vec<u64> = run.api().catalog.peers.iter().map(|peer| peer.store).collect();
    stores.shuffle(&mut run.cluster.rng);
    stores.truncate(run.cluster.rng.random_range(run.plan.copies..=stores.len()));
    run.api().replan(&stores);
}

fn take_images(run: &mut Run) {
    let machines = run.cluster.machines.iter().enumerate();
    for (node, machine) in machines.filter(|(_, machine)| run.plan.may_lose_nodes && !machine.is_damaged) {
        run.images.insert(node, machine.image());
    }
}

/// Takes some or all of a node's data, once every shard has another whole copy.
fn lose_data(run: &mut Run, node: usize) -> Result<(), String> {
    run.heal()?;
    run.crash(node);
    let Cluster { machines, rng, coverage, .. } = &mut run.cluster;
    let Machine { drives, is_damaged, .. } = &mut machines[node];
    let what = match (run.images.remove(&node), rng.random_range(0..4)) {
        (Some(image), _) => {
            machines[node].put_back(image);
            "old images put back"
        }
        (None, 0) if drives[0].0 == pb::Role::Cache => {
            let log = &mut drives[0].1.medium[run.plan.shape.log_end()..];
            for _ in 0..8 {
                let at = rng.random_range(0..log.len() - 600);
                rng.fill(&mut log[at..at + 600]);
            }
            *is_damaged = true;
            "logs damaged"
        }
        (None, 1 | 2) if drives.len() > 1 => {
            drives.choose_mut(rng).expect("it has drives").1.medium.fill(0);
            *is_damaged = true;
            "drives replaced"
        }
        _ => {
            machines[node].wipe();
            "nodes wiped"
        }
    };
    coverage.add(what, 1);
    Ok(())
}

/// The API goes back to an earlier map, while the engines that run agree on the latest.
fn restore_api(run: &mut Run) -> Result<(), String> {
    let (now, Cluster { api: Some(api), machines, rng, .. }) = (run.cluster.now, &mut run.cluster) else {
        unreachable!("a run has an API")
    };
    let mut running = machines.iter().zip(&api.agents).filter(|(machine, _)| machine.engine.is_some());
    if api.down_until <= now
        && running
            .clone()
            .all(|(machine, _)| api.catalog.maps.iter().all(|map| machine.catalog.maps.contains(map)))
        && running.any(|(machine, agent)| machine.serves() && agent.down_until <= now)
    {
        api.restore(rng.random_range(0..api.history.len()));
        run.pause(200 * MS)?;
    }
    Ok(())
}

/// Always on the same drive, which leaves its mirror and the other nodes whole.
fn make_noise(run: &mut Run) {
    let log_end = run.plan.shape.log_end();
    let (role, drive) = run.cluster.machines[0].drives.last_mut().expect("it has drives");
    assert_eq!(*role, pb::Role::Capacity);
    for _ in 0..8 {
        let at = run.cluster.rng.random_range(log_end..drive.medium.len() - 600);
        run.cluster.rng.fill(&mut drive.medium[at..at + 600]);
    }
}
