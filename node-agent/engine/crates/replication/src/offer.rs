//! Compares a copy's log with its primary's.

use orlop_types::{Ballot, Version};

use crate::copy::ShardCopy;

/// A primary's log, as its `Sync` message describes it.
pub(crate) struct Offer {
    pub ballot: Ballot,
    pub committed: Version,
    /// The ballot of each record after `committed`.
    pub tail: Vec<Ballot>,
    /// Another copy has agreed with this log since the primary started.
    pub proven: bool,
}

impl Offer {
    pub fn last(&self) -> u64 {
        self.committed.seq.saturating_add(self.tail.len() as u64)
    }

    /// The last sequence up to which the two logs are equal. `None` if either lacks a record that the other has committed.
    pub fn common_prefix(&self, copy: &ShardCopy) -> Option<u64> {
        let theirs = |seq: u64| match seq.checked_sub(self.committed.seq)? {
            0 => Some(self.committed),
            after => self.tail.get(after as usize - 1).map(|&ballot| Version { ballot, seq }),
        };
        let agree = |seq: &u64| copy.version(*seq).is_some_and(|version| Some(version) == theirs(*seq));
        (self.committed.seq.max(copy.committed().seq)..=copy.last()).take_while(agree).last()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{ballot, copy_of};

    /// Each log is how many records are committed, and every record's term.
    fn common(primary: (u64, &[u32]), copy: (u64, &[u32])) -> Option<u64> {
        let log = copy_of(primary.0, primary.1);
        let tail = log.records().map(|record| record.head.version.ballot).collect();
        let offer = Offer { ballot: ballot(9), committed: log.committed(), tail, proven: true };
        offer.common_prefix(&copy_of(copy.0, copy.1))
    }

    #[test]
    fn logs_match_up_to_their_first_difference() {
        assert_eq!(common((0, &[]), (0, &[])), Some(0));
        assert_eq!(common((1, &[1, 1, 1]), (2, &[1, 1])), Some(2));
        assert_eq!(common((2, &[1, 1]), (1, &[1, 1, 1])), Some(2));
        assert_eq!(common((1, &[1, 1, 2]), (1, &[1, 1, 1, 1])), Some(2));
    }

    #[test]
    fn logs_do_not_match_when_either_lacks_a_committed_record() {
        assert_eq!(common((2, &[1, 1]), (1, &[1])), None);
        assert_eq!(common((1, &[1]), (2, &[1, 1])), None);
        assert_eq!(common((2, &[1, 2]), (1, &[1, 1])), None);
    }
}
