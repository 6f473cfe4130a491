//! Carries out the engine's drive I/O.

mod aio;
mod file;
mod forgetful;
mod mixed;
mod slow;
mod submit;
mod table;
mod vfio;

use std::io;

use orlop_node::{DriveInfo, DriveIo};
use orlop_proto::Role;
use rustix::thread::CpuSet;

use crate::poller::{Bell, Poller, Source};
pub use file::{Drive, DriveError, probe};
use forgetful::{Forgetful, Omission};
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

#[derive(Clone, Copy)]
pub enum Backend {
    Aio,
    Forgetful(Option<Omission>),
    /// With whether the engine is told that they rotate.
    Slow(bool),
}

impl Backend {
    pub fn from_environment() -> Result<Backend, String> {
        let name = std::env::var_os("ORLOP_TEST_DRIVES").unwrap_or_default();
        let omission = match name.to_str() {
            Some("") => return Ok(Backend::Aio),
            Some(name @ ("slow" | "rotating")) => return Ok(Backend::Slow(name == "rotating")),
            Some("forgetful") => None,
            Some("forgetful-no-log-flush") => Some(Omission::DurableWrites),
            Some("forgetful-no-store-flush") => Some(Omission::Flushes),
            _ => {
                return Err(format!(
                    "ORLOP_TEST_DRIVES is {name:?}. Unset it, or use slow, rotating, forgetful, forgetful-no-log-flush or \
                     forgetful-no-store-flush."
                ));
            }
        };
        tracing::warn!("ORLOP_TEST_DRIVES is {name:?}: these drives are for tests, and lose data");
        Ok(Backend::Forgetful(omission))
    }

    pub fn info(self, drive: &Drive) -> DriveInfo {
        let info = drive.info();
        let rotates = matches!(self, Backend::Slow(true)) && info.role == Role::Capacity;
        DriveInfo { rotational: info.rotational || rotates, ..info }
    }

    /// Whether several instances can work on the same drives.
    pub fn is_shared(self) -> bool {
        matches!(self, Backend::Aio)
    }

    pub fn start(self, drives: Table, poller: &Poller, cpus: CpuSet) -> io::Result<Box<dyn Drives + Send>> {
        let bell = Bell::new(poller, Source::Drives)?;
        Ok(match self {
            Backend::Aio => Box::new(aio::Aio::new(drives, bell, cpus)?),
            Backend::Slow(_) => Box::new(slow::Slow::new(
                Box::new(aio::Aio::new(drives.clone(), bell, cpus)?),
                drives,
                poller,
            )?),
            Backend::Forgetful(omission) => {
                Box::new(Forgetful::new(drives, bell, omission, u64::from_le_bytes(crate::random())))
            }
        })
    }
}

#[cfg(test)]
mod tests;
