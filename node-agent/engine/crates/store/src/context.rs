//! What all parts of a store work on.

use orlop_types::{Miss, Waiter};

use crate::page::{Key, Row, Value};
use crate::pool::Pool;
use crate::pool::reader::Reader;
use crate::pool::segments::Segments;
use crate::rows::Block;
use crate::space::{Activity, Reserve, Space};
use crate::tree::{Slice, Tree};

/// Counts since the start.
#[derive(Debug, Clone, Copy, Default)]
pub struct Stats {
    pub cleaned_segments: u64,
    pub discarded_segments: u64,
    pub sweeps: u64,
    pub swept_blocks: u64,
    pub shelved_segments: u64,
    pub folds: u64,
    /// Folds that were needed to free a segment, or to put right its copies.
    pub moved_leaves: u64,
    pub duplicates: u64,
    pub destaged_bytes: u64,
    /// Of a stripe, or a part of one.
    pub listings: u64,
    pub pruned_rows: u64,
    pub rewritten_segments: u64,
    pub rewritten_labels: u64,
    pub added_drives: u64,
    pub grown_drives: u64,
    pub moved_logs: u64,
    pub drained_drives: u64,
}

/// The pool and the tree each guard their own state.
pub(crate) struct Context {
    pub pool: Pool,
    pub tree: Tree,
    pub reserve: Reserve,
    pub activity: Activity,
    pub stats: Stats,
}

impl Context {
    /// The segments in use must have been loaded. The RAM is the tree's.
    pub fn new(mut segments: Segments, tree: Tree, ram_bytes: usize) -> Self {
        segments.finish_loading();
        let sectors = segments.geometry().drives.iter().map(|drive| drive.sector).collect();
        let pool = Pool { segments, reader: Reader::new(sectors), writer: Default::default() };
        let reserve = Reserve {
            ram_bytes,
            host_bytes: 0,
            carried: Default::default(),
            delta_bytes: tree.directory().delta_bytes(),
        };
        Context { pool, tree, reserve, activity: Activity::default(), stats: Stats::default() }
    }

    pub fn space(&self) -> Space<'_> {
        Space::new(&self.pool, &self.tree, &self.reserve, &self.activity)
    }

    pub fn get(&mut self, key: Key, waiter: Waiter) -> Result<Option<Value>, Miss> {
        self.tree.get(key, &mut self.pool, waiter)
    }

    /// See [`Tree::scan`].
    pub fn scan(&mut self, from: Key, to: Key, waiter: Waiter) -> Result<Slice, Miss> {
        self.tree.scan(from..to, &mut self.pool, waiter)
    }

    /// The block that a row holds, if any.
    pub fn block(&self, row: Row) -> Result<Option<Block>, Miss> {
        match Block::parse(row)? {
            Some(block) if !self.pool.segments.holds(block.at, block.info.len.into()) => Err(Miss::Damaged),
            block => Ok(block),
        }
    }
}
