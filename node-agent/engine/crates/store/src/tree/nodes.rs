//! The directory's nodes in order, each with the start of its first leaf.
//!
//! A large store has a million, and a B-tree's search would wait for one cache miss after another. Here the only level
//! above them is small. Maps are mostly dense, so a key says about where its node is, and that can be prefetched.

use orlop_types::prefetch;

use super::node::Node;
use crate::page::Key;

const PART_NODES: usize = if cfg!(test) { 4 } else { 128 };

/// A part, and a node in it. It holds until a node is added or removed.
pub(super) type Place = (usize, usize);

pub(super) struct Nodes {
    /// Of each part.
    firsts: Vec<Key>,
    /// None is empty.
    parts: Vec<Vec<(Key, Node)>>,
    count: usize,
}

/// It has one empty leaf, for all keys.
impl Default for Nodes {
    fn default() -> Self {
        Nodes { firsts: vec![Key::MIN], parts: vec![vec![(Key::MIN, Node::default())]], count: 1 }
    }
}

impl Nodes {
    pub fn count(&self) -> usize {
        self.count
    }

    /// The key's part, and where it would be there if the nodes were evenly spread.
    pub fn guess(&self, key: Key) -> Place {
        let part = self.firsts.partition_point(|first| first.coarse() <= key.coarse()) - 1;
        // Parts can differ in their branch alone.
        let part =
            (0..=part).rfind(|&part| self.firsts[part] <= key).expect("the first starts at the least key");
        let (first, len) = (self.firsts[part], self.parts[part].len());
        let share = match self.firsts.get(part + 1) {
            Some(end) if end.table == first.table => {
                (key.within - first.within) as f64 / (end.within - first.within) as f64
            }
            _ => 0.0,
        };
        (part, ((share * len as f64) as usize).min(len - 1))
    }

    pub fn anticipate(&self, (part, n): Place) {
        let nodes = &self.parts[part];
        prefetch(&nodes[n..nodes.len().min(n + 2)]);
    }

    /// The last node that starts at the key or before it.
    pub fn find_from(&self, (part, guess): Place, key: Key) -> Place {
        let nodes = &self.parts[part];
        let is_right = nodes[guess].0 <= key && nodes.get(guess + 1).is_none_or(|next| key < next.0);
        (part, if is_right { guess } else { nodes.partition_point(|node| node.0 <= key) - 1 })
    }

    pub fn find(&self, key: Key) -> Place {
        self.find_from(self.guess(key), key)
    }

    pub fn get(&self, (part, n): Place) -> (Key, &Node) {
        let (first, node) = &self.parts[part][n];
        (*first, node)
    }

    pub fn get_mut(&mut self, (part, n): Place) -> (Key, &mut Node) {
        let (first, node) = &mut self.parts[part][n];
        (*first, node)
    }

    pub fn before(&self, (part, n): Place) -> Option<Place> {
        match n {
            0 => part.checked_sub(1).map(|part| (part, self.parts[part].len() - 1)),
            _ => Some((part, n - 1)),
        }
    }

    /// Where the next node starts.
    pub fn end(&self, (part, n): Place) -> Key {
        let next = self.parts[part].get(n + 1).map(|next| &next.0);
        next.or(self.firsts.get(part + 1)).copied().unwrap_or(Key::MAX)
    }

    pub fn iter_from(&self, (part, n): Place) -> impl Iterator<Item = &(Key, Node)> {
        self.parts[part][n..].iter().chain(self.parts[part + 1..].iter().flatten())
    }

    pub fn insert_after(&mut self, (part, n): Place, first: Key, node: Node) {
        let nodes = &mut self.parts[part];
        // Doubling would waste RAM.
        nodes.reserve_exact(1);
        nodes.insert(n + 1, (first, node));
        self.count += 1;
        if nodes.len() > PART_NODES {
            let rest = nodes.split_off(nodes.len() / 2);
            nodes.shrink_to_fit();
            self.firsts.insert(part + 1, rest[0].0);
            self.parts.insert(part + 1, rest);
        }
    }

    /// The node's first leaf has gone. It starts at `second` now, or else it goes too.
    pub fn restart(&mut self, (part, n): Place, second: Option<Key>) {
        let nodes = &mut self.parts[part];
        if let Some(second) = second {
            nodes[n].0 = second;
        } else {
            nodes.remove(n);
            nodes.shrink_to_fit();
            self.count -= 1;
        }
        match nodes.first() {
            Some((first, _)) => self.firsts[part] = *first,
            None => _ = (self.firsts.remove(part), self.parts.remove(part)),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use orlop_types::checksum;

    use super::*;

    #[test]
    fn it_finds_what_a_sorted_set_finds() {
        for seed in 0..20 {
            let (mut nodes, mut model) = (Nodes::default(), BTreeSet::from([Key::MIN]));
            for step in 0..1000_u64 {
                let random = |n: u64, below: u64| checksum(seed, &(step * 8 + n).to_le_bytes()) % below;
                let key = Key { table: random(0, 3), within: random(1, 1 + seed * 4), branch: random(2, 12) };
                let (place, mut below) = (nodes.find(key), model.range(..=key).rev().copied());
                let (first, end) = (below.next().unwrap(), model.iter().copied().find(|&next| next > key));
                assert_eq!((nodes.get(place).0, nodes.end(place)), (first, end.unwrap_or(Key::MAX)));
                assert_eq!(nodes.before(place).map(|place| nodes.get(place).0), below.next());
                assert!(nodes.iter_from(place).map(|(first, _)| first).eq(model.range(first..)));
                if random(3, 1000) >= step && model.insert(key) {
                    nodes.insert_after(place, key, Node::default());
                } else if first > Key::MIN {
                    let second = Some(key).filter(|_| key > first && random(4, 2) == 0);
                    nodes.restart(place, second);
                    model.remove(&first);
                    model.extend(second);
                }
                assert_eq!(nodes.count(), model.len());
            }
        }
    }
}
