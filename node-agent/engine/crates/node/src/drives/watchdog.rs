//! Notices a drive request that does not end.
//!
//! Requests are marked with one of two eras, and a new era begins only when the one before last is over.

use std::time::Duration;

use orlop_types::{DriveIo, TICK};

#[derive(Default)]
pub(crate) struct Watchdog {
    era: bool,
    open: [usize; 2],
    /// Counted in ticks, so that a stall of the whole process is not taken for a drive's.
    age: Duration,
}

impl Watchdog {
    pub fn begin(&mut self, io: &mut DriveIo) {
        io.era = self.era;
        self.open[usize::from(io.era)] += 1;
    }

    pub fn end(&mut self, io: &DriveIo) {
        self.open[usize::from(io.era)] -= 1;
    }

    /// Returns whether some request has taken longer than `limit`.
    pub fn tick(&mut self, limit: Duration) -> bool {
        self.age += TICK;
        if self.open[usize::from(!self.era)] == 0 {
            (self.era, self.age) = (!self.era, Duration::ZERO);
        }
        self.age > limit
    }
}
