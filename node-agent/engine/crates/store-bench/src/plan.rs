//! The node that holds a given number of blocks: its drives, its RAM and how often it takes a checkpoint.

use std::ops::RangeInclusive;

use orlop_store::{Budget, DriveGeometry, Geometry};
use orlop_types::{BLOCK, Striping, VolumeId};

/// A smaller pool cannot be 80% full, since the store keeps some segments for itself.
pub const BLOCKS: RangeInclusive<u64> = 1 << 16..=1 << 36;
/// It has all of the blocks.
pub const VOLUME: VolumeId = VolumeId::FIRST;
pub const STRIPING: Striping = Striping { map: 3, shards: 256, is_aligned: true };
pub const DRIVES: u64 = 8;
/// How many times a store with several drives keeps its metadata.
pub const MIRRORS: u64 = 2;
const FULL_PERCENT: u64 = 80;
/// Checkpoints come no less often with a larger one.
const MAX_LOG_BYTES: u64 = 8 << 30;
/// Of the store's RAM, about as on a node of 32 TB. The rest is for its table of segments and its buffers.
const MAP_PERCENT: usize = 91;
const CACHE_PERCENT: usize = 6;
/// A job needs some pages and blocks at once, however small the store is.
const LEAST_CACHE_BYTES: usize = 1_800_000;
/// About what both copies of the metadata take for each block in a steady state.
const METADATA_BYTES: u64 = 64;

pub struct Plan {
    pub blocks: u64,
    pub payload: usize,
    pub ram: usize,
    pub checkpoint_blocks: u64,
    pub geometry: Geometry,
    /// The store is filled and aged by writes. Otherwise it starts as those would leave it.
    pub from_empty: bool,
}

/// What hosts see of so many blocks.
pub fn terabytes(blocks: u64) -> f64 {
    blocks as f64 * BLOCK as f64 / 1e12
}

/// As a node formats drives of this size.
fn segment_bytes(drive: u64) -> u64 {
    let usual = (drive / 8192).next_power_of_two().clamp(256 << 10, 8 << 20);
    usual.max(drive.div_ceil(1 << 16).next_power_of_two())
}

impl Plan {
    pub fn new(blocks: u64, payload: usize, ram: usize, checkpoint_blocks: Option<u64>) -> Plan {
        let capacity = blocks * payload as u64 * 100 / FULL_PERCENT;
        let segment = segment_bytes(capacity / DRIVES);
        let drive = |id| DriveGeometry {
            id,
            // The roots lie before it.
            first_segment: segment,
            segments: (capacity / DRIVES).div_ceil(segment) as u32,
            sector: 512,
            ..Default::default()
        };
        let geometry = Geometry {
            segment_bytes: segment as u32,
            drives: (1..=DRIVES).map(drive).collect(),
            salt: 0,
            labels: Vec::new(),
            read_cache: Vec::new(),
        };
        let log = (capacity / 32).min(MAX_LOG_BYTES);
        let checkpoint_blocks = checkpoint_blocks.unwrap_or(log / 8 * 3 / payload as u64);
        Plan { blocks, payload, ram, checkpoint_blocks, geometry, from_empty: false }
    }

    /// About how many hold blocks in a steady state. The others have the metadata, or are kept free.
    pub fn data_segments(&self) -> u64 {
        let (total, size) = (self.geometry.segments() as u64, u64::from(self.geometry.segment_bytes));
        total - self.blocks * METADATA_BYTES / size - (total / 160).min((1 << 30) / size) - 6 * DRIVES
    }

    pub fn budget(&self) -> Budget {
        let caches = (self.ram / 100 * CACHE_PERCENT).max(LEAST_CACHE_BYTES);
        // A node splits them so.
        let [page_cache, extent_cache, index, block_cache] = [14, 10, 8, 7].map(|part| caches / 39 * part);
        Budget { map: self.ram / 100 * MAP_PERCENT, page_cache, extent_cache, index, block_cache }
    }
}
