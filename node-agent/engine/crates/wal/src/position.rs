//! Positions in the log.

/// The start of a batch, and so a point at which a replay can begin.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Cursor {
    pub position: u64,
    /// Identifies the run of the engine that wrote the previous batch.
    pub boot: u64,
}

/// Where an entry is in the log.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct LogPosition {
    /// The start of the entry's batch.
    pub batch: Cursor,
    /// A position within the entry. For a record, its bytes start here.
    pub position: u64,
}
