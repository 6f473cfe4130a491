//! The agent's socket: a gRPC server that hands each call to the engine with a [`Reply`].
//!
//! It is the engine's only async code. It runs on one thread, which sleeps while no call comes.
#![forbid(unsafe_code)]

#[allow(clippy::large_enum_variant, reason = "only a few calls exist at once")]
mod call;
mod server;
mod service;

mod generated {
    tonic::include_proto!("orlop.engine.v1");
}

pub use call::{Call, Command, Reply, SlowCall};
pub use server::Server;
pub use service::Handler;
