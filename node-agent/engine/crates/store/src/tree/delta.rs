//! A change to one row, in as few bytes as it needs. RAM and the journal hold the same form.
//!
//! A delta is eight lengths of four bits, and then eight numbers of that many bytes. The first four are its key,
//! XOR a base that the reader knows. The rest are the value's words, where a length over 8 keeps the old word. So a
//! block that has only moved takes 11 bytes, and one that is written 26.

use orlop_types::Layer;

use crate::page::{Key, Value};
use crate::rows::SUMS;

/// `None` keeps a word as it is. In the table of sums, a number is added to its word.
pub(crate) type Change = [Option<u64>; 4];

const HEADER_BYTES: usize = 4;
const MAX_BYTES: usize = HEADER_BYTES + 8 * 8;
const KEPT: u32 = 15;
/// A map's key is cut between its block and its generation, since few bits of either differ from the base's.
const LOW_BITS: u32 = Layer::GENERATION_BITS;

/// The bytes that the two lengths in a byte of a header stand for.
const LENGTHS: [u8; 256] = {
    let (mut lengths, mut byte) = ([0; 256], 0);
    while byte < 256 {
        let (low, high) = (byte as u8 & 15, byte as u8 >> 4);
        lengths[byte] = if low > 8 { 0 } else { low } + if high > 8 { 0 } else { high };
        byte += 1;
    }
    lengths
};

/// One change for two.
#[inline(always)]
pub(crate) fn merge(key: Key, earlier: Change, later: Change) -> Change {
    std::array::from_fn(|n| match (earlier[n], later[n]) {
        (Some(sum), Some(more)) if key.table == SUMS => Some(sum.wrapping_add(more)),
        (earlier, later) => later.or(earlier),
    })
}

#[inline(always)]
pub(crate) fn apply(key: Key, old: Value, change: Change) -> Value {
    merge(key, old.map(Some), change).map(Option::unwrap_or_default)
}

pub(crate) struct Encoded {
    bytes: [u8; MAX_BYTES],
    len: usize,
}

impl Encoded {
    pub fn new(base: Key, key: Key, change: Change) -> Self {
        let within = key.within ^ base.within;
        let key =
            [key.table ^ base.table, within >> LOW_BITS, within % (1 << LOW_BITS), key.branch ^ base.branch];
        let (mut bytes, mut len, mut header) = ([0; MAX_BYTES], HEADER_BYTES, 0);
        for (n, word) in key.map(Some).into_iter().chain(change).enumerate() {
            let Some(word) = word else {
                header |= KEPT << (4 * n);
                continue;
            };
            let count = (64 - word.leading_zeros()).div_ceil(8);
            bytes[len..len + 8].copy_from_slice(&word.to_le_bytes());
            (len, header) = (len + count as usize, header | count << (4 * n));
        }
        bytes[..HEADER_BYTES].copy_from_slice(&header.to_le_bytes());
        Encoded { bytes, len }
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes[..self.len]
    }
}

/// The delta at the start of some bytes.
#[derive(Clone, Copy)]
pub(crate) struct Delta<'a> {
    header: u32,
    len: usize,
    /// From the end of its header on, and past its own end.
    rest: &'a [u8],
}

impl<'a> Delta<'a> {
    /// `None` if the bytes end early.
    #[inline(always)]
    pub fn first(bytes: &'a [u8]) -> Option<Self> {
        let (header, rest) = bytes.split_first_chunk::<HEADER_BYTES>()?;
        let len: usize = header.iter().map(|&byte| usize::from(LENGTHS[usize::from(byte)])).sum();
        (len <= rest.len()).then_some(Delta {
            header: u32::from_le_bytes(*header),
            len: HEADER_BYTES + len,
            rest,
        })
    }

    pub fn all(mut bytes: &'a [u8]) -> impl Iterator<Item = Delta<'a>> {
        std::iter::from_fn(move || Delta::first(bytes).inspect(|delta| bytes = &bytes[delta.len..]))
    }

    pub fn len(self) -> usize {
        self.len
    }

    /// Its `n`th number, which starts at `at`. That is then moved past it.
    #[inline(always)]
    fn word(self, n: usize, at: &mut usize) -> Option<u64> {
        match (self.header >> (4 * n) & 15) as usize {
            0 => Some(0),
            len @ 1..=8 => {
                let bytes = &self.rest[*at..];
                *at += len;
                Some(match bytes.first_chunk() {
                    Some(word) => u64::from_le_bytes(*word) & u64::MAX >> (64 - 8 * len),
                    None => bytes[..len].iter().rfold(0, |word, &byte| word << 8 | u64::from(byte)),
                })
            }
            _ => None,
        }
    }

    #[inline(always)]
    pub fn key(self, base: Key) -> Key {
        let at = &mut 0;
        let table = base.table ^ self.word(0, at).unwrap_or(0);
        let within = self.word(1, at).unwrap_or(0) << LOW_BITS | self.word(2, at).unwrap_or(0);
        Key { table, within: base.within ^ within, branch: base.branch ^ self.word(3, at).unwrap_or(0) }
    }

    /// Whether it sets every word to zero.
    pub fn deletes(self) -> bool {
        self.header >> 16 == 0
    }

    pub fn change(self) -> Change {
        let [first, second, ..] =
            self.header.to_le_bytes().map(|byte| usize::from(LENGTHS[usize::from(byte)]));
        let at = &mut (first + second);
        [self.word(4, at), self.word(5, at), self.word(6, at), self.word(7, at)]
    }
}

#[cfg(test)]
mod tests {
    use orlop_types::checksum;

    use super::*;

    #[test]
    fn any_key_and_change_read_back_and_a_cut_one_is_refused() {
        for seed in 0..2000 {
            let word =
                |n: u8| checksum(seed, &[n]).checked_shr(checksum(seed, &[n, n]) as u32 % 80).unwrap_or(0);
            let [base, key] =
                [0, 3].map(|n| Key { table: word(n), within: word(n + 1), branch: word(n + 2) });
            let change = [6, 7, 8, 9].map(|n| Some(word(n)).filter(|_| seed >> (n - 6) & 1 == 0));
            let encoded = Encoded::new(base, key, change);
            let twice = encoded.bytes().repeat(2);
            let read: Vec<_> = Delta::all(&twice).map(|delta| (delta.key(base), delta.change())).collect();
            assert_eq!(read, [(key, change); 2]);
            assert!(Delta::first(&encoded.bytes()[..encoded.bytes().len() - 1]).is_none());
        }
    }
}
