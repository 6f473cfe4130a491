//! The store's share of RAM.

/// With this much RAM for each MiB of data, a random write costs under 2 KiB of metadata.
const MAP_BYTES_FOR_A_MIB: usize = 132;

/// Bounds on the store's memory.
#[derive(Debug, Clone, Copy)]
pub struct Budget {
    pub block_cache: usize,
    pub page_cache: usize,
    pub index: usize,
    pub extent_cache: usize,
    /// For the directory, and for deltas in what that leaves.
    pub map: usize,
}

impl Budget {
    /// The map that keeps a pool of this size at full speed.
    pub fn map_for(capacity_bytes: u64) -> usize {
        (capacity_bytes >> 20) as usize * MAP_BYTES_FOR_A_MIB
    }
}
