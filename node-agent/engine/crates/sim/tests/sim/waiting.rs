//! I/O that has to wait must not hold up I/O that need not.

use orlop_node::{Action, HostIo, HostOp, pb};
use orlop_sim::{Cluster, SECOND, Shape};

use crate::rig::{MIB, Rig, VOLUME, shape, shard_of, unique, volume};

fn step_until(rig: &mut Rig, holds: impl Fn(&Rig) -> bool) {
    let deadline = rig.cluster.now + 10 * SECOND;
    while !holds(rig) {
        assert!(rig.cluster.now < deadline);
        rig.cluster.step(deadline);
    }
}

/// Submits a MiB to each of 32 stripes, which is far more than the gateway's window. Returns how many end.
fn flood(rig: &mut Rig, volume: u64, op: impl Fn() -> HostOp) -> usize {
    for stripe in 0..32 {
        rig.cluster.submit(
            0,
            HostIo { tag: rig.cluster.now + stripe, volume, attach_epoch: 1, offset: stripe << 20, op: op() },
        );
    }
    rig.cluster.run_for(SECOND);
    rig.cluster.done.drain(..).count()
}

#[test]
fn a_volume_reaches_the_nodes_whose_agents_are_down() {
    let mut rig = Rig::new(shape(3));
    let new = pb::Catalog { volumes: vec![pb::Volume { id: 2000, ..volume(3) }], ..Default::default() };
    rig.cluster.engine(0).unwrap().apply(new).unwrap();
    step_until(&mut rig, |rig| rig.status(0).volumes.len() == 2);
    assert_eq!(flood(&mut rig, 2000, || HostOp::Write { data: unique(0..256, 0) }), 32);
    rig.settle();
    assert_eq!(rig.status(2).volumes[1].mapped_bytes, 32 << 20);
}

#[test]
fn io_that_waits_for_a_dead_node_holds_up_none_that_need_not() {
    let mut rig = Rig::new(shape(4));
    let (dead, map) =
        (rig.cluster.machines[3].store.unwrap().0, rig.cluster.machines[0].catalog.maps[0].clone());
    let shard = |stripe| &map.shards[shard_of(stripe)];
    let block = 256 * (100..).find(|&stripe| !shard(stripe).in_sync.contains(&dead)).unwrap();
    rig.write(0, block, unique(0..256, 0)).unwrap();
    rig.cluster.crash(3);
    rig.cluster.run_for(2 * SECOND);
    assert!(flood(&mut rig, VOLUME, || HostOp::Read { len: 1 << 20 }) < 16);
    assert!(flood(&mut rig, VOLUME, || HostOp::Write { data: unique(0..256, 0) }) < 16);
    assert!(rig.read(0, block..block + 256).unwrap() == unique(0..256, 0));
}

#[test]
fn writes_are_destaged_past_a_long_trim_which_survives_a_restart() {
    let mut rig = Rig::new(shape(1));
    (0..256).for_each(|n| rig.write(0, n * 1024, unique(0..1024, 0)).unwrap());
    rig.settle();
    let mapped = |rig: &Rig| rig.status(0).volumes[0].mapped_bytes;
    rig.cluster.submit(
        0,
        HostIo { tag: 0, volume: VOLUME, attach_epoch: 1, offset: 0, op: HostOp::Zero { len: 64 << 40 } },
    );
    let op = HostOp::Write { data: unique(0..1, 1) };
    rig.cluster.submit(0, HostIo { tag: 1, volume: VOLUME, attach_epoch: 1, offset: 4096 * 200_000, op });
    step_until(&mut rig, |rig| rig.cluster.done.len() == 2);
    rig.cluster.engine(0).unwrap().destage();
    // The new block reaches the store while most of the old ones are still mapped.
    step_until(&mut rig, |rig| rig.pool(0).stored_bytes > 1024 * (4096 + 20));
    assert!(mapped(&rig) > 1 << 29, "{}", mapped(&rig));
    step_until(&mut rig, |rig| mapped(rig) < 1 << 29);
    rig.cluster.done.clear();
    rig.restart(0).unwrap();
    rig.settle();
    assert_eq!(mapped(&rig), 4096);
    assert!(rig.read(0, 199_999..200_001).unwrap() == [vec![0; 4096], unique(0..1, 1)].concat());
}

#[test]
fn writes_to_shards_with_too_few_copies_hold_up_no_others() {
    let mut rig = Rig::new(shape(5));
    rig.start_api();
    [3, 4].into_iter().for_each(|node| rig.cluster.crash(node));
    rig.cluster.run_for(5 * SECOND);
    let map = rig.cluster.machines[0].catalog.maps[0].clone();
    let shard = |stripe| &map.shards[shard_of(stripe)];
    assert!(flood(&mut rig, VOLUME, || HostOp::Write { data: unique(0..256, 0) }) < 28);
    let block = 256 * (100..).find(|&stripe| shard(stripe).in_sync.len() > 1).unwrap();
    rig.write(0, block, unique(0..256, 0)).unwrap();
}

#[test]
fn more_trims_than_can_be_swept_wait_outside_the_dirty_data() {
    let mut rig = Rig::new(shape(1));
    (0..256).for_each(|n| rig.write(0, n * 1024, unique(0..1024, 0)).unwrap());
    rig.settle();
    // A record for each stripe, which is twice what this pool sweeps at once.
    for stripe in 0..1024 {
        let op = HostOp::Zero { len: 1 << 20 };
        rig.cluster
            .submit(0, HostIo { tag: stripe, volume: VOLUME, attach_epoch: 1, offset: stripe << 20, op });
    }
    step_until(&mut rig, |rig| rig.cluster.done.len() == 1024);
    assert!(rig.status(0).volumes[0].mapped_bytes < 512 << 20);
}

#[test]
fn a_full_pool_that_keeps_a_shard_under_min_copies_is_reported_and_can_be_got_out_of() {
    let mut cluster = Cluster::new(1, Shape { capacity: vec![256 * MIB], ..shape(2) });
    cluster.machines[1].drives[1].1.medium.truncate(128 * MIB);
    let mut rig = Rig::start(2, cluster);
    rig.start_api();
    rig.cluster.crash(1);
    for first in (0..140).map(|stripe| stripe * 256) {
        rig.write(0, first, unique(first..first + 256, 0)).unwrap();
    }
    let set_min_copies = |rig: &mut Rig, copies| {
        let plan = &mut rig.cluster.api.as_mut().unwrap().catalog.plans[0];
        (plan.min_copies, plan.version) = (copies, plan.version + 1);
    };
    set_min_copies(&mut rig, 2);
    rig.cluster.start(1);
    rig.cluster.run_for(30 * SECOND);
    assert!(rig.pool(1).full && rig.status(1).maps[0].resyncing > 0);

    let map = rig.cluster.api.as_ref().unwrap().map();
    let copies = |stripe| map.shards[shard_of(stripe)].in_sync.len();
    let offset = (0..140).find(|&stripe| copies(stripe) == 1).unwrap() << 20;
    rig.cluster.submit(
        0,
        HostIo { tag: 0, volume: VOLUME, attach_epoch: 1, offset, op: HostOp::Zero { len: 4096 } },
    );
    rig.cluster.run_for(10 * SECOND);
    assert_eq!(rig.cluster.done, []);
    set_min_copies(&mut rig, 1);
    rig.cluster.run_for(SECOND);
    assert_eq!(std::mem::take(&mut rig.cluster.done), [(0, Ok(Vec::new()))]);
    assert_eq!(rig.run(0, [(0, HostOp::Zero { len: 140 << 20 })]), [Ok(Vec::new())]);
    rig.cluster.run_for(30 * SECOND);
    assert!(rig.cluster.api.as_ref().unwrap().follows_plan());
}

#[test]
fn destage_waits_for_a_hosts_answers_but_not_for_ever() {
    let mut rig = Rig::new(shape(1));
    rig.write(0, 0, unique(0..8, 0)).unwrap();
    let engine = rig.cluster.engine(0).unwrap();
    engine.destage();
    let backlogs: Vec<u64> = (0..8)
        .map(|tag| {
            let op = HostOp::Read { len: 4096 };
            engine.submit(HostIo { tag, volume: VOLUME, attach_epoch: 1, offset: 1 << 30, op });
            let mut actions = Vec::new();
            engine.poll(&mut actions);
            assert!(actions.iter().any(|action| matches!(action, Action::Done { result: Ok(_), .. })));
            engine.status().backlog_bytes
        })
        .collect();
    assert!(backlogs[0] > 0 && backlogs[7] == 0, "{backlogs:?}");
}
