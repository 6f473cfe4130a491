use std::fmt;

use zerocopy::{FromBytes, Immutable, IntoBytes};

/// One incarnation of a node's store. A wiped node has a new one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StoreId(pub u64);

impl fmt::Display for StoreId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct VolumeId(pub u64);

impl VolumeId {
    /// The store keeps its own tables under lower ids.
    pub const FIRST: VolumeId = VolumeId(256);
}

/// What one volume wrote between two snapshots. A *lineage* is a volume with all that descends from it,
/// and has that volume's id.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Layer {
    pub generation: u32,
    /// The volume's id XOR its lineage's, so that the first volume's takes no room in a page.
    pub branch: u64,
}

impl Layer {
    pub const BASE: Layer = Layer { generation: 0, branch: 0 };
    pub const GENERATION_BITS: u32 = 24;
    pub const LAST_GENERATION: u32 = (1 << Layer::GENERATION_BITS) - 1;

    pub fn of(lineage: VolumeId, volume: VolumeId, generation: u32) -> Layer {
        Layer { generation, branch: lineage.0 ^ volume.0 }
    }

    pub fn volume(self, lineage: VolumeId) -> VolumeId {
        VolumeId(lineage.0 ^ self.branch)
    }
}

/// Names a row of the volumes' maps, which are kept in this order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position {
    pub lineage: VolumeId,
    pub block: u64,
    pub layer: Layer,
}

impl Position {
    /// Of a block's first row.
    pub const fn new(lineage: VolumeId, block: u64) -> Position {
        Position { lineage, block, layer: Layer::BASE }
    }
}

/// A shard map's id in the high half, and a position in that map in the low half.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct ShardId(pub u32);

impl ShardId {
    pub fn new(map: u16, index: u16) -> Self {
        ShardId(u32::from(map) << 16 | u32::from(index))
    }

    pub fn map(self) -> u16 {
        (self.0 >> 16) as u16
    }

    pub fn index(self) -> u16 {
        self.0 as u16
    }
}

/// Names one reign of a primary: the shard map sets the epoch, and each takeover raises the term.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Ballot {
    pub epoch: u32,
    pub term: u32,
}

/// Names a record. Two copies that hold the same version hold the same records up to it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Version {
    pub ballot: Ballot,
    /// Counts a shard's records from 1, across ballots.
    pub seq: u64,
}
