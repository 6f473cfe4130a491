//! A payload is the eight bytes that name its content, a mark, and zeros.

use orlop_types::{BLOCK, BlockInfo, Codec};

pub const NAME_BYTES: usize = 8;
/// By this the stand-in drives find payloads, wherever the store puts them.
pub const MARK: [u8; 8] = *b"\xf7payload";

/// No two writes have the same, but for those of a second copy.
pub fn content(block: u64, version: u8) -> u64 {
    block << 8 | u64::from(version)
}

/// Makes payloads of one length.
pub struct Payloads(Vec<u8>);

impl Payloads {
    pub fn new(len: usize) -> Self {
        let mut bytes = vec![0; len];
        bytes[NAME_BYTES..][..MARK.len()].copy_from_slice(&MARK);
        Payloads(bytes)
    }

    pub fn of(&mut self, content: u64) -> &[u8] {
        self.0[..NAME_BYTES].copy_from_slice(&content.to_le_bytes());
        &self.0
    }

    pub fn info(&mut self, content: u64) -> BlockInfo {
        let codec = if self.0.len() == BLOCK { Codec::Raw } else { Codec::Lz4 };
        BlockInfo::of(codec, self.of(content))
    }

    /// What follows the name in every one.
    pub fn filler(&self) -> &[u8] {
        &self.0[NAME_BYTES..]
    }
}
