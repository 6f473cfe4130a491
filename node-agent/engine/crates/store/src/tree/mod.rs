//! All of the store's tables, as one sorted tree of two levels: a directory in RAM, and leaves on the drives.
//!
//! - A row is its leaf's, with its delta applied. So a look-up takes at most one drive read.
//! - A change makes a delta and a journal entry, and reads nothing.
//! - A *fold* writes a leaf anew with its deltas in it. Nothing else writes a leaf, and no job merges all of them.

mod delta;
pub(crate) mod directory;
mod entry;
pub(crate) mod journal;
pub(crate) mod leaves;
pub(crate) mod node;
mod nodes;
pub(crate) mod replay;
mod split;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::ops::Range;
use std::rc::Rc;

use orlop_types::{Miss, STRIPE_BLOCKS, Waiter};

use crate::error::StoreError;
use crate::page::{self, DELETED, Key, Page, Row, Value};
use crate::pool::Pool;
use crate::pool::segments::{Copies, Segments, State};
use crate::rows::generation;
use delta::{Change, Delta, apply};
use directory::Directory;
use entry::Entry;
use journal::Journal;
use leaves::Leaves;
use node::{Leaf, Pointer};
use replay::Replay;
use split::split;

/// A leaf is due for a fold when it has this many bytes of deltas for each row that it may have, since look-ups go
/// through them one by one.
const DUE_BYTES_IN_A_ROW: usize = 8;
/// Changes wait while a leaf has this many times as much.
const OVERDUE: usize = 4;
/// About the least for a delta that deletes a row.
const DELETE_BYTES: usize = 5;
/// In leaves.
const READ_AHEAD: usize = 8;

/// What a manifest has of the tree.
#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct Saved {
    #[prost(message, required, tag = "1")]
    pub journal: journal::Saved,
    #[prost(message, repeated, tag = "2")]
    pub leaf_segments: Vec<Copies>,
}

/// Some rows in order.
pub(crate) struct Slice {
    pub rows: Vec<Row>,
    /// No row lies between these and `next`. It is `None` at the end of the tree.
    pub next: Option<Key>,
}

pub(crate) struct Tree {
    directory: Directory,
    leaves: Leaves,
    journal: Journal,
    /// The most that a leaf has.
    leaf_rows: usize,
    /// The starts of leaves that should be folded, however much RAM is left.
    due: BTreeSet<Key>,
    overdue: BTreeSet<Key>,
    /// Since it was last saved.
    has_changed: bool,
}

impl Tree {
    pub fn empty(segments: &Segments) -> Self {
        let directory = Directory::default();
        Tree::new(Journal::new(&directory), directory, Leaves::default(), segments)
    }

    fn new(journal: Journal, directory: Directory, leaves: Leaves, segments: &Segments) -> Self {
        // Several of the largest pages fit in any segment.
        let leaf_rows = (STRIPE_BLOCKS as usize).min(segments.size() / 1024);
        let (due, overdue, has_changed) = Default::default();
        Tree { directory, leaves, journal, leaf_rows, due, overdue, has_changed }
    }

    /// Also tells `segments` which are the tree's. Returns `None` if the parts do not fit together.
    pub fn load(saved: Saved, replay: Replay, segments: &mut Segments) -> Option<Self> {
        let (directory, codec) = replay.finish().ok()?;
        let mut journal_segments: Vec<Copies> = saved
            .journal
            .extents
            .iter()
            .map(|extent| extent.copies.map(|at| segments.start_of(at)))
            .collect();
        journal_segments.dedup();
        let mut all = journal_segments.iter().chain(&saved.leaf_segments).flat_map(|copies| copies.iter());
        all.all(|at| segments.load(at, State::Metadata, 0)).then_some(())?;
        let (mut leaves, mut from) = (Leaves::new(&saved.leaf_segments), Key::MIN);
        while from < Key::MAX {
            let (group, end) = directory.group(from);
            group
                .filter(|leaf| leaf.pointer.rows > 0)
                .all(|leaf| leaves.load(leaf.pointer, segments.size()))
                .then_some(())?;
            from = end;
        }
        leaves.finish_loading(segments);
        Some(Tree::new(
            Journal::resume(saved.journal, journal_segments.len(), codec),
            directory,
            leaves,
            segments,
        ))
    }

    /// Gives all of it to the writer.
    pub fn save(&mut self, pool: &mut Pool) -> Result<Saved, StoreError> {
        self.leaves.flush(pool);
        self.has_changed = false;
        Ok(Saved { journal: self.journal.save(pool)?, leaf_segments: self.leaves.saved() })
    }

    pub fn directory(&self) -> &Directory {
        &self.directory
    }

    pub fn leaves(&self) -> &Leaves {
        &self.leaves
    }

    pub fn leaves_mut(&mut self) -> &mut Leaves {
        &mut self.leaves
    }

    pub fn journal(&self) -> &Journal {
        &self.journal
    }

    pub fn renew_journal(&mut self) {
        self.journal.renew();
    }

    /// Returns whether there was a chunk to write.
    pub fn write_journal(&mut self, pool: &mut Pool) -> Result<bool, StoreError> {
        self.journal.write_chunk(pool)
    }

    /// See [`Journal::add_images`].
    pub fn advance_lap(&mut self, hurry: bool, pool: &mut Pool) -> Result<bool, StoreError> {
        self.journal.add_images(&self.directory, hurry, pool)
    }

    pub fn has_changed(&self) -> bool {
        self.has_changed
    }

    pub fn leaf_rows(&self) -> usize {
        self.leaf_rows
    }

    /// The bytes of deltas at which a leaf is due.
    pub fn due_bytes(&self) -> usize {
        self.leaf_rows * DUE_BYTES_IN_A_ROW
    }

    /// The starts of the leaves that are due, the most urgent first.
    pub fn due(&self) -> impl Iterator<Item = Key> {
        self.overdue.iter().chain(self.due.difference(&self.overdue)).copied()
    }

    pub fn has_overdue_leaves(&self) -> bool {
        !self.overdue.is_empty()
    }

    // Reading.

    fn page(&self, pointer: Pointer, pool: &mut Pool, waiter: Waiter) -> Result<Option<Rc<Page>>, Miss> {
        let id = (pointer.at, pointer.sum);
        if pointer.rows == 0 {
            return Ok(None);
        } else if let Some(page) = pool.reader.pages().get(id) {
            return Ok(Some(page));
        }
        match self.leaves.unwritten(pointer, pool).and_then(Page::parse) {
            Some(page) => Ok(Some(pool.reader.pages().insert(id, page))),
            None => pool.reader.fetch_page(id, self.leaves.copies(pointer.at), pointer.len, waiter).map(Some),
        }
    }

    /// Brings into the CPU's cache what it takes to change these rows, and to look up those that come with true.
    /// Each step is taken for all of them before the next, so that their cache misses overlap.
    pub fn anticipate(&self, keys: &[(Key, bool)], pool: &mut Pool) {
        // A job whose pages are missing gets no further than this in a step, and then asks again.
        let keys = &keys[..keys.len().min(pool.reader.max_ahead())];
        let pointers = self.directory.anticipate(keys.iter().map(|(key, _)| *key));
        let wanted: Vec<_> = pointers.zip(keys).filter(|(_, (_, is_read))| *is_read).collect();
        let cache = &*pool.reader.pages();
        let pages = wanted.iter().filter_map(|(at, (key, _))| Some((cache.peek((at.at, at.sum))?, *key)));
        let pages: Vec<_> = pages.inspect(|(page, _)| page.anticipate_header()).collect();
        pages.into_iter().for_each(|(page, key)| page.anticipate(key));
    }

    pub fn get(&self, key: Key, pool: &mut Pool, waiter: Waiter) -> Result<Option<Value>, Miss> {
        let (pointer, change) = self.directory.get(key);
        let page = if change.contains(&None) { self.page(pointer, pool, waiter)? } else { None };
        let value = apply(key, page.map_or(DELETED, |page| page.get(key)), change);
        Ok(Some(value).filter(|value| *value != DELETED))
    }

    /// The rows of `keys` that are in the leaf of the first. There may be none although `next` is still in the range.
    pub fn rows(&self, keys: Range<Key>, pool: &mut Pool, waiter: Waiter) -> Result<Slice, Miss> {
        let (leaf, end) = (self.directory.leaf_from(keys.start), self.directory.end(keys.start));
        let page = self.page(leaf.pointer, pool, waiter)?;
        let (empty, stop) = (Page::default(), keys.end.min(end));
        let page = page.as_deref().unwrap_or(&empty);
        let (mut from, mut next) = (page.rank(keys.start), end);
        let to = page.rank(stop).max(from);
        let mut rows = Vec::with_capacity(to - from);
        for delta in Delta::all(leaf.deltas) {
            let key = delta.key(leaf.start);
            if key >= stop {
                next = next.min(key);
                break;
            }
            let at = page.rank(key).clamp(from, to);
            page.read(from..at, &mut rows);
            let is_stored = at < to && page.key(at) == key;
            let value = apply(key, if is_stored { page.value(at) } else { DELETED }, delta.change());
            rows.extend((value != DELETED).then_some((key, value)));
            from = at + usize::from(is_stored);
        }
        page.read(from..to, &mut rows);
        if to < page.len() {
            next = next.min(page.key(to));
        }
        // A checksum does not prove that a page's writer was sound.
        let is_sound = |row: &Row| (keys.start..stop).contains(&row.0);
        if next >= stop
            && rows.first().into_iter().chain(rows.last()).all(is_sound)
            && rows.is_sorted_by(|one, other| one.0 < other.0)
        {
            Ok(Slice { rows, next: Some(next).filter(|&key| key < Key::MAX) })
        } else {
            Err(Miss::Damaged)
        }
    }

    /// The same, for a job that goes through the keys in order. A miss also fetches the leaves after this one.
    pub fn scan(&self, keys: Range<Key>, pool: &mut Pool, waiter: Waiter) -> Result<Slice, Miss> {
        let mut at = keys.start;
        self.rows(keys, pool, waiter).inspect_err(|_| {
            for _ in 0..READ_AHEAD.min(pool.reader.max_ahead()) {
                at = self.directory.end(at);
                _ = self.page(self.directory.leaf(at).pointer, pool, Waiter::Nobody);
            }
        })
    }

    /// The first key from `from` on with a map row of this generation or a later one, and true. Or else how far it has
    /// come, and false. It reads only a leaf that may have such a row, and a miss also fetches the next of those.
    pub fn find_generation(
        &self,
        first: u32,
        from: Key,
        pool: &mut Pool,
        waiter: Waiter,
    ) -> Result<(Key, bool), Miss> {
        let (mut at, may_have) = self.directory.find_generation(first, from);
        if !may_have {
            return Ok((at, false));
        }
        let Slice { rows, next } = self.rows(at..Key::MAX, pool, waiter).inspect_err(|_| {
            for _ in 0..READ_AHEAD.min(pool.reader.max_ahead()) {
                let (next, true) = self.directory.find_generation(first, self.directory.end(at)) else {
                    break;
                };
                _ = self.page(self.directory.leaf(next).pointer, pool, Waiter::Nobody);
                at = next;
            }
        })?;
        let found = rows.into_iter().find(|row| generation(row.0) >= first);
        Ok(found.map_or((next.unwrap_or(Key::MAX), false), |row| (row.0, true)))
    }

    /// All rows of a short range.
    pub fn all(&self, keys: Range<Key>, pool: &mut Pool, waiter: Waiter) -> Result<Vec<Row>, Miss> {
        let Slice { mut rows, mut next } = self.rows(keys.clone(), pool, waiter)?;
        while let Some(from) = next.filter(|&next| next < keys.end) {
            let slice = self.rows(from..keys.end, pool, waiter)?;
            rows.extend(slice.rows);
            next = slice.next;
        }
        Ok(rows)
    }

    // Writing.

    pub fn set(&mut self, key: Key, value: Value) {
        self.change(key, value.map(Some));
    }

    /// Adds to a row of the table of sums. One that does not exist counts as 0.
    pub fn add(&mut self, key: Key, more: u64) {
        self.change(key, [Some(more), None, None, None]);
    }

    /// Unless all words are given, the row must exist.
    pub fn change(&mut self, key: Key, change: Change) {
        let due_bytes = self.due_bytes();
        self.journal.append(Entry::Change(key, change));
        self.has_changed = true;
        let Leaf { start, pointer, deltas, .. } = self.directory.change(key, change);
        // A page whose rows are mostly deleted would keep its room.
        let half = usize::from(pointer.rows) / 2;
        let may_be_empty = change == DELETED.map(Some)
            && deltas.len() >= half * DELETE_BYTES
            && !self.due.contains(&start)
            && Delta::all(deltas).filter(|delta| delta.deletes()).count() >= half;
        if deltas.len() >= due_bytes || may_be_empty {
            self.due.insert(start);
        }
        if deltas.len() >= OVERDUE * due_bytes {
            self.overdue.insert(start);
        }
    }

    /// Folds the leaf that has this key, with any small neighbour. It is busy if it needs a segment but `may_open` none.
    pub fn fold(&mut self, key: Key, may_open: bool, pool: &mut Pool, waiter: Waiter) -> Result<(), Miss> {
        let mut keys = self.directory.leaf(key).start..self.directory.end(key);
        let mut rows = self.all(keys.clone(), pool, waiter)?;
        let is_small =
            |leaf: &Leaf, rows: &[Row]| usize::from(leaf.pointer.rows) + rows.len() <= self.leaf_rows / 2;
        match self.directory.before(keys.start) {
            Some(before) if rows.is_empty() => {
                let (Leaf { start, pointer, generation, .. }, deltas) = (before, before.deltas.to_vec());
                self.forget(keys.clone(), pool);
                self.put(Leaf { start, pointer, generation, deltas: &deltas }, keys.end);
                return Ok(());
            }
            Some(before) if is_small(&before, &rows) => {
                rows.splice(0..0, self.all(before.start..keys.start, pool, waiter)?);
                keys.start = before.start;
            }
            _ if keys.end < Key::MAX && is_small(&self.directory.leaf(keys.end), &rows) => {
                let after = keys.end..self.directory.end(keys.end);
                keys.end = after.end;
                rows.extend(self.all(after, pool, waiter)?);
            }
            _ => {}
        }
        let leaves = split(keys.start, &rows, self.leaf_rows);
        self.write(&leaves, keys.end, may_open, pool)
    }

    /// For filling an empty range with rows in order. It writes whole leaves from `start` on and takes their rows out,
    /// or all of them once it is given the range's `end`. Returns where the next leaf starts.
    pub fn append(
        &mut self,
        start: Key,
        rows: &mut Vec<Row>,
        end: Option<Key>,
        pool: &mut Pool,
    ) -> Result<Key, Miss> {
        let mut leaves = split(start, rows, self.leaf_rows);
        let (end, left) = match end {
            Some(end) => (end, 0),
            None => leaves.pop().map_or((start, 0), |(next, left)| (next, left.len())),
        };
        if !leaves.is_empty() {
            self.write(&leaves, end, true, pool)?;
        }
        rows.drain(..rows.len() - left);
        Ok(end)
    }

    /// Puts new leaves, each with its start and rows, in the place of those that start from the first up to `end`.
    fn write(
        &mut self,
        leaves: &[(Key, &[Row])],
        end: Key,
        may_open: bool,
        pool: &mut Pool,
    ) -> Result<(), Miss> {
        let pages: Vec<_> =
            leaves.iter().map(|(_, rows)| (!rows.is_empty()).then(|| page::build(rows))).collect();
        let bytes = pages.iter().flatten().map(Vec::len).sum();
        let can_open = may_open && pool.segments.free_count() >= pool.segments.mirrors();
        if !can_open && !self.leaves.has_room(bytes, &pool.segments) {
            return Err(Miss::Busy);
        }
        self.forget(leaves[0].0..end, pool);
        for (n, (&(start, rows), bytes)) in leaves.iter().zip(pages).enumerate() {
            let pointer = bytes.map_or(Pointer::NONE, |bytes| {
                let pointer =
                    self.leaves.append(&bytes, rows.len(), pool).expect("one segment takes them all");
                pool.reader
                    .pages()
                    .insert((pointer.at, pointer.sum), Page::parse(&bytes).expect("it was just built"));
                pointer
            });
            let generation = rows.iter().map(|row| generation(row.0)).max().unwrap_or(0);
            self.put(
                Leaf { start, pointer, generation, deltas: &[] },
                leaves.get(n + 1).map_or(end, |next| next.0),
            );
        }
        Ok(())
    }

    /// Frees the pages of the leaves that start in this range.
    fn forget(&mut self, keys: Range<Key>, pool: &mut Pool) {
        let mut at = keys.start;
        while at < keys.end {
            let Leaf { start, pointer, .. } = self.directory.leaf(at);
            if start == at && pointer.rows > 0 {
                pool.reader.pages().forget((pointer.at, pointer.sum));
                self.leaves.free(pointer, &mut pool.segments);
            }
            self.due.remove(&at);
            self.overdue.remove(&at);
            at = self.directory.end(at);
        }
    }

    fn put(&mut self, leaf: Leaf, end: Key) {
        self.journal.append(Entry::Leaf(leaf, end));
        self.directory.replace(leaf, end);
        self.has_changed = true;
    }
}
