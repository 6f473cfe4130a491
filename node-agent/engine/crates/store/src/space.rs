//! Who may take the last free segments.
//!
//! Checkpoints come first, since they free what the others give up. Merges come next, then the
//! cleaner, and destage last. Copies grant only what [`Store::room`] has, so destage never stops for good.

use orlop_types::{Miss, PAGE};

use crate::Store;
use crate::merge::SLICES;
use crate::packer::{CHUNK_BYTES, CHUNK_WASTE};
use crate::page::LEAST_ROWS;

/// One part in this many stays dead or free, so that the cleaner always finds something to gain.
const SLACK: u64 = 24;
/// At most this many rows are added after the last check for room.
pub(crate) const ROWS_IN_A_STEP: usize = 8;
/// Changes wait while merges are this far behind.
const MAX_RUNS: usize = 24;
pub(crate) const USUAL_RUNS: usize = 10;

impl Store {
    /// Keeps room for a run of all changes, and for a manifest with this much of the user's state.
    pub fn reserve_for_checkpoints(&mut self, host_bytes: usize) {
        let (size, geometry) = (self.pool.segments.size(), &self.pool.segments.geometry);
        let leaves = (self.max_changes + ROWS_IN_A_STEP).div_ceil(LEAST_ROWS);
        let run = (leaves + leaves.div_ceil(LEAST_ROWS / 2) + 2) * PAGE;
        let manifest = host_bytes + PAGE + geometry.segments();
        self.manifest_segments = manifest.div_ceil(size) * geometry.mirrors();
        self.checkpoint_segments = run.div_ceil(size) * geometry.mirrors() + self.manifest_segments;
    }

    /// Enough for a checkpoint, and for another that has no rows.
    pub(crate) fn merge_floor(&self) -> usize {
        self.checkpoint_segments + self.manifest_segments + self.mirrors()
    }

    fn mirrors(&self) -> usize {
        self.pool.segments.geometry.mirrors()
    }

    /// A long merge frees its inputs as it goes. Each of them may be almost a segment short of freeing one.
    pub(crate) fn room_to_merge(&self, segments: usize, runs: usize) -> usize {
        segments.min(segments / SLICES + (runs + 2) * self.mirrors())
    }

    fn merge_segments(&self) -> usize {
        self.room_to_merge(self.tree.segments + self.tree.segments / 4, USUAL_RUNS)
    }

    /// Enough for the checkpoint under way and the next.
    fn kept_for_checkpoints(&self) -> usize {
        2 * self.checkpoint_segments + self.mirrors()
    }

    /// Moving small blocks can take more room in rows than it frees, until a merge has dropped their old ones.
    pub(crate) fn cleaner_floor(&self) -> usize {
        let segments = self.tree.segments;
        let for_merges = self.room_to_merge(segments, 2).min(segments.saturating_sub(self.merge_segments()));
        self.kept_for_checkpoints() + for_merges.saturating_sub(self.merging_segments())
    }

    /// Whether only a merge can let the cleaner go on.
    pub(crate) fn is_cleaner_stuck(&self) -> bool {
        let segments = &self.pool.segments;
        self.cleaner.is_active() && segments.soon_free == 0 && segments.free_count <= self.cleaner_floor()
    }

    /// Leaves the cleaner something to move blocks into.
    pub(crate) fn base(&self) -> usize {
        self.kept_for_checkpoints() + self.capacity_drives + 2
    }

    fn least_free(&self) -> usize {
        self.base() + self.merge_segments().saturating_sub(self.merging_segments())
    }

    /// Destage waits for a cleaner that lags. Otherwise checkpoints would come ever sooner, and free ever less.
    pub(crate) fn destage_floor(&self) -> usize {
        let lag = if self.cleaner.has_given_up() { 0 } else { self.headroom() };
        self.least_free() + lag.saturating_sub(self.pool.segments.soon_free)
    }

    pub(crate) fn wants_cleaning(&self) -> bool {
        let (segments, headroom) = (&self.pool.segments, self.headroom());
        segments.free_count + segments.soon_free <= self.least_free() + headroom + headroom / 16
    }

    /// What is free or soon free above the least, so that a checkpoint frees many segments at once.
    /// It is larger while there is room to spare.
    fn headroom(&self) -> usize {
        let spare = self.room().clamp(0, 8 << 30) as usize / self.pool.segments.size();
        self.least_headroom() + spare / 32
    }

    fn least_headroom(&self) -> usize {
        (self.total_segments / 192).min((512 << 20) / self.pool.segments.size()).max(2)
    }

    /// What a segment holds however its blocks fall.
    pub(crate) fn usable_segment_bytes(&self) -> usize {
        let size = self.pool.segments.size();
        size - size.div_ceil(CHUNK_BYTES) * CHUNK_WASTE
    }

    /// How many more bytes of blocks fit. Trims that overdraw make it negative.
    pub fn room(&self) -> i64 {
        let open = 2 * self.capacity_drives;
        let kept = self.base()
            + self.merge_segments()
            + self.least_headroom()
            + open
            + self.tree.segments
            + self.checkpoint_segments;
        let usable = (self.total_segments.saturating_sub(kept) * self.usable_segment_bytes()) as u64;
        (usable - usable / SLACK) as i64 - self.pool.segments.live_bytes as i64
    }

    /// How much of the room may go to runs between two merges, each of which takes whole segments.
    pub fn room_for_runs(&self) -> u64 {
        let segments = USUAL_RUNS.saturating_sub(self.tree.runs.len()) * self.mirrors();
        (segments * self.pool.segments.size() * 9 / 4) as u64
    }

    /// Whether, with this much room, even trims may take no more.
    pub fn is_exhausted(&self, room: i64) -> bool {
        room < -(self.capacity_bytes() as i64) / 128
    }

    /// Rows that the next checkpoint would write.
    pub(crate) fn change_count(&self) -> usize {
        self.tree.changes.len() + self.pool.segments.changed_count()
    }

    pub(crate) fn check_room_for_rows(&self) -> Result<(), Miss> {
        let busy = self.change_count() >= self.max_changes
            || self.pool.segments.free_count
                < self.checkpoint_segments * (1 + usize::from(self.is_checkpointing()))
            || self.pool.writer.is_busy()
            || (self.tree.runs.len() >= MAX_RUNS && !self.merges.is_empty());
        if busy { Err(Miss::Busy) } else { Ok(()) }
    }

    /// Whether the store itself needs a checkpoint.
    pub fn wants_checkpoint(&self) -> bool {
        let segments = &self.pool.segments;
        let headroom = self.headroom();
        let short = segments.free_count <= self.least_free() + headroom / 4;
        let worth_it = segments.soon_free >= headroom / 2
            || segments.free_count <= self.cleaner_floor()
            || !self.cleaner.is_active();
        self.is_checkpoint_asked_for()
            || self.change_count() >= self.max_changes / 4 * 3
            || (short && segments.soon_free > 0 && worth_it)
    }

    pub fn has_changes(&self) -> bool {
        self.change_count() > 0
    }
}
