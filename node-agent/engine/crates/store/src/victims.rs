//! Finds the segments that are the most worth cleaning.
//!
//! The emptiest is not always that. One whose blocks are dying fast is cheaper a little later, and one whose blocks
//! stay keeps its dead room for good. So the rate at which they have died counts too.

use orlop_types::{BLOCK, DriveAddress};

use crate::pool::segments::{Segments, State};

/// The best of this many is nearly as good as the best of all, and takes no longer in a larger pool.
const WINDOW: usize = 8192;

/// A segment of few blocks can seem hot or cold by chance. With this many, its rate counts half.
const DOUBTFUL_BLOCKS: f32 = 32.0;

/// The inverse of how fast the cost of cleaning a segment falls. `live` is a share of it.
fn worth(live: f32, age: u32, trust: f32) -> f32 {
    let dead = (1.0 - live).max(f32::EPSILON);
    let rate = dead / (1.0 + live) / (1.0 + age as f32);
    dead * dead / live / rate.powf(trust)
}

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
        let blocks = (segments.size() / BLOCK) as f32;
        let trust = blocks / (blocks + DOUBTFUL_BLOCKS);
        self.passed += left;
        while left > 0 {
            let part = &segments.of(self.drive)[self.number..];
            let part = &part[..left.min(part.len())];
            for (n, segment) in part.iter().enumerate() {
                if segment.live < limit && segment.state == State::Sealed && Some(self.drive) != spared {
                    let live = segment.live as f32 / segments.usable_bytes() as f32;
                    let worth = worth(live, segments.age(segment), trust);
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
