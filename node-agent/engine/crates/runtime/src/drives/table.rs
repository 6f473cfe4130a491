//! An engine's drives by their indexes, which every core reads without a lock.

use std::ops::Index;
use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock};

use super::Drive;

/// Twice what a store can have. An index is never used again.
const SLOTS: usize = 128;

#[derive(Clone)]
pub struct Table(Arc<[OnceLock<Drive>]>);

impl Table {
    pub fn new(drives: Vec<Drive>) -> Table {
        let spare = std::iter::repeat_with(OnceLock::new).take(SLOTS.saturating_sub(drives.len()));
        Table(drives.into_iter().map(OnceLock::from).chain(spare).collect())
    }

    pub fn is_full(&self) -> bool {
        self.0.iter().all(|slot| slot.get().is_some())
    }

    pub fn lacks_space(&self, path: &str) -> bool {
        let mut drives = self.0.iter().filter_map(OnceLock::get);
        drives.any(|drive| drive.spec.path == path && drive.lacks_space.load(Ordering::Relaxed))
    }

    /// Only the reactor adds drives. Returns the index.
    pub fn push(&self, drive: Drive) -> usize {
        let index = self.0.iter().position(|slot| slot.get().is_none()).expect("it is not full");
        self.0[index].get_or_init(|| drive);
        index
    }
}

impl Index<usize> for Table {
    type Output = Drive;

    fn index(&self, index: usize) -> &Drive {
        self.0[index].get().expect("the engine knows only drives that are in the table")
    }
}
