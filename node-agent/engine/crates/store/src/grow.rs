//! Takes another drive into a store that is open, and notes where the write log has gone.

use std::sync::Arc;

use orlop_types::{DriveAddress, IoBuf};

use crate::extent_cache::ExtentCache;
use crate::read_cache::ReadCache;
use crate::{DriveGeometry, Store};

impl Store {
    /// Of one of its drives.
    pub fn label_page(&self) -> &[u8] {
        &self.pool.segments.geometry.labels[0].1
    }

    /// A checkpoint under way would use a drive that its root does not list. A run under way cannot gain a mirror.
    pub fn can_grow(&self, segments: u32) -> bool {
        !self.is_checkpointing() && (segments == 0 || self.capacity_drives > 1 || self.merges.is_empty())
    }

    /// The drive gets the next number, and already has its labels. [`Store::reserve_for_checkpoints`] is due afterwards.
    pub fn grow(
        &mut self,
        drive: DriveGeometry,
        labels: impl Iterator<Item = (DriveAddress, Arc<IoBuf>)>,
        read_cache: Option<(DriveAddress, u64)>,
    ) {
        assert!(self.can_grow(drive.segments));
        self.pool.segments.grow(drive);
        self.pool.segments.geometry.labels.extend(labels);
        self.pool.segments.geometry.read_cache.extend(read_cache);
        self.pool.reader.sectors.push(drive.sector);
        self.fresh.grow();
        self.moved.grow();
        self.total_segments += drive.segments as usize;
        self.capacity_drives += usize::from(drive.segments > 0);
        self.stats.added_drives += 1;
        self.mirrors_in_doubt = true;
        self.ask_for_checkpoint();
    }

    /// As of the next checkpoint these drives have no log, and the cache drives among them are given up.
    pub fn drop_log(&mut self, drives: &[usize]) {
        let geometry = &mut self.pool.segments.geometry;
        for &number in drives {
            let drive = &mut geometry.drives[number];
            (drive.has_log, drive.lost) = (false, drive.segments == 0);
        }
        geometry.read_cache.retain(|(at, _)| !drives.contains(&at.drive()));
        self.start_caches();
        self.stats.moved_logs += 1;
    }

    /// Makes an empty read cache, or else an extent cache. A rotating drive's wait dwarfs the look-up that it spares.
    pub(crate) fn start_caches(&mut self) {
        let cache = &mut self.pool.reader.cache;
        // The memory allows only one at a time.
        (*cache, self.extent_cache) = (None, ExtentCache::new(0));
        *cache = ReadCache::new(&self.pool.segments.geometry.read_cache, self.lookup_bytes);
        if cache.is_none() {
            self.extent_cache = ExtentCache::new(self.lookup_bytes);
        }
    }
}
