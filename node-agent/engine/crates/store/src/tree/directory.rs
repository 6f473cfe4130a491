//! Finds any key's leaf without a drive read, and holds the changes that are not in the leaves yet.
//!
//! - The leaves cover all keys. Each has those from its start up to the next one's, and the first starts at the least.
//! - A leaf's deltas are sorted, and have its start as their base. A key has at most one.

use std::cell::Cell;
use std::ops::Range;

use orlop_types::prefetch;

use super::delta::{Change, Delta, Encoded, merge};
use super::node::{ENTRY_BYTES, Leaf, NODE_LEAVES, Node, Pointer};
use super::nodes::Nodes;
use crate::page::Key;
use crate::rows::{OWN_TABLES, generation};

const NODES_IN_A_SEARCH: usize = 64;
/// Its entry among the nodes, and what the allocator rounds up.
const NODE_BYTES: usize = 192;
/// About what a leaf takes in all, without its deltas.
pub(crate) const LEAF_BYTES: usize = ENTRY_BYTES + NODE_BYTES / NODE_LEAVES;

/// Where a search of a leaf's deltas has ended.
#[derive(Clone, Copy)]
struct Hint {
    start: Key,
    key: Key,
    offset: usize,
}

/// The last search in each of the store's own tables, and in the maps. A row is mostly looked up, then changed, and
/// then its neighbour is. Only the first of those goes through the deltas from the leaf's start.
#[derive(Default)]
struct Hints([Cell<Option<Hint>>; OWN_TABLES + 1]);

impl Hints {
    /// The bytes of the leaf's delta for a key, or the empty range where it would go.
    fn search<'a>(&self, leaf: Leaf<'a>, key: Key) -> (Range<usize>, Option<Delta<'a>>) {
        let hint = &self.0[key.table.min(OWN_TABLES as u64) as usize];
        let usable = hint.get().filter(|hint| hint.start == leaf.start && hint.key <= key);
        let (mut at, mut found) = (usable.map_or(0, |hint| hint.offset), None);
        while let Some(delta) = Delta::first(&leaf.deltas[at..]) {
            let there = delta.key(leaf.start);
            if there >= key {
                found = Some(delta).filter(|_| there == key);
                break;
            }
            at += delta.len();
        }
        hint.set(Some(Hint { start: leaf.start, key, offset: at }));
        (at..at + found.map_or(0, Delta::len), found)
    }

    /// The deltas after this key's have moved.
    fn forget_after(&mut self, start: Key, key: Key) {
        for hint in &mut self.0 {
            hint.get_mut().take_if(|hint| hint.start == start && hint.key > key);
        }
    }
}

pub(crate) struct Directory {
    nodes: Nodes,
    leaves: usize,
    delta_bytes: usize,
    hints: Hints,
}

impl Default for Directory {
    fn default() -> Self {
        Directory { nodes: Nodes::default(), leaves: 1, delta_bytes: 0, hints: Hints::default() }
    }
}

impl Directory {
    pub fn leaf_count(&self) -> usize {
        self.leaves
    }

    pub fn node_count(&self) -> usize {
        self.nodes.count()
    }

    pub fn delta_bytes(&self) -> usize {
        self.delta_bytes
    }

    /// Without the deltas.
    pub fn ram_bytes(&self) -> usize {
        self.leaves * ENTRY_BYTES + self.nodes.count() * NODE_BYTES
    }

    fn node(&self, key: Key) -> (Key, &Node) {
        self.nodes.get(self.nodes.find(key))
    }

    /// The leaf that has this key.
    pub fn leaf(&self, key: Key) -> Leaf<'_> {
        let (first, node) = self.node(key);
        node.leaf(first, node.find(first, key))
    }

    /// Where the leaf that has this key ends.
    pub fn end(&self, key: Key) -> Key {
        let place = self.nodes.find(key);
        let (first, node) = self.nodes.get(place);
        let next = node.find(first, key) + 1;
        if next < node.leaf_count() { node.start(first, next) } else { self.nodes.end(place) }
    }

    /// The leaf that ends at this start.
    pub fn before(&self, start: Key) -> Option<Leaf<'_>> {
        let place = self.nodes.find(start);
        let is_first = self.nodes.get(place).0 == start;
        let (first, node) = self.nodes.get(if is_first { self.nodes.before(place)? } else { place });
        let n = node.find(first, start);
        Some(node.leaf(first, n - usize::from(node.start(first, n) == start)))
    }

    /// The key's leaf with some of its neighbours, and where they end.
    pub fn group(&self, key: Key) -> (impl Iterator<Item = Leaf<'_>>, Key) {
        let place = self.nodes.find(key);
        let (first, node) = self.nodes.get(place);
        ((0..node.leaf_count()).map(move |n| node.leaf(first, n)), self.nodes.end(place))
    }

    /// The key's leaf, and the change that waits for its row.
    pub fn get(&self, key: Key) -> (Pointer, Change) {
        let leaf = self.leaf(key);
        (leaf.pointer, self.hints.search(leaf, key).1.map_or([None; 4], Delta::change))
    }

    /// Brings these keys' deltas into the CPU's cache, and gives their leaves' pointers.
    pub fn anticipate(&self, keys: impl Iterator<Item = Key>) -> impl Iterator<Item = Pointer> {
        let guesses = keys.map(|key| (key, self.nodes.guess(key)));
        let guesses: Vec<_> = guesses.inspect(|(_, guess)| self.nodes.anticipate(*guess)).collect();
        let find = |(key, guess)| (key, self.nodes.get(self.nodes.find_from(guess, key)));
        let nodes: Vec<_> =
            guesses.into_iter().map(find).inspect(|(_, (_, node))| node.anticipate()).collect();
        let leaves = nodes.into_iter().map(|(key, (first, node))| node.leaf(first, node.find(first, key)));
        leaves.inspect(|leaf| prefetch(leaf.deltas)).map(|leaf| leaf.pointer)
    }

    /// The key's leaf, without the deltas of the keys before it.
    pub fn leaf_from(&self, key: Key) -> Leaf<'_> {
        let leaf = self.leaf(key);
        Leaf { deltas: &leaf.deltas[self.hints.search(leaf, key).0.start..], ..leaf }
    }

    /// The first key from `from` on whose leaf may have a map row of this generation or a later one, with true. After
    /// some thousand leaves it gives how far it has come, with false.
    pub fn find_generation(&self, generation: u32, from: Key) -> (Key, bool) {
        let mut nodes = self.nodes.iter_from(self.nodes.find(from));
        for &(first, ref node) in nodes.by_ref().take(NODES_IN_A_SEARCH) {
            let own = if first <= from { node.find(first, from) } else { 0 };
            if let Some(n) = node.find_generation(own, generation) {
                return (node.start(first, n).max(from), true);
            }
        }
        (nodes.next().map_or(Key::MAX, |(first, _)| *first), false)
    }

    /// Returns the key's leaf as it is afterwards.
    pub fn change(&mut self, key: Key, change: Change) -> Leaf<'_> {
        let (first, node) = self.nodes.get_mut(self.nodes.find(key));
        let n = node.find(first, key);
        let leaf = node.leaf(first, n);
        let (old, earlier) = self.hints.search(leaf, key);
        let earlier = earlier.map_or([None; 4], Delta::change);
        let new = Encoded::new(leaf.start, key, merge(key, earlier, change));
        self.hints.forget_after(leaf.start, key);
        node.raise_generation(n, generation(key));
        self.delta_bytes = self.delta_bytes - old.len() + new.bytes().len();
        node.splice(n, old, new.bytes());
        node.leaf(first, n)
    }

    /// Puts a leaf in the place of all that start from its start up to `end`.
    pub fn replace(&mut self, leaf: Leaf, end: Key) {
        self.hints = Hints::default();
        while let Some(next) = Some(self.end(leaf.start)).filter(|&next| next < end) {
            self.remove(next);
        }
        if self.leaf(leaf.start).start != leaf.start {
            self.insert(leaf.start);
        }
        let (first, node) = self.nodes.get_mut(self.nodes.find(leaf.start));
        let old = node.set(node.find(first, leaf.start), leaf);
        self.delta_bytes = self.delta_bytes - old + leaf.deltas.len();
    }

    fn insert(&mut self, start: Key) {
        let place = self.nodes.find(start);
        let (first, node) = self.nodes.get_mut(place);
        let n = node.find(first, start) + 1;
        node.insert(n, start.within);
        let (count, fits) = (node.leaf_count(), start.table == first.table && start.branch == 0);
        // A volume that is filled in order leaves its nodes full.
        let half = if !fits || n + 1 == count { n } else { count / 2 };
        if !fits || count > NODE_LEAVES {
            let key = if half == n { start } else { node.start(first, half) };
            let rest = node.split_off(half);
            self.nodes.insert_after(place, key, rest);
        }
        self.leaves += 1;
    }

    fn remove(&mut self, start: Key) {
        let place = self.nodes.find(start);
        let (first, node) = self.nodes.get_mut(place);
        let n = node.find(first, start);
        let second = (node.leaf_count() > 1).then(|| node.start(first, 1));
        let old = node.remove(n);
        if n == 0 {
            self.nodes.restart(place, second);
        }
        (self.leaves, self.delta_bytes) = (self.leaves - 1, self.delta_bytes - old);
    }
}
