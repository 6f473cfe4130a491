//! Some neighbouring leaves of the directory, with their deltas.
//!
//! This is what grows with the data, so a leaf takes 36 bytes and no allocation of its own.

use std::ops::Range;

use orlop_types::{DriveAddress, prefetch};

use crate::page::Key;

pub(super) const NODE_LEAVES: usize = 32;
pub(super) const ENTRY_BYTES: usize = size_of::<Entry>();
/// A node with fewer bytes of deltas has no gaps between its leaves'.
const GAPS_FROM: usize = 8 << 10;

/// Where a leaf's page is. A leaf with no rows there has no page.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Pointer {
    pub at: DriveAddress,
    pub sum: u64,
    pub len: u16,
    pub rows: u16,
}

impl Pointer {
    pub const NONE: Pointer = Pointer { at: DriveAddress(0), sum: 0, len: 0, rows: 0 };
}

#[derive(Clone, Copy)]
pub(crate) struct Leaf<'a> {
    pub start: Key,
    pub pointer: Pointer,
    /// No map row of it has a later one, in its page or in its deltas.
    pub generation: u32,
    pub deltas: &'a [u8],
}

/// A [`Pointer`] is laid out here, so that its padding is not wasted.
#[derive(Clone, Copy)]
#[repr(C, packed(4))]
struct Entry {
    /// Of its start.
    within: u64,
    at: DriveAddress,
    sum: u64,
    len: u16,
    rows: u16,
    generation: u32,
    /// Of its deltas, in the node's.
    end: u32,
}

/// Some neighbouring leaves. Their starts are in the table of the node's key, and all but the first have no branch.
pub(super) struct Node {
    entries: Vec<Entry>,
    deltas: Vec<u8>,
    /// Each leaf's deltas start at a multiple of this power of two. Most changes fit in the gap that this leaves,
    /// and so move no other leaf's.
    alignment: usize,
}

/// For a node with this many bytes of deltas. Its gaps then take at most an eighth more, on average.
fn alignment_for(bytes: usize) -> usize {
    if bytes < GAPS_FROM { 1 } else { 1 << (bytes / (4 * NODE_LEAVES)).ilog2() }
}

/// What the allocator gives for this many bytes, since it has four sizes for each doubling. Any other capacity would
/// waste RAM that no count shows.
fn size_class(bytes: usize) -> usize {
    bytes.next_multiple_of((bytes.next_power_of_two() / 8).max(64))
}

/// It has one empty leaf.
impl Default for Node {
    fn default() -> Self {
        let entry = Entry { within: 0, at: DriveAddress(0), sum: 0, len: 0, rows: 0, generation: 0, end: 0 };
        Node { entries: vec![entry], deltas: Vec::new(), alignment: 1 }
    }
}

impl Node {
    pub fn leaf_count(&self) -> usize {
        self.entries.len()
    }

    /// Brings all but its deltas into the CPU's cache.
    pub fn anticipate(&self) {
        prefetch(&self.entries);
    }

    pub fn find(&self, first: Key, key: Key) -> usize {
        let within = if first.table < key.table { u64::MAX } else { key.within };
        // A binary search would wait for its cache misses one after another.
        self.entries.iter().filter(|entry| entry.within <= within).count() - 1
    }

    pub fn start(&self, first: Key, n: usize) -> Key {
        if n == 0 { first } else { Key { table: first.table, within: self.entries[n].within, branch: 0 } }
    }

    fn align(&self, offset: usize) -> usize {
        (offset + self.alignment - 1) & !(self.alignment - 1)
    }

    fn deltas_of(&self, n: usize) -> Range<usize> {
        let start = n.checked_sub(1).map_or(0, |before| self.align(self.entries[before].end as usize));
        start..self.entries[n].end as usize
    }

    pub fn leaf(&self, first: Key, n: usize) -> Leaf<'_> {
        let Entry { at, sum, len, rows, generation, .. } = self.entries[n];
        let deltas = &self.deltas[self.deltas_of(n)];
        Leaf { start: self.start(first, n), pointer: Pointer { at, sum, len, rows }, generation, deltas }
    }

    /// The first leaf from the `n`th on that may have a map row of this generation or a later one.
    pub fn find_generation(&self, n: usize, generation: u32) -> Option<usize> {
        (n..self.entries.len()).find(|&n| self.entries[n].generation >= generation)
    }

    /// Adds an empty leaf after the first, as the `n`th.
    pub fn insert(&mut self, n: usize, within: u64) {
        let end = self.align(self.entries[n - 1].end as usize) as u32;
        self.entries.reserve_exact(1);
        self.entries.insert(n, Entry { within, end, ..self.entries[n - 1] });
    }

    /// Returns the bytes of its deltas.
    pub fn remove(&mut self, n: usize) -> usize {
        let len = self.deltas_of(n).len();
        self.splice(n, 0..len, &[]);
        self.entries.remove(n);
        self.entries.shrink_to_fit();
        len
    }

    /// Sets all of a leaf but its start. Returns the bytes of its old deltas.
    pub fn set(&mut self, n: usize, Leaf { pointer, generation, deltas, .. }: Leaf) -> usize {
        let (Pointer { at, sum, len, rows }, old) = (pointer, self.deltas_of(n).len());
        self.entries[n] = Entry { at, sum, len, rows, generation, ..self.entries[n] };
        self.splice(n, 0..old, deltas);
        old
    }

    pub fn raise_generation(&mut self, n: usize, generation: u32) {
        self.entries[n].generation = generation.max(self.entries[n].generation);
    }

    /// Replaces some of the bytes of one leaf's deltas.
    pub fn splice(&mut self, n: usize, old: Range<usize>, new: &[u8]) {
        let Range { start, end: old_end } = self.deltas_of(n);
        let old = start + old.start..start + old.end;
        let end = old_end - old.len() + new.len();
        let (old_next, next) = (self.align(old_end), self.align(end));
        if next > old_next {
            self.move_after(n, old_next, next);
        }
        self.deltas.copy_within(old.end..old_end, old.start + new.len());
        self.deltas[old.start..][..new.len()].copy_from_slice(new);
        self.entries[n].end = end as u32;
        if next < old_next {
            self.move_after(n, old_next, next);
        }
        let len = self.deltas.len();
        if !(alignment_for(len)..=alignment_for(2 * len)).contains(&self.alignment) {
            self.realign(alignment_for(len));
        }
    }

    /// Moves the deltas of the leaves after the `n`th.
    fn move_after(&mut self, n: usize, from: usize, to: usize) {
        let (old_len, deltas) = (self.deltas.len(), &mut self.deltas);
        let len = old_len - from + to;
        if len > deltas.capacity() {
            deltas.reserve_exact(size_class(len) - old_len);
        }
        deltas.resize(len.max(old_len), 0);
        deltas.copy_within(from..old_len, to);
        deltas.truncate(len);
        let wanted = size_class(len + len / 16);
        if wanted < deltas.capacity() {
            // The allocator would shrink it in place, and free nothing.
            let old = std::mem::replace(deltas, Vec::with_capacity(wanted));
            deltas.extend_from_slice(&old);
        }
        self.entries[n + 1..]
            .iter_mut()
            .for_each(|entry| entry.end = (entry.end as usize - from + to) as u32);
    }

    fn realign(&mut self, alignment: usize) {
        let ranges: Vec<_> = (0..self.entries.len()).map(|n| self.deltas_of(n)).collect();
        let mut deltas =
            Vec::with_capacity(ranges.iter().map(|range| range.len().next_multiple_of(alignment)).sum());
        for (entry, range) in self.entries.iter_mut().zip(ranges) {
            deltas.extend_from_slice(&self.deltas[range]);
            entry.end = deltas.len() as u32;
            deltas.resize(deltas.len().next_multiple_of(alignment), 0);
        }
        (self.deltas, self.alignment) = (deltas, alignment);
    }

    pub fn split_off(&mut self, n: usize) -> Node {
        let start = self.deltas_of(n).start;
        let (entries, deltas) = (self.entries.split_off(n), self.deltas.split_off(start));
        let mut rest = Node { entries, deltas, alignment: self.alignment };
        rest.entries.iter_mut().for_each(|entry| entry.end -= start as u32);
        self.entries.shrink_to_fit();
        self.deltas.shrink_to_fit();
        rest
    }
}

#[cfg(test)]
mod tests {
    use orlop_types::checksum;

    use super::*;

    #[test]
    fn capacities_are_the_allocators_own_sizes() {
        assert_eq!([1, 257, 2048, 2049, 2561, 3585].map(size_class), [64, 320, 2048, 2560, 3072, 4096]);
    }

    #[test]
    fn deltas_survive_any_edits_as_the_gaps_come_and_go() {
        for seed in 0..8 {
            let (mut node, mut model, mut widest) = (Node::default(), vec![Vec::new()], 1);
            for step in 0..6000_u64 {
                let random =
                    |n: u64, below: usize| checksum(seed, &(step * 8 + n).to_le_bytes()) as usize % below;
                let (n, is_growing) = (random(0, model.len()), step < 4000);
                match random(1, 400) {
                    0..8 if model.len() < NODE_LEAVES => {
                        node.insert(n + 1, 0);
                        model.insert(n + 1, Vec::new());
                    }
                    8 if model.len() > 1 => assert_eq!(node.remove(n), model.remove(n).len()),
                    9 if n > 0 && step % 4 == 0 => (node, model) = (node.split_off(n), model.split_off(n)),
                    10 if n > 0 && step % 4 == 0 => _ = (node.split_off(n), model.split_off(n)),
                    _ => {
                        let start = random(2, model[n].len() + 1);
                        let most = if is_growing { 20 } else { 400 };
                        let old = start..model[n].len().min(start + random(3, most));
                        let new = vec![step as u8 | 1; random(4, if is_growing { 80 } else { 10 })];
                        node.splice(n, old.clone(), &new);
                        model[n].splice(old, new);
                    }
                }
                assert!((0..model.len()).all(|n| node.leaf(Key::MIN, n).deltas == model[n]), "seed {seed}");
                let bytes: usize = model.iter().map(Vec::len).sum();
                assert!(node.deltas.len() <= bytes + model.len() * (node.alignment - 1));
                assert!(node.deltas.capacity() <= size_class(node.deltas.len() * 17 / 16));
                widest = widest.max(node.alignment);
            }
            assert!(widest >= 128 && node.alignment == 1, "seed {seed}: {widest}, {}", node.alignment);
        }
    }
}
