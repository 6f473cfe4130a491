//! One store's copy of one shard: the committed version, and the records after it.

use std::collections::VecDeque;
use std::time::Duration;

use orlop_types::{Ballot, StoreId, Version};

use crate::{Logged, Origin, Replicator};

/// A shard takes no more writes while this many are uncommitted.
pub(crate) const MAX_PENDING: usize = 256;

pub(crate) struct Pending {
    pub logged: Logged,
    pub origin: Option<Origin>,
    /// The primary whose grant it came under, until it is parked.
    payer: Option<StoreId>,
}

pub(crate) struct Copy {
    pub promised: Ballot,
    /// The promise's position in the log.
    pub promised_at: u64,
    pub committed: Version,
    /// With no gaps, from the one after `committed`.
    pub pending: VecDeque<Pending>,
    /// With the log, the store has every block as of `committed`.
    pub whole: bool,
    /// The log's entries up to this position are from before the copy last stopped being whole.
    pub restarted_at: u64,
    /// When, in sync and since the start, it first had all of a log that another copy agreed with.
    pub proven_at: Option<Duration>,
    /// It accepted the primary's last sync, and so takes its records.
    pub synced: bool,
    /// That sync's last record, until it is durable here.
    pub owed: Option<u64>,
    /// Records after this one were dropped. An old image of the drives would bring them back while no other has their place.
    pub dropped_after: Option<u64>,
}

impl Default for Copy {
    fn default() -> Self {
        Copy {
            promised: Ballot::default(),
            promised_at: 0,
            committed: Version::default(),
            pending: VecDeque::new(),
            whole: true,
            restarted_at: 0,
            proven_at: None,
            synced: false,
            owed: None,
            dropped_after: None,
        }
    }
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
        let count = self.pending.partition_point(|pending| pending.logged.at.position < position);
        (self.promised_at < position).then_some(self.committed.seq + count as u64)
    }
}

/// The only changes to a copy's records, which keep the totals right.
impl Replicator {
    pub(crate) fn push(&mut self, shard: usize, logged: Logged, origin: Option<Origin>) {
        let primary = self.shards[shard].members.primary;
        self.account(primary).held += logged.record.cost;
        self.in_flight += usize::from(primary == self.me);
        self.shards[shard].copy.pending.push_back(Pending { logged, origin, payer: Some(primary) });
    }

    /// Commits the next record if it is at most `seq`.
    pub(crate) fn commit_next(&mut self, shard: usize, seq: u64) -> Option<Pending> {
        let copy = &mut self.shards[shard].copy;
        let pending = copy.pending.pop_front_if(|pending| pending.logged.record.head.version.seq <= seq)?;
        copy.committed = pending.logged.record.head.version;
        self.settle(&pending);
        Some(pending)
    }

    pub(crate) fn drop_after(&mut self, shard: usize, keep: u64) {
        let after = |pending: &mut Pending| pending.logged.record.head.version.seq > keep;
        while let Some(pending) = self.shards[shard].copy.pending.pop_back_if(after) {
            self.settle(&pending);
            self.shards[shard].copy.dropped_after = Some(keep);
            self.stats.dropped_records += 1;
        }
    }

    /// Keeps the records of a copy that follows no one, and frees their grants for other shards.
    pub(crate) fn park(&mut self, shard: usize) {
        let mut records = std::mem::take(&mut self.shards[shard].copy.pending);
        for pending in &mut records {
            self.settle(pending);
            pending.payer = None;
            self.parked += pending.logged.record.cost.flow;
        }
        self.shards[shard].copy.pending = records;
    }

    /// What checkpoints may have to carry beyond the grants.
    pub fn parked_bytes(&self) -> u64 {
        self.parked
    }

    fn settle(&mut self, pending: &Pending) {
        let cost = pending.logged.record.cost;
        match pending.payer {
            Some(payer) => self.account(payer).held -= cost,
            None => self.parked -= cost.flow,
        }
        self.in_flight -= usize::from(pending.payer == Some(self.me));
    }
}
