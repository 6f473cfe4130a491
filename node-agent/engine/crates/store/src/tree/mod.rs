//! All of the store's tables, as one log-structured merge tree.
//!
//! Changes gather in RAM. A checkpoint freezes them and writes them as the newest run.

mod changes;
mod filter;
pub(crate) mod run;

use std::ops::Range;

use orlop_types::{HashMap, Miss, Waiter};

use crate::page::{DELETED, Key, Row, Value};
use crate::pool::Pool;
use crate::pool::reader::Reader;
use crate::rows::stem;
use changes::{Changes, Sorter};
use filter::{Filter, Probe};
use run::{Leaf, Run, RunBuilder};

/// About a leaf's worth.
const SCAN_ROWS: usize = 256;

pub(crate) struct Tree {
    changes: Changes,
    /// The changes that the checkpoint under way is writing.
    frozen: Changes,
    sorter: Sorter,
    /// Newest first.
    runs: Vec<Run>,
    filters: HashMap<u64, Filter>,
    next_run: u64,
    /// Of the runs, with their mirrors.
    segments: usize,
    /// Rows that were set in this tick, and in the one before.
    sets: [u64; 2],
}

/// Some rows in order, deleted ones among them.
pub(crate) struct Slice {
    pub rows: Vec<Row>,
    /// No row lies between these and `next`. It is `None` at the end of the tree.
    pub next: Option<Key>,
    /// The number of the page that was read in each run.
    pub leaves: Vec<u32>,
}

impl Tree {
    pub fn new(runs: Vec<Run>, next_run: u64, most_changes: usize) -> Self {
        let [changes, frozen] = [most_changes; 2].map(Changes::with_capacity);
        Tree {
            changes,
            frozen,
            sorter: Sorter::default(),
            segments: segments_of(&runs),
            runs,
            filters: HashMap::default(),
            next_run,
            sets: [0; 2],
        }
    }

    pub fn get(&self, key: Key, reader: &mut Reader, waiter: Waiter) -> Result<Option<Value>, Miss> {
        let (mut found, probe) = (self.changes.get(key).or_else(|| self.frozen.get(key)), Probe::new(key));
        for run in &self.runs {
            if found.is_some() {
                break;
            }
            if self.filters.get(&run.id).is_none_or(|filter| filter.may_hold(probe)) {
                found = run.get(key, reader, waiter)?;
            }
        }
        Ok(found.filter(|value| *value != DELETED))
    }

    /// Every layer's row of one block, in order.
    pub fn with_stem(&self, first: Key, reader: &mut Reader, waiter: Waiter) -> Result<Vec<Row>, Miss> {
        let belongs = |row: &Row| stem(row.0) == first;
        let mut rows = overlay(self.changes.with_stem(first), self.frozen.with_stem(first).into_iter());
        let (mut missed, probe) = (None, Probe::new(first));
        for run in &self.runs {
            let may_hold = self.filters.get(&run.id).is_none_or(|filter| filter.may_hold(probe));
            let mut from = (may_hold && stem(run.from) <= first).then_some(first);
            while let Some(key) = from.take() {
                match run.seek(key, false, reader, waiter) {
                    Ok(Leaf { page, row, next, .. }) => {
                        let found = (row..page.len()).map(|row| (page.key(row), page.value(row)));
                        rows = overlay(rows, found.take_while(belongs));
                        from = next.filter(|&next| stem(next) == first);
                    }
                    // The other runs' reads start too.
                    Err(miss) => missed = missed.filter(|&earlier| earlier != Miss::Wait).or(Some(miss)),
                }
            }
        }
        rows.retain(|(_, value)| *value != DELETED);
        missed.map_or(Ok(rows), Err)
    }

    pub fn set(&mut self, key: Key, value: Value) {
        self.sets[0] += 1;
        self.changes.set(key, value);
    }

    /// The first live rows of `from..to`. There may be none although `next` is still below `to`.
    pub fn scan(&mut self, from: Key, to: Key, reader: &mut Reader, waiter: Waiter) -> Result<Slice, Miss> {
        let [changes, frozen] =
            [&mut self.changes, &mut self.frozen].map(|rows| rows.some(from, to, SCAN_ROWS));
        let mut slice = scan(&[&changes, &frozen], &self.runs, from, to, reader, waiter)?;
        slice.rows.retain(|(_, value)| *value != DELETED);
        Ok(slice)
    }

    /// Puts a run that is whole in the place of `old`, which may end with an earlier state of it. Returns the others.
    pub fn install(&mut self, old: Range<usize>, built: &RunBuilder) -> Vec<Run> {
        let output = Some(built.run().clone()).filter(|run| run.rows > 0);
        self.filters.extend(output.as_ref().map(|run| run.id).zip(built.filter().cloned()));
        let replaced = self.runs.splice(old, output).filter(|run| run.id != built.run().id);
        let replaced = replaced.inspect(|run| _ = self.filters.remove(&run.id)).collect();
        self.segments = segments_of(&self.runs);
        replaced
    }

    /// Hides the rows below `from` in some runs, each of which has that key in the given leaf or after it.
    pub fn cut(&mut self, runs: Range<usize>, from: Key, leaves: &[u32], pool: &mut Pool) {
        for (run, &leaf) in self.runs[runs].iter_mut().zip(leaves) {
            run.cut(from, leaf).into_iter().for_each(|at| pool.segments.give_up(at));
            pool.reader.pages().forget(run.id, run.first_page());
        }
    }

    /// Sets the changes so far apart for a checkpoint, and returns the builder of their run.
    pub fn freeze(&mut self, pool: &Pool) -> RunBuilder {
        std::mem::swap(&mut self.frozen, &mut self.changes);
        RunBuilder::new(self.new_run_id(), Some(self.frozen.len() as u64), pool)
    }

    /// A short step. Returns false when the frozen changes were in order.
    pub fn sort_frozen(&mut self) -> bool {
        self.sorter.sort_some(&self.frozen)
    }

    pub fn next_frozen(&mut self) -> Option<&Row> {
        self.sorter.next(&self.frozen)
    }

    /// Replaces the frozen changes by their run.
    pub fn install_frozen(&mut self, built: &RunBuilder) {
        self.frozen.clear();
        self.sorter = Sorter::default();
        self.install(0..0, built);
    }

    /// Does a short part of what the next scan would do at once. Returns whether more is left.
    pub fn prepare_scan(&mut self) -> bool {
        self.changes.order_some() || self.frozen.order_some()
    }

    pub fn tick(&mut self) {
        self.sets = [0, self.sets[0]];
    }

    pub fn sets(&self) -> [u64; 2] {
        self.sets
    }

    /// Since the last checkpoint began.
    pub fn changed_rows(&self) -> usize {
        self.changes.len()
    }

    pub fn runs(&self) -> &[Run] {
        &self.runs
    }

    pub fn segments(&self) -> usize {
        self.segments
    }

    pub fn has_filter(&self, run: &Run) -> bool {
        self.filters.contains_key(&run.id)
    }

    pub fn last_run_id(&self) -> u64 {
        self.next_run
    }

    pub fn new_run_id(&mut self) -> u64 {
        self.next_run += 1;
        self.next_run
    }
}

fn segments_of(runs: &[Run]) -> usize {
    runs.iter().map(|run| run.addresses().count()).sum()
}

/// Merges the sources, newest first, as far as one leaf of each run reaches. `tables` start at `from`.
pub(crate) fn scan(
    tables: &[&[Row]],
    runs: &[Run],
    from: Key,
    to: Key,
    reader: &mut Reader,
    waiter: Waiter,
) -> Result<Slice, Miss> {
    // All of the reads start before the first miss returns.
    let leaves: Vec<_> = runs.iter().map(|run| run.seek(from, true, reader, waiter)).collect();
    let leaves = leaves.into_iter().collect::<Result<Vec<_>, _>>()?;
    let table_ends = tables.iter().filter_map(|table| table.get(SCAN_ROWS)).map(|(key, _)| *key);
    let end = leaves.iter().filter_map(|leaf| leaf.next).chain(table_ends).fold(to, Key::min);

    let (mut rows, mut nexts) = (Vec::new(), Vec::new());
    for table in tables {
        let last = table.partition_point(|row| row.0 < end);
        rows = overlay(rows, table[..last].iter().copied());
        nexts.extend(table.get(last).map(|row| row.0));
    }
    for leaf in &leaves {
        let (page, last) = (&leaf.page, leaf.page.rank(end).max(leaf.row));
        rows = overlay(rows, (leaf.row..last).map(|row| (page.key(row), page.value(row))));
        nexts.extend(if last < page.len() { Some(page.key(last)) } else { leaf.next });
    }
    Ok(Slice { rows, next: nexts.into_iter().min(), leaves: leaves.iter().map(|leaf| leaf.number).collect() })
}

fn overlay(newer: Vec<Row>, older: impl Iterator<Item = Row>) -> Vec<Row> {
    let mut older = older.peekable();
    if older.peek().is_none() {
        return newer;
    }
    let mut rows = Vec::with_capacity(newer.len() + older.size_hint().0);
    let mut newer = newer.into_iter().peekable();
    for old in older {
        while let Some(new) = newer.next_if(|new| new.0 < old.0) {
            rows.push(new);
        }
        rows.push(newer.next_if(|new| new.0 == old.0).unwrap_or(old));
    }
    rows.extend(newer);
    rows
}
