//! The state of a [`Replicator`], and the dispatch of messages. Each submodule has one step of the protocol.

mod commit;
pub(crate) mod join;
mod maps;
pub(crate) mod propose;
mod read;
pub(crate) mod recovery;
mod rollback;
mod shard;
mod slow;
mod takeover;
mod write;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::rc::Rc;
use std::time::Duration;

use orlop_types::{Cost, HashMap, Message, RecordBuilder, ShardId, ShardMaps, StoreId};

use crate::copy::Pending;
use crate::credit::{Credit, Supply};
use crate::environment::{Environment, Logged, Origin};
use crate::lease::Leases;
use crate::offer::Offer;
use crate::probation::Probation;
use crate::stalls::Stalls;
use shard::{Lead, Phase, Rank, Shard};

/// After this many records within one tick, more are expected soon.
const STEADY_RECORDS: u64 = 8;

/// How many of a map's shards are in each state on this store.
#[derive(Debug, Clone, Copy, Default)]
pub struct Counts {
    pub led: u32,
    pub writable: u32,
    pub diverged: u32,
    pub resyncing: u32,
    pub shedding: u32,
}

/// Counts of events since the start.
#[derive(Debug, Clone, Copy, Default)]
pub struct Stats {
    pub logged_records: u64,
    pub dropped_records: u64,
    pub fillers: u64,
    pub resent_records: u64,
    pub taken_records: u64,
    pub merged_blocks: u64,
    pub lease_waits: u64,
    pub lacking_primaries: u64,
    pub lacking_copies: u64,
    pub dismissals: u64,
    pub resyncs: u64,
    pub sheds: u64,
}

/// One store's part in the replication of all shards.
pub struct Replicator {
    me: StoreId,
    maps: Rc<ShardMaps>,
    maps_set_at: Duration,
    /// The maps that are known not to come from an old image of the drives. Since the start, the API or every store in
    /// them has shown that it has no later version.
    confirmed: BTreeSet<u16>,
    probation: Probation,
    /// Since when some active store has failed.
    failure_seen_at: Option<Duration>,
    leases: Leases,
    stalls: Stalls,
    /// For a rollback: the other survivors' ranks, each with the shard's epoch at the time.
    ranks: BTreeMap<(ShardId, StoreId), (u32, Rank)>,
    /// The shards that a rollback has given to this store, and whose era has yet to begin.
    inherited: Vec<usize>,
    shards: Vec<Shard>,
    index: HashMap<ShardId, usize>,
    credit: Credit,
    /// Log positions in order, each with the shard that waits for it to be durable.
    unsynced: VecDeque<(u64, usize)>,
    /// Dropped records, each after the log position of its drop. Until that is durable, a restart brings them back.
    dropping: VecDeque<(u64, Logged)>,
    /// Shards whose next write waits for a grant.
    starved: VecDeque<usize>,
    /// Shards take turns at asking to join.
    next_to_join: usize,
    /// A primary has accepted this store for another shard.
    joined: bool,
    ticks: u64,
    /// How many records had been logged at the last tick.
    logged_by_tick: u64,
    builder: RecordBuilder,
    stats: Stats,
}

impl Replicator {
    pub fn new(me: StoreId) -> Self {
        Replicator {
            me,
            maps: Rc::default(),
            maps_set_at: Duration::ZERO,
            confirmed: BTreeSet::from([orlop_types::PINNED_MAP]),
            probation: Probation::default(),
            failure_seen_at: None,
            leases: Leases::default(),
            stalls: Stalls::default(),
            ranks: BTreeMap::new(),
            inherited: Vec::new(),
            shards: Vec::new(),
            index: HashMap::default(),
            credit: Credit::new(me),
            unsynced: VecDeque::new(),
            dropping: VecDeque::new(),
            starved: VecDeque::new(),
            next_to_join: 0,
            joined: false,
            ticks: 0,
            logged_by_tick: 0,
            builder: RecordBuilder::default(),
            stats: Stats::default(),
        }
    }

    pub fn leases(&self) -> &Leases {
        &self.leases
    }

    pub fn stats(&self) -> &Stats {
        &self.stats
    }

    pub fn advance_clock(&mut self, now: Duration) {
        self.leases.advance(now);
    }

    /// A store that is leaving asks its peers to evict it, and joins no shard.
    pub fn set_leaving(&mut self, leaving: bool) {
        self.leases.set_leaving(leaving);
    }

    /// A store that stands aside also asks to be evicted, but serves until it is.
    pub fn set_stands_aside(&mut self, stands_aside: bool) {
        self.leases.set_stands_aside(stands_aside);
    }

    /// A peer has shown that its drives are converted, which cannot be undone.
    pub fn note_converted(&mut self, peer: StoreId) {
        self.leases.note_converted(peer);
    }

    /// Takes the ids of maps of which the API has no later version than this store.
    pub fn confirm_maps(&mut self, maps: &mut BTreeSet<u16>) {
        self.confirmed.append(maps);
    }

    pub fn is_confirmed(&self, map: u16) -> bool {
        self.confirmed.contains(&map)
    }

    /// Whether a primary has accepted this store for another shard since the last call.
    pub fn take_joined(&mut self) -> bool {
        std::mem::take(&mut self.joined)
    }

    /// Handles a peer's message. Returns whether the peer has new maps, so that requests which it refused can be retried.
    pub fn receive(&mut self, from: StoreId, message: Message, env: &mut impl Environment) -> bool {
        match message {
            Message::Sync { shard, ballot, committed, tail, proven } => {
                self.on_sync(from, shard, Offer { ballot, committed, tail, proven }, env)
            }
            Message::SyncRefused { shard, ballot, why } => {
                self.on_sync_refused(from, (shard, ballot), why, env)
            }
            Message::Append { ballot, record } => self.on_append(from, ballot, record, env),
            Message::Ack { shard, ballot, seq } => self.on_ack(from, shard, ballot, seq, env),
            Message::Commit { shard, ballot, seq } => self.on_commit(from, shard, ballot, seq, env),
            Message::Dropped { shard, after } => self.on_dropped(shard, after, env),
            Message::Grant(grant) => {
                self.credit.on_grant(from, grant);
                self.wake_starved(env);
            }
            Message::Ping { at, view, leaving } => {
                if self.leases.on_ping(from, (at, view, leaving), env) {
                    self.retry(true, env);
                    return true;
                }
            }
            Message::Pong { at, granted } => self.leases.on_pong(from, at, granted),
            Message::Join { shard, epoch } => self.on_join(from, shard, epoch, env),
            Message::Ready { shard } => self.on_ready(from, shard),
            Message::Part { shard } => self.on_part(from, shard, env),
            _ => unreachable!("the node routes the others"),
        }
        false
    }

    /// Whether lazy messages should go out now, because no urgent one is coming that could carry them. A send of
    /// their own wakes each copy once more, which a host with one write at a time would pay for every write.
    pub fn is_quiet(&self) -> bool {
        let expects_more = self.stats.logged_records - self.logged_by_tick >= STEADY_RECORDS;
        (self.credit.in_flight() == 0 && !expects_more) || !self.starved.is_empty()
    }

    /// Tops up each primary's grant from what the node has to give.
    pub fn grant(&mut self, supply: Supply, env: &mut impl Environment) {
        self.credit.grant(supply, env);
    }

    /// How many stores may lead shards that have a copy here.
    pub fn primaries(&self) -> usize {
        self.credit.primaries()
    }

    /// What primaries have been granted or have uncommitted here.
    pub fn owed(&self) -> Cost {
        self.credit.owed()
    }

    pub fn is_full(&self) -> bool {
        self.credit.is_full()
    }

    /// What checkpoints may have to carry beyond the grants.
    pub fn parked_bytes(&self) -> u64 {
        self.credit.parked_bytes()
    }

    pub fn shard_count(&self) -> usize {
        self.shards.len()
    }

    pub fn counts(&self, map: u16) -> Counts {
        let mut counts = Counts::default();
        for shard in self.shards.iter().filter(|shard| shard.id.map() == map) {
            counts.led += u32::from(shard.lead.is_some());
            counts.writable += u32::from(shard.is_writable());
            counts.diverged +=
                u32::from(shard.lead.as_ref().is_some_and(|lead| lead.phase == Phase::Diverged));
            counts.resyncing += u32::from(shard.is_to_join(self.me));
            counts.shedding += u32::from(shard.is_to_shed(self.me));
        }
        counts
    }

    /// Every record here that is not known to be committed.
    pub fn uncommitted(&self) -> impl Iterator<Item = &Logged> {
        self.shards.iter().flat_map(|shard| shard.copy.pending().iter().map(|pending| &pending.logged))
    }

    /// Every record here that may yet commit, if only after a restart.
    pub fn undecided(&self) -> impl Iterator<Item = &Logged> {
        self.uncommitted().chain(self.dropping.iter().map(|(_, logged)| logged))
    }

    fn lead(&mut self, shard: usize) -> &mut Lead {
        self.shards[shard].lead.as_mut().expect("the shard is led here")
    }

    // Records enter and leave a copy only through the next four methods, which keep the credit in step.

    fn push(&mut self, shard: usize, logged: Logged, origin: Option<Origin>) {
        let Shard { members, copy, .. } = &mut self.shards[shard];
        self.credit.hold(members.primary, logged.record.cost);
        copy.push(Pending { logged, origin, payer: Some(members.primary) });
    }

    /// Commits the next record if its sequence is at most `seq`.
    fn commit_next(&mut self, shard: usize, seq: u64) -> Option<Pending> {
        let pending = self.shards[shard].copy.commit_next(seq)?;
        self.credit.release(pending.payer, pending.logged.record.cost);
        Some(pending)
    }

    fn drop_after(&mut self, shard: usize, keep: u64) -> Vec<Logged> {
        let mut dropped = Vec::new();
        while let Some(pending) = self.shards[shard].copy.drop_last(keep) {
            self.credit.release(pending.payer, pending.logged.record.cost);
            self.stats.dropped_records += 1;
            dropped.push(pending.logged);
        }
        dropped
    }

    /// Keeps the records of a copy that follows no one, and frees their grants for other shards.
    fn park(&mut self, shard: usize) {
        self.shards[shard].copy.take_payers().for_each(|(payer, cost)| self.credit.park(payer, cost));
    }

    /// The checks that go through every shard, and so are for debug builds.
    fn assert_invariants(&self) {
        for (n, shard) in self.shards.iter().enumerate() {
            let Some(lead) = &shard.lead else { continue };
            assert_eq!(shard.members.primary, self.me, "only the map's primary leads");
            let follows = |copy: &StoreId| *copy == self.me || shard.followers().any(|store| store == *copy);
            assert!(shard.members.copies.iter().all(follows), "commits wait for every in-sync copy");
            assert_eq!(
                lead.starved,
                self.starved.contains(&n),
                "a grant wakes every shard that waits for one"
            );
        }
        let bytes: u64 = self.uncommitted().map(|logged| logged.record.cost.flow).sum();
        assert_eq!(bytes, self.credit.uncommitted_bytes(), "each uncommitted record is counted once");
    }
}
