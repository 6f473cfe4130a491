//! A rollback starts a new *era* of a shard: its epoch and sequence numbers jump far above any in the lost history.
//!
//! So a lost copy that returns is always behind, and never looks like the newer one.

use orlop_types::{Ballot, Version};

const EPOCHS_IN_AN_ERA: u32 = 1 << 20;
const SEQUENCES_IN_AN_ERA: u64 = 1 << 48;

pub(crate) fn of(epoch: u32) -> u32 {
    epoch / EPOCHS_IN_AN_ERA
}

/// Whether a rollback made this epoch.
pub(crate) fn begins_with(epoch: u32) -> bool {
    epoch.is_multiple_of(EPOCHS_IN_AN_ERA)
}

/// The epoch after any change but a rollback.
pub(crate) fn next_epoch(epoch: u32) -> u32 {
    epoch + 1 + u32::from(begins_with(epoch + 1))
}

/// The epoch after a rollback, unless there are no eras left.
pub(crate) fn epoch_after_rollback(epoch: u32) -> Option<u32> {
    (of(epoch) + 1).checked_mul(EPOCHS_IN_AN_ERA)
}

/// The version that the first record of an era follows.
pub(crate) fn base_version(epoch: u32) -> Version {
    Version { ballot: Ballot { epoch, term: 0 }, seq: u64::from(of(epoch)) * SEQUENCES_IN_AN_ERA }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_rollback_makes_the_first_epoch_of_an_era() {
        let first = epoch_after_rollback(7).unwrap();
        assert!(begins_with(first) && of(first) == 1);
        assert_eq!(next_epoch(first - 1), first + 1);
        assert_eq!(next_epoch(7), 8);
        assert_eq!(epoch_after_rollback(u32::MAX), None);
    }
}
