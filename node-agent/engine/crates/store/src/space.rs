//! Who may take the last free segments, and the last of the directory's RAM.
//!
//! Each job leaves the free segments that those before it may need:
//!
//! 1. A checkpoint, which frees what the others give up.
//! 2. The journal's lap, which frees what is a lap behind.
//! 3. Changes to rows, among them deletes.
//! 4. Moves of leaves, which free their segments.
//! 5. Folds, which free RAM for changes.
//! 6. The cleaner.
//! 7. Destage.
//!
//! Copies grant only what [`Space::room`] has, so destage never stops for good.

use orlop_types::{BLOCK, Miss, PAGE, STRIPE_BLOCKS};

use crate::budget::Budget;
use crate::page;
use crate::pool::Pool;
use crate::pool::segments::Segments;
use crate::tree::Tree;
use crate::tree::directory::LEAF_BYTES;
use crate::tree::journal::least_lap_bytes;

/// One part in this many stays dead or free, so that the cleaner always finds something to gain.
const SLACK: u64 = 24;
/// Generous for a leaf's image in the journal, without its deltas.
const IMAGE_BYTES: usize = 48;
/// The journal keeps room for over a lap with its changes, and for one more lap in a hurry.
const JOURNAL_FOR_DELTAS: usize = 4;
/// So a small pool allows the deltas only one part in this many.
const POOL_FOR_DELTAS: usize = 1024;
/// Generous for an extent or a mark of the journal, or a segment of leaves in a manifest.
const LISTED_BYTES: usize = 48;

/// Bytes of a manifest that the store's user seldom needs, and can wait for. Their room holds dead blocks meanwhile.
#[derive(Default)]
pub(crate) struct Carried {
    /// Free segments are kept for these.
    pub held: usize,
    /// The cleaner frees segments for these.
    pub wanted: usize,
    /// Live blocks leave room for these.
    pub most: usize,
}

/// What is set aside for metadata.
pub(crate) struct Reserve {
    /// For the directory and the deltas.
    pub ram_bytes: usize,
    /// Of a manifest, for the state of the store's user.
    pub host_bytes: usize,
    pub carried: Carried,
    /// The deltas for which the journal is sure of its room. It rises only as segments are free for that.
    pub delta_bytes: usize,
}

/// What the background jobs are doing, as far as it bears on the others' room. Each job keeps its own part current.
#[derive(Default)]
pub(crate) struct Activity {
    /// Of the last durable checkpoint.
    pub manifest_segments: usize,
    pub is_cleaning: bool,
    /// The cleaner last found no segment that was worth it.
    pub has_cleaner_given_up: bool,
}

/// The store's room, as it is now. Counts of segments include mirrors.
#[derive(Clone, Copy)]
pub struct Space<'a> {
    pool: &'a Pool,
    segments: &'a Segments,
    tree: &'a Tree,
    reserve: &'a Reserve,
    activity: &'a Activity,
}

impl<'a> Space<'a> {
    pub(crate) fn new(pool: &'a Pool, tree: &'a Tree, reserve: &'a Reserve, activity: &'a Activity) -> Self {
        Space { pool, segments: &pool.segments, tree, reserve, activity }
    }

    pub fn capacity_bytes(&self) -> u64 {
        self.segments.geometry().bytes()
    }

    /// Live block data with its headers.
    pub fn stored_bytes(&self) -> u64 {
        self.segments.live_bytes()
    }

    pub fn metadata_bytes(&self) -> u64 {
        let tree =
            (self.tree.leaves().segment_count() + self.tree.journal().segment_count()) * self.mirrors();
        ((tree + self.activity.manifest_segments) * self.segments.size()) as u64
    }

    /// Whether some blocks were on a drive that has been given up.
    pub fn has_lost_blocks(&self) -> bool {
        self.segments.has_lost_blocks()
    }

    pub fn has_changes(&self) -> bool {
        self.tree.has_changed()
    }

    fn mirrors(&self) -> usize {
        self.segments.mirrors()
    }

    fn free(&self) -> usize {
        self.segments.free_count()
    }

    /// For this much metadata. Segments' sizes are powers of two, and this is worked out very often.
    fn segments_for(&self, bytes: usize) -> usize {
        ((bytes + self.segments.size() - 1) >> self.segments.size().trailing_zeros()) * self.mirrors()
    }

    // RAM.

    /// The [`Budget::map`] that suits the drives, the directory, and the deltas that it has. Data that shrinks well has
    /// a larger directory than its drives suggest.
    pub fn wanted_map_bytes(&self) -> usize {
        let (leaves, deltas) = (self.tree.directory().ram_bytes(), self.tree.directory().delta_bytes());
        Budget::map_for(self.capacity_bytes()).max(leaves + leaves.max(deltas))
    }

    /// What the directory leaves, less what its allocations waste.
    fn wanted_delta_bytes(&self) -> usize {
        let ram = self
            .reserve
            .ram_bytes
            .saturating_sub(self.tree.directory().ram_bytes())
            .max(self.reserve.ram_bytes / 8);
        let pool = self.segments.total() * self.segments.size() / POOL_FOR_DELTAS;
        (ram / 8 * 7).min(pool).max(4 * self.tree.due_bytes())
    }

    pub(crate) fn max_delta_bytes(&self) -> usize {
        self.reserve.delta_bytes.max(4 * self.tree.due_bytes())
    }

    /// What [`Reserve::delta_bytes`] should be now. If it rose at once with more memory, the floors could pass the
    /// free segments, and nothing could free any.
    pub(crate) fn affordable_delta_bytes(&self) -> usize {
        let (now, wanted) = (self.reserve.delta_bytes, self.wanted_delta_bytes());
        if self.free() + self.segments.soon_free() < self.cleaner_floor() {
            return now.min(self.tree.directory().delta_bytes());
        } else if now >= wanted {
            return wanted;
        }
        let spare = self.free().saturating_sub(self.destage_floor()) * self.segments.size();
        wanted.min(now + spare / (2 * JOURNAL_FOR_DELTAS * self.mirrors()))
    }

    /// How much more data the directory has RAM for, if that fills its stripes.
    fn room_in_ram(&self) -> i64 {
        let leaves =
            (self.reserve.ram_bytes / 8 * 7).saturating_sub(self.tree.directory().ram_bytes()) / LEAF_BYTES;
        (leaves as u64 * STRIPE_BLOCKS * BLOCK as u64) as i64
    }

    // What metadata may grow to.

    fn manifest_segments(&self, carried: usize) -> usize {
        let extents = self.tree.journal().listed_count() + self.tree.leaves().segment_count();
        self.segments_for(
            self.reserve.host_bytes + carried + PAGE + 4 * self.segments.total() + LISTED_BYTES * extents,
        )
    }

    /// The images of one lap.
    fn lap_bytes(&self, delta_bytes: usize) -> usize {
        self.tree.directory().leaf_count() * IMAGE_BYTES + delta_bytes
    }

    fn lap_segments(&self, delta_bytes: usize) -> usize {
        self.segments_for(self.lap_bytes(delta_bytes))
    }

    /// A lap with as many bytes of changes as of images, the way to the next mark, and a part of a segment at either end.
    fn journal_segments(&self, delta_bytes: usize) -> usize {
        let lap = (2 * self.lap_bytes(delta_bytes)).max(least_lap_bytes(self.segments));
        self.segments_for(lap + lap / 8) + self.mirrors()
    }

    /// What a segment holds however its pages fall.
    pub(crate) fn usable_leaf_bytes(&self) -> usize {
        self.segments.size() - self.segments.size() / 64 - page::max_bytes(self.tree.leaf_rows())
    }

    /// For the leaves with their deltas in them, and for this much that is dead.
    fn leaf_segments(&self, dead_bytes: impl Fn(usize) -> usize) -> usize {
        let bytes = self.tree.leaves().live_bytes() as usize
            + self.tree.directory().delta_bytes().min(self.wanted_delta_bytes());
        ((bytes + dead_bytes(bytes)) / self.usable_leaf_bytes() + 2) * self.mirrors()
    }

    /// With a third of them dead, few pages are still live when their segment is needed again.
    fn most_leaf_segments(&self) -> usize {
        self.leaf_segments(|bytes| bytes / 2)
    }

    /// The more deltas RAM holds, the rarer folds are. Moving leaves then wears the drives less than cleaning blocks in
    /// the room that dead ones would take.
    pub(crate) fn wanted_leaf_segments(&self) -> usize {
        self.leaf_segments(|bytes| (bytes / 2).saturating_sub(4 * self.wanted_delta_bytes()))
    }

    // The floors: how many segments each job must leave free.

    /// Enough for the journal's last pages and the next manifest, also if the present one is smaller.
    fn lap_floor(&self) -> usize {
        let manifest = self.manifest_segments(self.reserve.carried.held);
        manifest + manifest.saturating_sub(self.activity.manifest_segments) + 2 * self.mirrors()
    }

    pub(crate) fn change_floor(&self) -> usize {
        self.lap_floor() + self.lap_segments(self.max_delta_bytes())
    }

    /// Enough for the journal to grow, and for the leaves that are moving or at least one segment of them.
    pub(crate) fn fold_floor(&self) -> usize {
        let journal = self
            .journal_segments(self.max_delta_bytes())
            .saturating_sub(self.tree.journal().segment_count() * self.mirrors());
        self.change_floor() + journal + self.moving_segments()
    }

    fn moving_segments(&self) -> usize {
        (self.tree.leaves().leaving_bytes() as usize).div_ceil(self.usable_leaf_bytes()).max(1)
            * self.mirrors()
    }

    fn unused_leaf_segments(&self) -> usize {
        self.wanted_leaf_segments().saturating_sub(self.tree.leaves().segment_count() * self.mirrors())
    }

    /// How many segments of leaves may be set moving, not counting mirrors. More would hold destage up.
    pub(crate) fn may_move(&self) -> usize {
        let spare = (self.free() + self.mirrors()).saturating_sub(self.fold_floor());
        spare.min(self.unused_leaf_segments() + 2 * self.mirrors() + self.headroom() / 32) / self.mirrors()
    }

    /// The cleaner may borrow what is kept for leaves, since it gives back more.
    pub(crate) fn cleaner_floor(&self) -> usize {
        self.fold_floor() + self.mirrors()
    }

    /// By how much the floors would rise if a manifest carried what is wanted.
    fn wanted_manifest_segments(&self) -> usize {
        let Carried { held, wanted, .. } = self.reserve.carried;
        if wanted > held { 2 * (self.manifest_segments(wanted) - self.manifest_segments(held)) } else { 0 }
    }

    pub(crate) fn may_carry(&self) -> bool {
        let more = self.wanted_manifest_segments();
        let floor =
            if self.activity.has_cleaner_given_up { self.cleaner_floor() + more } else { self.least_free() };
        more == 0 || self.free() >= floor
    }

    /// Leaves the cleaner something to move blocks into.
    pub(crate) fn least_free(&self) -> usize {
        let leaves = (self.unused_leaf_segments() + self.mirrors()).saturating_sub(self.moving_segments());
        self.cleaner_floor() + leaves + self.wanted_manifest_segments() + self.segments.capacity_drives() + 2
    }

    /// Destage waits for a cleaner that lags. Otherwise checkpoints would come ever sooner, and free ever less.
    pub(crate) fn destage_floor(&self) -> usize {
        let lag = if self.activity.has_cleaner_given_up { 0 } else { self.headroom() };
        self.least_free() + lag.saturating_sub(self.segments.soon_free())
    }

    pub(crate) fn may_advance_lap(&self) -> bool {
        self.free() >= self.lap_floor()
    }

    /// Whether changes or folds wait for the segments that a lap would free.
    pub(crate) fn must_hurry_lap(&self) -> bool {
        let least = self.segments_for(self.lap_bytes(self.tree.directory().delta_bytes())) + self.mirrors();
        // The journal passes its reserve while the load moves to keys that the lap has just left.
        let is_short =
            self.free() < self.change_floor() || self.free() + self.segments.soon_free() < self.fold_floor();
        is_short && self.tree.journal().segment_count() * self.mirrors() > least
    }

    /// Whether the journal takes another entry.
    pub(crate) fn may_log(&self) -> bool {
        !self.pool.writer.is_busy()
            && !self.tree.journal().is_busy(self.segments)
            && self.free() >= self.change_floor()
    }

    pub(crate) fn check_room_for_rows(&self) -> Result<(), Miss> {
        let has_ram =
            self.tree.directory().delta_bytes() < self.max_delta_bytes() && !self.tree.has_overdue_leaves();
        if has_ram && self.may_log() { Ok(()) } else { Err(Miss::Busy) }
    }

    pub(crate) fn wants_cleaning(&self) -> bool {
        let headroom = self.headroom();
        self.free() + self.segments.soon_free() <= self.least_free() + headroom + headroom / 16
    }

    /// Whether metadata that is written now can have its copies on two drives, or needs only one.
    pub(crate) fn can_mirror(&self) -> bool {
        self.segments.draining().is_none()
            && (self.mirrors() == 1 || self.segments.freest_drive().1 >= self.change_floor() / 2)
    }

    /// A drive that has nearly all of the free segments, as after it was added to a full one. The cleaner then moves
    /// blocks to it, so that metadata has room for its second copy.
    pub(crate) fn only_drive_with_room(&self) -> Option<usize> {
        let (drive, others) = self.segments.freest_drive();
        let size = self.segments.of(drive).len();
        // Blocks go to the drive with the largest share free, so otherwise they would come straight back.
        let is_lopsided = self.segments.draining().is_none()
            && 2 * others * size < (self.free() - others) * (self.segments.total() - size)
            && self.segments.emptiest_drive(None) == Some(drive);
        Some(drive).filter(|_| {
            is_lopsided
                && others + self.segments.soon_free() < self.least_free()
                && self.free() > 3 * self.destage_floor()
        })
    }

    /// Whether free segments call for a checkpoint.
    pub(crate) fn wants_checkpoint(&self) -> bool {
        let soon_free = self.segments.soon_free();
        soon_free > 0 && {
            let headroom = self.headroom();
            let worth_it = soon_free >= headroom / 2
                || self.free() <= self.cleaner_floor()
                || !self.activity.is_cleaning;
            let lacks_mirrors =
                || !self.activity.is_cleaning && self.segments.draining().is_none() && !self.can_mirror();
            (worth_it && self.free() <= self.least_free() + headroom / 4) || lacks_mirrors()
        }
    }

    /// What is free or soon free above the least, so that a checkpoint frees many segments at once.
    /// It is larger while there is room to spare.
    fn headroom(&self) -> usize {
        let spare = self.room_on_drives().max(0) as usize / self.segments.size();
        // Room that is kept free makes a full pool's cleaning dearer, and costs an empty one nothing.
        let spare = (spare * spare / self.segments.total().max(1)).min((8 << 30) / self.segments.size());
        self.least_headroom() + spare / 32
    }

    fn least_headroom(&self) -> usize {
        (self.segments.total() / 192).min((512 << 20) / self.segments.size()).max(2)
    }

    // Room for blocks.

    fn room_on_drives(&self) -> i64 {
        let delta_bytes = self.wanted_delta_bytes();
        let metadata = 2 * self.manifest_segments(self.reserve.carried.most.max(self.reserve.carried.wanted))
            + self.lap_segments(delta_bytes)
            + self.journal_segments(delta_bytes)
            + self.most_leaf_segments();
        // The floors' own steps, and each drive's open segments.
        let spare = 4 * self.mirrors() + 3 * self.segments.capacity_drives() + 2 + self.least_headroom();
        let usable =
            (self.segments.total().saturating_sub(metadata + spare) * self.segments.usable_bytes()) as u64;
        (usable - usable / SLACK) as i64 - self.segments.live_bytes() as i64
    }

    /// How many more bytes of blocks fit. Trims that overdraw make it negative.
    pub fn room(&self) -> i64 {
        self.room_on_drives().min(self.room_in_ram())
    }

    /// How much of the room may go to metadata while blocks are only overwritten, since it takes whole segments.
    pub fn room_for_metadata(&self) -> u64 {
        (self.segments_for(self.wanted_delta_bytes() * 2) + 2 * self.mirrors()) as u64
            * self.segments.size() as u64
    }

    /// Whether, with this much room, even trims may take no more.
    pub fn is_exhausted(&self, room: i64) -> bool {
        room < -(self.capacity_bytes() as i64) / 128
    }
}
