//! One store's copy of one shard: the committed version, and the records after it.

use std::collections::VecDeque;

use orlop_base::{Ballot, Version};

use crate::{Logged, Origin, Replicator};

/// A shard takes no more writes while this many are uncommitted.
pub(crate) const MAX_PENDING: usize = 256;

pub(crate) struct Pending {
    pub logged: Logged,
    pub origin: Option<Origin>,
}

#[derive(Default)]
pub(crate) struct Copy {
    pub promised: Ballot,
    /// The promise's position in the log.
    pub promised_at: u64,
    pub committed: Version,
    /// With no gaps, from the one after `committed`.
    pub pending: VecDeque<Pending>,
    /// Since the start, another copy has agreed with this one's log.
    pub checked: bool,
    /// It accepted the primary's last sync, and so takes its records.
    pub synced: bool,
}

impl Copy {
    pub fn last(&self) -> u64 {
        self.committed.seq + self.pending.len() as u64
    }

    /// `None` for a record before `committed` or after the last.
    pub fn version(&self, seq: u64) -> Option<Version> {
        match seq.checked_sub(self.committed.seq)? {
            0 => Some(self.committed),
            after => self.pending.get(after as usize - 1).map(|pending| pending.logged.record.head.version),
        }
    }

    /// The last record that is on the drive, if the promise is too.
    pub fn durable(&self, position: u64) -> Option<u64> {
        let count = self.pending.partition_point(|pending| pending.logged.spot.position < position);
        (self.promised_at < position).then_some(self.committed.seq + count as u64)
    }
}

/// The only three changes to a copy's records, which keep the totals right.
impl Replicator {
    pub(crate) fn push(&mut self, shard: usize, logged: Logged, origin: Option<Origin>) {
        let primary = self.shards[shard].members.primary;
        self.account(primary).held += logged.record.cost;
        self.in_flight += usize::from(primary == self.me);
        self.shards[shard].copy.pending.push_back(Pending { logged, origin });
    }

    /// Commits the next record if it is at most `seq`.
    pub(crate) fn commit_next(&mut self, shard: usize, seq: u64) -> Option<Pending> {
        let copy = &mut self.shards[shard].copy;
        let pending = copy.pending.pop_front_if(|pending| pending.logged.record.head.version.seq <= seq)?;
        copy.committed = pending.logged.record.head.version;
        self.settle(shard, &pending);
        Some(pending)
    }

    pub(crate) fn drop_after(&mut self, shard: usize, keep: u64) {
        let after = |pending: &mut Pending| pending.logged.record.head.version.seq > keep;
        while let Some(pending) = self.shards[shard].copy.pending.pop_back_if(after) {
            self.settle(shard, &pending);
            self.stats.dropped_records += 1;
        }
    }

    fn settle(&mut self, shard: usize, pending: &Pending) {
        let primary = self.shards[shard].members.primary;
        self.account(primary).held -= pending.logged.record.cost;
        self.in_flight -= usize::from(primary == self.me);
    }
}
