//! Opens a store from its newest root: the manifest first, then the segment table.

use orlop_types::{DriveAddress, DriveIo, Miss, Owner, PAGE, Waiter, is_intact};
use prost::Message;

use crate::dedupe::Index;
use crate::extent_cache::ExtentCache;
use crate::packer::Packer;
use crate::page::Key;
use crate::reader::Reader;
use crate::root::{Manifest, Root};
use crate::segments::{Geometry, Segments, State};
use crate::space::ROWS_IN_A_STEP;
use crate::tables::{SEGMENTS, key};
use crate::tree::Tree;
use crate::{Budget, Ledger, Pool, Store, StoreError};

const MAX_READ: usize = 1 << 20;

/// Reads a root's manifest, one request at a time.
pub struct ManifestReader {
    geometry: Geometry,
    root: Root,
    from_mirror: bool,
    bytes: Vec<u8>,
}

impl ManifestReader {
    pub fn new(geometry: Geometry, mut root: Root) -> Result<Self, StoreError> {
        let segments = root.manifest_len.div_ceil(geometry.segment_bytes.into()) as usize;
        let whole = root.segments.len() == segments && [0, segments].contains(&root.mirrors.len());
        if !whole || !root.addresses().all(|at| geometry.is_segment(at)) {
            return Err(StoreError::DamagedMetadata);
        }
        for (first, mirror) in root.segments.iter_mut().zip(&mut root.mirrors) {
            if geometry.is_lost(DriveAddress(*first)) {
                std::mem::swap(first, mirror);
            }
        }
        Ok(ManifestReader { geometry, root, from_mirror: false, bytes: Vec::new() })
    }

    /// `None` when [`ManifestReader::into_store`] is next.
    pub fn next_read(&self) -> Option<DriveIo> {
        let (done, size) = (self.bytes.len(), self.geometry.segment_bytes as usize);
        let len = (self.root.manifest_len as usize - done).min(size - done % size).min(MAX_READ);
        let segments = if self.from_mirror { &self.root.mirrors } else { &self.root.segments };
        (len > 0).then(|| {
            DriveIo::read(
                Owner::Opener.tag(0),
                DriveAddress(segments[done / size]).plus(done % size),
                len.next_multiple_of(PAGE),
            )
        })
    }

    /// Takes the bytes of the last read, or `None` if it failed.
    pub fn feed(&mut self, bytes: Option<&[u8]>) -> Result<(), StoreError> {
        let len = self.root.manifest_len as usize;
        if let Some(bytes) = bytes {
            self.bytes.extend(bytes.iter().take(len - self.bytes.len()));
            if self.bytes.len() < len || is_intact(0, &self.bytes, self.root.manifest_sum) {
                return Ok(());
            }
        }
        self.bytes.clear();
        if self.root.mirrors.is_empty() || std::mem::replace(&mut self.from_mirror, true) {
            return Err(StoreError::DamagedMetadata);
        }
        Ok(())
    }

    /// Returns the store, which must [`Store::load_segments`] next, and its user's state.
    pub fn into_store(self, budget: Budget) -> Result<(Store, Vec<u8>), StoreError> {
        let ManifestReader { geometry, root, bytes, .. } = self;
        let manifest = Manifest::decode(&bytes[..]).map_err(|_| StoreError::DamagedMetadata)?;
        let mut segments = Segments::new(geometry.clone());
        let loaded = (manifest.runs.iter().flat_map(|run| run.addresses()).chain(root.addresses()))
            .all(|at| segments.load(at, State::Metadata, 0));
        if !loaded || !manifest.runs.iter().all(|run| run.fits(segments.size())) {
            return Err(StoreError::DamagedMetadata);
        }
        let sectors = geometry.drives.iter().map(|drive| drive.sector).collect();
        let next_block = manifest.next_block.max(1);
        // Room for two runs of them is kept free, so a small pool allows fewer.
        let max_changes = budget.changes.min(geometry.bytes() as usize / (64 << 10));
        let mut store = Store {
            unsound: Default::default(),
            mirrors_in_doubt: false,
            scrub: None,
            asked_for: root.generation + u64::from(root.drives != geometry.drives),
            pool: Pool {
                segments,
                reader: Reader::new(sectors, budget.page_cache, budget.block_cache),
                writer: Default::default(),
            },
            tree: Tree::new(manifest.runs, manifest.next_run, max_changes + ROWS_IN_A_STEP),
            // A slot for each 512 bytes of the pool is more than it will hold.
            index: Index::new(
                budget.index.min(geometry.bytes() as usize / 64),
                next_block,
                manifest.stored_blocks,
            ),
            extent_cache: ExtentCache::new(0),
            lookup_bytes: budget.extent_cache,
            fresh: Packer::new(geometry.drives.len()),
            moved: Packer::new(geometry.drives.len()),
            cleaner: Default::default(),
            drained_to: 0,
            merges: Vec::new(),
            runs_changed: true,
            checkpoint: None,
            root,
            unloaded: Some(key(SEGMENTS, 0)),
            next_block,
            stored_blocks: manifest.stored_blocks,
            ledger: Ledger::new(manifest.usage),
            unsettled: Default::default(),
            revised: Default::default(),
            max_changes,
            total_segments: geometry.segments(),
            capacity_drives: geometry.capacity_drives().count(),
            checkpoint_segments: 0,
            manifest_segments: 0,
            stats: Default::default(),
        };
        store.start_caches();
        store.find_unsound_runs();
        store.reserve_for_checkpoints(manifest.host.len());
        Ok((store, manifest.host))
    }
}

impl Store {
    /// Returns true when the store is ready, and false when it waits for drive reads.
    pub fn load_segments(&mut self) -> Result<bool, StoreError> {
        let end: Key = key(SEGMENTS + 1, 0);
        self.pool.reader.woken.clear();
        while let Some(from) = self.unloaded.filter(|_| !self.is_waiting(Waiter::Scan)) {
            let slice = match self.tree.scan(from, end, &mut self.pool.reader, Waiter::Scan) {
                Ok(slice) => slice,
                Err(Miss::Damaged) => return Err(StoreError::DamagedMetadata),
                Err(_) => break,
            };
            // What was open is not appended to again: writes since the checkpoint may have torn it.
            let segments = &mut self.pool.segments;
            if slice.next.is_some_and(|next| next <= from)
                || !slice.rows.iter().all(|(at, [live, ..])| {
                    segments.load(DriveAddress(at.within), State::Sealed, *live as u32)
                })
            {
                return Err(StoreError::DamagedMetadata);
            }
            self.unloaded = slice.next.filter(|&next| next < end);
            if self.unloaded.is_none() {
                segments.finish_loading();
            }
        }
        Ok(self.unloaded.is_none())
    }
}
