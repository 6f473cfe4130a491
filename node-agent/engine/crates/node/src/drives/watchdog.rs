//! Notices a drive request that does not end.
//!
//! Requests are marked with one of two eras, and a new era begins only when the one before last is over.
//! Discards do not count: a sound drive may take long over one, and no host waits for it.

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
        self.open[usize::from(io.era)] += usize::from(!io.op.is_discard());
    }

    pub fn end(&mut self, io: &DriveIo) {
        self.open[usize::from(io.era)] -= usize::from(!io.op.is_discard());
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

#[cfg(test)]
mod tests {
    use orlop_types::DriveOp;

    use super::*;

    #[test]
    fn a_flush_can_hang_but_a_discard_cannot() {
        for (op, hangs) in [(DriveOp::Flush, true), (DriveOp::Discard { offset: 0, len: 4096 }, false)] {
            let (mut watchdog, mut io) = (Watchdog::default(), DriveIo::new(0, 0, op));
            watchdog.begin(&mut io);
            assert_eq!((0..10).any(|_| watchdog.tick(3 * TICK)), hangs);
            watchdog.end(&io);
            assert!(!(0..10).any(|_| watchdog.tick(3 * TICK)));
        }
    }
}
