//! Who may take the last free segments.
//!
//! Checkpoints come first, since they free what the others give up. Merges come next, then the
//! cleaner, and destage last. Copies grant only what [`Store::room`] has, so destage never stops for good.

use orlop_base::{Miss, PAGE};

use crate::Store;
use crate::packer::{CHUNK_BYTES, CHUNK_WASTE};
use crate::page::LEAST_ROWS;
use crate::segments::Segments;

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
        self.checkpoint_segments = (run.div_ceil(size) + manifest.div_ceil(size)) * geometry.mirrors();
    }

    /// Enough for the checkpoint under way and the next.
    pub(crate) fn merge_floor(&self) -> usize {
        2 * self.checkpoint_segments
    }

    fn merge_segments(&self) -> usize {
        let runs = self.tree.segments;
        runs + runs / 4
    }

    pub(crate) fn cleaner_floor(&self) -> usize {
        self.merge_floor() + self.pool.segments.geometry.mirrors()
    }

    /// Leaves the cleaner something to move blocks into.
    fn base(&self) -> usize {
        self.cleaner_floor() + self.capacity_drives + 2
    }

    /// The part of the merges' room that may hold dead blocks until a merge needs it. That leaves segments
    /// emptier by the time they are cleaned. Cleaning adds rows, so near the end nothing is lent.
    pub(crate) fn lent_segments(&self) -> usize {
        let for_short_merges = USUAL_RUNS * self.pool.segments.geometry.mirrors();
        match self.merge_segments().saturating_sub(for_short_merges) {
            lendable if lendable > 0 && !self.merge_fell_short => {
                let spare = self.room().max(0) as usize / self.pool.segments.size();
                lendable.min(spare).min(self.total_segments / 24)
            }
            _ => 0,
        }
    }

    /// Whether what was lent is being cleaned or freed. Merges give room back, so they wait for nothing else.
    pub(crate) fn merges_wait_for_room(&self) -> bool {
        let Segments { free_count: free, soon_free, .. } = self.pool.segments;
        let can_clean =
            self.cleaner.is_active() && free > self.cleaner_floor() && self.tree.runs.len() < MAX_RUNS;
        let will_free = || soon_free > 0 && (self.is_checkpointing() || self.wants_checkpoint());
        let is_short = (can_clean && free + soon_free < self.base() + self.headroom())
            || (free < self.base() && will_free());
        is_short && self.lent_segments() > 0
    }

    fn least_free(&self) -> usize {
        self.base() + self.merge_segments().saturating_sub(self.merging_segments() + self.lent_segments())
    }

    /// Destage waits for a cleaner that lags. Otherwise checkpoints would come ever sooner, and free ever less.
    pub(crate) fn destage_floor(&self) -> usize {
        let lag = if self.cleaner.has_given_up() { 0 } else { self.headroom() };
        self.least_free() + lag.saturating_sub(self.pool.segments.soon_free)
    }

    pub(crate) fn wants_cleaning(&self) -> bool {
        let (segments, headroom) = (&self.pool.segments, self.headroom());
        segments.free_count + segments.soon_free <= self.least_free() + headroom + headroom / 8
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
        let segments =
            USUAL_RUNS.saturating_sub(self.tree.runs.len()) * self.pool.segments.geometry.mirrors();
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
