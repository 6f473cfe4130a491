//! Sums of the maps' rows, by which two copies of a shard find where they differ without reading those rows.
//!
//! Each shard has a sum for each [`Region`] in which it has rows. A row's digest covers its position, its hash and its
//! sequence, which are the same on every copy. A change only adds to a sum, so it needs no look-up.

use std::collections::BTreeMap;

use orlop_types::{Miss, Position, Region, ShardId, Sums, VolumeId, Waiter, checksum};

use crate::context::Context;
use crate::page::Key;
use crate::rows::{SUMS, map_key};
use crate::tree::Tree;

/// A checkpoint writes all that waits, so the journal must have room for that whatever its segments' size.
const SEGMENT_BYTES_FOR_A_SLOT: usize = 512;
const MAX_SLOTS: usize = 512;

pub(crate) fn sum_key(shard: ShardId, Region { lineage, number }: Region) -> Key {
    let within = u64::from(shard.0) << 32 | lineage.0 >> 32;
    Key { table: SUMS, within, branch: lineage.0 << 32 | u64::from(number) }
}

fn region(key: Key) -> Region {
    Region { lineage: VolumeId(key.within << 32 | key.branch >> 32), number: key.branch as u32 }
}

/// Part of the drive format, and the same on every node.
pub(crate) fn row_digest(at: Position, hash: u64, seq: u64) -> u64 {
    let Key { table, within, branch } = map_key(at);
    checksum(0, [table, within, branch, hash, seq].map(u64::to_le_bytes).as_flattened())
}

/// What is yet to be added to the sums that changed last. Writes that are near each other then make one delta.
pub(crate) struct Additions(Vec<(Key, u64)>);

impl Additions {
    pub fn new(segment_bytes: usize) -> Self {
        Additions(vec![Default::default(); (segment_bytes / SEGMENT_BYTES_FOR_A_SLOT).clamp(1, MAX_SLOTS)])
    }

    pub fn add(&mut self, shard: ShardId, region: Region, more: u64, tree: &mut Tree) {
        // Volumes' ids are random, and a map has 256 shards.
        let spread = region.lineage.0.wrapping_add(u64::from(region.number) << 8 | u64::from(shard.index()));
        let (key, count) = (sum_key(shard, region), self.0.len());
        let slot = &mut self.0[spread as usize % count];
        if slot.0 != key {
            flush(slot, tree);
        }
        *slot = (key, slot.1.wrapping_add(more));
    }

    pub fn flush(&mut self, tree: &mut Tree) {
        self.0.iter_mut().for_each(|slot| flush(slot, tree));
    }

    /// A shard's sums from one region on, as far as one leaf has them.
    pub fn read(&self, shard: ShardId, from: Region, cx: &mut Context, waiter: Waiter) -> Result<Sums, Miss> {
        let (first, end) = (sum_key(shard, from), sum_key(shard, Region::END));
        let slice = cx.scan(first, end, waiter)?;
        let next = slice.next.map_or(end, |next| next.min(end));
        let mut sums: BTreeMap<Key, u64> =
            slice.rows.into_iter().map(|(key, [sum, ..])| (key, sum)).collect();
        for &(key, more) in self.0.iter().filter(|(key, _)| (first..next).contains(key)) {
            let sum = sums.entry(key).or_default();
            *sum = sum.wrapping_add(more);
        }
        let sums = sums.into_iter().filter(|(_, sum)| *sum != 0).map(|(key, sum)| (region(key), sum));
        Ok(Sums { from, end: region(next), sums: sums.collect() })
    }
}

fn flush((key, more): &mut (Key, u64), tree: &mut Tree) {
    if *more != 0 {
        tree.add(*key, std::mem::take(more));
    }
}
