//! A Bloom filter of a run's keys, which spares most look-ups the runs that lack their key.
//!
//! All layers of a block count as one key. It is in RAM alone, so runs from before a restart have none.

use std::hash::BuildHasher;

use orlop_base::{Hasher, Layer};

use crate::page::Key;
use crate::tables::stem;

/// About two absent keys in a hundred get past.
const ROWS_IN_A_WORD: u64 = 5;

pub(crate) struct Filter(Vec<u64>);

impl Filter {
    /// `None` if it would take more than `max_bytes`.
    pub fn new(rows: u64, max_bytes: usize) -> Option<Filter> {
        let words = (rows / ROWS_IN_A_WORD + 1).next_multiple_of(8) as usize;
        (words * 8 <= max_bytes).then(|| Filter(vec![0; words]))
    }

    /// All of a key's bits are in one word, and eight neighbouring blocks' words in one cache line.
    fn locate(&self, key: Key) -> (usize, u64) {
        let Key { table, within, .. } = stem(key);
        let hash =
            |within: u64| Hasher::default().hash_one((table, within)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let line = (u128::from(hash(within & !(7 << Layer::GENERATION_BITS | 7)))
            * (self.0.len() / 8) as u128)
            >> 64;
        let hash = hash(within);
        (
            line as usize * 8 + (hash >> 61) as usize,
            (4..9).fold(0, |bits, n| bits | 1 << (hash >> (6 * n) & 63)),
        )
    }

    pub fn insert(&mut self, key: Key) {
        let (word, bits) = self.locate(key);
        self.0[word] |= bits;
    }

    pub fn may_hold(&self, key: Key) -> bool {
        let (word, bits) = self.locate(key);
        self.0[word] & bits == bits
    }
}

#[cfg(test)]
mod tests {
    use orlop_base::{Position, VolumeId};

    use super::*;
    use crate::tables::map_key;

    #[test]
    fn it_holds_every_key_and_few_others() {
        let keys =
            |parity: u64| (0..50_000).map(move |n| map_key(Position::new(VolumeId(300), 2 * n + parity)));
        let mut filter = Filter::new(50_000, 1 << 20).unwrap();
        keys(0).for_each(|key| filter.insert(key));
        assert!(keys(0).all(|key| filter.may_hold(key)));
        let passed = keys(1).filter(|&key| filter.may_hold(key)).count();
        assert!(passed < 1500, "{passed}");
    }
}
