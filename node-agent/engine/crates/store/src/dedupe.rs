//! Finds the row that may hold a block with a given hash. A wrong or missing answer costs only a duplicate.
//!
//! The *index* in RAM has recent blocks, and forgets the oldest. The table of *samples* on the drives has one in 32 of
//! all blocks, picked by their hashes. Duplicates come in runs, so when a sample is about to be written again, the
//! index takes in the rows around the one that holds it.

use std::collections::VecDeque;

use orlop_types::{Layer, Miss, Waiter, prefetch};

use crate::context::Context;
use crate::error::StoreError;
use crate::page::{DELETED, Key, Row};
use crate::rows::{FORWARDS, SAMPLES, SHARED, SUMS, is_shareable, key, stem};

const WAYS: usize = 4;
/// Then one stripe in 3,400 has no sample.
const SAMPLE_GAP: u64 = 32;
/// A sample's leaf and those after it. A run's next samples then find their leaves indexed already.
const FOLLOWED_LEAVES: usize = 2;
const REMEMBERED_LEAVES: usize = 64;

/// Whether [`crate::Maps::scout`] has any use for this hash.
pub fn is_sample(hash: u64) -> bool {
    (hash >> 32).is_multiple_of(SAMPLE_GAP)
}

/// For a map row, and the row that holds its block.
pub(crate) fn sample(hash: u64, (row, holder): (Key, Key)) -> Row {
    let Key { table, within, .. } = if row == holder { Key::MIN } else { stem(row) };
    (key(SAMPLES, hash), [holder.table, stem(holder).within, table, within])
}

/// A shared block's id, or a lineage and a block in it. Those are above a part of the hash. An empty one has zeros.
#[derive(Clone, Copy, Default)]
struct Slot {
    id_or_lineage: u64,
    block_and_tag: u64,
}

impl Slot {
    const TAG_BITS: u32 = Layer::GENERATION_BITS;
    const SHARED_BLOCK: u64 = u64::MAX << Slot::TAG_BITS;

    fn tag(sum: u32) -> u64 {
        u64::from(sum) % (1 << Slot::TAG_BITS)
    }

    fn new(sum: u32, holder: Key) -> Slot {
        let Key { table, within, .. } = stem(holder);
        let (id_or_lineage, block) =
            if table == SHARED { (within, Slot::SHARED_BLOCK) } else { (table, within) };
        Slot { id_or_lineage, block_and_tag: block | Slot::tag(sum) }
    }

    fn has(self, sum: u32) -> bool {
        self.id_or_lineage != 0 && self.block_and_tag & !Slot::SHARED_BLOCK == Slot::tag(sum)
    }

    fn holder(self) -> Key {
        match self.block_and_tag & Slot::SHARED_BLOCK {
            Slot::SHARED_BLOCK => key(SHARED, self.id_or_lineage),
            block => key(self.id_or_lineage, block),
        }
    }
}

/// One cache line, with the newest slot first.
#[derive(Clone, Copy, Default)]
#[repr(align(64))]
struct Bucket([Slot; WAYS]);

pub(crate) struct Index {
    buckets: Vec<Bucket>,
    /// Since the start.
    inserted: u64,
    /// The starts of the leaves that were last taken in, each with how much had been inserted before.
    followed: VecDeque<(Key, u64)>,
    /// After a restart, the part of the tree that is still to be indexed.
    unscanned: Option<Key>,
    /// How many more rows that may take, so that a restart does not follow the capacity.
    rows_to_scan: usize,
}

impl Index {
    pub fn new(bytes: usize) -> Self {
        let buckets = vec![Bucket::default(); (bytes / size_of::<Bucket>()).max(1)];
        let (unscanned, rows_to_scan) = (Some(key(SHARED, 0)), buckets.len() * WAYS);
        Index { buckets, inserted: 0, followed: VecDeque::new(), unscanned, rows_to_scan }
    }

    fn bucket(&mut self, sum: u32) -> &mut [Slot; WAYS] {
        let index = (u64::from(sum) * self.buckets.len() as u64) >> 32;
        &mut self.buckets[index as usize].0
    }

    /// Brings a hash's bucket into the CPU's cache.
    pub fn anticipate(&mut self, hash: u64) {
        prefetch(self.bucket(hash as u32));
    }

    /// The key of a shared block, or the first key of a lineage's block.
    pub fn candidate(&mut self, hash: u64) -> Option<Key> {
        self.bucket(hash as u32).iter().find(|slot| slot.has(hash as u32)).map(|slot| slot.holder())
    }

    fn insert(&mut self, sum: u32, holder: Key) {
        let bucket = self.bucket(sum);
        let old = bucket.iter().position(|slot| slot.has(sum)).unwrap_or(WAYS - 1);
        bucket.copy_within(..old, 1);
        bucket[0] = Slot::new(sum, holder);
        self.inserted += 1;
    }

    /// A map row has come to have a block, which it holds or shares.
    pub fn add(&mut self, hash: u64, (row, holder): (Key, Key), cx: &mut Context) {
        self.insert(hash as u32, holder);
        if is_sample(hash) {
            let (key, value) = sample(hash, (row, holder));
            cx.tree.set(key, value);
        }
    }

    /// A block has been freed. Its slot is left to age.
    pub fn remove(&mut self, hash: u64, cx: &mut Context) {
        if is_sample(hash) {
            cx.tree.set(key(SAMPLES, hash), DELETED);
        }
    }

    fn take_in(&mut self, rows: Vec<Row>) {
        for (holder, [id, hash, _, shape]) in rows {
            match holder.table {
                SUMS | SAMPLES | FORWARDS => {}
                _ if !is_shareable(holder, shape) => {}
                table if table == SHARED || shape != 0 => self.insert(hash as u32, holder),
                _ if id != 0 => self.insert(hash as u32, key(SHARED, id)),
                _ => {}
            }
        }
    }

    /// For a block that will soon be written. Returns whether it took in any leaf.
    pub fn scout(&mut self, hash: u64, cx: &mut Context, waiter: Waiter) -> Result<bool, Miss> {
        let sample = if is_sample(hash) { cx.get(key(SAMPLES, hash), waiter)? } else { None };
        let Some([table, within, lineage, block]) = sample else { return Ok(false) };
        // A map has a run's blocks side by side. The table of shared blocks mixes runs, but outlasts any one volume.
        let sharer = key(lineage, block)..key(lineage, block.saturating_add(1 << Layer::GENERATION_BITS));
        let is_kept = lineage != 0
            && cx.tree.all(sharer.clone(), &mut cx.pool, waiter)?.iter().any(|(_, value)| value[1] == hash);
        let near = if is_kept { sharer.start } else { key(table, within) };
        let (mut start, mut outcome) = (cx.tree.directory().leaf(near).start, Ok(false));
        // By then some of a leaf's slots may have been pushed out.
        let oldest = self.inserted.saturating_sub(self.buckets.len() as u64 / 4);
        for _ in 0..FOLLOWED_LEAVES {
            if start < Key::MAX && !self.followed.iter().any(|&(leaf, when)| leaf == start && when >= oldest)
            {
                match cx.scan(start, Key::MAX, waiter) {
                    Ok(slice) => {
                        self.followed.truncate(REMEMBERED_LEAVES - 1);
                        self.followed.push_front((start, self.inserted));
                        self.take_in(slice.rows);
                        outcome = outcome.and(Ok(true));
                    }
                    Err(miss) => outcome = Err(miss),
                }
            }
            start = cx.tree.directory().end(start);
        }
        outcome
    }

    /// Whether single duplicates of what was stored before the restart are found yet.
    pub fn is_warm(&self) -> bool {
        self.unscanned.is_none()
    }

    /// Indexes some more of those, and returns whether it got on.
    pub fn warm(&mut self, cx: &mut Context) -> Result<bool, StoreError> {
        let Some(from) = self.unscanned.filter(|_| !cx.pool.reader.is_waiting(Waiter::Scan)) else {
            return Ok(false);
        };
        let slice = match cx.scan(from, Key::MAX, Waiter::Scan) {
            Ok(slice) => slice,
            Err(Miss::Damaged) => return Err(StoreError::DamagedMetadata),
            Err(_) => return Ok(false),
        };
        self.rows_to_scan = self.rows_to_scan.saturating_sub(slice.rows.len());
        self.unscanned = slice.next.filter(|_| self.rows_to_scan > 0);
        self.take_in(slice.rows);
        Ok(true)
    }
}
