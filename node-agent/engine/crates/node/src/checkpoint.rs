//! The node's part of a checkpoint.
//!
//! Replay starts at the oldest committed record that is not destaged. Uncommitted records before
//! that are carried in the checkpoint, so a shard that is stuck cannot pin the log.

use orlop_replication::SavedShard;
use orlop_types::{HashMap, ShardId};
use prost::Message;

use crate::catalog::Catalog;
use crate::local::Local;
use crate::merge::revoke_attachments;
use crate::node::Node;
use crate::pb;
use crate::saved::{NodeState, ShardState, TrimState};
use crate::trims::Trim;

/// Generous for a [`ShardState`] without its records.
const SHARD_BYTES: usize = 80;
/// For its count of blocks, and its place among the uncollected.
const VOLUME_BYTES: usize = 96;
const TRIM_BYTES: usize = 64;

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
        let carried = self.pace.shares + self.replicator.parked_bytes();
        self.local.store.reserve_for_checkpoints(state + carried as usize);
    }

    fn wants_checkpoint(&self) -> bool {
        let Local { backlog, log, store, .. } = &self.local;
        let unneeded = backlog.queue.front().map_or(log.durable(), |oldest| oldest.at.batch).position;
        let entries = self.checkpoints.entries_since;
        let frees_log = unneeded > log.released() + log.layout().least_bytes() / 8 * 3
            || log.layout().has_moved_by(unneeded);
        store.generation() == 0
            || self.checkpoints.restaged
            || store.wants_checkpoint()
            || entries > self.tuning.dirty_entries / 2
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
                self.move_log();
            }
            if let Some(catalog) = catalog {
                self.local.staged.take_if(|_| !self.checkpoints.restaged);
                self.adopt(Catalog::new(catalog));
            }
            return true;
        }
        let rolled_back = self.replicator.begin_eras(&mut self.local);
        if !rolled_back.is_empty() {
            // In the checkpoint that lets those shards serve, so no host that was attached sees their older blocks.
            revoke_attachments(&mut self.checkpoints.staged, &rolled_back);
            self.restage();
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
        let oldest = backlog.queue.iter().map(|queued| queued.at.batch).min_by_key(|batch| batch.position);
        let start = oldest.unwrap_or(self.local.log.durable());
        if start.position > backlog.replay_from.position {
            backlog.replay_from = start;
        }
        // In the same root as the start, so that a replay always starts in the oldest ring.
        if let Some(drives) = self.local.log.leave_behind(backlog.replay_from.position) {
            self.local.store.drop_log(&drives);
        }
        self.checkpoints.lists_next_ring = self.local.log.layout().is_to_move();
        let queued = backlog.queue.iter().filter(|queued| backlog.is_carried(queued.at));
        let uncommitted = self.replicator.uncommitted().filter(|logged| backlog.is_carried(logged.at));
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
