//! Picks real, slow or forgetful drives by `ORLOP_TEST_DRIVES`.

use std::io;

use orlop_node::DriveInfo;
use orlop_proto::Role;
use rustix::thread::CpuSet;

use super::forgetful::{Forgetful, Omission};
use super::slow::Slow;
use crate::drives::{self, Drive, Drives, Table};
use crate::poller::Poller;
use crate::system;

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

    pub fn start(self, table: Table, poller: &Poller, cpus: CpuSet) -> io::Result<Box<dyn Drives + Send>> {
        Ok(match self {
            Backend::Aio => drives::start(table, poller, cpus)?,
            Backend::Slow(_) => {
                Box::new(Slow::new(drives::start(table.clone(), poller, cpus)?, table, poller)?)
            }
            Backend::Forgetful(omission) => {
                Box::new(Forgetful::new(table, poller, omission, u64::from_le_bytes(system::random()))?)
            }
        })
    }
}
