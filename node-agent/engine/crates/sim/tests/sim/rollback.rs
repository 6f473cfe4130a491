//! The order to go on from an older copy when every in-sync one is lost.

use orlop_node::{HostIo, HostOp, IoError, pb};
use orlop_sim::{Cluster, MS, SECOND};

use crate::rig::{Rig, VOLUME, shape, shard_of, snapshot, unique, volume};

/// One block in each of so many stripes reaches most shards.
const STRIPES: u64 = 400;

impl Rig {
    fn write_stripes(&mut self, node: usize, version: u64) {
        let writes = (0..STRIPES).map(|n| (n * 256, HostOp::Write { data: unique(n..n + 1, version) }));
        assert!(self.run(node, writes).iter().all(Result::is_ok));
    }

    /// Each stripe's version, or `None` for zeros.
    fn versions(&mut self, node: usize) -> Vec<Option<u64>> {
        let blocks = self.run(node, (0..STRIPES).map(|n| (n * 256, HostOp::Read { len: 4096 })));
        let version = |(n, block): (u64, Vec<u8>)| {
            let version = (0..10).find(|&version| block == unique(n..n + 1, version));
            assert!(version.is_some() || orlop_types::is_zero(&block));
            version
        };
        (0..).zip(blocks.into_iter().map(Result::unwrap)).map(version).collect()
    }

    #[track_caller]
    fn expect(&mut self, node: usize, version: u64) {
        assert_eq!(self.versions(node), [Some(version); STRIPES as usize]);
    }

    /// As the operator gives it, for the shards that have no copy on these nodes.
    fn order_rollback(&mut self, survivors: &[usize]) {
        let survivors: Vec<u64> = survivors.iter().map(|&node| self.store(node)).collect();
        let pb::Catalog { maps, plans, .. } = &mut self.api().catalog;
        let epoch = |shard: &pb::Shard| {
            if shard.in_sync.iter().any(|store| survivors.contains(store)) { 0 } else { shard.epoch }
        };
        plans[0].rollback =
            Some(pb::Rollback { epochs: maps[0].shards.iter().map(epoch).collect(), survivors });
        (plans[0].version, plans[0].min_copies) = (plans[0].version + 1, 1);
    }

    /// Gives the volume a new attachment in place of its old one.
    fn reattach(&mut self) {
        self.attach_epoch += 1;
        let (epoch, volume) = (self.attach_epoch, &mut self.api().catalog.volumes[0]);
        (volume.revision, volume.attach_epoch, volume.attachments[0].epoch) = (epoch, epoch, epoch);
        self.cluster.run_for(SECOND / 4);
    }

    #[track_caller]
    fn expect_errors(&mut self, node: usize) {
        let reads = (0..STRIPES).map(|n| (n * 256, HostOp::Read { len: 4096 }));
        let writes = (0..STRIPES).map(|n| (n * 256, HostOp::Write { data: unique(n..n + 1, 9) }));
        assert!(self.run(node, reads.chain(writes)).iter().all(|result| *result == Err(IoError::Invalid)));
    }

    fn roll_back(&mut self, survivors: &[usize]) {
        self.roll_back_under_the_host(survivors);
        self.cluster.run_for(SECOND);
        self.reattach();
    }

    /// Gives the order, and takes it back when it is carried out.
    fn roll_back_under_the_host(&mut self, survivors: &[usize]) {
        self.order_rollback(survivors);
        let is_done = |cluster: &mut Cluster| {
            let pb::Catalog { maps, plans, .. } = &cluster.api.as_ref().unwrap().catalog;
            let mut shards = maps[0].shards.iter().zip(&plans[0].rollback.as_ref().unwrap().epochs);
            shards.all(|(shard, &epoch)| shard.epoch != epoch)
        };
        self.cluster.run_until("it rolled back", is_done).unwrap();
        let plan = &mut self.api().catalog.plans[0];
        (plan.rollback, plan.version) = (None, plan.version + 1);
    }

    /// Nothing answers a read, and the map stays as it is.
    #[track_caller]
    fn expect_waiting(&mut self, node: usize) {
        let before = self.api().map().shards.clone();
        let op = HostOp::Read { len: 4096 };
        let io = HostIo { tag: 0, volume: VOLUME, attach_epoch: self.attach_epoch, offset: 0, op };
        self.cluster.run_for(SECOND);
        assert!(self.cluster.submit(node, io));
        self.cluster.run_for(40 * SECOND);
        assert!(self.cluster.done.is_empty() && self.api().map().shards == before);
        self.cluster.crash(node);
        self.cluster.start(node);
    }
}

/// The second of two nodes has version 0. The first, which has version 1, is down.
fn last_copy_lost() -> Rig {
    let mut rig = Rig::new(shape(2));
    rig.start_api();
    rig.write_stripes(0, 0);
    // At once, so that the last records are not marked as committed.
    rig.evict(1);
    rig.write_stripes(0, 1);
    rig.cluster.crash(0);
    rig.cluster.start(1);
    rig
}

#[test]
fn only_the_order_brings_the_older_copy_back_and_that_has_all_it_acknowledged() {
    let mut rig = last_copy_lost();
    rig.expect_waiting(1);
    rig.roll_back(&[1]);
    rig.expect(1, 0);

    rig.write_stripes(1, 2);
    rig.cluster.crash(1);
    rig.cluster.start(1);
    rig.cluster.run_for(SECOND);
    rig.expect(1, 2);
    assert!(rig.run(1, [(0, HostOp::Zero { len: 1 << 30 })])[0].is_ok());
    assert_eq!(rig.versions(1), [None; STRIPES as usize]);
}

#[test]
fn a_host_that_was_attached_gets_errors_on_every_node_until_it_is_attached_again() {
    let mut rig = last_copy_lost();
    rig.cluster.run_for(SECOND);
    let op = HostOp::Read { len: 4096 };
    assert!(rig.cluster.submit(1, HostIo { tag: 0, volume: VOLUME, attach_epoch: 1, offset: 0, op }));
    rig.roll_back_under_the_host(&[1]);
    rig.cluster.run_for(SECOND);
    assert!(rig.cluster.done.pop() == Some((0, Err(IoError::Invalid))), "the read that waited");
    rig.expect_errors(1);

    // The lost node never saw the rollback, and leads half of the shards again.
    rig.heal();
    rig.restart(1).unwrap();
    rig.heal();
    (0..2).for_each(|node| rig.expect_errors(node));
    rig.reattach();
    rig.expect(0, 0);
    rig.write_stripes(1, 2);
}

#[test]
fn a_crash_at_any_step_of_a_rollback_loses_nothing_more() {
    for delay in (0..12).map(|step| step * step * 100) {
        let mut rig = last_copy_lost();
        rig.order_rollback(&[1]);
        let store = rig.store(1);
        while rig.cluster.machines[1].catalog.maps.first().is_none_or(|map| map.active != [store]) {
            assert!(rig.cluster.now < 60 * SECOND);
            rig.cluster.step(rig.cluster.now + MS);
        }
        rig.cluster.run_for(delay);
        rig.cluster.crash(1);
        rig.cluster.start(1);
        rig.cluster.run_for(SECOND);
        rig.expect_errors(1);
        rig.reattach();
        rig.expect(1, 0);
    }
}

#[test]
fn the_lost_node_returns_with_more_writes_and_a_snapshot_and_brings_neither_back() {
    let mut rig = Rig::new(shape(2));
    rig.start_api();
    rig.write_stripes(0, 0);
    rig.evict(1);
    rig.api().catalog.volumes.push(snapshot(2000, 2, 0));
    rig.cluster.run_for(SECOND);
    assert!(rig.is_taken(2000));
    rig.api().catalog.volumes[1].taken = true;
    (1..4).for_each(|version| rig.write_stripes(0, version));
    rig.cluster.crash(0);
    rig.cluster.start(1);
    rig.roll_back(&[1]);
    rig.expect(1, 0);

    rig.cluster.start(0);
    rig.cluster.run_for(SECOND / 2);
    rig.expect(0, 0);
    rig.heal();
    assert!(rig.cluster.machines[1].catalog.volumes.iter().all(|volume| volume.id != 2000));
    assert_eq!(rig.cluster.machines[0].catalog.set_aside, [2000]);
    rig.api().catalog.volumes.push(snapshot(2001, 2, 1));
    rig.cluster.run_for(SECOND);
    assert!(rig.is_taken(2001));
    rig.evict(1);
    rig.expect(0, 0);
}

#[test]
fn an_order_that_is_left_in_place_does_nothing_in_the_next_outage() {
    let mut rig = last_copy_lost();
    rig.order_rollback(&[1]);
    rig.cluster.run_for(SECOND);
    rig.expect_errors(1);
    rig.reattach();
    rig.expect(1, 0);
    rig.heal();
    rig.evict(1);
    rig.write_stripes(0, 2);
    rig.cluster.crash(0);
    rig.cluster.start(1);
    rig.expect_waiting(1);
    rig.heal();
    rig.expect(1, 2);
}

#[test]
fn an_order_does_nothing_while_an_in_sync_copy_is_heard() {
    let mut rig = last_copy_lost();
    rig.cluster.start(0);
    rig.order_rollback(&[1]);
    rig.heal();
    rig.expect(1, 1);
}

#[test]
fn the_newest_of_two_older_copies_is_taken_with_the_snapshot_that_only_it_knows() {
    for (oldest, newest) in [(1, 2), (2, 1)] {
        let mut rig = Rig::new(shape(3));
        rig.start_api();
        let plan = &mut rig.api().catalog.plans[0];
        (plan.version, plan.min_copies) = (2, 1);
        rig.write_stripes(0, 0);
        rig.evict(oldest);
        rig.write_stripes(0, 1);
        rig.api().catalog.volumes.push(snapshot(2000, 3, 0));
        rig.cluster.run_for(SECOND);
        rig.api().catalog.volumes[1].taken = true;
        rig.evict(newest);
        rig.write_stripes(0, 2);
        rig.cluster.crash(0);

        // Each survivor is waited for.
        rig.cluster.start(oldest);
        rig.order_rollback(&[1, 2]);
        rig.expect_waiting(oldest);
        let plan = &mut rig.api().catalog.plans[0];
        (plan.rollback, plan.version) = (None, plan.version + 1);
        rig.cluster.start(newest);
        rig.cluster.run_for(20 * SECOND);
        rig.roll_back(&[1, 2]);
        rig.expect(oldest, 1);
        rig.heal();
        assert!(rig.is_taken(2000));
        (0..3).for_each(|node| rig.expect(node, 1));
    }
}

#[test]
fn a_copy_that_resync_had_begun_on_is_taken_too() {
    let mut rig = last_copy_lost();
    rig.cluster.start(0);
    while rig.cluster.status(1).unwrap().maps.first().is_none_or(|map| map.fetched_bytes < 100 * 4096) {
        assert!(rig.cluster.now < 60 * SECOND);
        rig.cluster.step(rig.cluster.now + MS);
    }
    rig.cluster.crash(0);
    rig.cluster.run_for(2 * SECOND);
    rig.cluster.crash(1);
    rig.cluster.start(1);
    rig.roll_back(&[1]);
    let versions = rig.versions(1);
    assert!(versions.contains(&Some(0)) && versions.contains(&Some(1)), "{versions:?}");

    // A trim hides only what has a lower sequence, and a restart replays only a whole copy's log.
    assert!(rig.run(1, [(0, HostOp::Zero { len: 1 << 30 })])[0].is_ok());
    assert_eq!(rig.versions(1), [None; STRIPES as usize]);
    rig.write_stripes(1, 2);
    rig.cluster.crash(1);
    rig.heal();
    (0..2).for_each(|node| rig.expect(node, 2));
}

#[test]
fn shards_with_no_copy_left_go_on_empty_and_the_others_lose_nothing() {
    let mut rig = Rig::with_copies(2, shape(4));
    rig.start_api();
    rig.write_stripes(0, 0);
    let lost = [0, 1].map(|node| rig.store(node));
    let shards = rig.api().map().shards.clone();
    let is_left = |stripe| {
        let shard = &shards[shard_of(stripe)];
        shard.in_sync.iter().any(|store| !lost.contains(store))
    };
    (0..2).for_each(|node| rig.cluster.crash(node));
    rig.cluster.run_for(5 * SECOND);
    rig.roll_back(&[2, 3]);
    let left: Vec<_> = (0..STRIPES).map(|stripe| is_left(stripe).then_some(0)).collect();
    assert!(left.contains(&None) && rig.versions(2) == left);
    rig.heal();
    assert_eq!(rig.versions(0), left);
}

#[test]
fn a_copy_that_was_rebuilt_elsewhere_is_kept_while_the_others_are_down() {
    let mut rig = Rig::with_copies(2, shape(3));
    rig.start_api();
    let stores = [0, 1, 2].map(|node| rig.store(node));
    rig.api().replan(&stores[1..]);
    rig.heal();
    rig.write_stripes(0, 0);
    rig.evict(2);
    rig.api().replan(&stores[..2]);
    rig.cluster.run_until("it rebuilt", |cluster| cluster.api.as_ref().unwrap().follows_plan()).unwrap();
    (0..2).for_each(|node| rig.cluster.crash(node));
    rig.cluster.start(2);
    rig.expect_waiting(2);
    rig.roll_back(&[2]);
    rig.expect(2, 0);
}

#[test]
fn the_records_that_an_evicted_node_keeps_do_not_hold_up_its_pinned_volumes() {
    let mut rig = Rig::new(shape(3));
    let pinned = pb::Volume { id: 2000, map: orlop_types::PINNED_MAP.into(), ..volume(3) };
    rig.start_api();
    rig.api().catalog.volumes.push(pinned);
    rig.cluster.run_for(SECOND);
    let end = rig.cluster.now + 100 * SECOND;
    rig.cluster.network.blocked.extend([(0, 1), (0, 2), (1, 0), (2, 0)].map(|pair| (pair, end)));
    let write = |rig: &mut Rig, volume, stripe: u64| {
        let op = HostOp::Write { data: unique(0..32, 0) };
        rig.cluster.submit(0, HostIo { tag: stripe, volume, attach_epoch: 1, offset: stripe << 20, op });
    };
    (0..64).for_each(|stripe| write(&mut rig, VOLUME, stripe));
    rig.cluster.run_for(30 * SECOND);
    assert!(!rig.is_active(0) && rig.status(0).backlog_bytes > 0);
    write(&mut rig, 2000, 64);
    rig.cluster.run_for(SECOND);
    assert_eq!(rig.cluster.done, [(64, Ok(Vec::new()))]);
}
