//! Sends each part of a host's I/O to a store that can serve it, and holds it while none can.
//!
//! A write is sent only when the earlier ones that it overlaps have ended. So one that is sent again,
//! or that its host gave up on, cannot land over a later one through the same gateway.
#![forbid(unsafe_code)]

mod frontend;
mod io;
mod piece;
mod split;

pub use frontend::Frontend;
pub use io::{HostIo, HostOp, IoError, Output};
