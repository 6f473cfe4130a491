//! The rows and bytes of blocks that were never written. With an [`crate::Import`], the store's benchmark makes a large
//! store from them in a fraction of the time that writing it would take.

use orlop_types::{BlockInfo, DriveAddress, Position};

use crate::dedupe::sample;
use crate::page::Row;
use crate::pool::packer;
pub use crate::pool::segments::CHUNK_BYTES;
use crate::rows::{Block, Mapping, further_words, map_key};

fn words((key, value): Row) -> ([u64; 3], [u64; 4]) {
    ([key.table, key.within, key.branch], value)
}

/// For a block that no other row shares.
pub fn map_row(at: Position, seq: u64, payload: DriveAddress, info: BlockInfo) -> ([u64; 3], [u64; 4]) {
    let block = Block::unshared(map_key(at), payload, info, false);
    words((block.holder, Mapping::new(block, info.hash, seq, 0).value()))
}

/// For such a block, if [`crate::is_sample`] picks its hash.
pub fn sample_row(at: Position, hash: u64) -> ([u64; 3], [u64; 4]) {
    words(sample(hash, (map_key(at), map_key(at))))
}

/// Appends what comes before its payload in a segment.
pub fn put_header(at: Position, info: BlockInfo, out: &mut Vec<u8>) {
    packer::put_header(map_key(at), info.into(), out);
}

/// What it takes of a segment, and how many like it a chunk holds.
pub fn size(at: Position, info: BlockInfo) -> (usize, usize) {
    let bytes = packer::stored_bytes(further_words(map_key(at)), info.into()) as usize;
    (bytes, (CHUNK_BYTES - packer::room_needed(info.len.into())) / bytes + 1)
}
