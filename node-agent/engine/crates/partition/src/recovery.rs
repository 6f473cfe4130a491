//! Rebuilds a partition from its last checkpoint and its log.

use std::time::Duration;

use orlop_catalog::Catalog;
use orlop_replication::{ReplayError, Replicator, SavedShard};
use orlop_store::Store;
use orlop_types::{Ballot, Layer, Malformed, PINNED_MAP, Record, ShardId, StoreId, Version, VolumeId};
use orlop_wal::{Cursor, Entry, Layout, Log, LogPosition};

use crate::checkpoint::RECORD_BYTES;
use crate::collector::Collector;
use crate::data::Data;
use crate::dirty::DirtyData;
use crate::limits::Limits;
use crate::partition::Partition;
use crate::saved::{SavedState, ScrubProgress, ShardState, TrimState};
use crate::trims::Trim;

#[derive(Debug, thiserror::Error)]
pub enum RecoveryError {
    #[error(transparent)]
    Malformed(#[from] Malformed),
    #[error(transparent)]
    Replay(#[from] ReplayError),
}

pub struct Recovery {
    store: Store,
    dirty: DirtyData,
    replicator: Replicator,
    /// What the checkpoint knows to be committed. These are replayed after the log, which has their records.
    commits: Vec<Entry>,
    collector: Collector,
    scrub: ScrubProgress,
    limits: Limits,
}

impl Recovery {
    /// `lost_drive` says that the store has just given up a drive, so that no copy is whole any more.
    pub fn new(
        me: StoreId,
        (mut store, lost_drive): (Store, bool),
        saved: SavedState,
        catalog: &Catalog,
        limits: Limits,
    ) -> Result<Self, RecoveryError> {
        let replay_from = Cursor { position: saved.log_position, boot: saved.log_boot };
        let carried = saved.shards.iter().flat_map(|shard| &shard.carried);
        store.go_on_carrying(carried.map(|record| record.len() + RECORD_BYTES).sum());
        let generations = saved.uncollected_from.into_iter().chain(std::iter::repeat(0));
        let mut recovery = Recovery {
            store,
            dirty: DirtyData::new(replay_from, limits.dirty_ram),
            replicator: Replicator::new(me),
            commits: Vec::new(),
            collector: Collector::resume(
                saved.uncollected.into_iter().map(VolumeId).zip(generations),
                catalog,
            ),
            scrub: saved.scrub,
            limits,
        };
        recovery.replicator.add_shards(catalog.shard_maps());
        for mut shard in saved.shards {
            // Nothing could make the pinned volumes' copy whole again, so it goes on with what it has.
            shard.partial |= lost_drive && ShardId(shard.id).map() != PINNED_MAP;
            recovery.restore(shard)?;
        }
        Ok(recovery)
    }

    fn restore(&mut self, mut shard: ShardState) -> Result<(), RecoveryError> {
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
        self.replicator.restore(
            SavedShard { id, promised, committed, whole, restarted_at },
            destaged,
            carried,
        )?;
        self.dirty.set_destaged(id, destaged);
        for TrimState { lineage, generation, branch, seq, first, end } in shard.trims {
            let (lineage, layer) = (VolumeId(lineage), Layer { generation, branch });
            self.dirty.trims_mut().add(id, Trim { lineage, layer, seq, left: first..end });
            self.dirty.trims_mut().start_sweeping(id, seq);
        }
        self.commits.push(Entry::Commit { shard: id, seq: committed });
        Ok(())
    }

    pub fn replay_from(&self) -> Cursor {
        self.dirty.replay_from()
    }

    pub fn replay(&mut self, entry: Entry, at: LogPosition) -> Result<(), RecoveryError> {
        Ok(self.replicator.replay(entry, at, |logged| self.dirty.push(logged))?)
    }

    /// The log was replayed up to `end`. `boot` is random, and marks the batches of this start.
    pub fn finish(
        mut self,
        (layout, end): (Layout, Cursor),
        boot: u64,
        now: Duration,
    ) -> Result<Partition, RecoveryError> {
        for commit in std::mem::take(&mut self.commits) {
            self.replay(commit, LogPosition::default())?;
        }
        let mut log = Log::new(layout, self.dirty.replay_from().position, end, boot);
        // Commit marks that never reached the log go in now, so that a later replay need not hold those records.
        for shard in self.replicator.save().filter(|shard| shard.whole && shard.committed > 0) {
            log.mark_committed(shard.id, shard.committed);
        }
        self.replicator.advance_clock(now);
        let data = Data::new(log, self.dirty, self.store);
        Ok(Partition::new(data, self.replicator, self.collector, self.scrub, self.limits))
    }
}
