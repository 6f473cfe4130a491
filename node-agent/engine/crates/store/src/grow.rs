//! Takes another capacity drive into a store that is open.

use std::sync::Arc;

use orlop_base::{IoBuf, Place};

use crate::{DriveGeometry, Store};

impl Store {
    /// Of one of its drives.
    pub fn label_page(&self) -> &[u8] {
        &self.pool.segments.geometry.labels[0].1
    }

    /// A checkpoint under way would use a drive that its root does not list. A run under way cannot gain a mirror.
    pub fn can_grow(&self) -> bool {
        !self.is_checkpointing() && (self.capacity_drives > 1 || self.merges.is_empty())
    }

    /// The drive gets the next number, and already has its labels. [`Store::reserve_for_checkpoints`] is due afterwards.
    pub fn grow(&mut self, drive: DriveGeometry, labels: impl Iterator<Item = (Place, Arc<IoBuf>)>) {
        assert!(self.can_grow());
        self.pool.segments.grow(drive);
        self.pool.segments.geometry.labels.extend(labels);
        self.pool.reader.sectors.push(drive.sector);
        self.fresh.grow();
        self.moved.grow();
        self.total_segments += drive.segments as usize;
        self.capacity_drives += 1;
        self.stats.added_drives += 1;
        self.mirrors_in_doubt = true;
        self.ask_for_checkpoint();
    }
}
