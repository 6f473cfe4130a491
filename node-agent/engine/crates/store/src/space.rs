//! Who may take the last free segments.
//!
//! Checkpoints come first, since they free what the others give up. Merges come next, then the
//! cleaner, and destage last. Copies grant only what [`Space::room`] has, so destage never stops for good.

use orlop_types::{Miss, PAGE};

use crate::page::LEAST_ROWS;
use crate::pool::Pool;
use crate::pool::packer::{CHUNK_BYTES, CHUNK_WASTE};
use crate::pool::segments::Segments;
use crate::tree::Tree;

/// One part in this many stays dead or free, so that the cleaner always finds something to gain.
const SLACK: u64 = 24;
/// At most this many rows are added after the last check for room.
pub(crate) const ROWS_IN_A_STEP: usize = 8;
/// Changes wait while merges are this far behind.
const MAX_RUNS: usize = 24;
pub(crate) const USUAL_RUNS: usize = 10;

/// A long merge goes in this many slices.
pub(crate) const SLICES: usize = 32;

/// The free segments that a checkpoint may need.
pub(crate) struct Reserve {
    /// Rows that may change between two checkpoints.
    max_changes: usize,
    checkpoint_segments: usize,
    /// The part of those that is for the manifest.
    manifest_segments: usize,
}

impl Reserve {
    /// Keeps room for a run of all changes, and for a manifest with this much of the user's state.
    pub fn new(max_changes: usize, host_bytes: usize, segments: &Segments) -> Self {
        let (size, mirrors) = (segments.size(), segments.mirrors());
        let leaves = (max_changes + ROWS_IN_A_STEP).div_ceil(LEAST_ROWS);
        let run = (leaves + leaves.div_ceil(LEAST_ROWS / 2) + 2) * PAGE;
        let manifest_segments = (host_bytes + PAGE + segments.geometry().segments()).div_ceil(size) * mirrors;
        let checkpoint_segments = run.div_ceil(size) * mirrors + manifest_segments;
        Reserve { max_changes, checkpoint_segments, manifest_segments }
    }

    pub fn max_changes(&self) -> usize {
        self.max_changes
    }
}

/// What the background jobs are doing, as far as it bears on the others' room. Each job keeps its own part current.
#[derive(Default)]
pub(crate) struct Activity {
    pub is_checkpointing: bool,
    pub is_merging: bool,
    /// Of merges' output that is not in the tree yet.
    pub merging_segments: usize,
    pub is_cleaning: bool,
    /// The cleaner last found no segment that was worth it.
    pub has_cleaner_given_up: bool,
}

/// The store's room, as it is now.
#[derive(Clone, Copy)]
pub struct Space<'a> {
    pool: &'a Pool,
    tree: &'a Tree,
    reserve: &'a Reserve,
    activity: &'a Activity,
}

impl<'a> Space<'a> {
    pub(crate) fn new(pool: &'a Pool, tree: &'a Tree, reserve: &'a Reserve, activity: &'a Activity) -> Self {
        Space { pool, tree, reserve, activity }
    }

    pub fn capacity_bytes(&self) -> u64 {
        self.pool.segments.geometry().bytes()
    }

    /// Live block data with its headers.
    pub fn stored_bytes(&self) -> u64 {
        self.pool.segments.live_bytes()
    }

    /// Enough for a checkpoint, and for another that has no rows.
    pub(crate) fn merge_floor(&self) -> usize {
        self.reserve.checkpoint_segments + self.reserve.manifest_segments + self.mirrors()
    }

    fn mirrors(&self) -> usize {
        self.pool.segments.mirrors()
    }

    /// A long merge frees its inputs as it goes. Each of them may be almost a segment short of freeing one.
    pub(crate) fn room_to_merge(&self, segments: usize, runs: usize) -> usize {
        segments.min(segments / SLICES + (runs + 2) * self.mirrors())
    }

    fn merge_segments(&self) -> usize {
        self.room_to_merge(self.tree.segments() + self.tree.segments() / 4, USUAL_RUNS)
    }

    /// Enough for the checkpoint under way and the next.
    fn kept_for_checkpoints(&self) -> usize {
        2 * self.reserve.checkpoint_segments + self.mirrors()
    }

    /// Moving small blocks can take more room in rows than it frees, until a merge has dropped their old ones.
    pub(crate) fn cleaner_floor(&self) -> usize {
        let segments = self.tree.segments();
        let for_merges = self.room_to_merge(segments, 2).min(segments.saturating_sub(self.merge_segments()));
        self.kept_for_checkpoints() + for_merges.saturating_sub(self.activity.merging_segments)
    }

    /// Whether only a merge can let the cleaner go on.
    pub(crate) fn is_cleaner_stuck(&self) -> bool {
        let segments = &self.pool.segments;
        self.activity.is_cleaning
            && segments.soon_free() == 0
            && segments.free_count() <= self.cleaner_floor()
    }

    /// Leaves the cleaner something to move blocks into.
    pub(crate) fn base(&self) -> usize {
        self.kept_for_checkpoints() + self.pool.segments.capacity_drives() + 2
    }

    fn least_free(&self) -> usize {
        self.base() + self.merge_segments().saturating_sub(self.activity.merging_segments)
    }

    /// Destage waits for a cleaner that lags. Otherwise checkpoints would come ever sooner, and free ever less.
    pub(crate) fn destage_floor(&self) -> usize {
        let lag = if self.activity.has_cleaner_given_up { 0 } else { self.headroom() };
        self.least_free() + lag.saturating_sub(self.pool.segments.soon_free())
    }

    pub(crate) fn wants_cleaning(&self) -> bool {
        let (segments, headroom) = (&self.pool.segments, self.headroom());
        segments.free_count() + segments.soon_free() <= self.least_free() + headroom + headroom / 16
    }

    /// What is free or soon free above the least, so that a checkpoint frees many segments at once.
    /// It is larger while there is room to spare.
    fn headroom(&self) -> usize {
        let spare = self.room().clamp(0, 8 << 30) as usize / self.pool.segments.size();
        self.least_headroom() + spare / 32
    }

    fn least_headroom(&self) -> usize {
        (self.pool.segments.total() / 192).min((512 << 20) / self.pool.segments.size()).max(2)
    }

    /// What a segment holds however its blocks fall.
    pub(crate) fn usable_segment_bytes(&self) -> usize {
        let size = self.pool.segments.size();
        size - size.div_ceil(CHUNK_BYTES) * CHUNK_WASTE
    }

    /// How many more bytes of blocks fit. Trims that overdraw make it negative.
    pub fn room(&self) -> i64 {
        let open = 2 * self.pool.segments.capacity_drives();
        let kept = self.base()
            + self.merge_segments()
            + self.least_headroom()
            + open
            + self.tree.segments()
            + self.reserve.checkpoint_segments;
        let usable = (self.pool.segments.total().saturating_sub(kept) * self.usable_segment_bytes()) as u64;
        (usable - usable / SLACK) as i64 - self.pool.segments.live_bytes() as i64
    }

    /// How much of the room may go to runs between two merges, each of which takes whole segments.
    pub fn room_for_runs(&self) -> u64 {
        let segments = USUAL_RUNS.saturating_sub(self.tree.runs().len()) * self.mirrors();
        (segments * self.pool.segments.size() * 9 / 4) as u64
    }

    /// Whether, with this much room, even trims may take no more.
    pub fn is_exhausted(&self, room: i64) -> bool {
        room < -(self.capacity_bytes() as i64) / 128
    }

    /// Rows that the next checkpoint would write.
    pub(crate) fn change_count(&self) -> usize {
        self.tree.changed_rows() + self.pool.segments.changed_count()
    }

    pub(crate) fn check_room_for_rows(&self) -> Result<(), Miss> {
        let busy = self.change_count() >= self.reserve.max_changes
            || self.pool.segments.free_count()
                < self.reserve.checkpoint_segments * (1 + usize::from(self.activity.is_checkpointing))
            || self.pool.writer.is_busy()
            || (self.tree.runs().len() >= MAX_RUNS && self.activity.is_merging);
        if busy { Err(Miss::Busy) } else { Ok(()) }
    }

    /// Whether changes or free segments call for a checkpoint.
    pub(crate) fn wants_checkpoint(&self) -> bool {
        let segments = &self.pool.segments;
        let headroom = self.headroom();
        let short = segments.free_count() <= self.least_free() + headroom / 4;
        let worth_it = segments.soon_free() >= headroom / 2
            || segments.free_count() <= self.cleaner_floor()
            || !self.activity.is_cleaning;
        self.change_count() >= self.reserve.max_changes / 4 * 3
            || (short && segments.soon_free() > 0 && worth_it)
    }

    pub fn has_changes(&self) -> bool {
        self.change_count() > 0
    }
}
