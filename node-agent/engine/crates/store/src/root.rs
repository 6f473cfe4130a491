//! What a checkpoint leaves on the drives: a root on each, which points to the manifest.

use orlop_types::{DriveAddress, IoBuf, PAGE, checksum, is_intact};
use prost::Message;

use crate::geometry::DriveGeometry;
use crate::tree;
use crate::usage::Span;

/// Of the drives. A root of format 1 does not have the field.
pub const FORMAT: u32 = 2;
/// Checkpoints take turns at these, so a torn root leaves the one before it.
pub const ROOT_OFFSETS: [u64; 2] = [PAGE as u64, 2 * PAGE as u64];

#[derive(Clone, PartialEq, Message)]
pub struct Root {
    /// 0 for a store that has been formatted and never opened.
    #[prost(uint64, tag = "1")]
    pub generation: u64,
    #[prost(uint64, tag = "2")]
    pub manifest_len: u64,
    #[prost(fixed64, tag = "3")]
    pub manifest_sum: u64,
    #[prost(fixed64, repeated, tag = "4")]
    pub segments: Vec<u64>,
    #[prost(fixed64, repeated, tag = "5")]
    pub mirrors: Vec<u64>,
    /// By their numbers. Generation 0 has none.
    #[prost(message, repeated, tag = "6")]
    pub drives: Vec<DriveGeometry>,
    #[prost(uint32, tag = "7")]
    pub format: u32,
}

impl Root {
    pub(crate) fn addresses(&self) -> impl Iterator<Item = DriveAddress> {
        self.segments.iter().chain(&self.mirrors).copied().map(DriveAddress)
    }

    /// Where it goes on a drive.
    pub fn place(&self, drive: usize) -> DriveAddress {
        DriveAddress::new(drive, ROOT_OFFSETS[self.generation as usize % 2])
    }

    pub fn to_page(&self, salt: u64) -> IoBuf {
        IoBuf::padded(&seal(salt, self))
    }

    pub fn from_page(page: &[u8], salt: u64) -> Option<Root> {
        unseal(salt, page)
    }
}

/// A checksum, a length and a message.
pub fn seal(salt: u64, message: &impl Message) -> Vec<u8> {
    let body = message.encode_to_vec();
    [&checksum(salt, &body).to_le_bytes()[..], &(body.len() as u32).to_le_bytes(), &body].concat()
}

pub fn unseal<M: Message + Default>(salt: u64, bytes: &[u8]) -> Option<M> {
    let (sum, mut rest) = bytes.split_first_chunk()?;
    let body = orlop_types::take_sized(&mut rest)
        .ok()
        .filter(|body| is_intact(salt, body, u64::from_le_bytes(*sum)))?;
    M::decode(body).ok()
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Manifest {
    #[prost(message, required, tag = "1")]
    pub tree: tree::Saved,
    /// For each drive, the live bytes of its data segments.
    #[prost(bytes = "vec", repeated, tag = "2")]
    pub live: Vec<Vec<u8>>,
    /// The id for the next block that is shared.
    #[prost(uint64, tag = "3")]
    pub next_block: u64,
    #[prost(uint64, tag = "4")]
    pub stored_blocks: u64,
    #[prost(message, repeated, tag = "5")]
    pub usage: Vec<Span>,
    /// The state of the store's user, as of the same instant.
    #[prost(bytes = "vec", tag = "6")]
    pub host: Vec<u8>,
}
