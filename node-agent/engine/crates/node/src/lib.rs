//! One node's whole logic, with no I/O, clock or threads: events go in and actions come out.
//!
//! The runtime and the simulator both drive an [`Engine`]. It opens the drives, wires the frontend, control and
//! the partition to each other, and speaks the protobuf of the agent's socket.
#![forbid(unsafe_code)]

mod action;
mod config;
mod drives;
mod engine;
mod failure;
mod node;
mod open;
mod status;
mod tuning;
mod verdicts;

pub use orlop_catalog::CatalogError;
pub use orlop_control::PathState;
pub use orlop_frontend::{HostIo, HostOp, IoError};
pub use orlop_links::{MAX_FRAME, PeerError};
pub use orlop_proto as pb;
pub use orlop_types::{BLOCK, Coder, DriveIo, DriveOp, IoBuf, Pack, StoreId, TICK, is_zero};

pub use action::Action;
pub use config::{Config, DriveInfo};
pub use drives::label::{FORMAT_VERSION, LABEL_AREA, probe};
pub use engine::Engine;
pub use status::Stats;
pub use tuning::{Budget, Tuning};
