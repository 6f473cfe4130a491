//! What all parts of a store work on.

use orlop_types::{Miss, Waiter};

use crate::page::{Key, Value};
use crate::pool::Pool;
use crate::space::{Activity, Reserve, Space};
use crate::tree::{Slice, Tree};

/// Counts since the start.
#[derive(Debug, Clone, Copy, Default)]
pub struct Stats {
    pub cleaned_segments: u64,
    pub swept_blocks: u64,
    pub shelved_segments: u64,
    pub merges: u64,
    pub merge_slices: u64,
    pub duplicates: u64,
    pub destaged_bytes: u64,
    pub pruned_rows: u64,
    pub rewritten_runs: u64,
    pub rewritten_labels: u64,
    pub added_drives: u64,
    pub moved_logs: u64,
    pub drained_drives: u64,
}

/// The pool, the tree and the reserve each guard their own state.
pub(crate) struct Context {
    pub pool: Pool,
    pub tree: Tree,
    pub reserve: Reserve,
    pub activity: Activity,
    pub stats: Stats,
}

impl Context {
    pub fn space(&self) -> Space<'_> {
        Space::new(&self.pool, &self.tree, &self.reserve, &self.activity)
    }

    pub fn get(&mut self, key: Key, waiter: Waiter) -> Result<Option<Value>, Miss> {
        self.tree.get(key, &mut self.pool.reader, waiter)
    }

    /// See [`Tree::scan`].
    pub fn scan(&mut self, from: Key, to: Key, waiter: Waiter) -> Result<Slice, Miss> {
        self.tree.scan(from, to, &mut self.pool.reader, waiter)
    }
}
