//! Finds the segments that are the most worth cleaning.

use orlop_types::DriveAddress;

use crate::pool::segments::{Segments, State};

/// The emptiest of this many is nearly as good as the emptiest of all, and takes no longer in a larger pool.
const WINDOW: usize = 8192;

#[derive(Default)]
pub(crate) struct Victims {
    drive: usize,
    number: usize,
    /// How many segments have been looked at since one was found.
    passed: usize,
}

pub(crate) enum Victim {
    Found(DriveAddress),
    NotYet,
    /// No segment of the pool is worth it.
    None,
}

impl Victims {
    /// The sealed segment in the next window with the least live bytes, which must be under `limit`.
    pub fn next(&mut self, limit: u32, segments: &Segments) -> Victim {
        let drives = &segments.geometry().drives;
        let total: usize = drives.iter().map(|drive| drive.segments as usize).sum();
        let (mut left, mut best) = (WINDOW.min(total), (limit, None));
        self.passed += left;
        while left > 0 {
            let part = &segments.of(self.drive)[self.number..];
            let part = &part[..left.min(part.len())];
            for (n, segment) in part.iter().enumerate() {
                if segment.live < best.0 && segment.state == State::Sealed {
                    best = (segment.live, Some((self.drive, self.number + n)));
                }
            }
            (left, self.number) = (left - part.len(), self.number + part.len());
            if left > 0 {
                (self.drive, self.number) = ((self.drive + 1) % drives.len(), 0);
            }
        }
        let victim = match best.1 {
            Some((drive, number)) => Victim::Found(segments.geometry().start(drive, number)),
            None if self.passed < total => return Victim::NotYet,
            None => Victim::None,
        };
        self.passed = 0;
        victim
    }
}
