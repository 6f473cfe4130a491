//! Finds the segments that are the most worth cleaning.
//!
//! The emptiest is not always that. One whose blocks are dying fast is cheaper a little later, and one whose blocks
//! stay keeps its dead room for good. So the rate at which they have died counts too.

use orlop_types::{BLOCK, DriveAddress};

use crate::pool::segments::{Segment, Segments, State};

/// The best of this many is nearly as good as the best of all, and takes no longer in a larger pool.
const WINDOW: usize = 8192;
/// A search keeps one segment in this many, so that it need not be made for each.
const KEPT: usize = 256;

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
    /// What is left of the last search, the best last. Each has its worth, and its live bytes then.
    found: Vec<(f32, DriveAddress, u32)>,
}

pub(crate) enum Victim {
    Found(DriveAddress),
    NotYet,
    /// No segment of the pool is worth it.
    None,
}

impl Victims {
    /// One of the best sealed segments. It must have under `limit` live bytes, and not be on the `spared` drive.
    pub fn next(&mut self, limit: u32, spared: Option<usize>, segments: &Segments) -> Victim {
        let may_go =
            |drive, one: &Segment| one.live < limit && one.state == State::Sealed && Some(drive) != spared;
        // One may have been freed and filled again.
        self.found
            .retain(|&(_, at, live)| may_go(at.drive(), &segments.get(at)) && segments.get(at).live <= live);
        let total = segments.geometry().drives.iter().map(|drive| drive.segments as usize).sum();
        if self.found.is_empty() {
            self.search(WINDOW.min(total), may_go, segments);
        }
        let victim = match self.found.pop() {
            Some((_, at, _)) => Victim::Found(at),
            None if self.passed < total => return Victim::NotYet,
            None => Victim::None,
        };
        self.passed = 0;
        victim
    }

    /// Looks at the next `count` segments.
    fn search(&mut self, count: usize, may_go: impl Fn(usize, &Segment) -> bool, segments: &Segments) {
        let (blocks, usable) = ((segments.size() / BLOCK) as f32, segments.usable_bytes() as f32);
        let (trust, kept) = (blocks / (blocks + DOUBTFUL_BLOCKS), count.div_ceil(KEPT));
        let mut left = count;
        self.passed += count;
        while left > 0 {
            let part = &segments.of(self.drive)[self.number..];
            let part = &part[..left.min(part.len())];
            for (n, segment) in part.iter().enumerate().filter(|(_, one)| may_go(self.drive, one)) {
                let worth = worth(segment.live as f32 / usable, segments.age(segment), trust);
                if self.found.len() < kept || worth > self.found[0].0 {
                    let at = segments.geometry().start(self.drive, self.number + n);
                    let rank = self.found.partition_point(|other| other.0 < worth);
                    self.found.insert(rank, (worth, at, segment.live));
                    self.found.drain(..self.found.len().saturating_sub(kept));
                }
            }
            (left, self.number) = (left - part.len(), self.number + part.len());
            if left > 0 {
                (self.drive, self.number) = ((self.drive + 1) % segments.geometry().drives.len(), 0);
            }
        }
    }
}
