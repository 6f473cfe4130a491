//! Runs whole clusters of the production logic in one thread, on faulty drives, links and clocks.
//!
//! A seed decides the cluster's shape, the workload and every fault, so a failure replays from it.
#![forbid(unsafe_code)]

mod api;
mod changes;
mod cluster;
mod controllers;
mod drive;
mod event;
mod faults;
mod hosts;
mod machine;
mod model;
mod network;
mod plan;
mod scenario;
mod views;

use std::collections::BTreeMap;

pub use api::Api;
pub use cluster::{Cluster, Shape};
pub use drive::{Drive, Sabotage};
pub use event::Command;
pub use machine::{Attachment, Machine, node_name};
pub use network::Network;

pub type Rng = rand::rngs::SmallRng;
/// Microseconds.
pub type Time = u64;
pub const MS: Time = 1000;
pub const SECOND: Time = 1000 * MS;

/// How often each rare thing happened.
#[derive(Debug, Default, Clone, PartialEq, Eq)]
pub struct Coverage(pub BTreeMap<&'static str, u64>);

impl Coverage {
    pub fn add(&mut self, name: &'static str, count: u64) {
        *self.0.entry(name).or_default() += count;
    }
}

/// Runs one seed, and says which promise it broke. A panic in the engine counts too.
pub fn run(seed: u64, sabotage: Option<Sabotage>) -> Result<Coverage, String> {
    std::panic::catch_unwind(|| scenario::run(seed, sabotage))
        .unwrap_or_else(|_| Err("the engine panicked".into()))
}
