//! The node that holds a given number of blocks: its drives, its RAM and how often it takes a checkpoint.

use std::ops::RangeInclusive;

use orlop_store::{Budget, DriveGeometry, Geometry};
use orlop_types::BLOCK;

/// A smaller pool cannot be 80% full, since the store keeps some segments for itself.
pub const BLOCKS: RangeInclusive<u64> = 1 << 16..=1 << 36;
pub const DRIVES: u64 = 8;
/// How many times a store with several drives keeps its metadata.
pub const MIRRORS: u64 = 2;
const FULL_PERCENT: u64 = 80;
/// Checkpoints come no less often with a larger one.
const MAX_LOG_BYTES: u64 = 8 << 30;

pub struct Plan {
    pub blocks: u64,
    pub payload: usize,
    pub ram: usize,
    pub checkpoint_blocks: u64,
    pub geometry: Geometry,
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
        Plan { blocks, payload, ram, checkpoint_blocks, geometry }
    }

    pub fn budget(&self) -> Budget {
        let percent = |share: usize| self.ram / 100 * share;
        Budget {
            map: percent(85),
            page_cache: percent(5),
            block_cache: percent(4),
            index: percent(4),
            extent_cache: percent(2),
        }
    }
}
