//! Measures the time in which the whole process is kept from running, by a thread that does nothing but sleep.

use std::io;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

const NAP: Duration = Duration::from_millis(25);
/// A CPU limit stops a process for less than its period of 100 ms, and that comes of the process's own load.
const LEAST_STALL: Duration = Duration::from_millis(100);

static STALLED_MICROS: AtomicU64 = AtomicU64::new(0);

pub fn watch() -> io::Result<()> {
    crate::blocking::spawn("stalls", || {
        let mut woke = Instant::now();
        loop {
            std::thread::sleep(NAP);
            let before = std::mem::replace(&mut woke, Instant::now());
            let late = (woke - before).saturating_sub(NAP);
            if late >= LEAST_STALL {
                STALLED_MICROS.fetch_add(late.as_micros() as u64, Ordering::Relaxed);
            }
        }
    })
}

/// Since the last call.
pub fn take() -> Duration {
    Duration::from_micros(STALLED_MICROS.swap(0, Ordering::Relaxed))
}
