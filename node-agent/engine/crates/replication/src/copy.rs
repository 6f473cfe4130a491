//! One store's copy of one shard: the last committed version, and the records after it.

use std::collections::VecDeque;
use std::time::Duration;

use orlop_types::{Ballot, Cost, Record, StoreId, Version};

use crate::environment::{Logged, Origin};

/// A shard takes no more writes while this many are uncommitted.
pub(crate) const MAX_PENDING: usize = 256;

/// A record that is not known to be committed.
pub(crate) struct Pending {
    pub logged: Logged,
    /// Who waits for its commit. Only a primary has one.
    pub origin: Option<Origin>,
    /// The primary whose grant covers it. A parked record has none.
    pub payer: Option<StoreId>,
}

impl Pending {
    fn version(&self) -> Version {
        self.logged.record.head.version
    }
}

#[derive(Default)]
pub(crate) struct ShardCopy {
    /// It takes nothing under a lower ballot.
    promised: Ballot,
    /// The promise's position in the log.
    promised_at: u64,
    committed: Version,
    /// They follow `committed` with no gap.
    pending: VecDeque<Pending>,
    /// Some blocks as of `committed` are in neither the store nor the log.
    partial: bool,
    /// The log's entries up to this position are from before the copy last became partial. A replay skips them.
    restarted_at: u64,
    /// When another in-sync copy first agreed with this one's log, in this run. Until then, the drives may be an old image.
    proven_at: Option<Duration>,
    /// It accepted the primary's last sync, and so takes its records.
    synced: bool,
    /// The last record of that sync. The copy acknowledges nothing until this one is durable.
    owed: Option<u64>,
    /// Records after this sequence were dropped, and no new record has taken their place yet.
    dropped_after: Option<u64>,
}

impl ShardCopy {
    pub fn promised(&self) -> Ballot {
        self.promised
    }

    pub fn committed(&self) -> Version {
        self.committed
    }

    /// Whether the store and the log together have every block as of the last commit.
    pub fn is_whole(&self) -> bool {
        !self.partial
    }

    pub fn restarted_at(&self) -> u64 {
        self.restarted_at
    }

    pub fn proven_at(&self) -> Option<Duration> {
        self.proven_at
    }

    pub fn is_synced(&self) -> bool {
        self.synced
    }

    pub fn owed(&self) -> Option<u64> {
        self.owed
    }

    pub fn dropped_after(&self) -> Option<u64> {
        self.dropped_after
    }

    pub fn pending(&self) -> &VecDeque<Pending> {
        &self.pending
    }

    /// The uncommitted records, oldest first.
    pub fn records(&self) -> impl DoubleEndedIterator<Item = &Record> {
        self.pending.iter().map(|pending| &pending.logged.record)
    }

    /// The sequence of the last record, committed or not.
    pub fn last(&self) -> u64 {
        self.committed.seq + self.pending.len() as u64
    }

    /// The version that a primary gives its next record.
    pub fn next_version(&self) -> Version {
        Version { ballot: self.promised, seq: self.last() + 1 }
    }

    /// `None` for a record before the last committed one, or after the last.
    pub fn version(&self, seq: u64) -> Option<Version> {
        match seq.checked_sub(self.committed.seq)? {
            0 => Some(self.committed),
            after => self.pending.get(after as usize - 1).map(Pending::version),
        }
    }

    /// The last record before the log's durable position. `None` while the promise is not durable.
    pub fn durable(&self, position: u64) -> Option<u64> {
        let count = self.pending.partition_point(|pending| pending.logged.at.position < position);
        (self.promised_at < position).then_some(self.committed.seq + count as u64)
    }

    pub fn push(&mut self, pending: Pending) {
        assert_eq!(pending.version().seq, self.last() + 1, "a copy's records have no gaps");
        self.pending.push_back(pending);
    }

    /// Commits the oldest uncommitted record, if its sequence is at most `seq`.
    pub fn commit_next(&mut self, seq: u64) -> Option<Pending> {
        let pending = self.pending.pop_front_if(|pending| pending.version().seq <= seq)?;
        assert_eq!(pending.version().seq, self.committed.seq + 1, "records commit in order");
        self.committed = pending.version();
        Some(pending)
    }

    /// Drops the newest uncommitted record, if its sequence is above `keep`.
    pub fn drop_last(&mut self, keep: u64) -> Option<Pending> {
        let pending = self.pending.pop_back_if(|pending| pending.version().seq > keep)?;
        self.dropped_after = Some(keep);
        Some(pending)
    }

    /// For a primary that hears of a copy's dropped records.
    pub fn note_dropped(&mut self, after: u64) {
        self.dropped_after = self.dropped_after.max(Some(after));
    }

    /// Whether the next sequence is that of a dropped record. It says so once.
    pub fn take_gap(&mut self) -> bool {
        self.dropped_after.take().is_some_and(|after| after >= self.last())
    }

    /// Takes the records off their grants. Gives each one's last payer and its cost.
    pub fn take_payers(&mut self) -> impl Iterator<Item = (Option<StoreId>, Cost)> {
        self.pending.iter_mut().map(|pending| (pending.payer.take(), pending.logged.record.cost))
    }

    /// Takes out those who wait for a commit, oldest first.
    pub fn take_origins(&mut self) -> impl Iterator<Item = Origin> {
        self.pending.iter_mut().filter_map(|pending| pending.origin.take())
    }

    /// `position` is where the log has the promise.
    pub fn promise(&mut self, ballot: Ballot, position: u64) {
        // A damaged log could hold any ballot, so this is neither for released engines nor for the fuzzers.
        debug_assert!(cfg!(fuzzing) || ballot >= self.promised, "a copy's ballot never falls");
        (self.promised, self.promised_at) = (ballot, position);
    }

    /// The checkpoint may have a later promise than the log's first ones.
    pub fn replay_promise(&mut self, ballot: Ballot) {
        self.promised = self.promised.max(ballot);
    }

    pub fn prove(&mut self, now: Duration) {
        self.proven_at.get_or_insert(now);
    }

    pub fn forget_proof(&mut self) {
        self.proven_at = None;
    }

    /// `last` is the primary's last record.
    pub fn accept_sync(&mut self, last: u64) {
        (self.synced, self.owed) = (true, Some(last));
    }

    /// Returns whether this ends a sync.
    pub fn acknowledge(&mut self) -> bool {
        self.owed.take().is_some()
    }

    pub fn unsync(&mut self) {
        self.synced = false;
    }

    /// Starts the copy's history anew after `base`. The log's entries up to `position` no longer count.
    pub fn restart(&mut self, base: Version, position: u64) {
        assert!(self.pending.is_empty(), "uncommitted records are dropped or committed before a restart");
        (self.partial, self.committed, self.restarted_at) = (true, base, position);
    }

    pub fn make_whole(&mut self) {
        self.partial = false;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{ballot, copy_of, pending};

    #[test]
    #[should_panic(expected = "no gaps")]
    fn a_record_cannot_skip_a_sequence() {
        copy_of(0, &[1]).push(pending(1, 3));
    }

    #[test]
    fn a_drop_never_reaches_a_committed_record() {
        let mut copy = copy_of(2, &[1, 1, 1, 1]);
        assert_eq!(std::iter::from_fn(|| copy.drop_last(0)).count(), 2);
        assert_eq!((copy.committed().seq, copy.last()), (2, 2));
    }

    #[test]
    fn a_commit_stops_at_the_last_record() {
        let mut copy = copy_of(0, &[1, 2]);
        assert_eq!(std::iter::from_fn(|| copy.commit_next(9)).count(), 2);
        assert_eq!(copy.committed(), Version { ballot: ballot(2), seq: 2 });
    }

    #[test]
    fn nothing_is_durable_before_the_promise_is() {
        // The records are at 100, 200 and 300.
        let mut copy = copy_of(0, &[1, 1, 1]);
        copy.promise(ballot(2), 250);
        assert_eq!(
            [250, 251, 300, 301].map(|position| copy.durable(position)),
            [None, Some(2), Some(2), Some(3)]
        );
    }

    #[test]
    fn a_gap_is_reported_once_and_only_while_no_record_fills_it() {
        let mut copy = copy_of(0, &[1, 1]);
        copy.drop_last(1);
        assert!(copy.take_gap() && !copy.take_gap());
        copy.note_dropped(1);
        copy.push(pending(2, 2));
        assert!(!copy.take_gap());
    }
}
