//! Cuts a host's I/O into requests that each concern one shard.

use std::collections::BTreeSet;
use std::ops::Range;

use orlop_types::{BLOCK, STRIPE_BLOCKS, ShardId, Striping, VolumeId};

const STRIPE_BYTES: u64 = STRIPE_BLOCKS * BLOCK as u64;

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Part {
    pub shard: ShardId,
    pub bytes: Range<u64>,
    /// A range record, which zeroes only the shard's own stripes of `bytes`.
    pub is_trim: bool,
}

#[derive(Clone, Copy)]
pub(crate) struct Splitter {
    pub lineage: VolumeId,
    pub striping: Striping,
    /// Divides a stripe.
    pub piece: u64,
}

impl Splitter {
    pub fn pieces(self, mut bytes: Range<u64>) -> impl Iterator<Item = Part> {
        std::iter::from_fn(move || {
            let start = bytes.start;
            bytes.start = bytes.end.min((start + 1).next_multiple_of(self.piece));
            (start < bytes.start).then(|| Part {
                shard: self.striping.shard(self.lineage, start / STRIPE_BYTES),
                bytes: start..bytes.start,
                is_trim: false,
            })
        })
    }

    /// A long range takes one record for each shard, and pieces for partial blocks at its ends.
    pub fn zeros(self, bytes: Range<u64>) -> Vec<Part> {
        if bytes.end - bytes.start <= 2 * self.piece {
            return self.pieces(bytes).collect();
        }
        let whole = bytes.start.next_multiple_of(BLOCK as u64)..bytes.end / BLOCK as u64 * BLOCK as u64;
        let mut shards = BTreeSet::new();
        for stripe in whole.start / STRIPE_BYTES..whole.end.div_ceil(STRIPE_BYTES) {
            shards.insert(self.striping.shard(self.lineage, stripe));
            if shards.len() == self.striping.shards {
                break;
            }
        }
        let trims = shards.into_iter().map(|shard| Part { shard, bytes: whole.clone(), is_trim: true });
        self.pieces(bytes.start..whole.start).chain(trims).chain(self.pieces(whole.end..bytes.end)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SPLITTER: Splitter = Splitter {
        lineage: VolumeId(300),
        striping: Striping { map: 3, shards: 256, is_aligned: false },
        piece: 128 << 10,
    };

    #[test]
    fn pieces_end_at_piece_boundaries() {
        let ranges: Vec<_> = SPLITTER.pieces(130_560..270_000).map(|part| part.bytes).collect();
        assert_eq!(ranges, [130_560..131_072, 131_072..262_144, 262_144..270_000]);
    }

    #[test]
    fn trimming_64_tib_takes_one_record_for_each_shard_and_two_for_the_ends() {
        let parts = SPLITTER.zeros(512..(64 << 40) - 512);
        assert_eq!(parts.len(), 258);
        assert_eq!(parts[0].bytes, 512..4096);
        assert!(parts[1..257].iter().all(|part| part.is_trim && part.bytes == (4096..(64 << 40) - 4096)));
        assert_eq!(parts[257].bytes, (64 << 40) - 4096..(64 << 40) - 512);
    }
}
