//! Runs whole clusters of the production logic in one thread, on faulty drives, links and clocks.
//!
//! A seed decides the cluster's shape, the workload and every fault, so a failure replays from it.
#![forbid(unsafe_code)]

mod agent;
mod api;
mod changes;
mod cluster;
mod controllers;
mod coverage;
mod drive;
mod event;
mod faults;
mod hosts;
mod machine;
mod model;
mod network;
mod plan;
mod provisioner;
mod random;
mod run;
mod scenario;
mod shape;
mod time;
mod view_faults;
mod views;

pub use api::Api;
pub use cluster::Cluster;
pub use coverage::Coverage;
pub use drive::{Drive, Sabotage};
pub use event::{Attachment, Command};
pub use machine::{Machine, node_name};
pub use network::Network;
pub use random::Rng;
pub use scenario::run;
pub use shape::Shape;
pub use time::{MS, SECOND, Time};
