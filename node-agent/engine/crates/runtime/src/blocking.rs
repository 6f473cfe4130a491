//! Threads for work that may block, and waiting for what another process still holds.

use std::io::{self, ErrorKind};
use std::time::{Duration, Instant};

/// How long a killed predecessor may take to let go of its drives and sockets.
const PATIENCE: Duration = Duration::from_secs(5);

/// The stack is small because it is locked in memory.
pub fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    std::thread::Builder::new().name(name.into()).stack_size(256 << 10).spawn(work).map(drop)
}

/// Retries for a while what another process stands in the way of.
pub fn while_busy<T>(mut attempt: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    let deadline = Instant::now() + PATIENCE;
    loop {
        match attempt() {
            Err(error) if is_busy(&error) && Instant::now() < deadline => {
                std::thread::sleep(Duration::from_millis(20));
            }
            result => return result,
        }
    }
}

pub fn is_busy(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::ResourceBusy | ErrorKind::AddrInUse)
}
