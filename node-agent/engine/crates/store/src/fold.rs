//! Decides which leaves are folded, and when the journal goes on with its lap.
//!
//! A fold writes a whole page, so it is put off until RAM is short, and then goes to the leaves with the most deltas.
//! A leaf is also folded to move it out of a segment that is mostly dead, or whose copies are not as they should be.

use orlop_types::{Miss, Waiter};

use crate::checkpoint::Checkpointer;
use crate::context::Context;
use crate::error::StoreError;
use crate::page::{self, Key};
use crate::pool::segments::{Copies, Segments};

/// Their pages are read together.
const BATCH: usize = 32;
const FOLDS_IN_A_STEP: usize = 16;
/// Of the directory's groups of leaves.
const GROUPS_IN_A_STEP: usize = 64;
/// Folds begin this far below the most deltas, so that writes go on while their pages are read.
const MAX_MARGIN_BYTES: usize = 256 << 10;

#[derive(Default)]
pub(crate) struct Folder {
    /// A key of each leaf that is to be folded next.
    batch: Vec<Key>,
    /// Where the search for leaves with many deltas goes on.
    hand: Key,
    /// Where the search for leaves that must move goes on.
    pass: Key,
    /// Whether to look for segments to empty.
    may_look: bool,
    /// Of the segments that are being emptied.
    unsound: usize,
    /// A checkpoint is due once the journal has been renewed.
    is_renewing: bool,
}

impl Folder {
    /// For when segments may have come free.
    pub fn look_again(&mut self) {
        self.may_look = true;
    }

    /// Has the metadata in the segments that `is_unsound` picks written anew, as room allows.
    pub fn rewrite(&mut self, is_unsound: impl Fn(Copies, &Segments) -> bool, cx: &mut Context) {
        self.may_look |= cx.tree.leaves_mut().doubt(&is_unsound, &mut cx.pool);
        let journal = cx.tree.journal();
        if !journal.is_renewing() && journal.copies().any(|copies| is_unsound(copies, &cx.pool.segments)) {
            self.renew_journal(cx);
        }
    }

    pub fn renew_journal(&mut self, cx: &mut Context) {
        cx.tree.renew_journal();
        self.is_renewing = true;
    }

    /// Whether some metadata may yet be rewritten without more room.
    pub fn is_rewriting(&self) -> bool {
        self.may_look || self.unsound > 0 || self.is_renewing
    }

    /// Returns whether it got on.
    pub fn step(&mut self, checkpointer: &mut Checkpointer, cx: &mut Context) -> Result<bool, StoreError> {
        cx.reserve.delta_bytes = cx.space().affordable_delta_bytes();
        let mut worked = cx.tree.write_journal(&mut cx.pool)?;
        if cx.space().may_advance_lap() {
            worked |= cx.tree.advance_lap(cx.space().must_hurry_lap(), &mut cx.pool)?;
        }
        if self.is_renewing && !cx.tree.journal().is_renewing() {
            self.is_renewing = false;
            checkpointer.ask();
        }
        if cx.tree.leaves().leaving_bytes() == 0 {
            self.choose_segments(checkpointer, cx);
        }
        if cx.pool.reader.is_waiting(Waiter::Fold) || !cx.space().may_log() {
            return Ok(worked);
        }
        if self.batch.is_empty() {
            worked |= self.find_leaving(cx) | self.find_full(cx);
        }
        Ok(self.fold(cx)? | worked)
    }

    fn choose_segments(&mut self, checkpointer: &mut Checkpointer, cx: &mut Context) {
        if self.unsound > 0 {
            cx.stats.rewritten_segments += std::mem::take(&mut self.unsound) as u64;
            checkpointer.ask();
        }
        if !std::mem::take(&mut self.may_look) {
            return;
        }
        let (space, segments) = (cx.space(), &cx.pool.segments);
        let (used, usable) =
            (cx.tree.leaves().segment_count() * segments.mirrors(), space.usable_leaf_bytes());
        let spare = space.may_move();
        let limit = if segments.free_count() < space.cleaner_floor() {
            // Folds have stopped, and with much RAM for deltas every segment may be over three quarters live.
            usable / 16 * 15
        } else if used + used / 16 > space.wanted_leaf_segments() {
            usable / 4 * 3
        } else {
            0
        };
        // A full segment's pages fit in another, though they are more than any pages are sure to.
        let room = if spare > 1 { (spare * usable).max(segments.size()) } else { spare * usable };
        self.unsound = cx.tree.leaves_mut().choose(limit as u32, room as u64);
        self.may_look = cx.tree.leaves().leaving_bytes() > 0;
    }

    /// Returns whether it searched.
    fn find_leaving(&mut self, cx: &Context) -> bool {
        let (directory, leaves) = (cx.tree.directory(), cx.tree.leaves());
        if leaves.leaving_bytes() == 0 {
            return false;
        }
        for _ in 0..GROUPS_IN_A_STEP.min(directory.node_count()) {
            let (group, end) = directory.group(self.pass);
            self.batch.extend(group.filter(|leaf| leaves.is_leaving(leaf.pointer)).map(|leaf| leaf.start));
            self.pass = if end < Key::MAX { end } else { Key::MIN };
            if self.batch.len() >= BATCH {
                break;
            }
        }
        true
    }

    /// Takes the leaves that are due, and while RAM is short the fullest of each group in turn, unless it is below
    /// the mean. Returns whether it searched and must search on.
    fn find_full(&mut self, cx: &Context) -> bool {
        let (space, directory, free) = (cx.space(), cx.tree.directory(), cx.pool.segments.free_count());
        let (most, bytes) = (space.max_delta_bytes(), directory.delta_bytes());
        let margin = (most / 32).min(MAX_MARGIN_BYTES);
        let is_short = bytes > most - margin;
        let fits = || cx.tree.leaves().has_room(page::max_bytes(cx.tree.leaf_rows()), &cx.pool.segments);
        if !(is_short || cx.tree.due().next().is_some())
            || free < space.fold_floor()
            || (free < space.cleaner_floor() && !fits())
        {
            return false;
        }
        self.batch.extend(cx.tree.due().take(BATCH));
        let mut excess = if is_short { bytes - (most - 2 * margin) } else { 0 };
        for _ in 0..GROUPS_IN_A_STEP.min(directory.node_count()) {
            if excess == 0 || self.batch.len() >= 2 * BATCH {
                break;
            }
            let (group, end) = directory.group(self.hand);
            let fullest = group.max_by_key(|leaf| leaf.deltas.len()).expect("a group has leaves");
            if fullest.deltas.len() * directory.leaf_count() >= bytes && !self.batch.contains(&fullest.start)
            {
                self.batch.push(fullest.start);
                excess = excess.saturating_sub(fullest.deltas.len());
            }
            self.hand = if end < Key::MAX { end } else { Key::MIN };
        }
        self.batch.is_empty()
    }

    /// Returns whether it folded any of the batch.
    fn fold(&mut self, cx: &mut Context) -> Result<bool, StoreError> {
        let (mut n, mut folds) = (0, 0);
        while let Some(&key) = self.batch.get(n).filter(|_| folds < FOLDS_IN_A_STEP && cx.space().may_log()) {
            let (leaf, segments) = (cx.tree.directory().leaf(key), &cx.pool.segments);
            let (must_move, count) =
                (cx.tree.leaves().is_leaving(leaf.pointer), cx.tree.leaves().segment_count());
            let floor = if must_move { cx.space().change_floor() } else { cx.space().fold_floor() };
            let outcome = match segments.free_count().checked_sub(floor) {
                Some(spare) if must_move || !leaf.deltas.is_empty() => {
                    cx.tree.fold(key, spare >= segments.mirrors(), &mut cx.pool, Waiter::Fold)
                }
                _ => Err(Miss::Busy),
            };
            match outcome {
                Ok(()) => {
                    self.batch.swap_remove(n);
                    self.may_look |= cx.tree.leaves().segment_count() > count;
                    cx.stats.folds += 1;
                    cx.stats.moved_leaves += u64::from(must_move);
                    folds += 1;
                }
                Err(Miss::Wait) if cx.pool.reader.may_wait_more(Waiter::Fold) => n += 1,
                Err(Miss::Wait) => break,
                Err(Miss::Busy) if must_move => n += 1,
                // It is found again when there is room.
                Err(Miss::Busy) => _ = self.batch.swap_remove(n),
                Err(Miss::Damaged | Miss::Unreadable) => return Err(StoreError::DamagedMetadata),
            }
        }
        Ok(folds > 0)
    }
}
