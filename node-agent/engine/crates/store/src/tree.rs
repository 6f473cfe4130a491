//! All of the store's tables, as one log-structured merge tree.
//!
//! Changes gather in RAM. A checkpoint freezes them and writes them as the newest run.

use std::collections::BTreeMap;

use orlop_base::{Miss, Waiter};

use crate::page::{DELETED, Key, Row, Value};
use crate::reader::Reader;
use crate::run::Run;

/// About a leaf's worth.
const SCAN_ROWS: usize = 256;

#[derive(Default)]
pub(crate) struct Tree {
    pub changes: BTreeMap<Key, Value>,
    pub frozen: BTreeMap<Key, Value>,
    /// Newest first.
    pub runs: Vec<Run>,
    pub next_run: u64,
}

/// Some rows in order, deleted ones among them.
pub(crate) struct Slice {
    pub rows: Vec<Row>,
    /// No row lies between these and `next`. It is `None` at the end of the tree.
    pub next: Option<Key>,
}

impl Tree {
    pub fn get(&self, key: Key, reader: &mut Reader, waiter: Waiter) -> Result<Option<Value>, Miss> {
        let mut found = self.changes.get(&key).or_else(|| self.frozen.get(&key)).copied();
        for run in &self.runs {
            if found.is_some() {
                break;
            }
            found = run.get(key, reader, waiter)?;
        }
        Ok(found.filter(|value| *value != DELETED))
    }

    pub fn set(&mut self, key: Key, value: Value) {
        self.changes.insert(key, value);
    }

    /// The first live rows of `from..to`. There may be none although `next` is still below `to`.
    pub fn scan(&self, from: Key, to: Key, reader: &mut Reader, waiter: Waiter) -> Result<Slice, Miss> {
        let mut slice = scan(&[&self.changes, &self.frozen], &self.runs, from, to, reader, waiter)?;
        slice.rows.retain(|(_, value)| *value != DELETED);
        Ok(slice)
    }

    pub fn new_run_id(&mut self) -> u64 {
        self.next_run += 1;
        self.next_run
    }

    pub fn segment_count(&self) -> usize {
        self.runs.iter().map(|run| run.segments.len() + run.mirrors.len()).sum()
    }
}

/// Merges the sources, newest first, as far as one leaf of each run reaches.
pub(crate) fn scan(
    tables: &[&BTreeMap<Key, Value>],
    runs: &[Run],
    from: Key,
    to: Key,
    reader: &mut Reader,
    waiter: Waiter,
) -> Result<Slice, Miss> {
    // All of the reads start before the first miss returns.
    let leaves: Vec<_> = runs.iter().map(|run| run.seek(from, true, reader, waiter)).collect();
    let leaves = leaves.into_iter().collect::<Result<Vec<_>, _>>()?;
    let table_ends =
        tables.iter().filter_map(|table| table.range(from..to).nth(SCAN_ROWS)).map(|(key, _)| *key);
    let end = leaves.iter().filter_map(|leaf| leaf.next).chain(table_ends).fold(to, Key::min);

    let (mut rows, mut nexts) = (Vec::new(), Vec::new());
    for table in tables {
        rows = overlay(rows, table.range(from..end).map(|(key, value)| (*key, *value)));
        nexts.extend(table.range(end..).next().map(|(key, _)| *key));
    }
    for leaf in &leaves {
        let (page, last) = (&leaf.page, leaf.page.rank(end));
        rows = overlay(rows, (leaf.row..last).map(|row| (page.key(row), page.value(row))));
        nexts.extend(if last < page.len() { Some(page.key(last)) } else { leaf.next });
    }
    Ok(Slice { rows, next: nexts.into_iter().min() })
}

fn overlay(newer: Vec<Row>, older: impl Iterator<Item = Row>) -> Vec<Row> {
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
