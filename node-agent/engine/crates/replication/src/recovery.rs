//! What a checkpoint keeps of each shard, and how the log is replayed on top of it.

use orlop_base::{Ballot, Record, ShardId, Version};
use orlop_log::{Entry, Spot};

use crate::{Logged, Replicator};

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ReplayError {
    #[error("the write log names shard {:#x}, which this store has no copy of", .0.0)]
    UnknownShard(ShardId),
    #[error("the write log lacks committed records of shard {:#x}", .0.0)]
    MissingRecords(ShardId),
}

#[derive(Debug, Clone, Copy)]
pub struct SavedShard {
    pub id: ShardId,
    pub promised: Ballot,
    pub committed: u64,
}

impl Replicator {
    pub fn save(&self) -> impl Iterator<Item = SavedShard> {
        self.shards.iter().map(|shard| SavedShard {
            id: shard.id,
            promised: shard.copy.promised,
            committed: shard.copy.committed.seq,
        })
    }

    fn find(&self, shard: ShardId) -> Result<usize, ReplayError> {
        self.index.get(&shard).copied().ok_or(ReplayError::UnknownShard(shard))
    }

    /// Starts a shard from what the store holds, and the `carried` records that the log no longer has.
    ///
    /// Its commit mark is replayed only after the log, which may first hold records that were dropped.
    pub fn restore(
        &mut self,
        saved: SavedShard,
        destaged: Version,
        carried: Vec<Record>,
    ) -> Result<(), ReplayError> {
        let shard = self.find(saved.id)?;
        self.shards[shard].copy.promised = saved.promised;
        self.shards[shard].copy.committed = destaged;
        carried.into_iter().try_for_each(|record| self.replay(Entry::Record(record), Spot::default(), |_| {}))
    }

    pub fn replay(
        &mut self,
        entry: Entry,
        spot: Spot,
        mut apply: impl FnMut(Logged),
    ) -> Result<(), ReplayError> {
        match entry {
            Entry::Record(record) => {
                let shard = self.find(record.head.shard)?;
                // An earlier one is in the store. One after a gap was dropped before the checkpoint.
                if record.head.version.seq == self.shards[shard].copy.last() + 1 {
                    self.push(shard, Logged { record, spot }, None);
                }
            }
            Entry::Commit { shard: id, seq } => {
                let shard = self.find(id)?;
                if seq > self.shards[shard].copy.last() {
                    return Err(ReplayError::MissingRecords(id));
                }
                std::iter::from_fn(|| self.commit_next(shard, seq)).for_each(|pending| apply(pending.logged));
            }
            Entry::Promise { shard, ballot, keep } => {
                let shard = self.find(shard)?;
                self.drop_after(shard, keep);
                let copy = &mut self.shards[shard].copy;
                copy.promised = copy.promised.max(ballot);
            }
        }
        Ok(())
    }
}
