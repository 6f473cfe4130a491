//! A node's deduplicated block store, on its capacity drives.
//!
//! - Nothing that a checkpoint needs is overwritten, but for the older root and a damaged label.
//! - Every pointer carries its target's checksum.
//! - After a crash the store is exactly its last checkpoint. The write log has the rest.
//! - A call that needs something from a drive starts the read and returns [`orlop_types::Miss::Wait`].
#![forbid(unsafe_code)]

mod blocks;
mod cache;
mod changes;
mod checkpoint;
mod cleaner;
mod dedupe;
mod drain;
mod extent_cache;
mod filter;
mod grow;
mod listing;
mod load;
mod maps;
mod merge;
mod packer;
mod page;
mod read_cache;
mod reader;
mod root;
mod run;
mod scrub;
mod segments;
mod space;
mod tables;
mod tree;
mod usage;
mod writer;

use std::collections::BTreeSet;

use orlop_types::{DriveAddress, DriveIo, Owner, VolumeId, Waiter};

pub use blocks::Stored;
pub use drain::DrainError;
pub use extent_cache::Extent;
pub use listing::Listing;
pub use load::ManifestReader;
pub use maps::{NewBlock, Rules, Seen};
pub use root::{ROOT_OFFSETS, Root, seal, unseal};
pub use scrub::Scrubbed;
pub use segments::{DriveGeometry, Geometry};
pub use tables::{MapRow, Mapping};
pub use usage::{Ledger, Usage};

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum StoreError {
    #[error("the store's metadata is damaged on every drive that holds it")]
    DamagedMetadata,
    #[error("the capacity drives have no room for a checkpoint")]
    NoRoom,
    #[error("the write log's drive cannot be read")]
    UnreadableLog,
}

/// Bounds on the store's memory.
#[derive(Debug, Clone, Copy)]
pub struct Budget {
    pub block_cache: usize,
    pub page_cache: usize,
    pub index: usize,
    pub extent_cache: usize,
    /// Rows that may change between two checkpoints.
    pub changes: usize,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Stats {
    pub cleaned_segments: u64,
    pub swept_blocks: u64,
    pub shelved_segments: u64,
    pub merges: u64,
    pub merge_slices: u64,
    pub duplicates: u64,
    pub destaged_bytes: u64,
    pub pruned_rows: u64,
    pub rewritten_runs: u64,
    pub rewritten_labels: u64,
    pub added_drives: u64,
    pub moved_logs: u64,
    pub drained_drives: u64,
}

/// The drives, as the store's jobs share them.
struct Pool {
    segments: segments::Segments,
    reader: reader::Reader,
    writer: writer::Writer,
}

impl Pool {
    fn retire(&mut self, run: &run::Run) {
        run.addresses().for_each(|at| self.segments.give_up(at));
        self.reader.pages.forget(run.id, run.pages);
    }
}

pub struct Store {
    pool: Pool,
    tree: tree::Tree,
    index: dedupe::Index,
    extent_cache: extent_cache::ExtentCache,
    /// For the read cache's index, or else for the extent cache.
    lookup_bytes: usize,
    /// Packs what destage brings.
    fresh: packer::Packer,
    /// Packs what the cleaner moves.
    moved: packer::Packer,
    cleaner: cleaner::Cleaner,
    /// The number of the draining drive's segment that the cleaner considers next.
    drained_to: usize,
    merges: Vec<merge::Merge>,
    /// Whether to look for a merge again.
    runs_changed: bool,
    /// The ids of runs that have fewer whole copies than they should.
    unsound: BTreeSet<u64>,
    /// Runs may have been written while one drive had to take both copies.
    mirrors_in_doubt: bool,
    scrub: Option<scrub::Scrub>,
    checkpoint: Option<checkpoint::Checkpoint>,
    /// The generation that someone waits for.
    asked_for: u64,
    /// Of the last durable checkpoint.
    root: Root,
    /// While opening, the rest of the segment table.
    unloaded: Option<page::Key>,
    next_block: u64,
    stored_blocks: u64,
    pub ledger: Ledger,
    /// Lineages with rows that could not be judged yet, and so may have garbage.
    pub unsettled: BTreeSet<VolumeId>,
    /// The lineages with several views whose rows have changed, among others, for the owner to drain.
    pub revised: BTreeSet<VolumeId>,
    max_changes: usize,
    /// Without those of a drive that is draining.
    total_segments: usize,
    capacity_drives: usize,
    checkpoint_segments: usize,
    /// The part of those that is for the manifest.
    manifest_segments: usize,
    pub stats: Stats,
}

impl Store {
    /// Does a slice of each background job, and returns whether any got on.
    pub fn work(&mut self) -> Result<bool, StoreError> {
        Ok(self.advance_checkpoint()?
            | self.withdraw()
            | self.merge()?
            | self.clean()?
            | self.warm_index()?)
    }

    pub fn tick(&mut self) {
        self.pool.reader.forget_failures();
        self.tick_merges();
        self.tick_drain();
        self.cleaner.tick(&mut self.pool.segments, &mut self.stats);
    }

    pub fn drain_io(&mut self, mut submit: impl FnMut(DriveIo)) {
        std::iter::from_fn(|| self.pool.reader.poll()).for_each(&mut submit);
        self.pool.reader.cache.iter_mut().flat_map(|cache| cache.ready.drain(..)).for_each(&mut submit);
        self.scrub.iter_mut().flat_map(|scrub| scrub.ready.drain(..)).for_each(&mut submit);
        self.pool.writer.ready.drain(..).chain(self.cleaner.ready.take()).for_each(submit);
    }

    /// A failed write is the caller's to deal with: the store cannot go on after one.
    pub fn drive_done(&mut self, io: DriveIo, ok: bool) {
        match Owner::of(io.tag) {
            Owner::Reader => self.pool.reader.done(io, ok),
            Owner::ReadCache => self.pool.reader.cache.iter_mut().for_each(|cache| cache.written(io.tag)),
            Owner::Cleaner => self.cleaner.done(io, ok),
            Owner::Scrub => self.scrub.as_mut().expect("it waits for its reads").done(io, ok),
            _ => self.pool.writer.done(io.tag),
        }
    }

    pub fn is_waiting(&self, waiter: Waiter) -> bool {
        self.pool.reader.is_waiting(waiter)
    }

    pub fn may_wait_more(&self, waiter: Waiter) -> bool {
        self.pool.reader.may_wait_more(waiter)
    }

    /// How many look-ups can wait for the drives at once, with each one's pages staying in the cache.
    pub fn max_lookups(&self) -> usize {
        (self.pool.reader.pages.capacity / 4 / self.tree.runs.len().max(1)).max(1)
    }

    /// A waiter whose reads have all ended.
    pub fn next_woken(&mut self) -> Option<Waiter> {
        self.pool.reader.woken.pop()
    }

    /// Blocks and pages that did not have to come from a capacity drive.
    pub fn read_cache_hits(&self) -> u64 {
        self.pool.reader.hits
    }

    /// Whether a place is on a drive that has been given up.
    fn is_lost(&self, at: DriveAddress) -> bool {
        self.pool.segments.geometry.is_lost(at)
    }

    pub fn capacity_bytes(&self) -> u64 {
        self.pool.segments.geometry.bytes()
    }

    /// Live block data with its headers.
    pub fn stored_bytes(&self) -> u64 {
        self.pool.segments.live_bytes
    }

    /// Since the start.
    pub fn written_bytes(&self) -> u64 {
        self.pool.writer.written_bytes
    }

    pub fn metadata_bytes(&self) -> u64 {
        ((self.tree.segments + self.root.addresses().count()) * self.pool.segments.size()) as u64
    }
}
