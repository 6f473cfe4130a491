//! When a partition takes a checkpoint, and what it saves there beside the store.
//!
//! A replay starts at the oldest committed record that is not destaged. The checkpoint itself *carries* any
//! uncommitted record from before that, so a shard that is stuck cannot pin the log. If the store must first make room
//! for them, the replay starts at those records until it has.

use std::cmp::min_by_key;

use orlop_catalog::CatalogView;
use orlop_replication::{Replicator, SavedShard};
use orlop_types::{HashMap, Record, ShardId, VolumeId};
use orlop_wal::Cursor;
use prost::Message;

use crate::data::Data;
use crate::dirty::DirtyData;
use crate::pace::Pace;
use crate::saved::{SavedState, ScrubProgress, ShardState, TrimState};
use crate::trims::Trim;

/// Generous for a [`ShardState`] without its records.
const SHARD_BYTES: usize = 80;
/// For a volume's count of blocks, and its entry among the uncollected.
const VOLUME_BYTES: usize = 96;
const TRIM_BYTES: usize = 64;
/// A carried record's tag and length.
pub(crate) const RECORD_BYTES: usize = 4;
/// A restart reads this much that is destaged already, at most, however large the log is.
const MAX_UNNEEDED_LOG: u64 = 3 << 30;

struct Running {
    /// It is the first to list the drive that the log is to move to.
    lists_next_ring: bool,
}

#[derive(Default)]
pub(crate) struct Checkpoints {
    running: Option<Running>,
    /// Destaged since the last one began. A replay would have to index them again.
    entries_since: usize,
    carried_records: u64,
    held_back: u64,
}

/// Has the store keep room for the largest state that a checkpoint could have to save.
pub(crate) fn reserve_room(data: &mut Data, catalog: CatalogView, replicator: &Replicator, pace: &Pace) {
    let state = catalog.encoded_len()
        + replicator.shard_count() * SHARD_BYTES
        + data.max_sweeping() * TRIM_BYTES
        + catalog.latest().volumes().len() * VOLUME_BYTES;
    let carried = pace.max_uncommitted() + replicator.parked_bytes();
    data.store.reserve_for_checkpoints(state, carried as usize);
}

/// The records that a checkpoint must carry if a replay starts there.
fn carried<'a>(
    start: Cursor,
    dirty: &'a DirtyData,
    replicator: &'a Replicator,
) -> impl Iterator<Item = &'a Record> {
    let committed = dirty.records().iter().filter(move |one| one.at.position < start.position);
    let committed = committed.map(|one| one.record.as_ref().expect("a carried record stays in RAM"));
    let uncommitted = replicator.uncommitted().filter(move |logged| logged.at.position < start.position);
    committed.chain(uncommitted.map(|logged| &logged.record))
}

fn shard_state(shard: SavedShard, dirty: &DirtyData, carried: Vec<Vec<u8>>) -> ShardState {
    let SavedShard { id, promised, committed, whole, restarted_at } = shard;
    let destaged = dirty.destaged(id);
    let trims = dirty.trims().of(id).iter().filter(|trim| trim.seq <= destaged.seq);
    let trim_state = |Trim { lineage, layer, seq, left }: &Trim| TrimState {
        lineage: lineage.0,
        generation: layer.generation,
        branch: layer.branch,
        seq: *seq,
        first: left.start,
        end: left.end,
    };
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
        carried,
        trims: trims.map(trim_state).collect(),
    }
}

impl Checkpoints {
    pub fn note_destaged(&mut self, entries: usize) {
        self.entries_since += entries;
    }

    /// How many records they have carried since the start.
    pub fn carried_records(&self) -> u64 {
        self.carried_records
    }

    /// How many have lacked the room to carry records.
    pub fn held_back(&self) -> u64 {
        self.held_back
    }

    /// `is_at_rest` says that no write has come for a while, and that nothing is left to free.
    pub fn is_due(&self, data: &Data, max_dirty_entries: usize, is_at_rest: bool) -> bool {
        let Data { dirty, log, store, .. } = data;
        let (entries, is_clean) = (self.entries_since, dirty.records().is_empty());
        let unneeded = dirty.records().front().map_or(log.durable(), |oldest| oldest.at.batch).position;
        let frees_log = unneeded
            > log.released() + (log.layout().least_bytes() / 8 * 3).min(MAX_UNNEEDED_LOG)
            || log.layout().has_moved_by(unneeded);
        store.generation() == 0
            || store.wants_checkpoint()
            || entries > max_dirty_entries / 2
            || (is_at_rest && is_clean && (entries > 0 || store.space().has_changes()))
            || log.layout().is_to_move()
            || (frees_log && (entries > 0 || is_clean))
    }

    pub fn begin(
        &mut self,
        catalog: Vec<u8>,
        Data { dirty, log, store, .. }: &mut Data,
        replicator: &Replicator,
        uncollected: impl Iterator<Item = (VolumeId, u32)>,
        scrub: ScrubProgress,
    ) {
        let mut start = dirty.latest_replay(log.durable());
        let bytes = carried(start, dirty, replicator).map(|record| record.size() + RECORD_BYTES).sum();
        if !store.try_to_carry(bytes) {
            let logged = replicator.uncommitted().map(|logged| logged.at).filter(|&at| !dirty.is_carried(at));
            start = logged.fold(start, |start, at| min_by_key(start, at.batch, |batch| batch.position));
            self.held_back += 1;
        }
        dirty.advance_replay(start);
        // The old log drives go in the same root as the new start, so that a replay always starts in the oldest ring.
        if let Some(drives) = log.leave_behind(dirty.replay_from().position) {
            store.drop_log(&drives);
        }
        let mut by_shard: HashMap<ShardId, Vec<Vec<u8>>> = HashMap::default();
        for record in carried(dirty.replay_from(), dirty, replicator) {
            by_shard.entry(record.head.shard).or_default().push(record.to_vec());
            self.carried_records += 1;
        }
        let shards = replicator.save().map(|shard| {
            let carried = by_shard.remove(&shard.id).unwrap_or_default();
            shard_state(shard, dirty, carried)
        });
        let (uncollected, uncollected_from) =
            uncollected.chain(store.maps().unsettled()).map(|(id, generation)| (id.0, generation)).unzip();
        let state = SavedState {
            catalog,
            log_position: dirty.replay_from().position,
            log_boot: dirty.replay_from().boot,
            shards: shards.collect(),
            scrub,
            uncollected,
            uncollected_from,
        };
        store.begin_checkpoint(state.encode_to_vec());
        self.running = Some(Running { lists_next_ring: log.layout().is_to_move() });
        self.entries_since = 0;
    }

    /// Whether one has begun that [`Checkpoints::end`] has not been called for.
    pub fn is_running(&self) -> bool {
        self.running.is_some()
    }

    /// The store has made it durable, which frees the log up to its start. Returns whether the log has now
    /// moved on to another drive.
    pub fn end(&mut self, data: &mut Data) -> bool {
        let Running { lists_next_ring } = self.running.take().expect("one is running");
        data.log.release(data.dirty.replay_from().position);
        if lists_next_ring {
            data.log.move_on();
        }
        lists_next_ring
    }
}
