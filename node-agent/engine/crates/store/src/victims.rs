//! Finds the segments that are the most worth cleaning.
//!
//! The emptiest is not always that. One whose blocks are dying fast is cheaper a little later, and one whose blocks
//! stay keeps its dead room for good. So age counts too. Where all blocks die alike, that still picks the emptiest.

use orlop_types::DriveAddress;

use crate::pool::segments::{Segments, State};

/// The best of this many is nearly as good as the best of all, and takes no longer in a larger pool.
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
    /// The best sealed segment in the next window. It must have under `limit` live bytes, and not be on the `spared` drive.
    pub fn next(&mut self, limit: u32, spared: Option<usize>, segments: &Segments) -> Victim {
        let drives = &segments.geometry().drives;
        let total: usize = drives.iter().map(|drive| drive.segments as usize).sum();
        let (mut left, mut best) = (WINDOW.min(total), (-1.0, None));
        self.passed += left;
        while left > 0 {
            let part = &segments.of(self.drive)[self.number..];
            let part = &part[..left.min(part.len())];
            for (n, segment) in part.iter().enumerate() {
                if segment.live < limit && segment.state == State::Sealed && Some(self.drive) != spared {
                    let live = segment.live as f32 / segments.usable_bytes() as f32;
                    let worth = (1.0 - live * live).max(0.0) / live * segments.age(segment) as f32;
                    if worth > best.0 {
                        best = (worth, Some((self.drive, self.number + n)));
                    }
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
