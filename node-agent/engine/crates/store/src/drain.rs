//! Empties a capacity drive onto the others, and then gives it up.
//!
//! The cleaner moves its blocks, and folds move its leaves. Its free segments are withdrawn only as
//! fast as the cleaner makes up for them, so no floor of free segments is ever broken. Nothing of a drain is
//! stored before its end: after a restart it is ordered again.

use orlop_types::DriveAddress;

use crate::blocks::BlockState;
use crate::checkpoint::Checkpointer;
use crate::context::Context;
use crate::fold::Folder;
use crate::pool::segments::{Copies, State};

const SEGMENTS_IN_A_STEP: usize = 512;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum DrainError {
    #[error(
        "it holds the write log. Fit and select a blank cache drive for that to move to, or drain the whole node"
    )]
    HasLog,
    #[error("it is the node's last capacity drive. Add another, or drain the whole node")]
    Last,
    #[error(
        "the node's other drives lack {} MiB for its data. Add a drive, delete volumes, or drain the whole node",
        .0.div_ceil(1 << 20)
    )]
    NoRoom(u64),
}

#[derive(Default)]
pub(crate) struct Drain {
    /// The number of the draining drive's segment that the cleaner considers next.
    next: usize,
    is_paused: bool,
}

/// `promised` is the room that must be left. No other drive may be draining.
pub(crate) fn begin(drive: usize, promised: u64, cx: &mut Context) -> Result<(), DrainError> {
    let geometry = cx.pool.segments.geometry().drives[drive];
    if geometry.lost {
        return Ok(());
    }
    if geometry.has_log {
        return Err(DrainError::HasLog);
    }
    if cx.pool.segments.capacity_drives() == 1 {
        return Err(DrainError::Last);
    }
    cx.pool.segments.begin_drain(drive);
    let lack = (promised + cx.space().room_for_metadata()) as i64 - cx.space().room();
    if lack > 0 {
        cx.pool.segments.cancel_drain();
        return Err(DrainError::NoRoom(lack as u64));
    }
    Ok(())
}

/// The draining drive, while destage can spare a segment. Hosts come first.
fn spare(cx: &Context) -> Option<usize> {
    let (segments, space) = (&cx.pool.segments, cx.space());
    segments.draining().filter(|_| !space.wants_cleaning() && segments.free_count() > space.destage_floor())
}

/// Takes free segments of the draining drive out of use. Returns whether it took any.
pub(crate) fn withdraw(cx: &mut Context) -> bool {
    let take = || spare(cx).and_then(|drive| cx.pool.segments.allocate(drive, State::Withdrawn));
    std::iter::from_fn(take).take(SEGMENTS_IN_A_STEP).count() > 0
}

impl Drain {
    pub fn is_paused(&self) -> bool {
        self.is_paused
    }

    pub fn set_paused(&mut self, is_paused: bool) {
        self.is_paused = is_paused;
    }

    /// The next segment for the cleaner to empty. The drive is gone through once in a tick.
    pub fn next_victim(&mut self, cx: &Context) -> Option<DriveAddress> {
        let (drive, segments) = (spare(cx)?, &cx.pool.segments);
        while let Some(segment) = segments.of(drive).get(self.next) {
            let at = segments.geometry().start(drive, self.next);
            self.next += 1;
            if segment.state == State::Sealed && !cx.pool.writer.is_writing_to(at..at.plus(segments.size())) {
                return Some(at);
            }
        }
        None
    }

    pub fn tick(
        &mut self,
        blocks: &mut BlockState,
        folder: &mut Folder,
        checkpointer: &mut Checkpointer,
        cx: &mut Context,
    ) {
        let Some(drive) = cx.pool.segments.draining() else { return };
        let is_on_it = |at: DriveAddress| at.drive() == drive;
        self.next = 0;
        // Otherwise new segments would be opened there, and wasted in each tick.
        if spare(cx).is_some() && cx.pool.segments.emptiest_drive(None) != Some(drive) {
            blocks.close(drive, &mut cx.pool);
            folder.rewrite(|copies: Copies, _| copies.iter().any(is_on_it), cx);
        }
        if checkpointer.is_running() {
            return;
        }
        let segments = &mut cx.pool.segments;
        let mut states = segments.of(drive).iter().map(|segment| segment.state);
        if states.clone().all(|state| state == State::Withdrawn) {
            segments.end_drain();
            cx.stats.drained_drives += 1;
            checkpointer.ask();
        } else if checkpointer.root().addresses().any(is_on_it)
            || (!cx.activity.is_cleaning && states.any(|state| state == State::GivenUp))
        {
            checkpointer.ask();
        }
    }
}
