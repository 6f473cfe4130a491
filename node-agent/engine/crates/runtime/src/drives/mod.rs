//! Carries out the engine's drive I/O.

mod aio;
mod discard;
mod file;
mod mixed;
mod queue;
mod submit;
mod table;
mod vfio;

use std::io;

use rustix::thread::CpuSet;

use crate::poller::{Bell, Poller, Source};
pub use file::{Drive, DriveError, probe};
pub use mixed::{Mixed, Taken, is_unlabelled, let_go, take};
pub use queue::Drives;
pub use table::Table;

/// Starts on those that the kernel's driver has. `cpus` are for a thread that may block.
pub fn start(drives: Table, poller: &Poller, cpus: CpuSet) -> io::Result<Box<dyn Drives + Send>> {
    Ok(Box::new(aio::Aio::new(drives, Bell::new(poller, Source::Drives)?, cpus)?))
}

#[cfg(test)]
mod device_tests;
#[cfg(test)]
pub mod tests;
