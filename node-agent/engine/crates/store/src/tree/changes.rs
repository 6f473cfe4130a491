//! The rows that have changed since a checkpoint began.
//!
//! Nearly every access is to one key, so they are hashed, and put in order only when a scan needs it.
//! The table holds numbers and the rows lie apart, which keeps it small enough for the CPU's caches.

use std::cmp::Reverse;
use std::collections::binary_heap::PeekMut;
use std::collections::{BTreeSet, BinaryHeap};
use std::hash::BuildHasher;

use hashbrown::HashTable;
use hashbrown::hash_table::Entry;
use orlop_types::Hasher;

use crate::page::{Key, Row, Value};
use crate::rows::stem;

const SORTED_AT_ONCE: usize = 2048;
const ORDERED_AT_ONCE: usize = 1024;

#[derive(Default)]
pub(crate) struct Changes {
    rows: Vec<Row>,
    numbers: HashTable<u32>,
    /// The keys of as many of the first rows.
    ordered: BTreeSet<Key>,
    /// Those that are not their own stem.
    layered: BTreeSet<Key>,
}

fn hash(key: Key) -> u64 {
    Hasher::default().hash_one(key)
}

impl Changes {
    pub fn with_capacity(rows: usize) -> Self {
        Changes { rows: Vec::with_capacity(rows), numbers: HashTable::with_capacity(rows), ..Self::default() }
    }

    pub fn len(&self) -> usize {
        self.rows.len()
    }

    pub fn clear(&mut self) {
        self.rows.clear();
        self.numbers.clear();
        self.ordered.clear();
        self.layered.clear();
    }

    pub fn get(&self, key: Key) -> Option<Value> {
        if self.rows.is_empty() {
            return None;
        }
        let number = self.numbers.find(hash(key), |&n| self.rows[n as usize].0 == key)?;
        Some(self.rows[*number as usize].1)
    }

    pub fn set(&mut self, key: Key, value: Value) {
        let key_of = |n: &u32| self.rows[*n as usize].0;
        match self.numbers.entry(hash(key), |n| key_of(n) == key, |n| hash(key_of(n))) {
            Entry::Occupied(number) => self.rows[*number.get() as usize].1 = value,
            Entry::Vacant(number) => {
                number.insert(self.rows.len() as u32);
                self.rows.push((key, value));
                self.layered.extend(Some(key).filter(|&key| stem(key) != key));
            }
        }
    }

    /// In order.
    pub fn with_stem(&self, first: Key) -> Vec<Row> {
        let keys = self.layered.range(first..).copied().take_while(|&key| stem(key) == first);
        std::iter::once(first).chain(keys).filter_map(|key| Some((key, self.get(key)?))).collect()
    }

    /// Does a short part of the ordering that `some` would do at once. Returns false if that was all.
    pub fn order_some(&mut self) -> bool {
        let unordered = &self.rows[self.ordered.len()..];
        self.ordered.extend(unordered.iter().take(ORDERED_AT_ONCE).map(|(key, _)| key));
        unordered.len() > ORDERED_AT_ONCE
    }

    /// Up to `count` rows of `from..to` in order, and then the one after them if there is any.
    pub fn some(&mut self, from: Key, to: Key, count: usize) -> Vec<Row> {
        self.ordered.extend(self.rows[self.ordered.len()..].iter().map(|(key, _)| key));
        let mut rows = Vec::new();
        for &key in self.ordered.range(from..).take(count + 1) {
            rows.extend(self.get(key).map(|value| (key, value)));
            if key >= to {
                break;
            }
        }
        rows
    }
}

/// Puts changes that no longer change in order, in steps that are short enough to hold no host up.
#[derive(Default)]
pub(crate) struct Sorter {
    /// Of rows. Each batch of them is in order.
    numbers: Vec<u32>,
    /// The lowest key that is left of each batch, with where its number is.
    heads: BinaryHeap<Reverse<(Key, usize)>>,
}

impl Sorter {
    /// Returns false when there was nothing more to sort.
    pub fn sort_some(&mut self, Changes { rows, .. }: &Changes) -> bool {
        let start = self.numbers.len();
        self.numbers.extend((start as u32..rows.len() as u32).take(SORTED_AT_ONCE));
        self.numbers[start..].sort_unstable_by_key(|&n| &rows[n as usize].0);
        self.heads.extend(self.numbers.get(start).map(|&n| Reverse((rows[n as usize].0, start))));
        self.numbers.len() > start
    }

    pub fn next<'a>(&mut self, Changes { rows, .. }: &'a Changes) -> Option<&'a Row> {
        let mut head = self.heads.peek_mut()?;
        let at = head.0.1;
        match self.numbers.get(at + 1).filter(|_| !(at + 1).is_multiple_of(SORTED_AT_ONCE)) {
            Some(&n) => *head = Reverse((rows[n as usize].0, at + 1)),
            None => _ = PeekMut::pop(head),
        }
        Some(&rows[self.numbers[at] as usize])
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use orlop_types::checksum;

    use super::*;
    use crate::rows::{BLOCKS, key};

    #[test]
    fn the_last_value_of_each_key_comes_out_in_order() {
        for count in [0, 1, SORTED_AT_ONCE, 3 * SORTED_AT_ONCE + 1] {
            let (mut changes, mut wanted) = (Changes::with_capacity(100), BTreeMap::new());
            for n in 0..100_000_u64 {
                if wanted.len() == count {
                    break;
                }
                let key = key(BLOCKS, checksum(0, &n.to_le_bytes()) % 10_000);
                changes.set(key, [n; 3]);
                wanted.insert(key, [n; 3]);
            }
            let (mut sorter, wanted) = (Sorter::default(), Vec::from_iter(wanted));
            while sorter.sort_some(&changes) {}
            assert_eq!(Vec::from_iter(std::iter::from_fn(|| sorter.next(&changes).copied())), wanted);
            assert_eq!(changes.some(Key::default(), Key::MAX, count), wanted);
        }
    }
}
