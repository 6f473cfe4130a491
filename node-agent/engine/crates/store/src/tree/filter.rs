//! A Bloom filter of a run's keys, which spares most look-ups the runs that lack their key.
//!
//! All layers of a block count as one key. It is in RAM alone, so runs from before a restart have none.

use std::hash::BuildHasher;

use orlop_types::{Hasher, Layer};

use crate::page::Key;
use crate::rows::stem;

/// About two absent keys in a hundred get past.
const ROWS_IN_A_WORD: u64 = 5;

#[derive(Clone)]
pub(crate) struct Filter(Vec<u64>);

/// All of a key's bits are in one word, and eight neighbouring blocks' words in one cache line.
#[derive(Clone, Copy)]
pub(crate) struct Probe {
    line: u64,
    word: usize,
    bits: u64,
}

impl Probe {
    pub fn new(key: Key) -> Self {
        let Key { table, within, .. } = stem(key);
        let hash =
            |within: u64| Hasher::default().hash_one((table, within)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let (line, hash) = (hash(within & !(7 << Layer::GENERATION_BITS | 7)), hash(within));
        Probe {
            line,
            word: (hash >> 61) as usize,
            bits: (4..9).fold(0, |bits, n| bits | 1 << (hash >> (6 * n) & 63)),
        }
    }
}

impl Filter {
    /// `None` if it would take more than `max_bytes`.
    pub fn new(rows: u64, max_bytes: usize) -> Option<Filter> {
        let words = (rows / ROWS_IN_A_WORD + 1).next_multiple_of(8) as usize;
        (words * 8 <= max_bytes).then(|| Filter(vec![0; words]))
    }

    fn word(&self, probe: Probe) -> usize {
        ((u128::from(probe.line) * (self.0.len() / 8) as u128) >> 64) as usize * 8 + probe.word
    }

    pub fn insert(&mut self, key: Key) {
        let probe = Probe::new(key);
        let word = self.word(probe);
        self.0[word] |= probe.bits;
    }

    pub fn may_hold(&self, probe: Probe) -> bool {
        self.0[self.word(probe)] & probe.bits == probe.bits
    }
}

#[cfg(test)]
mod tests {
    use orlop_types::{Position, VolumeId};

    use super::*;
    use crate::rows::map_key;

    #[test]
    fn it_holds_every_key_and_few_others() {
        let keys =
            |parity: u64| (0..50_000).map(move |n| map_key(Position::new(VolumeId(300), 2 * n + parity)));
        let mut filter = Filter::new(50_000, 1 << 20).unwrap();
        keys(0).for_each(|key| filter.insert(key));
        assert!(keys(0).all(|key| filter.may_hold(Probe::new(key))));
        let passed = keys(1).filter(|&key| filter.may_hold(Probe::new(key))).count();
        assert!(passed < 1500, "{passed}");
    }
}
