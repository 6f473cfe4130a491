//! What a checkpoint keeps of each shard, and how the log is replayed on top of it.

use orlop_types::{Ballot, Record, ShardId, Version};
use orlop_wal::{Entry, LogPosition};

use crate::{Logged, Replicator};

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ReplayError {
    #[error("the write log names shard {:#x}, which no shard map has", .0.0)]
    UnknownShard(ShardId),
    #[error("the write log lacks committed records of shard {:#x}", .0.0)]
    MissingRecords(ShardId),
}

#[derive(Debug, Clone, Copy)]
pub struct SavedShard {
    pub id: ShardId,
    pub promised: Ballot,
    pub committed: u64,
    pub whole: bool,
    pub restarted_at: u64,
}

impl Replicator {
    pub fn save(&self) -> impl Iterator<Item = SavedShard> {
        self.shards.iter().map(|shard| SavedShard {
            id: shard.id,
            promised: shard.copy.promised,
            committed: shard.copy.committed.seq,
            whole: shard.copy.whole,
            restarted_at: shard.copy.restarted_at,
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
        let copy = &mut self.shards[shard].copy;
        (copy.promised, copy.committed) = (saved.promised, destaged);
        (copy.whole, copy.restarted_at) = (saved.whole, saved.restarted_at);
        carried
            .into_iter()
            .try_for_each(|record| self.replay(Entry::Record(record), LogPosition::default(), |_| {}))
    }

    /// What comes from the checkpoint has the default position.
    pub fn replay(
        &mut self,
        entry: Entry,
        at: LogPosition,
        mut apply: impl FnMut(Logged),
    ) -> Result<(), ReplayError> {
        let shard = self.find(entry.shard())?;
        let copy = &mut self.shards[shard].copy;
        if !copy.whole || (1..=copy.restarted_at).contains(&at.position) {
            return Ok(());
        }
        match entry {
            // An earlier one is in the store. One after a gap was dropped before the checkpoint.
            Entry::Record(record) if record.head.version.seq != copy.last() + 1 => {}
            Entry::Record(record) => self.push(shard, Logged { record, at }, None),
            Entry::Commit { shard, seq } if seq > copy.last() => {
                return Err(ReplayError::MissingRecords(shard));
            }
            Entry::Commit { seq, .. } => {
                std::iter::from_fn(|| self.commit_next(shard, seq)).for_each(|pending| apply(pending.logged));
            }
            Entry::Promise { ballot, keep, .. } => {
                copy.promised = copy.promised.max(ballot);
                self.drop_after(shard, keep);
            }
            Entry::Restart { .. } => {
                (copy.whole, copy.restarted_at) = (false, at.position);
                self.drop_after(shard, 0);
            }
        }
        Ok(())
    }
}
