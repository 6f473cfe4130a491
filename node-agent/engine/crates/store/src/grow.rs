//! Gives the store the room of a drive that has become larger.
//!
//! The drive's labels say so first, since the agent reads from them where data may lie. One copy is written at a time,
//! and never the only whole one.

use std::collections::VecDeque;
use std::sync::Arc;

use orlop_types::{DriveAddress, DriveIo, IoBuf, Owner, PAGE};

use crate::checkpoint::Checkpointer;
use crate::context::Context;

enum Phase {
    /// The first copy is read, once no other write to it is under way.
    Due,
    Reading,
    /// The next copy is written when the drives have finished these requests.
    Writing(u64),
    Labelled,
}

pub(crate) struct Growth {
    drive: usize,
    segments: u32,
    label: Arc<IoBuf>,
    /// The copies that are yet to be written, in order.
    copies: VecDeque<DriveAddress>,
    phase: Phase,
    ready: Option<DriveIo>,
}

impl Growth {
    pub fn new(drive: usize, segments: u32, label: Arc<IoBuf>, cx: &Context) -> Self {
        let copies = cx.pool.segments.geometry().labels_of(drive).map(|(at, _)| *at).collect();
        Growth { drive, segments, label, copies, phase: Phase::Due, ready: None }
    }

    /// Until then, nothing else may judge or write the labels.
    pub fn is_labelled(&self) -> bool {
        matches!(self.phase, Phase::Labelled)
    }

    pub fn next_io(&mut self) -> Option<DriveIo> {
        self.ready.take()
    }

    pub fn done(&mut self, io: DriveIo, ok: bool, cx: &Context) {
        let (_, old) = cx.pool.segments.geometry().labels_of(self.drive).next().expect("a drive has labels");
        if io.into_data(ok).is_some_and(|first| first[..] == old[..]) {
            self.copies.rotate_left(1);
        }
        self.phase = Phase::Writing(0);
    }

    /// Returns whether it got on, or `None` when it has ended.
    pub fn step(&mut self, checkpointer: &mut Checkpointer, cx: &mut Context) -> Option<bool> {
        let (segments, writer) = (&mut cx.pool.segments, &mut cx.pool.writer);
        let start = DriveAddress::new(self.drive, 0);
        self.phase = match self.phase {
            Phase::Reading => return Some(false),
            _ if segments.is_lost(start) => return None,
            Phase::Due if !self.copies.iter().any(|&at| writer.is_writing_to(at..at.plus(PAGE))) => {
                self.ready = Some(DriveIo::read(Owner::Growth.tag(0), self.copies[0], PAGE));
                Phase::Reading
            }
            Phase::Writing(mark) if writer.has_finished(mark) => match self.copies.pop_front() {
                Some(at) => {
                    writer.write(at, self.label.clone(), true);
                    Phase::Writing(writer.mark())
                }
                None => {
                    segments.relabel(self.drive, &self.label);
                    Phase::Labelled
                }
            },
            // A checkpoint under way would use segments that its root does not count.
            Phase::Labelled if !checkpointer.is_running() => {
                segments.extend(self.drive, self.segments);
                cx.stats.grown_drives += 1;
                checkpointer.ask();
                return None;
            }
            _ => return Some(false),
        };
        Some(true)
    }
}
