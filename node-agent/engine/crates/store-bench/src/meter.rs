//! The CPU time and the memory that calls into the store take.
//!
//! Reading a thread's CPU clock is a system call, which costs more than many of the calls. So a call that is too
//! short for the thread to have been descheduled is timed by the wall clock, and only a longer one by the CPU clock.

use std::time::{Duration, Instant};

use cap::Cap;
use mimalloc::{MiMalloc, sys};
use rustix::time::{ClockId, clock_gettime};

/// The engine's allocator, with a count.
#[global_allocator]
static ALLOCATOR: Cap<MiMalloc> = Cap::new(MiMalloc, usize::MAX);

const SHORT: Duration = Duration::from_micros(50);
const TOUCHED_BYTES: usize = 64 << 20;
const PIECE_BYTES: usize = 256 << 10;

#[derive(Default, Clone, Copy)]
pub struct Effort {
    pub cpu: Duration,
    /// With the call's name.
    pub longest: (Duration, &'static str),
    /// Of over a millisecond. A few in many millions may be the machine's, such as a virtual CPU's pauses.
    pub long_calls: u64,
    /// The most that was allocated between two calls.
    pub ram: usize,
}

pub struct Meter {
    /// Both clocks, at most [`SHORT`] before a call begins.
    anchor: (Duration, Instant),
    /// What calls have allocated and not freed.
    held: isize,
    /// More of the heap is touched once this much is allocated.
    touch_at: usize,
    effort: Effort,
}

fn thread_cpu() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().expect("CPU time is not negative")
}

impl Meter {
    pub fn new() -> Self {
        // As in the engine.
        mimalloc::option_set(sys::mi_option_purge_delay, -1);
        mimalloc::option_set(sys::mi_option_remap_threshold, 0);
        mimalloc::option_set(sys::mi_option_page_max_reclaim, 64);
        Meter { anchor: (thread_cpu(), Instant::now()), held: 0, touch_at: 0, effort: Effort::default() }
    }

    /// Since the last call.
    pub fn take_effort(&mut self) -> Effort {
        std::mem::take(&mut self.effort)
    }

    /// What one call allocates must be freed in a call too, or it counts as the store's for good.
    pub fn call<T>(&mut self, name: &'static str, call: impl FnOnce() -> T) -> T {
        let allocated = ALLOCATOR.allocated();
        // The engine's heap is resident from its start. A page's first touch would pass for a long call.
        if allocated >= self.touch_at {
            // In pieces, since one large allocation would lie apart from the store's.
            std::hint::black_box(vec![vec![1u8; PIECE_BYTES]; TOUCHED_BYTES / PIECE_BYTES]);
            self.touch_at = allocated + TOUCHED_BYTES / 8;
        }
        let mut start = Instant::now();
        if start - self.anchor.1 > SHORT {
            self.anchor = (thread_cpu(), Instant::now());
            start = self.anchor.1;
        }
        let outcome = call();
        let mut took = start.elapsed();
        if took > SHORT {
            took = took.min((thread_cpu() - self.anchor.0).saturating_sub(start - self.anchor.1));
        }
        self.held += ALLOCATOR.allocated() as isize - allocated as isize;
        self.effort.cpu += took;
        self.effort.ram = self.effort.ram.max(self.held.max(0) as usize);
        self.effort.long_calls += u64::from(took > Duration::from_millis(1));
        if took > self.effort.longest.0 {
            self.effort.longest = (took, name);
        }
        outcome
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_cpu_time_within_calls_counts() {
        let step = Duration::from_millis(20);
        let spin = || {
            let start = thread_cpu();
            while thread_cpu() - start < step {}
        };
        let mut meter = Meter::new();
        spin();
        meter.call("spin", spin);
        meter.call("sleep", || std::thread::sleep(3 * step));
        let Effort { cpu, longest, .. } = meter.take_effort();
        assert_eq!(longest.1, "spin");
        assert!((step - SHORT..2 * step).contains(&cpu), "{cpu:?}");
    }
}
