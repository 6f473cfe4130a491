//! The write-ahead log: a ring of checksummed batches on one or more drives.
//!
//! [`Log`] turns entries into drive writes, and [`Replay`] reads them back after a restart. Neither does any I/O.
//!
//! # Invariants
//!
//! 1. A position counts bytes from the log's creation. It only rises, even when the log wraps or moves to another ring.
//! 2. A batch is one durable write of whole pages, and lies within one drive's extent.
//! 3. The durable position passes a batch only when that batch and all earlier ones are on the drive.
//! 4. Only durable batches are released, and no batch is overwritten until it has been released.
//! 5. A replay gives back a prefix of what was appended, with every durable entry in it. If a later batch shows that a
//!    durable one is damaged, the replay fails instead.
#![forbid(unsafe_code)]

mod batch;
mod layout;
mod position;
mod replay;
#[cfg(test)]
mod tests;
mod writer;

pub use batch::Entry;
pub use layout::{Layout, Ring};
pub use position::{Cursor, LogPosition};
pub use replay::{Replay, ReplayError};
pub use writer::Log;
