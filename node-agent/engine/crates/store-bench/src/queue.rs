//! The writes that wait for destage.

use std::collections::VecDeque;

use orlop_types::{BlockInfo, HashSet};

/// As on a node, the store hears of blocks this far ahead of storing them.
pub const SCOUTED_BLOCKS: usize = 384;

#[derive(Clone, Copy)]
pub struct Dirty {
    pub block: u64,
    pub seq: u64,
    pub content: u64,
    pub info: BlockInfo,
}

/// One volume's writes, the oldest first.
#[derive(Default)]
pub struct Queue {
    dirty: VecDeque<Dirty>,
    blocks: HashSet<u64>,
    /// How many of the first ones the store has scouted.
    scouted: usize,
}

impl Queue {
    /// Drops an older write of the block, which could wait for the drives and then land over this one.
    pub fn push(&mut self, new: Dirty) {
        if self.blocks.contains(&new.block) {
            self.remove(self.dirty.iter().position(|old| old.block == new.block).expect("it is queued"));
        }
        self.blocks.insert(new.block);
        self.dirty.push_back(new);
    }

    pub fn remove(&mut self, n: usize) {
        self.blocks.remove(&self.dirty.remove(n).expect("it is queued").block);
        self.scouted -= usize::from(n < self.scouted);
    }

    /// How many of the first ones are far enough behind the scouting to be stored.
    pub fn ready(&self) -> usize {
        if self.scouted == self.dirty.len() {
            self.scouted
        } else {
            self.scouted.saturating_sub(SCOUTED_BLOCKS)
        }
    }

    pub fn dirty(&self) -> &VecDeque<Dirty> {
        &self.dirty
    }

    pub fn scouted(&self) -> usize {
        self.scouted
    }

    /// It counts only if all before it are scouted.
    pub fn note_scouted(&mut self, n: usize) {
        self.scouted += usize::from(self.scouted == n);
    }
}
