//! Primary-backup replication of shards, with membership decided by swaps in the API.
//!
//! - A record is committed once every in-sync copy has it durably, and only then acknowledged.
//! - A primary sends nothing under a ballot before that ballot is on its own drive.
//! - A copy drops only records that differ from its primary's, and those were never committed.
//! - A copy that has restarted or is new is not believed until another has agreed with its log.
//!   A shard's only copy is not believed until its map is known to be the latest.
//! - A primary commits nothing without a dropped copy until that copy's leases have run out.
//! - A copy that is not in sync takes the place of those that are only on an order to roll back.
#![forbid(unsafe_code)]

mod commit;
mod copy;
mod credit;
mod join;
mod lease;
mod maps;
mod propose;
mod read;
mod recovery;
mod rollback;
mod stalls;
mod takeover;
mod write;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::rc::Rc;
use std::time::Duration;

use orlop_types::{
    Codec, HashMap, Layer, Members, Message, Miss, Record, RecordBuilder, Refusal, Request, ShardId,
    ShardMaps, StoreId, Version, VolumeId,
};
use orlop_wal::{Log, LogPosition};

use copy::Copy;
use credit::Account;
pub use credit::Supply;
pub use join::Following;
use join::Joining;
pub use lease::Leases;
use propose::Evictions;
pub use propose::Proposal;
pub use recovery::{ReplayError, SavedShard};
use rollback::Rollbacks;
use stalls::Stalls;
use takeover::Offer;

/// What replication needs from the rest of its node.
pub trait Environment {
    fn log(&mut self) -> &mut Log;
    fn send(&mut self, to: StoreId, message: Message);
    /// Keeps its place in the link's order, but waits for a message that is worth a send.
    fn send_lazily(&mut self, to: StoreId, message: Message);
    /// Sends an append to the gateway that has put the record, without the blocks if it still has them.
    fn send_ordered(&mut self, to: Origin, record: &Record);
    fn reply(&mut self, to: Origin, result: Result<Vec<u8>, Refusal>);
    /// Takes each shard's records in order, as they commit.
    fn apply(&mut self, logged: Logged);
    /// Checks a write's attachment and range, and says how to compress it and which layer it goes to.
    fn admit(&self, request: &Request) -> Result<(Codec, Layer), Refusal>;
    fn has_reserve(&self, volume: VolumeId) -> bool;
    /// The space that a write to this block would give back. After [`Miss::Wait`], the node resumes the shard.
    fn freed_by(&mut self, shard: ShardId, volume: VolumeId, layer: Layer, block: u64) -> Result<u64, Miss>;
    /// Whether an admitted volume has this layer.
    fn sees(&self, volume: VolumeId, layer: Layer) -> bool;
    /// Whether all of the shard's committed records are wholly in the store. If not, the node hurries.
    fn drain(&mut self, shard: ShardId) -> bool;
    /// A drained shard's next record follows `base`.
    fn rebase(&mut self, shard: ShardId, base: Version);
    /// After [`Miss::Wait`], the node calls [`Replicator::resume`]. [`Miss::Busy`] means a repair.
    fn read_committed(
        &mut self,
        shard: ShardId,
        volume: VolumeId,
        block: u64,
        out: &mut [u8],
    ) -> Result<(), Miss>;
}

/// Where a request's reply goes. A gateway's ids mean nothing on a later link.
#[derive(Debug, Clone, Copy)]
pub struct Origin {
    pub gateway: StoreId,
    pub session: u64,
    pub id: u64,
}

#[derive(Debug, Clone)]
pub struct Logged {
    pub record: Record,
    pub at: LogPosition,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Phase {
    /// The new ballot is on its way to the primary's drive.
    Promising,
    /// Some copy has not matched the primary's log yet, or a dropped one may hold a lease.
    Syncing,
    /// A copy did not have the shard map, so the takeover is run again shortly.
    Early,
    Active,
    /// The primary lacks something that is committed.
    Diverged,
}

/// An in-sync or joining copy, as its primary sees it.
struct Follower {
    store: StoreId,
    /// How far it is durable under this ballot.
    ack: Option<u64>,
    /// It is joining, and whole.
    ready: bool,
}

impl Follower {
    fn new(store: StoreId) -> Self {
        Follower { store, ack: None, ready: false }
    }
}

/// What a primary knows beyond its own copy.
struct Lead {
    phase: Phase,
    /// A write under an earlier epoch may since have been sent to another primary.
    since: u32,
    followers: Vec<Follower>,
    /// In-sync copies that turned out to lack committed records.
    lacking: Vec<StoreId>,
    queue: VecDeque<(Origin, Request)>,
    /// It has finished a takeover, so it knows exactly what is committed.
    sure: bool,
    /// Listed in `Replicator::starved`.
    starved: bool,
    sizing: write::Sizing,
}

impl Lead {
    fn new(since: u32) -> Self {
        let (followers, lacking, queue, sizing) = Default::default();
        Lead {
            phase: Phase::Promising,
            since,
            followers,
            lacking,
            queue,
            sizing,
            sure: false,
            starved: false,
        }
    }
}

struct Shard {
    id: ShardId,
    members: Members,
    /// It has enough copies for a commit.
    open: bool,
    copy: Copy,
    lead: Option<Lead>,
    joining: Joining,
}

impl Shard {
    fn followers(&self) -> impl Iterator<Item = StoreId> {
        self.lead.iter().flat_map(|lead| &lead.followers).map(|follower| follower.store)
    }

    fn follower(&mut self, store: StoreId) -> Option<&mut Follower> {
        self.lead.as_mut()?.followers.iter_mut().find(|follower| follower.store == store)
    }

    fn is_writable(&self) -> bool {
        self.open && self.lead.as_ref().is_some_and(|lead| lead.phase == Phase::Active)
    }
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Counts {
    pub led: u32,
    pub writable: u32,
    pub diverged: u32,
    pub resyncing: u32,
    pub shedding: u32,
}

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

pub struct Replicator {
    me: StoreId,
    maps: Rc<ShardMaps>,
    maps_set_at: Duration,
    /// The maps that the API, or every store in them, has shown to be no older than its own since the start.
    confirmed: BTreeSet<u16>,
    evictions: Evictions,
    /// Since when some active store has failed.
    failure_seen_at: Option<Duration>,
    leases: Leases,
    stalls: Stalls,
    rollbacks: Rollbacks,
    shards: Vec<Shard>,
    index: HashMap<ShardId, usize>,
    accounts: BTreeMap<StoreId, Account>,
    /// Log positions in order, each with the shard that waits for it to be durable.
    unsynced: VecDeque<(u64, usize)>,
    /// Shards whose next write waits for a grant.
    starved: VecDeque<usize>,
    /// Records that were ordered here and are not committed yet.
    in_flight: usize,
    /// The bytes of uncommitted records that no grant covers any more.
    parked: u64,
    next_to_join: usize,
    /// A primary has taken this store on for another shard.
    joined: bool,
    ticks: u64,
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
            evictions: Evictions::default(),
            failure_seen_at: None,
            leases: Leases::default(),
            stalls: Stalls::default(),
            rollbacks: Rollbacks::default(),
            shards: Vec::new(),
            index: HashMap::default(),
            accounts: BTreeMap::from([(me, Account::linked())]),
            unsynced: VecDeque::new(),
            starved: VecDeque::new(),
            in_flight: 0,
            parked: 0,
            next_to_join: 0,
            joined: false,
            ticks: 0,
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
        self.leases.leaving = leaving;
    }

    /// A store that stands aside also asks to be evicted, but serves until it is.
    pub fn set_stands_aside(&mut self, stands_aside: bool) {
        self.leases.stands_aside = stands_aside;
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

    /// Counts time in which the process was kept from running.
    pub fn add_stall(&mut self, time: Duration) {
        self.stalls.add(time);
    }

    pub fn stalled_percent(&self) -> u32 {
        self.stalls.percent()
    }

    fn account(&mut self, store: StoreId) -> &mut Account {
        self.accounts.entry(store).or_default()
    }

    /// Returns whether a peer has new maps, so that what it refused is worth another try.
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
            Message::Grant(grant) => self.on_grant(from, grant, env),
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

    /// Whether nothing will soon be sent that lazy messages could ride with.
    pub fn is_quiet(&self) -> bool {
        self.in_flight == 0 || !self.starved.is_empty()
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
        self.shards.iter().flat_map(|shard| shard.copy.pending.iter().map(|pending| &pending.logged))
    }
}
