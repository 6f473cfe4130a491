//! The node's part of a checkpoint, and recovery from it.
//!
//! Replay starts at the oldest committed record that is not destaged. Uncommitted records before
//! that are carried in the checkpoint, so a shard that is stuck cannot pin the log.

use std::time::Duration;

use orlop_base::{Ballot, HashMap, Layer, Malformed, Record, ShardId, StoreId, Version, VolumeId};
use orlop_log::{Cursor, Entry, Layout, Log, Spot};
use orlop_replication::{ReplayError, Replicator, SavedShard};
use orlop_store::Store;
use prost::Message;

use crate::backlog::Backlog;
use crate::catalog::Catalog;
use crate::collect::Collector;
use crate::links::Links;
use crate::local::Local;
use crate::node::Node;
use crate::open::OpenError;
use crate::scrub::Progress;
use crate::trims::Trim;
use crate::{Tuning, pb};

/// Generous for a [`ShardState`] without its records.
const SHARD_BYTES: usize = 80;
/// For its count of blocks, and its place among the uncollected.
const VOLUME_BYTES: usize = 96;
const TRIM_BYTES: usize = 64;

#[derive(Message)]
struct NodeState {
    #[prost(message, required, tag = "1")]
    catalog: pb::Catalog,
    #[prost(uint64, tag = "2")]
    log_position: u64,
    #[prost(fixed64, tag = "3")]
    log_boot: u64,
    #[prost(message, repeated, tag = "4")]
    shards: Vec<ShardState>,
    #[prost(message, required, tag = "5")]
    scrub: Progress,
    /// Lineages that may have rows which no view needs.
    #[prost(fixed64, repeated, tag = "6")]
    uncollected: Vec<u64>,
}

#[derive(Message)]
struct ShardState {
    #[prost(uint32, tag = "1")]
    id: u32,
    #[prost(uint32, tag = "2")]
    promised_epoch: u32,
    #[prost(uint32, tag = "3")]
    promised_term: u32,
    #[prost(uint32, tag = "4")]
    destaged_epoch: u32,
    #[prost(uint32, tag = "5")]
    destaged_term: u32,
    #[prost(uint64, tag = "6")]
    destaged: u64,
    #[prost(uint64, tag = "7")]
    committed: u64,
    #[prost(bytes = "vec", repeated, tag = "8")]
    carried: Vec<Vec<u8>>,
    /// Those up to `destaged` that are not wholly swept.
    #[prost(message, repeated, tag = "9")]
    trims: Vec<TrimState>,
    /// The copy is not whole, so nothing but its ballot counts.
    #[prost(bool, tag = "10")]
    partial: bool,
    #[prost(uint64, tag = "11")]
    restarted_at: u64,
}

#[derive(Message)]
struct TrimState {
    #[prost(fixed64, tag = "1")]
    lineage: u64,
    #[prost(uint64, tag = "2")]
    seq: u64,
    #[prost(uint64, tag = "3")]
    first: u64,
    #[prost(uint64, tag = "4")]
    end: u64,
    #[prost(uint32, tag = "5")]
    generation: u32,
    #[prost(fixed64, tag = "6")]
    branch: u64,
}

#[derive(Default)]
pub(crate) struct Checkpoints {
    /// The catalog with every update so far, and whether it is newer than the last checkpoint begun.
    pub staged: pb::Catalog,
    pub restaged: bool,
    /// While one is under way, the catalog that takes effect with it, if that is new.
    running: Option<Option<pb::Catalog>>,
    /// The one under way lists the drive that the log is to move to.
    lists_next_ring: bool,
    /// Destaged since the last one began. Replay has to index them again.
    pub entries_since: usize,
    pub carried_records: u64,
}

impl Node {
    pub fn reserve_for_checkpoints(&mut self) {
        let state = self.checkpoints.staged.encoded_len()
            + self.replicator.shard_count() * SHARD_BYTES
            + self.max_sweeping() * TRIM_BYTES
            + self.checkpoints.staged.volumes.len() * VOLUME_BYTES;
        self.local.store.reserve_for_checkpoints(state + self.pace.shares as usize);
    }

    fn wants_checkpoint(&self) -> bool {
        let Local { backlog, log, store, .. } = &self.local;
        let unneeded = backlog.queue.front().map_or(log.durable(), |oldest| oldest.spot.batch).position;
        let entries = self.checkpoints.entries_since;
        let frees_log =
            unneeded > log.released() + log.layout().bytes() / 8 * 3 || log.layout().has_moved_by(unneeded);
        store.generation() == 0
            || self.checkpoints.restaged
            || store.wants_checkpoint()
            || entries > self.tuning.backlog_entries / 2
            || (self.is_idle()
                && backlog.queue.is_empty()
                && !self.local.will_free()
                && (entries > 0 || store.has_changes()))
            || log.layout().is_to_move()
            || (frees_log && (entries > 0 || backlog.queue.is_empty()))
    }

    /// Ends and begins checkpoints, and returns whether it did either.
    pub fn checkpoint(&mut self) -> bool {
        if self.local.store.is_checkpointing() {
            return false;
        }
        if let Some(catalog) = self.checkpoints.running.take() {
            self.local.log.release(self.local.backlog.replay_from.position);
            if std::mem::take(&mut self.checkpoints.lists_next_ring) {
                self.local.log.move_on();
                self.local.backlog.hurry();
                self.set_pace();
                self.reserve_for_checkpoints();
            }
            if let Some(catalog) = catalog {
                self.local.staged.take_if(|_| !self.checkpoints.restaged);
                self.adopt(Catalog::new(catalog));
            }
            return true;
        }
        let wanted = self.wants_checkpoint();
        if wanted {
            self.begin_checkpoint();
        }
        wanted
    }

    fn begin_checkpoint(&mut self) {
        let backlog = &mut self.local.backlog;
        // While carried records wait for destage the start stays put, which bounds what is carried.
        let oldest = backlog.queue.iter().map(|queued| queued.spot.batch).min_by_key(|batch| batch.position);
        let start = oldest.unwrap_or(self.local.log.durable());
        if start.position > backlog.replay_from.position {
            backlog.replay_from = start;
        }
        // In the same root as the start, so that a replay always starts in the oldest ring.
        if let Some(drives) = self.local.log.leave_behind(backlog.replay_from.position) {
            self.local.store.drop_log(&drives);
        }
        self.checkpoints.lists_next_ring = self.local.log.layout().is_to_move();
        let queued = backlog.queue.iter().filter(|queued| backlog.is_carried(queued.spot));
        let uncommitted = self.replicator.uncommitted().filter(|logged| backlog.is_carried(logged.spot));
        let records = queued.map(|queued| queued.record.as_ref().expect("a carried record stays in RAM"));
        let mut carried: HashMap<ShardId, Vec<Vec<u8>>> = HashMap::default();
        for record in records.chain(uncommitted.map(|logged| &logged.record)) {
            carried.entry(record.head.shard).or_default().push(record.bytes().to_vec());
            self.checkpoints.carried_records += 1;
        }
        let shards =
            self.replicator.save().map(|SavedShard { id, promised, committed, whole, restarted_at }| {
                let destaged = backlog.destaged.get(&id).copied().unwrap_or_default();
                ShardState {
                    id: id.0,
                    promised_epoch: promised.epoch,
                    promised_term: promised.term,
                    destaged_epoch: destaged.ballot.epoch,
                    destaged_term: destaged.ballot.term,
                    destaged: destaged.seq,
                    committed,
                    partial: !whole,
                    restarted_at,
                    carried: carried.remove(&id).unwrap_or_default(),
                    trims: (backlog.trims.of(id).iter().filter(|trim| trim.seq <= destaged.seq))
                        .map(|Trim { lineage, layer, seq, left }| TrimState {
                            lineage: lineage.0,
                            generation: layer.generation,
                            branch: layer.branch,
                            seq: *seq,
                            first: left.start,
                            end: left.end,
                        })
                        .collect(),
                }
            });
        let state = NodeState {
            catalog: self.checkpoints.staged.clone(),
            log_position: backlog.replay_from.position,
            log_boot: backlog.replay_from.boot,
            shards: shards.collect(),
            scrub: self.scrub.progress,
            uncollected: self
                .local
                .collector
                .lineages()
                .chain(self.local.store.unsettled.iter().copied())
                .map(|id| id.0)
                .collect(),
        };
        self.local.store.begin_checkpoint(state.encode_to_vec());
        self.checkpoints.running =
            Some(std::mem::take(&mut self.checkpoints.restaged).then_some(state.catalog));
        self.checkpoints.entries_since = 0;
    }
}

/// A node that is being rebuilt from its checkpoint and its log.
pub(crate) struct Recovery {
    me: StoreId,
    pub store: Store,
    pub backlog: Backlog,
    replicator: Replicator,
    catalog: Catalog,
    commits: Vec<Entry>,
    collector: Collector,
    scrub: Progress,
    tuning: Tuning,
}

impl Recovery {
    /// With `lost_drive`, no copy is whole any more.
    pub fn new(
        me: StoreId,
        store: Store,
        (saved, lost_drive): (&[u8], bool),
        tuning: Tuning,
    ) -> Result<Box<Self>, OpenError> {
        let state = NodeState::decode(saved).map_err(|_| Malformed("checkpoint"))?;
        let catalog = Catalog::new(state.catalog);
        let mut replicator = Replicator::new(me);
        replicator.add_shards(&catalog.maps);
        let mut backlog =
            Backlog::new(Cursor { position: state.log_position, boot: state.log_boot }, tuning.backlog_ram);
        let mut commits = Vec::new();
        for mut shard in state.shards {
            // Nothing could make the pinned volumes' copy whole again.
            shard.partial |= lost_drive && ShardId(shard.id).map() != orlop_base::PINNED_MAP;
            if shard.partial {
                let ShardState { id, promised_epoch, promised_term, partial, .. } = shard;
                shard = ShardState { id, promised_epoch, promised_term, partial, ..ShardState::default() };
            }
            let (id, committed) = (ShardId(shard.id), shard.committed);
            let promised = Ballot { epoch: shard.promised_epoch, term: shard.promised_term };
            let ballot = Ballot { epoch: shard.destaged_epoch, term: shard.destaged_term };
            let destaged = Version { ballot, seq: shard.destaged };
            let carried = shard.carried.iter().map(|bytes| Record::parse(bytes)).collect::<Result<_, _>>()?;
            let (whole, restarted_at) = (!shard.partial, shard.restarted_at);
            replicator.restore(
                SavedShard { id, promised, committed, whole, restarted_at },
                destaged,
                carried,
            )?;
            backlog.destaged.insert(id, destaged);
            for TrimState { lineage, generation, branch, seq, first, end } in shard.trims {
                let (lineage, layer) = (VolumeId(lineage), Layer { generation, branch });
                backlog.trims.add(id, Trim { lineage, layer, seq, left: first..end });
                backlog.trims.start_sweeping(id, seq);
            }
            commits.push(Entry::Commit { shard: id, seq: committed });
        }
        let (scrub, collector) = (state.scrub, Collector::resume(&state.uncollected, &catalog));
        Ok(Box::new(Recovery { me, store, backlog, replicator, catalog, commits, collector, scrub, tuning }))
    }

    pub fn replay(&mut self, entry: Entry, spot: Spot) -> Result<(), ReplayError> {
        self.replicator.replay(entry, spot, |logged| self.backlog.push(logged))
    }

    pub fn finish(
        mut self,
        (layout, end): (Layout, Cursor),
        boot: u64,
        name: String,
        now: Duration,
    ) -> Result<Node, ReplayError> {
        std::mem::take(&mut self.commits)
            .into_iter()
            .try_for_each(|commit| self.replay(commit, Spot::default()))?;
        let mut log = Log::new(layout, self.backlog.replay_from.position, end, boot);
        // Marks that never reached the log go in now, so that a later replay need not hold those records.
        self.replicator
            .save()
            .filter(|shard| shard.whole && shard.committed > 0)
            .for_each(|shard| log.mark_committed(shard.id, shard.committed));
        let local = Local {
            log,
            backlog: self.backlog,
            store: self.store,
            catalog: Catalog::default(),
            staged: None,
            halted: HashMap::default(),
            reserves: Default::default(),
            collector: self.collector,
            repairs: Default::default(),
            links: Links::new(self.me),
            coder: Default::default(),
            damaged_blocks: 0,
        };
        self.replicator.leases.advance(now);
        let mut node = Node::new(name, local, self.replicator, self.catalog, self.tuning);
        node.resume_scrub(self.scrub);
        Ok(node)
    }
}
