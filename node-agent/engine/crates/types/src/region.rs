//! Regions of the volumes, for each of which a copy of a shard keeps a sum of its rows.

use crate::{Position, STRIPE_BLOCKS, VolumeId};

/// 2 GiB of a lineage. With 256 shards, each has about eight stripes of it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Region {
    pub lineage: VolumeId,
    pub number: u32,
}

impl Region {
    /// Part of the drive format.
    const BLOCKS: u64 = 2048 * STRIPE_BLOCKS;
    pub const FIRST: Region = Region { lineage: VolumeId::FIRST, number: 0 };
    /// It is past the end of every volume.
    pub const END: Region = Region { lineage: VolumeId(u64::MAX), number: u32::MAX };

    pub fn of(at: Position) -> Region {
        Region { lineage: at.lineage, number: (at.block / Region::BLOCKS) as u32 }
    }

    pub fn blocks(self) -> std::ops::Range<u64> {
        u64::from(self.number) * Region::BLOCKS..(u64::from(self.number) + 1) * Region::BLOCKS
    }

    pub fn start(self) -> Position {
        Position::new(self.lineage, self.blocks().start)
    }
}

/// What one copy of a shard has in a range of regions.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Sums {
    pub from: Region,
    pub end: Region,
    /// In order. A region without rows is left out.
    pub sums: Vec<(Region, u64)>,
}
