//! The crate's invariants, on three stores with one shard. Each test decides which drives and links work.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use orlop_types::{BLOCK, Members, Message, Op, Refusal, Request, ShardMap, ShardMaps, StoreId, VolumeId};
use orlop_wal::{Entry, LogPosition};

use crate::testing::{A, B, C, MAP, PLENTY, SHARD, TestEnvironment, ballot, ms, pending};
use crate::{Origin, ReplayError, Replicator};

/// The first copy is the primary, and only the copies are active.
fn map(epoch: u32, copies: &[StoreId]) -> ShardMap {
    ShardMap {
        is_aligned: false,
        version: epoch.into(),
        stamp: 0,
        active: copies.to_vec(),
        abandoned: Vec::new(),
        lost_epochs: Vec::new(),
        survivors: Vec::new(),
        min_copies: 1,
        failure_timeout: ms(3000),
        shards: vec![Members {
            epoch,
            primary: copies[0],
            copies: copies.to_vec(),
            placement: vec![A, B, C],
        }],
    }
}

fn maps(map: ShardMap) -> Rc<ShardMaps> {
    Rc::new(ShardMaps(BTreeMap::from([(MAP, map)])))
}

fn request(id: u64, epoch: u32, (offset, len): (usize, usize), op: Op) -> Request {
    let (volume, offset, len) = (VolumeId::FIRST, offset as u64, len as u64);
    Request { id, shard: SHARD, epoch, lineage: volume, volume, attach_epoch: 1, token: 0, offset, len, op }
}

#[derive(Default)]
struct Cluster {
    stores: BTreeMap<StoreId, (Replicator, TestEnvironment)>,
    now: Duration,
    /// Their log writes do not end.
    hung: Vec<StoreId>,
    /// Messages to and from these are lost.
    cut_off: Vec<StoreId>,
}

impl Cluster {
    /// A is the primary, and takes writes.
    fn new() -> Cluster {
        let mut cluster = Cluster::default();
        [A, B, C].into_iter().for_each(|store| cluster.start_empty(store));
        cluster.run(2000);
        cluster
    }

    /// With the first map and no records, as from an old image of its drives.
    fn start_empty(&mut self, store: StoreId) {
        let (mut replicator, mut env) = (Replicator::new(store), TestEnvironment::default());
        replicator.advance_clock(self.now);
        replicator.set_maps(maps(map(1, &[A, B, C])), &mut env);
        for (&peer, (other, other_env)) in self.stores.iter_mut().filter(|(peer, _)| **peer != store) {
            other.link_down(store, other_env);
            other.link_up(store, other_env);
            other.note_converted(store);
            replicator.link_up(peer, &mut env);
            replicator.note_converted(peer);
        }
        self.stores.insert(store, (replicator, env));
    }

    fn store(&mut self, store: StoreId) -> &mut (Replicator, TestEnvironment) {
        self.stores.get_mut(&store).unwrap()
    }

    fn set_map(&mut self, stores: &[StoreId], map: ShardMap) {
        for &store in stores {
            let (replicator, env) = self.store(store);
            replicator.set_maps(maps(map.clone()), env);
        }
        self.settle();
    }

    /// Ends log writes and delivers messages until none is left. No time passes.
    fn settle(&mut self) {
        let mut is_busy = true;
        while std::mem::take(&mut is_busy) {
            let mut messages = Vec::new();
            for (&store, (replicator, env)) in &mut self.stores {
                replicator.grant(PLENTY, env);
                while let Some(io) = (!self.hung.contains(&store)).then(|| env.log.poll()).flatten() {
                    env.log.written(io.tag);
                    replicator.log_advanced(env);
                }
                messages.extend(env.sent.drain(..).map(|(to, message)| (store, to, message)));
            }
            messages.retain(|(from, to, _)| {
                from == to || !(self.cut_off.contains(from) || self.cut_off.contains(to))
            });
            for (from, to, message) in messages {
                let (replicator, env) = self.store(to);
                replicator.receive(from, message, env);
                is_busy = true;
            }
        }
    }

    fn run(&mut self, millis: u64) {
        for _ in 0..millis / 100 {
            self.now += ms(100);
            for (replicator, env) in self.stores.values_mut() {
                replicator.advance_clock(self.now);
                replicator.tick(env);
            }
            self.settle();
        }
    }

    fn submit(&mut self, primary: StoreId, request: Request) {
        let (replicator, env) = self.store(primary);
        replicator.write(Origin { gateway: primary, session: 0, id: request.id }, request, env);
        self.settle();
    }

    /// Fills the first block with the request's id.
    fn write(&mut self, primary: StoreId, epoch: u32, id: u8) {
        self.submit(primary, request(id.into(), epoch, (0, BLOCK), Op::Write(vec![id; BLOCK].into())));
    }

    fn reply(&self, primary: StoreId, id: u64) -> Option<Result<(), Refusal>> {
        self.stores[&primary].1.replies.get(&id).map(|result| result.clone().map(drop))
    }

    /// The last byte of each committed record, or `None` for an empty record.
    fn committed(&self, store: StoreId) -> Vec<Option<u8>> {
        let records = self.stores[&store].1.applied.iter();
        records.map(|record| record.to_vec().last().copied().filter(|_| record.head.count > 0)).collect()
    }

    fn can_read(&self, store: StoreId, block: usize) -> bool {
        self.stores[&store].0.can_read(&request(0, 1, (block * BLOCK, BLOCK), Op::Read))
    }

    fn proposed(&self, store: StoreId) -> Option<Members> {
        self.stores[&store].0.propose(MAP, &[]).map(|mut proposal| proposal.shards.remove(0))
    }
}

#[test]
fn a_write_is_acknowledged_only_when_every_copy_has_it_durably() {
    for slow in [A, B, C] {
        let mut cluster = Cluster::new();
        cluster.hung = vec![slow];
        cluster.write(A, 1, 7);
        assert_eq!(cluster.reply(A, 7), None);
        assert!([A, B, C].iter().all(|&store| cluster.committed(store).is_empty()));
        cluster.hung.clear();
        cluster.settle();
        assert_eq!(cluster.reply(A, 7), Some(Ok(())));
        assert!([A, B, C].iter().all(|&store| cluster.committed(store) == [Some(7)]));
    }
}

#[test]
fn commit_notices_wait_for_the_next_write_only_while_writes_are_frequent() {
    let mut cluster = Cluster::new();
    let quiet: Vec<bool> = (1..=9)
        .map(|id| {
            cluster.write(A, 1, id);
            cluster.stores[&A].0.is_quiet()
        })
        .collect();
    assert_eq!(quiet, [true, true, true, true, true, true, true, false, false]);
    cluster.run(100);
    assert!(cluster.stores[&A].0.is_quiet());
}

#[test]
fn a_primary_sends_no_sync_until_its_ballot_is_durable() {
    let mut cluster = Cluster::new();
    let (primary, env) = cluster.store(A);
    let has_synced =
        |env: &TestEnvironment| env.sent.iter().any(|(_, sent)| matches!(sent, Message::Sync { .. }));
    primary.link_up(B, env);
    primary.log_advanced(env);
    assert!(!has_synced(env));
    while let Some(io) = env.log.poll() {
        env.log.written(io.tag);
    }
    primary.log_advanced(env);
    assert!(has_synced(env));
}

#[test]
fn a_backup_does_not_read_blocks_that_it_has_an_uncommitted_record_for() {
    let mut cluster = Cluster::new();
    cluster.hung = vec![C];
    cluster.write(A, 1, 7);
    assert!(!cluster.can_read(B, 0) && cluster.can_read(B, 1));
    assert!(cluster.can_read(A, 0), "the primary knows that it has not acknowledged the write");
}

#[test]
fn a_dropped_copy_stops_reading_before_anything_commits_without_it() {
    let mut cluster = Cluster::new();
    cluster.cut_off = vec![C];
    cluster.set_map(&[A, B], map(2, &[A, B]));
    cluster.write(A, 2, 7);
    assert!(cluster.can_read(C, 0));
    while cluster.can_read(C, 0) {
        assert_eq!(cluster.reply(A, 7), None);
        cluster.run(100);
    }
    cluster.run(200);
    assert_eq!(cluster.reply(A, 7), Some(Ok(())));
}

#[test]
fn a_takeover_drops_a_record_that_the_new_primary_lacks_and_fills_its_place() {
    let mut cluster = Cluster::new();
    cluster.write(A, 1, 6);
    cluster.cut_off = vec![B];
    cluster.write(A, 1, 7);
    cluster.cut_off = vec![A];
    cluster.set_map(&[B, C], map(2, &[B, C]));
    cluster.run(1500);
    cluster.write(B, 2, 8);
    assert_eq!(cluster.reply(A, 7), None);
    assert!([B, C].iter().all(|&store| cluster.committed(store) == [Some(6), None, Some(8)]));
}

#[test]
fn a_dropped_record_is_undecided_until_its_drop_is_durable() {
    let mut cluster = Cluster::new();
    cluster.cut_off = vec![B];
    cluster.write(A, 1, 7);
    (cluster.cut_off, cluster.hung) = (vec![A], vec![C]);
    cluster.set_map(&[C, B], map(2, &[B, C]));
    let counts = |(replicator, _): &mut (Replicator, _)| {
        [replicator.uncommitted().count(), replicator.undecided().count()]
    };
    assert_eq!(counts(cluster.store(C)), [0, 1]);
    cluster.hung.clear();
    cluster.settle();
    assert_eq!(counts(cluster.store(C)), [0, 0]);
}

#[test]
fn a_store_that_is_primary_again_refuses_a_write_from_its_earlier_turn() {
    let mut cluster = Cluster::new();
    cluster.set_map(&[A, B, C], map(2, &[B, A, C]));
    cluster.set_map(&[A, B, C], map(3, &[A, B, C]));
    cluster.write(A, 1, 7);
    cluster.write(A, 3, 8);
    assert_eq!([7, 8].map(|id| cluster.reply(A, id)), [Some(Err(Refusal::Unsure)), Some(Ok(()))]);
}

#[test]
fn a_shard_with_too_few_copies_refuses_writes() {
    let mut cluster = Cluster::new();
    cluster.set_map(&[A, B, C], ShardMap { min_copies: 2, ..map(2, &[A]) });
    cluster.write(A, 2, 7);
    assert_eq!(cluster.reply(A, 7), Some(Err(Refusal::Unsure)));
}

#[test]
fn a_last_copy_reads_an_acknowledged_write_whose_commit_it_never_heard_of() {
    let mut cluster = Cluster::new();
    cluster.hung = vec![A];
    cluster.write(A, 1, 7);
    (cluster.hung, cluster.cut_off) = (Vec::new(), vec![A, C]);
    cluster.settle();
    assert_eq!((cluster.reply(A, 7), cluster.committed(B)), (Some(Ok(())), vec![]));
    cluster.set_map(&[B], ShardMap { min_copies: 2, ..map(2, &[B]) });
    cluster.run(1500);
    assert!(cluster.can_read(B, 0));
    assert_eq!(cluster.committed(B), [Some(7)]);
}

#[test]
fn a_primary_that_is_left_with_too_few_copies_acknowledges_nothing_more() {
    let mut cluster = Cluster::new();
    cluster.cut_off = vec![B, C];
    cluster.write(A, 1, 7);
    cluster.set_map(&[A], ShardMap { min_copies: 2, ..map(2, &[A]) });
    cluster.run(1500);
    assert!(cluster.can_read(A, 0));
    assert_eq!((cluster.reply(A, 7), cluster.committed(A)), (None, vec![]));
}

#[test]
fn a_store_that_has_lost_committed_records_never_reads_and_is_dropped() {
    for (stale, left) in [(A, [B, C]), (C, [A, B])] {
        let mut cluster = Cluster::new();
        cluster.write(A, 1, 7);
        cluster.start_empty(stale);
        cluster.run(500);
        assert!(!cluster.can_read(stale, 0));
        assert_eq!(cluster.proposed(A).unwrap().copies, left);
    }
}

#[test]
fn a_partial_write_is_merged_with_the_uncommitted_record_before_it() {
    let mut cluster = Cluster::new();
    cluster.hung = vec![C];
    cluster.write(A, 1, 7);
    cluster.submit(A, request(8, 1, (0, 512), Op::Write(vec![8; 512].into())));
    cluster.hung.clear();
    cluster.settle();
    let block = [vec![8; 512], vec![7; BLOCK - 512]].concat();
    assert!(cluster.store(C).1.applied[1].to_vec().ends_with(&block));
}

#[test]
fn a_silent_primary_is_replaced_after_the_failure_timeout() {
    let mut cluster = Cluster::new();
    cluster.cut_off = vec![A];
    cluster.run(2900);
    assert_eq!(cluster.proposed(B), None);
    cluster.run(100);
    assert_eq!(cluster.proposed(B), map(2, &[B, C]).shards.pop());
    assert!(cluster.store(A).0.propose(MAP, &[]).unwrap().lone);
}

#[test]
fn a_copy_that_is_not_in_sync_takes_over_only_on_an_order() {
    let mut cluster = Cluster::new();
    cluster.write(A, 1, 7);
    cluster.set_map(&[A, B, C], map(2, &[A]));
    cluster.cut_off = vec![A];
    cluster.run(10_000);
    assert_eq!(cluster.proposed(B).unwrap().copies, [A]);

    cluster.set_map(&[B], ShardMap { lost_epochs: vec![2], survivors: vec![B], ..map(2, &[A]) });
    let next = cluster.proposed(B).unwrap();
    assert_eq!(next.copies, [B]);
    cluster.set_map(&[B], map(next.epoch, &[B]));
    let (heir, env) = cluster.store(B);
    assert_eq!(heir.begin_eras(env), [MAP].into());
    assert!(heir.committed(SHARD) > Some(1 << 40), "it is far ahead of the lost copy");
}

#[test]
fn a_replay_applies_committed_records_and_leaves_out_dropped_ones() {
    let (mut replicator, mut applied) = (Replicator::new(A), Vec::new());
    replicator.add_shards(&maps(map(1, &[A, B, C])));
    let record = |term, seq| Entry::Record(pending(term, seq).logged.record);
    let commit = |seq| Entry::Commit { shard: SHARD, seq };
    let promise = Entry::Promise { shard: SHARD, ballot: ballot(2), keep: 1 };
    for (entry, position) in
        [record(1, 1), record(1, 2), promise, record(2, 2), record(2, 3), commit(2)].into_iter().zip(1..)
    {
        let at = LogPosition { position, ..LogPosition::default() };
        replicator.replay(entry, at, |logged| applied.push(logged.record.head.version.ballot.term)).unwrap();
    }
    assert_eq!((applied, replicator.uncommitted().count()), (vec![1, 2], 1));
    assert_eq!(
        replicator.replay(commit(4), LogPosition::default(), drop),
        Err(ReplayError::MissingRecords(SHARD))
    );
}
