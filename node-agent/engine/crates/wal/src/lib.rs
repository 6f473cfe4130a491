//! The write log: a ring of checksummed batches.
//!
//! - A position counts bytes from the log's creation, so it never repeats.
//! - A batch is one durable write of whole pages, which is not rewritten until it is released.
//! - The durable position moves only over batches that are all on the drive.
//! - A batch can say that the next one is in another ring. Positions go on as before.
#![forbid(unsafe_code)]

mod batch;
mod layout;
mod replay;
mod writer;

pub use batch::Entry;
pub use layout::{Layout, Ring};
pub use replay::{Replay, ReplayError};
pub use writer::Log;

/// Where a replay starts.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Cursor {
    pub position: u64,
    /// The run of the engine that wrote the batch before it.
    pub boot: u64,
}

/// Where an entry is in the log.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct LogPosition {
    /// The start of its batch.
    pub batch: Cursor,
    /// For a record, the position of its bytes.
    pub position: u64,
}
