//! What a release has in the place of `hooks`: real drives, no faults and no load, whatever the environment says.

use std::io;
use std::time::Duration;

use orlop_node::{DriveInfo, Engine, IoError};
use orlop_proto as pb;
use orlop_spdk::{Accelerator, Reactor};
use rustix::thread::CpuSet;

use crate::drives::{self, Drive, Drives, Table};
use crate::poller::Poller;

pub fn start() -> Result<Backend, String> {
    Ok(Backend)
}

#[derive(Clone, Copy)]
pub struct Backend;

impl Backend {
    pub fn info(self, drive: &Drive) -> DriveInfo {
        drive.info()
    }

    pub fn is_shared(self) -> bool {
        true
    }

    pub fn start(self, table: Table, poller: &Poller, cpus: CpuSet) -> io::Result<Box<dyn Drives + Send>> {
        drives::start(table, poller, cpus)
    }
}

pub fn accelerator() -> Option<pb::Card> {
    None
}

#[derive(Default)]
pub struct AcceleratorFaults;

impl AcceleratorFaults {
    pub fn from_environment() -> AcceleratorFaults {
        AcceleratorFaults
    }

    pub fn submit(&mut self, accelerator: &mut Accelerator, reactor: Reactor, block: &[u8]) -> usize {
        accelerator.submit(reactor, block, false)
    }
}

/// It has no values, so the compiler drops the code that would drive one.
pub enum Load {}

impl Load {
    pub fn from_environment() -> Option<Load> {
        None
    }

    pub fn owns(_tag: u64) -> bool {
        false
    }

    pub fn has_room(&self) -> bool {
        false
    }

    pub fn follow(&mut self, _: &[pb::Volume]) {}
    pub fn admit(&mut self, _: &mut Engine) {}
    pub fn done(&mut self, _: Result<Vec<u8>, IoError>) {}
    pub fn tick(&mut self, _: Duration) {}
}
