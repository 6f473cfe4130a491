//! The rows of the tree.
//!
//! | Table | Key | Value |
//! |---|---|---|
//! | 1, segments | place | live bytes |
//! | 2, blocks | block id | place, half of the hash, references with codec and length |
//! | a lineage's id | block number, 24 bits of generation, branch | block id, hash, sequence |

use std::rc::Rc;

use orlop_types::{BLOCK, BlockInfo, Codec, DriveAddress, Layer, Miss, Position, VolumeId};

use crate::page::{Key, Row, Value};

pub(crate) const SEGMENTS: u64 = 1;
pub(crate) const BLOCKS: u64 = 2;
const CODEC_BITS: u32 = 4;
const LEN_BITS: u32 = 13;

pub(crate) fn key(table: u64, within: u64) -> Key {
    Key { table, within, branch: 0 }
}

pub(crate) fn map_key(Position { lineage, block, layer }: Position) -> Key {
    let within = block << Layer::GENERATION_BITS | u64::from(layer.generation);
    Key { table: lineage.0, within, branch: layer.branch }
}

pub(crate) fn position(key: Key) -> Position {
    let layer = Layer { generation: key.within as u32 & Layer::LAST_GENERATION, branch: key.branch };
    Position { lineage: VolumeId(key.table), block: key.within >> Layer::GENERATION_BITS, layer }
}

/// The first key of a map row's block, and any other key as it is.
pub(crate) fn stem(key: Key) -> Key {
    if key.table < VolumeId::FIRST.0 {
        key
    } else {
        map_key(Position { layer: Layer::BASE, ..position(key) })
    }
}

/// One layer's version of a block.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct MapRow {
    pub at: Position,
    pub mapping: Mapping,
}

impl MapRow {
    pub(crate) fn parse((key, value): Row) -> Self {
        MapRow { at: position(key), mapping: Mapping::parse(value) }
    }
}

/// The row that a view reads.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Seen {
    pub generation: u32,
    pub mapping: Mapping,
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
    /// Zeros, over an earlier layer's data. No block has its id, and its hash keeps it from looking deleted.
    pub fn hole(seq: u64) -> Self {
        Mapping { id: 0, hash: 1, seq }
    }

    pub fn has_data(self) -> bool {
        self.id != 0
    }

    pub(crate) fn parse([id, hash, seq]: Value) -> Self {
        Mapping { id, hash, seq }
    }

    pub(crate) fn value(self) -> Value {
        [self.id, self.hash, self.seq]
    }
}

/// A block's payload, which its reader checks against `info`.
#[derive(Clone)]
pub struct Stored {
    pub info: BlockInfo,
    pub payload: Rc<[u8]>,
}

/// A [`BlockInfo`] with half of its hash. The cleaner rewrites these, and all that leaves the store
/// is checked against a map row's whole hash.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Brief {
    pub sum: u32,
    pub len: u16,
    pub codec: Codec,
}

impl From<BlockInfo> for Brief {
    fn from(BlockInfo { hash, len, codec }: BlockInfo) -> Self {
        Brief { sum: hash as u32, len, codec }
    }
}

impl Brief {
    /// The whole description of a payload that fits this one.
    pub fn complete(self, payload: &[u8]) -> Option<BlockInfo> {
        Some(BlockInfo::of(self.codec, payload)).filter(|&info| self == info.into())
    }

    pub fn matches(self, payload: &[u8]) -> bool {
        self.complete(payload).is_some()
    }
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct BlockRow {
    /// Of the payload.
    pub at: DriveAddress,
    pub info: Brief,
    pub references: u64,
}

impl BlockRow {
    pub fn parse([at, sum, packed]: Value) -> Result<Self, Miss> {
        let codec = ((packed >> LEN_BITS) as u8 % (1 << CODEC_BITS)).try_into().map_err(|_| Miss::Damaged)?;
        let row = BlockRow {
            at: DriveAddress(at.rotate_right(8)),
            info: Brief { sum: sum as u32, len: packed as u16 % (1 << LEN_BITS), codec },
            references: packed >> (CODEC_BITS + LEN_BITS),
        };
        if row.references > 0 && usize::from(row.info.len) <= BLOCK { Ok(row) } else { Err(Miss::Damaged) }
    }

    pub fn value(self) -> Value {
        [
            // With the drive in its low bits, a page stores only those that offsets need.
            self.at.0.rotate_left(8),
            self.info.sum.into(),
            (self.references << CODEC_BITS | self.info.codec as u64) << LEN_BITS | u64::from(self.info.len),
        ]
    }
}
