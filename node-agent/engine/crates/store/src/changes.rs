//! The rows that have changed since the last checkpoint began.
//!
//! Nearly every access is to one key, so they are hashed, and put in order only when a scan needs it.

use std::collections::BTreeSet;

use orlop_base::HashMap;

use crate::page::{Key, Row, Value};
use crate::tables::stem;

#[derive(Default)]
pub(crate) struct Changes {
    rows: HashMap<Key, Value>,
    ordered: BTreeSet<Key>,
    unordered: Vec<Key>,
    /// Those that are not their own stem.
    layered: BTreeSet<Key>,
}

impl Changes {
    pub fn len(&self) -> usize {
        self.rows.len()
    }

    pub fn get(&self, key: Key) -> Option<Value> {
        self.rows.get(&key).copied()
    }

    pub fn set(&mut self, key: Key, value: Value) {
        if self.rows.insert(key, value).is_none() {
            self.unordered.push(key);
            self.layered.extend(Some(key).filter(|&key| stem(key) != key));
        }
    }

    /// In order.
    pub fn with_stem(&self, first: Key) -> Vec<Row> {
        let keys = self.layered.range(first..).copied().take_while(|&key| stem(key) == first);
        std::iter::once(first).chain(keys).filter_map(|key| Some((key, self.get(key)?))).collect()
    }

    /// Up to `count` rows of `from..to` in order, and then the one after them if there is any.
    pub fn some(&mut self, from: Key, to: Key, count: usize) -> Vec<Row> {
        self.ordered.extend(self.unordered.drain(..));
        let mut rows = Vec::new();
        for &key in self.ordered.range(from..).take(count + 1) {
            rows.push((key, self.rows[&key]));
            if key >= to {
                break;
            }
        }
        rows
    }

    pub fn take_sorted(&mut self) -> Vec<Row> {
        self.ordered.clear();
        self.unordered.clear();
        self.layered.clear();
        let mut rows: Vec<Row> = self.rows.drain().collect();
        rows.sort_unstable_by_key(|(key, _)| *key);
        rows
    }
}
