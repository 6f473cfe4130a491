//! Sorts a background job's misses into those that it waits out and those that stop the store.

use orlop_store::StoreError;
use orlop_types::Miss;

/// For a change to the store. Returns whether it was made.
pub(crate) fn progress(outcome: Result<(), Miss>) -> Result<bool, StoreError> {
    match outcome {
        Err(Miss::Unreadable) => Err(StoreError::UnreadableLog),
        other => Ok(ready(other)?.is_some()),
    }
}

/// For a look at the store's metadata. Returns `None` while the job has to wait.
pub(crate) fn ready<T>(outcome: Result<T, Miss>) -> Result<Option<T>, StoreError> {
    match outcome {
        Err(Miss::Damaged) => Err(StoreError::DamagedMetadata),
        other => Ok(other.ok()),
    }
}
