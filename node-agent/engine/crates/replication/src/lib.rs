//! Primary-backup replication of shards, with membership decided elsewhere.
//!
//! - A record is committed once every in-sync copy has it durably, and only then acknowledged.
//! - So each copy holds every committed record, and a primary's own log decides a takeover.
//! - A primary sends nothing under a ballot before that ballot is on its own drive.
//! - A copy drops only records that differ from its primary's, and those were never committed.
#![forbid(unsafe_code)]

mod commit;
mod copy;
mod credit;
mod read;
mod recovery;
mod takeover;
mod write;

use std::collections::{BTreeMap, VecDeque};

use orlop_base::{
    Codec, HashMap, Members, Message, Miss, Record, RecordBuilder, Refusal, Request, ShardId, ShardMaps,
    StoreId, VolumeId,
};
use orlop_log::{Log, Spot};

use copy::Copy;
use credit::Account;
pub use credit::Supply;
pub use recovery::{ReplayError, SavedShard};

/// What replication needs from the rest of its node.
pub trait Host {
    fn log(&mut self) -> &mut Log;
    fn send(&mut self, to: StoreId, message: Message);
    /// Keeps its place in the link's order, but waits for a message that is worth a send.
    fn send_lazily(&mut self, to: StoreId, message: Message);
    fn reply(&mut self, to: Origin, result: Result<Vec<u8>, Refusal>);
    /// Takes each shard's records in order, as they commit.
    fn apply(&mut self, logged: Logged);
    /// Checks a write's attachment and range, and says how to compress it.
    fn admit(&self, request: &Request) -> Result<Codec, Refusal>;
    /// After [`Miss::Wait`], the host calls [`Replicator::resume`].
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
    pub spot: Spot,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Phase {
    /// The new ballot is on its way to the primary's drive.
    Promising,
    /// Some copy has not matched the primary's log yet.
    Syncing,
    /// A copy did not have the shard map, so the takeover is run again shortly.
    Early,
    Active,
    Diverged,
}

/// What a primary knows beyond its own copy.
struct Lead {
    phase: Phase,
    /// How far each other copy is durable under this ballot.
    acks: Vec<(StoreId, Option<u64>)>,
    queue: VecDeque<(Origin, Request)>,
    /// A takeover has finished since the start, so it knows exactly what is committed.
    sure: bool,
    /// Listed in `Replicator::starved`.
    starved: bool,
}

struct Shard {
    id: ShardId,
    members: Members,
    copy: Copy,
    lead: Option<Lead>,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Counts {
    pub led: u32,
    pub writable: u32,
    pub diverged: u32,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Stats {
    pub dropped_records: u64,
    pub resent_records: u64,
    pub merged_blocks: u64,
}

pub struct Replicator {
    me: StoreId,
    shards: Vec<Shard>,
    index: HashMap<ShardId, usize>,
    accounts: BTreeMap<StoreId, Account>,
    /// Log positions in order, each with the shard that waits for it to be durable.
    unsynced: VecDeque<(u64, usize)>,
    /// Shards whose next write waits for a grant.
    starved: VecDeque<usize>,
    /// Records of the shards led here that are not committed yet.
    in_flight: usize,
    ticks: u64,
    builder: RecordBuilder,
    pub stats: Stats,
}

impl Replicator {
    pub fn new(me: StoreId) -> Self {
        Replicator {
            me,
            shards: Vec::new(),
            index: HashMap::default(),
            accounts: BTreeMap::from([(me, Account::linked())]),
            unsynced: VecDeque::new(),
            starved: VecDeque::new(),
            in_flight: 0,
            ticks: 0,
            builder: RecordBuilder::default(),
            stats: Stats::default(),
        }
    }

    /// Adds this store's copies of shards that are new. [`Replicator::start`] comes after.
    pub fn adopt(&mut self, maps: &ShardMaps) {
        for (id, members) in maps.iter() {
            if !members.copies.contains(&self.me) || self.index.contains_key(&id) {
                continue;
            }
            members.copies.iter().for_each(|&store| _ = self.accounts.entry(store).or_default());
            self.account(members.primary).is_primary = true;
            self.index.insert(id, self.shards.len());
            self.shards.push(Shard { id, members: members.clone(), copy: Copy::default(), lead: None });
        }
    }

    fn account(&mut self, store: StoreId) -> &mut Account {
        self.accounts.entry(store).or_default()
    }

    pub fn receive(&mut self, from: StoreId, message: Message, host: &mut impl Host) {
        match message {
            Message::Sync { shard, ballot, committed, tail } => {
                self.on_sync(from, shard, (ballot, committed, &tail), host)
            }
            Message::SyncRefused { shard, ballot, why } => self.on_sync_refused(from, shard, ballot, why),
            Message::Append { ballot, record } => self.on_append(from, ballot, record, host),
            Message::Ack { shard, ballot, seq } => self.on_ack(from, shard, ballot, seq, host),
            Message::Commit { shard, ballot, seq } => self.on_commit(from, shard, ballot, seq, host),
            Message::Grant(grant) => self.on_grant(from, grant, host),
            Message::Request(_) | Message::Reply { .. } => unreachable!("the node routes these"),
        }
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
        for lead in
            self.shards.iter().filter(|shard| shard.id.map() == map).filter_map(|shard| shard.lead.as_ref())
        {
            counts.led += 1;
            counts.writable += u32::from(lead.phase == Phase::Active);
            counts.diverged += u32::from(lead.phase == Phase::Diverged);
        }
        counts
    }

    /// Every record here that is not known to be committed.
    pub fn uncommitted(&self) -> impl Iterator<Item = &Logged> {
        self.shards.iter().flat_map(|shard| shard.copy.pending.iter().map(|pending| &pending.logged))
    }
}
