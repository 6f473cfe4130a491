/// The sizes that bound a partition.
#[derive(Debug, Clone, Copy)]
pub struct Limits {
    /// Dirty payloads past this many bytes are dropped from RAM, and destaged from the log's drive.
    pub dirty_ram: usize,
    /// How many blocks and records may wait for destage.
    pub dirty_entries: usize,
    /// How many bytes of records may be uncommitted.
    pub uncommitted: usize,
    /// The most bytes that one request reads or writes.
    pub piece: usize,
}
