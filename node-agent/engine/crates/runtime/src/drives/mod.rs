//! Carries out the engine's drive I/O.

mod aio;
mod discard;
mod file;
mod mixed;
mod submit;
mod table;
mod vfio;

use std::io;

use orlop_node::DriveIo;
use rustix::thread::CpuSet;

use crate::poller::{Bell, Poller, Source};
pub use file::{Drive, DriveError, probe};
pub use mixed::{Mixed, Taken, is_unlabelled, let_go, take};
pub use table::Table;

/// Some of an engine's drives. The poller reports [`Source::Drives`] while there is something to reap.
pub trait Drives {
    fn queue(&mut self, io: DriveIo);
    /// Starts what is queued, in one batch. Returns whether it is worth reaping at once.
    fn submit(&mut self) -> bool;
    /// Appends what has completed, each with whether it succeeded.
    fn reap(&mut self, done: &mut Vec<(DriveIo, bool)>);
    /// The same, but with no system call where it can. The poller may then report what is gone.
    fn peek(&mut self, done: &mut Vec<(DriveIo, bool)>) {
        self.reap(done);
    }
    fn idle(&self) -> bool;
}

/// Starts on those that the kernel's driver has. `cpus` are for a thread that may block.
pub fn start(drives: Table, poller: &Poller, cpus: CpuSet) -> io::Result<Box<dyn Drives + Send>> {
    Ok(Box::new(aio::Aio::new(drives, Bell::new(poller, Source::Drives)?, cpus)?))
}

#[cfg(test)]
mod device_tests;
#[cfg(test)]
pub mod tests;
