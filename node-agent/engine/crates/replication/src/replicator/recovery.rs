//! What a checkpoint keeps of each shard, and how the log is replayed on top of it.

use orlop_types::{Ballot, Record, ShardId, Version};
use orlop_wal::{Entry, LogPosition};

use super::Replicator;
use crate::environment::Logged;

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
            promised: shard.copy.promised(),
            committed: shard.copy.committed().seq,
            whole: shard.copy.is_whole(),
            restarted_at: shard.copy.restarted_at(),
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
        // A damaged checkpoint could list a shard twice.
        self.drop_after(shard, 0);
        let copy = &mut self.shards[shard].copy;
        copy.replay_promise(saved.promised);
        copy.restart(destaged, saved.restarted_at);
        if saved.whole {
            copy.make_whole();
        }
        carried
            .into_iter()
            .try_for_each(|record| self.replay(Entry::Record(record), LogPosition::default(), |_| {}))
    }

    /// Takes the log's entries in order. Those that come from the checkpoint have the default position.
    pub fn replay(
        &mut self,
        entry: Entry,
        at: LogPosition,
        mut apply: impl FnMut(Logged),
    ) -> Result<(), ReplayError> {
        let shard = self.find(entry.shard())?;
        let copy = &mut self.shards[shard].copy;
        if !copy.is_whole() || (1..=copy.restarted_at()).contains(&at.position) {
            return Ok(());
        }
        match entry {
            // An earlier record is in the store already. One that follows a gap was dropped before the checkpoint.
            Entry::Record(record) if record.head.version.seq != copy.last() + 1 => {}
            Entry::Record(record) => self.push(shard, Logged { record, at }, None),
            Entry::Commit { shard, seq } if seq > copy.last() => {
                return Err(ReplayError::MissingRecords(shard));
            }
            Entry::Commit { seq, .. } => {
                std::iter::from_fn(|| self.commit_next(shard, seq)).for_each(|pending| apply(pending.logged));
            }
            Entry::Promise { ballot, keep, .. } => {
                copy.replay_promise(ballot);
                self.drop_after(shard, keep);
            }
            Entry::Restart { .. } => {
                let base = copy.committed();
                self.drop_after(shard, 0);
                self.shards[shard].copy.restart(base, at.position);
            }
        }
        Ok(())
    }
}
