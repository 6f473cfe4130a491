//! Makes a store's metadata from rows, for blocks that are in its segments already.
//!
//! It writes only to free segments, and last a root. Until then the drives hold the old root's store, whole.

use std::collections::BTreeMap;

use orlop_types::{DriveAddress, DriveIo, Region, STRIPE_BLOCKS, Striping, VolumeId};

use crate::budget::Budget;
use crate::checkpoint::Checkpointer;
use crate::context::Context;
use crate::error::StoreError;
use crate::geometry::Geometry;
use crate::page::{Key, Row};
use crate::pool::segments::{Segments, State};
use crate::root::{Manifest, Root};
use crate::rows::{SUMS, key, position};
use crate::sums::{row_digest, sum_key};
use crate::tree::Tree;
use crate::usage::Span;

/// Rows gather for this many leaves, so that they can be cut at round keys.
const GATHERED_LEAVES: usize = 3;
/// With its share of a B-tree whose nodes are half full.
const SUM_BYTES: usize = 64;

/// What the old store had.
pub struct Origin {
    pub root: Root,
    /// The segments of its metadata, but for the root's manifest.
    pub held: Vec<DriveAddress>,
    /// Each data segment that has any live bytes.
    pub live: Vec<(DriveAddress, u32)>,
    pub next_block: u64,
    pub stored_blocks: u64,
    pub usage: Vec<Span>,
}

pub struct Import {
    cx: Context,
    checkpointer: Checkpointer,
    held: Vec<DriveAddress>,
    /// Until the checkpoint begins.
    manifest: Option<Manifest>,
    /// Those from `start` on.
    rows: Vec<Row>,
    start: Key,
    /// Their table is the first, and is written last.
    sums: BTreeMap<Key, u64>,
    may_commit: bool,
}

impl Import {
    pub fn new(geometry: Geometry, origin: Origin, budget: Budget) -> Result<Self, StoreError> {
        let Origin { root, held, live, next_block, stored_blocks, usage } = origin;
        let mut segments = Segments::new(geometry);
        let is_loaded =
            held.iter().copied().chain(root.addresses()).all(|at| segments.load(at, State::Metadata, 0))
                && live.into_iter().all(|(at, live)| segments.load(at, State::Sealed, live));
        if !is_loaded {
            return Err(StoreError::DamagedMetadata);
        }
        let tree = Tree::empty(&segments);
        let cx = Context::new(segments, tree, budget.map);
        let manifest = Some(Manifest { next_block, stored_blocks, usage, ..Manifest::default() });
        Ok(Import {
            cx,
            checkpointer: Checkpointer::new(root),
            held,
            manifest,
            rows: Vec::new(),
            start: key(SUMS + 1, 0),
            sums: BTreeMap::new(),
            may_commit: false,
        })
    }

    /// Whether more rows must wait for the drives or for [`Import::work`].
    pub fn is_busy(&self) -> bool {
        self.cx.pool.writer.is_busy() || self.cx.tree.journal().is_busy(&self.cx.pool.segments)
    }

    /// Takes the next row of any table but that of sums. `stripings` are of the shard maps that a map's lineage may be on.
    pub fn push(
        &mut self,
        [table, within, branch]: [u64; 3],
        value @ [_, hash, seq, _]: [u64; 4],
        stripings: &[Striping],
    ) -> Result<(), StoreError> {
        let key = Key { table, within, branch };
        if self.rows.last().is_some_and(|(last, _)| *last >= key) || !(self.start..Key::MAX).contains(&key) {
            return Err(StoreError::DamagedMetadata);
        }
        for striping in stripings.iter().filter(|_| table >= VolumeId::FIRST.0) {
            let at = position(key);
            let shard = striping.shard(at.lineage, at.block / STRIPE_BLOCKS);
            let sum = self.sums.entry(sum_key(shard, Region::of(at))).or_default();
            *sum = sum.wrapping_add(row_digest(at, hash, seq));
        }
        self.gather((key, value))
    }

    fn gather(&mut self, row: Row) -> Result<(), StoreError> {
        self.rows.push(row);
        if self.rows.len() >= GATHERED_LEAVES * self.cx.tree.leaf_rows() {
            self.write_leaves(None)
        } else {
            Ok(())
        }
    }

    fn write_leaves(&mut self, end: Option<Key>) -> Result<(), StoreError> {
        let Context { tree, pool, reserve, .. } = &mut self.cx;
        if pool.segments.free_count() < 2 * pool.segments.mirrors() {
            return Err(StoreError::NoRoom);
        }
        self.start = tree.append(self.start, &mut self.rows, end, pool).map_err(|_| StoreError::NoRoom)?;
        // With more, the store would open full or nearly so, or the sums would not fit until then.
        let bytes = tree.directory().ram_bytes();
        match (bytes / 3 * 4).max(bytes + self.sums.len() * SUM_BYTES).saturating_sub(reserve.ram_bytes) {
            0 => Ok(()),
            lack => Err(StoreError::NoMemory(lack)),
        }
    }

    /// After the last row. Writes all but the root, with the state of the store's user.
    pub fn finish(&mut self, host: Vec<u8>) -> Result<(), StoreError> {
        self.write_leaves(Some(Key::MAX))?;
        self.start = Key::MIN;
        for (key, sum) in std::mem::take(&mut self.sums) {
            self.gather((key, [sum, 0, 0, 0]))?;
        }
        self.write_leaves(Some(key(SUMS + 1, 0)))?;
        self.held.drain(..).for_each(|at| self.cx.pool.segments.give_up(at));
        // Giving a drive up is left to the store's user, who must save more with that.
        let mut drives = self.cx.pool.segments.geometry().drives.clone();
        drives
            .iter_mut()
            .zip(&self.checkpointer.root().drives)
            .for_each(|(now, before)| now.lost = before.lost);
        let manifest = self.manifest.take().expect("it finishes once");
        self.checkpointer.begin(Manifest { host, ..manifest }, drives, &mut self.cx);
        Ok(())
    }

    /// Whether only [`Import::commit`] is left, after which nothing can fail for room or memory.
    pub fn is_written(&self) -> bool {
        self.checkpointer.lacks_only_roots(&self.cx.pool)
    }

    /// Lets the root be written.
    pub fn commit(&mut self) {
        self.may_commit = true;
    }

    /// Returns whether it got on.
    pub fn work(&mut self) -> Result<bool, StoreError> {
        if self.manifest.is_some() {
            let Context { tree, pool, .. } = &mut self.cx;
            return Ok(tree.write_journal(pool)? | tree.advance_lap(false, pool)?);
        }
        Ok((self.may_commit || !self.is_written()) && self.checkpointer.step(&mut self.cx)?)
    }

    /// The new one, once it is done.
    pub fn root(&self) -> &Root {
        self.checkpointer.root()
    }

    /// Whether the new root is durable.
    pub fn is_done(&self) -> bool {
        self.manifest.is_none() && !self.checkpointer.is_running()
    }

    /// It only writes and flushes.
    pub fn drain_io(&mut self) -> impl Iterator<Item = DriveIo> {
        self.cx.pool.writer.drain_io()
    }

    /// For a request that has succeeded.
    pub fn drive_done(&mut self, io: DriveIo) {
        self.cx.pool.writer.done(io.tag);
    }
}
