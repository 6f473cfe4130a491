//! The rows of the tree.
//!
//! | Table | Key | Value |
//! |---|---|---|
//! | 1, segments | place | live bytes |
//! | 2, blocks | block id | place, hash, references with codec and length |
//! | a volume's id | block number, then 24 bits of zeros for snapshots | block id, hash, sequence |

use orlop_base::{BLOCK, BlockInfo, Miss, Place, VolumeId};

use crate::page::{Key, Value};

pub(crate) const SEGMENTS: u64 = 1;
pub(crate) const BLOCKS: u64 = 2;
pub(crate) const GENERATION_BITS: u32 = 24;

pub(crate) fn key(table: u64, within: u64) -> Key {
    Key::from(table) << 64 | Key::from(within)
}

pub(crate) fn map_key(volume: VolumeId, block: u64) -> Key {
    key(volume.0, block << GENERATION_BITS)
}

pub(crate) fn mapped_block(key: Key) -> u64 {
    key as u64 >> GENERATION_BITS
}

/// What a volume's block maps to. The id survives the cleaner's moves, and is never reused.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Mapping {
    pub id: u64,
    pub hash: u64,
    /// The version of the write, within its shard.
    pub seq: u64,
}

impl Mapping {
    pub(crate) fn parse([id, hash, seq]: Value) -> Self {
        Mapping { id, hash, seq }
    }

    pub(crate) fn value(self) -> Value {
        [self.id, self.hash, self.seq]
    }
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct BlockRow {
    /// Of the payload.
    pub at: Place,
    pub info: BlockInfo,
    pub references: u64,
}

impl BlockRow {
    pub fn parse([at, hash, packed]: Value) -> Result<Self, Miss> {
        let codec = ((packed >> 16) as u8).try_into().map_err(|_| Miss::Damaged)?;
        let row = BlockRow {
            at: Place(at),
            info: BlockInfo { hash, len: packed as u16, codec },
            references: packed >> 24,
        };
        if row.references > 0 && usize::from(row.info.len) <= BLOCK { Ok(row) } else { Err(Miss::Damaged) }
    }

    pub fn value(self) -> Value {
        [
            self.at.0,
            self.info.hash,
            self.references << 24 | (self.info.codec as u64) << 16 | u64::from(self.info.len),
        ]
    }

    /// With its header.
    pub fn stored_bytes(self) -> i32 {
        crate::packer::HEADER_BYTES as i32 + i32::from(self.info.len)
    }
}
