//! The rows of the tree.
//!
//! | Table | Key | Value |
//! |---|---|---|
//! | 0, sums | a shard, a lineage and a region | the sum of the digests of that shard's map rows there |
//! | 1, samples | a block's hash | the table and the key within it of the row that holds that block, and of the last that shared it |
//! | 2, shared blocks | block id | address; half of the hash; references, codec and length; its last sharer's block number, and its header's further words |
//! | 3, forwards | a payload's address | the id of the shared block there, whose header still names a map row |
//! | a lineage's id | block number, 24 bits of generation, branch | address or block id; hash; sequence; codec and length, or 0 for an id |
//!
//! One row *holds* each stored block, which means that it has its address. That is the map row itself, unless the
//! block is shared.

use std::rc::Rc;

use orlop_types::{
    BLOCK, BlockInfo, Codec, DriveAddress, Layer, MAX_VOLUME_BLOCKS, Miss, Position, VolumeId, checksum,
};

use crate::page::{Key, Row, Value};

pub(crate) const SUMS: u64 = 0;
pub(crate) const SAMPLES: u64 = 1;
pub(crate) const SHARED: u64 = 2;
pub(crate) const FORWARDS: u64 = 3;
pub(crate) const OWN_TABLES: usize = 4;
const CODEC_BITS: u32 = 4;
const LEN_BITS: u32 = 13;
/// In a map row, above the codec.
const PRIVATE: u64 = 1 << (CODEC_BITS + LEN_BITS);
/// Marks the ids of blocks that are not shared.
const UNSHARED: u64 = 1 << 63;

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

/// Of a map row, and 0 for any other.
pub(crate) fn generation(key: Key) -> u32 {
    if key.table < VolumeId::FIRST.0 { 0 } else { position(key).layer.generation }
}

/// With the drive in its low bits, a page stores only those that offsets need.
pub(crate) fn address_word(at: DriveAddress) -> u64 {
    at.0.rotate_left(8)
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
    pub(crate) fn parse(row: Row, epoch: u32) -> Result<Self, Miss> {
        Ok(MapRow { at: position(row.0), mapping: Mapping::parse(row, epoch)? })
    }
}

/// The row that a view reads.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Seen {
    pub generation: u32,
    pub mapping: Mapping,
}

/// What a volume's block maps to. Two are equal if they are the same write, wherever its block is stored.
#[derive(Debug, Clone, Copy)]
pub struct Mapping {
    /// Names the stored block, and is never reused. It survives the cleaner's moves, and changes when the block
    /// comes to be shared.
    pub id: u64,
    pub hash: u64,
    /// The version of the write, within its shard.
    pub seq: u64,
    /// That of a shared block takes another look-up.
    pub(crate) place: Option<Place>,
}

/// Where a payload was at some time. It stays there until its segment is freed, even if the block moves.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Place {
    pub at: DriveAddress,
    pub len: u16,
    pub codec: Codec,
    pub is_private: bool,
    /// The segments' epoch at that time.
    pub epoch: u32,
}

impl PartialEq for Mapping {
    fn eq(&self, other: &Self) -> bool {
        (self.has_data(), self.hash, self.seq) == (other.has_data(), other.hash, other.seq)
    }
}

impl Eq for Mapping {}

impl Mapping {
    /// Zeros, over an earlier layer's data. No block has its id, and its hash keeps it from looking deleted.
    pub fn hole(seq: u64) -> Self {
        Mapping { id: 0, hash: 1, seq, place: None }
    }

    pub fn has_data(self) -> bool {
        self.id != 0
    }

    pub(crate) fn is_shared(self) -> bool {
        self.has_data() && self.id & UNSHARED == 0
    }

    /// For a write of `block`, which its own row holds or which is shared.
    pub(crate) fn new(block: Block, hash: u64, seq: u64, epoch: u32) -> Self {
        let id = if block.holder.table == SHARED {
            block.holder.within
        } else {
            unshared_id(block.holder, hash, seq)
        };
        Mapping { id, hash, seq, place: Some(block.place(epoch)) }
    }

    pub(crate) fn parse(row @ (_, [id, hash, seq, _]): Row, epoch: u32) -> Result<Self, Miss> {
        match Block::parse(row)? {
            Some(block) => Ok(Mapping { id: block.id, hash, seq, place: Some(block.place(epoch)) }),
            None if id & UNSHARED == 0 => Ok(Mapping { id, hash, seq, place: None }),
            None => Err(Miss::Damaged),
        }
    }

    pub(crate) fn value(self) -> Value {
        match self.place.filter(|_| !self.is_shared()) {
            Some(Place { at, len, codec, is_private, .. }) => [
                address_word(at),
                self.hash,
                self.seq,
                shape_word(codec, len) | if is_private { PRIVATE } else { 0 },
            ],

            None => [self.id, self.hash, self.seq, 0],
        }
    }
}

fn unshared_id(holder: Key, hash: u64, seq: u64) -> u64 {
    checksum(holder.table, [holder.within, holder.branch, hash, seq].map(u64::to_le_bytes).as_flattened())
        | UNSHARED
}

/// Takes a row's key and last word.
pub(crate) fn is_shareable(holder: Key, fourth: u64) -> bool {
    holder.table == SHARED || fourth & PRIVATE == 0
}

fn shape_word(codec: Codec, len: u16) -> u64 {
    (codec as u64) << LEN_BITS | u64::from(len)
}

/// A block's payload, which its reader checks against `info`.
#[derive(Clone)]
pub struct Stored {
    pub info: BlockInfo,
    pub payload: Rc<[u8]>,
}

/// A [`BlockInfo`] with half of its hash. All that leaves the store is checked against a map row's whole hash.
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

/// A stored block, as the row that holds it has it now.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Block {
    pub holder: Key,
    pub id: u64,
    /// Of the payload.
    pub at: DriveAddress,
    pub info: Brief,
    pub references: u64,
    /// Of its header, beyond the least.
    pub further_words: u8,
    /// The block number of the row that last came to share it. A repair looks there first for a shard that has it.
    pub shared_at: Option<u64>,
    /// It was written with dedupe off, so no other row may come to share it.
    pub is_private: bool,
}

/// In the header of a block that is stored for this holder. A shared block's has only its id, and most others need
/// no branch.
pub(crate) fn further_words(holder: Key) -> u8 {
    if holder.table == SHARED { 0 } else { 1 + u8::from(holder.branch != 0) }
}

impl Block {
    /// One that a map row is about to hold. It has no id until then.
    pub fn unshared(holder: Key, at: DriveAddress, info: BlockInfo, is_private: bool) -> Self {
        let (info, further_words) = (info.into(), further_words(holder));
        Block { holder, id: 0, at, info, references: 1, further_words, shared_at: None, is_private }
    }

    /// `None` for a row that holds no block.
    pub fn parse((holder, [at, hash, third, fourth]): Row) -> Result<Option<Self>, Miss> {
        let (id, shape, references, further_words) = match holder.table {
            SHARED => (holder.within, third, third >> (CODEC_BITS + LEN_BITS), fourth as u8),
            table if table < VolumeId::FIRST.0 || fourth == 0 => return Ok(None),
            _ => (unshared_id(holder, hash, third), fourth, 1, further_words(holder)),
        };
        let codec = ((shape >> LEN_BITS) as u8 % (1 << CODEC_BITS)).try_into().map_err(|_| Miss::Damaged)?;
        let info = Brief { sum: hash as u32, len: shape as u16 % (1 << LEN_BITS), codec };
        let block = Block {
            holder,
            id,
            at: DriveAddress(at.rotate_right(8)),
            info,
            references,
            further_words,
            shared_at: (fourth >> u8::BITS)
                .checked_sub(1)
                .filter(|&n| holder.table == SHARED && n < MAX_VOLUME_BLOCKS),
            is_private: !is_shareable(holder, fourth),
        };
        if references > 0 && usize::from(info.len) <= BLOCK { Ok(Some(block)) } else { Err(Miss::Damaged) }
    }

    /// Its row in the table of shared blocks.
    pub fn shared_value(self) -> Value {
        let Block { at, info: Brief { sum, len, codec }, references, further_words, shared_at, .. } = self;
        [
            address_word(at),
            sum.into(),
            references << (CODEC_BITS + LEN_BITS) | shape_word(codec, len),
            shared_at.map_or(0, |block| block + 1) << u8::BITS | u64::from(further_words),
        ]
    }

    /// Whether it came to be shared where it lies, so that its header names a row that no longer holds it.
    pub fn is_forwarded(self) -> bool {
        self.holder.table == SHARED && self.further_words > 0
    }

    pub fn place(self, epoch: u32) -> Place {
        Place { at: self.at, len: self.info.len, codec: self.info.codec, is_private: self.is_private, epoch }
    }
}
