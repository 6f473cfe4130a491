//! A change to one shard. The same bytes go to peers, into the write log and into checkpoints.

use std::ops::{Add, AddAssign, Range, SubAssign};
use std::rc::Rc;

use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::{
    BLOCK, BlockInfo, Codec, Coder, Layer, MAX_VOLUME_BLOCKS, Malformed, ShardId, Version, VolumeId,
    prefetch, take_fixed,
};

/// No read or write between engines spans a multiple of this.
pub const MAX_PIECE: usize = 128 << 10;

/// A record starts with this. A write goes on with an [`InfoBytes`] for each block, and then their payloads.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C, packed)]
struct HeadBytes {
    kind: u8,
    shard: ShardId,
    version: Version,
    lineage: VolumeId,
    generation: u32,
    branch: u64,
    first: u64,
    count: u64,
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C, packed)]
struct InfoBytes {
    hash: u64,
    len: u16,
    codec: u8,
}

const HEAD_BYTES: usize = size_of::<HeadBytes>();
const INFO_BYTES: usize = size_of::<InfoBytes>();

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// One of no blocks only takes up its sequence.
    Write = 1,
    /// Zeroes those blocks of the range that belong to the record's shard.
    Trim = 2,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Head {
    pub kind: Kind,
    pub shard: ShardId,
    pub version: Version,
    pub lineage: VolumeId,
    pub layer: Layer,
    pub first: u64,
    pub count: u64,
}

impl Head {
    /// Of a write that no primary has ordered yet.
    pub fn unordered(shard: ShardId, lineage: VolumeId, blocks: Range<u64>) -> Head {
        let (version, first, count) = (Version::default(), blocks.start, blocks.end - blocks.start);
        Head { kind: Kind::Write, shard, version, lineage, layer: Layer::BASE, first, count }
    }

    fn to_bytes(self) -> HeadBytes {
        let Head { kind, shard, version, lineage, layer: Layer { generation, branch }, first, count } = self;
        HeadBytes { kind: kind as u8, shard, version, lineage, generation, branch, first, count }
    }

    fn take(input: &mut &[u8]) -> Result<Head, Malformed> {
        let HeadBytes { kind, shard, version, lineage, generation, branch, first, count } =
            take_fixed(input)?;
        let kind = match kind {
            1 => Kind::Write,
            2 => Kind::Trim,
            _ => return Err(Malformed("record kind")),
        };
        Ok(Head { kind, shard, version, lineage, layer: Layer { generation, branch }, first, count })
    }

    pub fn range(&self) -> Range<u64> {
        self.first..self.first + self.count
    }

    pub fn volume(&self) -> VolumeId {
        self.layer.volume(self.lineage)
    }

    pub fn touches(&self, lineage: VolumeId, blocks: &Range<u64>) -> bool {
        self.lineage == lineage && self.first < blocks.end && blocks.start < self.first + self.count
    }

    pub(crate) fn len_without_payloads(&self) -> usize {
        HEAD_BYTES + self.listed_blocks() * INFO_BYTES
    }

    pub fn listed_blocks(&self) -> usize {
        if self.kind == Kind::Write { self.count as usize } else { 0 }
    }
}

/// What a record may take from a copy, in bytes. Copies grant both kinds ahead of time.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Cost {
    /// Of the write log and its index, until it is destaged.
    pub flow: u64,
    /// Of the pool, if it replaces nothing and is no duplicate.
    pub space: u64,
}

impl Cost {
    /// Stands for a block's headers, index entries and map rows.
    pub const PER_BLOCK: u64 = 256;
    pub const TRIM: Cost = Cost { flow: 16 << 10, space: 0 };

    /// For a write of `blocks`, of which `filled` may be other than zeros.
    pub const fn at_most(layer: Layer, blocks: u64, filled: u64) -> Cost {
        Cost::of(layer, blocks, filled, filled * BLOCK as u64)
    }

    const fn of(layer: Layer, blocks: u64, filled: u64, payload: u64) -> Cost {
        // Zeros over an earlier layer take a map row.
        let holes = if layer.generation > 0 { (blocks - filled) * Cost::PER_BLOCK / 4 } else { 0 };
        Cost { flow: payload + blocks * Cost::PER_BLOCK, space: payload + filled * Cost::PER_BLOCK + holes }
    }
}

impl Add for Cost {
    type Output = Cost;

    fn add(self, other: Cost) -> Cost {
        Cost { flow: self.flow + other.flow, space: self.space + other.space }
    }
}

impl AddAssign for Cost {
    fn add_assign(&mut self, other: Cost) {
        *self = *self + other;
    }
}

impl SubAssign for Cost {
    fn sub_assign(&mut self, other: Cost) {
        self.flow -= other.flow;
        self.space -= other.space;
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Record {
    pub head: Head,
    pub cost: Cost,
    /// All after the head, so that ordering a write copies no payload.
    body: Rc<[u8]>,
}

impl Record {
    pub fn parse(bytes: &[u8]) -> Result<Record, Malformed> {
        let mut input = bytes;
        let head = Head::take(&mut input)?;
        let in_volume = head.first.checked_add(head.count).is_some_and(|end| end <= MAX_VOLUME_BLOCKS);
        if !in_volume
            || (head.count == 0 && (head.kind, head.first) != (Kind::Write, 0))
            || head.lineage < VolumeId::FIRST
            || head.layer.generation > Layer::LAST_GENERATION
            || head.listed_blocks() > MAX_PIECE / BLOCK
        {
            return Err(Malformed("record range"));
        }
        let (mut filled, mut payload) = (0, 0);
        for _ in 0..head.listed_blocks() {
            let info = take_info(&mut input)?;
            filled += u64::from(info.codec != Codec::Zero);
            payload += u64::from(info.len);
        }
        if input.len() as u64 != payload {
            return Err(Malformed("record length"));
        }
        let cost = if head.kind == Kind::Trim {
            Cost::TRIM
        } else {
            Cost::of(head.layer, head.count, filled, payload)
        };
        Ok(Record { head, cost, body: bytes[HEAD_BYTES..].into() })
    }

    /// What a write would cost in that layer.
    pub fn cost_in(&self, layer: Layer) -> Cost {
        let filled = self.blocks().filter(|(info, _)| info.codec != Codec::Zero).count() as u64;
        let payload = self.size() - self.head.len_without_payloads();
        Cost::of(layer, self.head.count, filled, payload as u64)
    }

    /// The same write, with its place in its shard's order.
    pub fn ordered(&self, version: Version, layer: Layer) -> Record {
        Record {
            head: Head { version, layer, ..self.head },
            cost: self.cost_in(layer),
            body: self.body.clone(),
        }
    }

    /// In bytes.
    pub fn size(&self) -> usize {
        HEAD_BYTES + self.body.len()
    }

    /// Appends its size as a `u32`, and its bytes.
    pub fn put_sized(&self, out: &mut Vec<u8>) {
        out.extend((self.size() as u32).to_le_bytes());
        out.extend_from_slice(self.head.to_bytes().as_bytes());
        out.extend_from_slice(&self.body);
    }

    /// What [`Record::parse`] takes.
    pub fn to_vec(&self) -> Vec<u8> {
        [self.head.to_bytes().as_bytes(), &self.body].concat()
    }

    /// For a range from [`Record::blocks`].
    pub fn payload(&self, range: Range<usize>) -> &[u8] {
        &self.body[range.start - HEAD_BYTES..range.end - HEAD_BYTES]
    }

    /// Brings the list of its blocks into the CPU's cache.
    pub fn anticipate(&self) {
        prefetch(&self.body[..self.head.listed_blocks() * INFO_BYTES]);
    }

    /// A write's blocks in order, each with the range of its payload in the record's bytes.
    pub fn blocks(&self) -> impl Iterator<Item = (BlockInfo, Range<usize>)> {
        let count = self.head.listed_blocks();
        let mut infos = &self.body[..];
        let mut at = self.head.len_without_payloads();
        (0..count).map(move |_| {
            let info = take_info(&mut infos).expect("parse checked it");
            at += usize::from(info.len);
            (info, at - usize::from(info.len)..at)
        })
    }
}

fn take_info(input: &mut &[u8]) -> Result<BlockInfo, Malformed> {
    let InfoBytes { hash, len, codec } = take_fixed(input)?;
    let info = BlockInfo { hash, len, codec: codec.try_into()? };
    if usize::from(info.len) > BLOCK || (info.len == 0) != (info.codec == Codec::Zero) {
        return Err(Malformed("block length"));
    }
    Ok(info)
}

/// `data` is the whole blocks of a write, and empty for a trim.
pub(crate) fn encode(
    head: Head,
    data: &[u8],
    out: &mut Vec<u8>,
    mut each: impl FnMut(&[u8], &mut Vec<u8>) -> BlockInfo,
) {
    assert_eq!(data.len(), head.listed_blocks() * BLOCK);
    start(head, out);
    for (n, block) in data.chunks(BLOCK).enumerate() {
        let info = each(block, out);
        list(n, info, out);
    }
}

fn start(head: Head, out: &mut Vec<u8>) {
    out.clear();
    out.extend_from_slice(head.to_bytes().as_bytes());
    out.resize(head.len_without_payloads(), 0);
}

fn list(n: usize, info: BlockInfo, out: &mut [u8]) {
    let bytes = InfoBytes { hash: info.hash, len: info.len, codec: info.codec as u8 };
    out[HEAD_BYTES + n * INFO_BYTES..][..INFO_BYTES].copy_from_slice(bytes.as_bytes());
}

#[derive(Default)]
pub struct RecordBuilder {
    pub coder: Coder,
    bytes: Vec<u8>,
}

impl RecordBuilder {
    /// `data` is the whole blocks of a write, and empty for a trim.
    pub fn build(&mut self, head: Head, codec: Codec, data: &[u8]) -> Record {
        encode(head, data, &mut self.bytes, |block, out| self.coder.encode(codec, block, out));
        Record::parse(&self.bytes).expect("the caller checked the range")
    }

    /// A write of one block that is already encoded.
    pub fn wrap(&mut self, head: Head, info: BlockInfo, payload: &[u8]) -> Record {
        start(head, &mut self.bytes);
        list(0, info, &mut self.bytes);
        self.bytes.extend_from_slice(payload);
        Record::parse(&self.bytes).expect("the block came from a record")
    }
}
