//! Tells the drives of segments that stay free, so that flash need not keep them and a file shrinks.

use std::collections::VecDeque;

use orlop_types::{DriveAddress, DriveIo, DriveOp, Owner};

use crate::context::Context;

/// Most segments are used again sooner, and a discard would only slow their next write.
const IDLE_TICKS: u64 = 100;
/// Punching a hole holds up a file's other requests, so discards go one at a time, and only so many.
const SEGMENTS_IN_A_TICK: usize = 16;
/// Bounds a step that finds only segments which have been used again.
const LOOKS_IN_A_STEP: usize = 1024;

#[derive(Default)]
pub(crate) struct Discarder {
    /// Each with the tick and the epoch in which it was freed.
    freed: VecDeque<(DriveAddress, u64, u32)>,
    ticks: u64,
    left_in_tick: usize,
    under_way: Option<DriveAddress>,
    ready: Option<DriveIo>,
}

impl Discarder {
    pub fn tick(&mut self) {
        (self.ticks, self.left_in_tick) = (self.ticks + 1, SEGMENTS_IN_A_TICK);
    }

    pub fn step(&mut self, cx: &mut Context) {
        let (epoch, room) =
            (cx.pool.segments.epoch(), cx.pool.segments.total().saturating_sub(self.freed.len()));
        self.freed.extend(cx.pool.segments.take_freed().take(room).map(|at| (at, self.ticks, epoch)));
        for _ in 0..LOOKS_IN_A_STEP {
            let Some(&(at, tick, epoch)) = self.freed.front() else { return };
            let segments = &cx.pool.segments;
            let is_unused = segments.is_free(at) && segments.is_unchanged(at, epoch);
            if is_unused
                && (self.ticks < tick + IDLE_TICKS || self.left_in_tick == 0 || self.under_way.is_some())
            {
                return;
            }
            // The last free segments are soon needed.
            if is_unused && segments.free_count() > cx.space().destage_floor() {
                let op = DriveOp::Discard { offset: at.offset(), len: segments.size() as u64 };
                (self.ready, self.under_way) =
                    (Some(DriveIo::new(Owner::Discard.tag(0), at.drive(), op)), Some(at));
                self.left_in_tick -= 1;
                cx.pool.segments.begin_discard(at);
            }
            self.freed.pop_front();
        }
    }

    pub fn next_io(&mut self) -> Option<DriveIo> {
        self.ready.take()
    }

    /// One that has failed has done no harm.
    pub fn done(&mut self, cx: &mut Context) {
        cx.pool.segments.end_discard(self.under_way.take().expect("one was under way"));
        cx.stats.discarded_segments += 1;
    }
}
