//! A sorted run: an immutable B+tree, written once in order, in segments of its own.
//!
//! A page follows its children, so no page before a leaf is needed to find that leaf or a later one.

use std::rc::Rc;
use std::sync::Arc;

use orlop_types::{DriveAddress, IoBuf, Miss, PAGE, Waiter, checksum};

use super::filter::Filter;
use crate::page::{Key, Page, PageBuilder, Row, Value};
use crate::pool::Pool;
use crate::pool::packer::CHUNK_BYTES;
use crate::pool::reader::Reader;

const READ_AHEAD: usize = 16;

/// As checkpoints store it.
#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct Run {
    #[prost(uint64, tag = "1")]
    pub id: u64,
    /// An estimate, once its start has been cut off.
    #[prost(uint64, tag = "2")]
    pub rows: u64,
    /// The last one is the root.
    #[prost(uint32, tag = "3")]
    pub pages: u32,
    #[prost(fixed64, tag = "4")]
    pub root_sum: u64,
    #[prost(uint32, tag = "5")]
    pub pages_per_segment: u32,
    #[prost(fixed64, repeated, tag = "6")]
    pub segments: Vec<u64>,
    /// The same pages again, or nothing on a node with one capacity drive.
    #[prost(fixed64, repeated, tag = "7")]
    pub mirrors: Vec<u64>,
    /// Its rows below this do not count: a merge has put them in another run.
    #[prost(message, required, tag = "8")]
    pub from: Key,
    /// How many segments it once had before these.
    #[prost(uint32, tag = "9")]
    pub dropped: u32,
}

/// The rows of one leaf from some key on.
pub(crate) struct Leaf {
    pub page: Rc<Page>,
    pub number: u32,
    pub row: usize,
    /// The first key of the next leaf.
    pub next: Option<Key>,
}

impl Run {
    pub fn addresses(&self) -> impl Iterator<Item = DriveAddress> {
        self.segments.iter().chain(&self.mirrors).copied().map(DriveAddress)
    }

    /// For when it has left the tree.
    pub fn retire(&self, pool: &mut Pool) {
        self.addresses().for_each(|at| pool.segments.give_up(at));
        pool.reader.pages().forget(self.id, self.pages);
    }

    /// Whether its root is in its segments, which have this size.
    pub fn fits(&self, segment_bytes: usize) -> bool {
        self.pages_per_segment as usize == segment_bytes / PAGE
            && self.pages.checked_sub(1).is_some_and(|root| self.address(&self.segments, root).is_some())
    }

    pub fn first_page(&self) -> u32 {
        self.dropped.saturating_mul(self.pages_per_segment)
    }

    /// Not counting mirrors.
    pub fn segments_before(&self, page: u32) -> usize {
        (page / self.pages_per_segment - self.dropped) as usize
    }

    /// Hides the rows below `from`, which is in the page `leaf` or after it. Returns the segments that this frees.
    pub fn cut(&mut self, from: Key, leaf: u32) -> Vec<DriveAddress> {
        let count = self.segments_before(leaf);
        self.rows -= self.rows / self.segments.len() as u64 * count as u64;
        (self.from, self.dropped) = (self.from.max(from), self.dropped + count as u32);
        let mirrors = self.mirrors.drain(..count.min(self.mirrors.len()));
        self.segments.drain(..count).chain(mirrors).map(DriveAddress).collect()
    }

    fn address(&self, segments: &[u64], page: u32) -> Option<DriveAddress> {
        let start =
            segments.get(page.checked_div(self.pages_per_segment)?.checked_sub(self.dropped)? as usize)?;
        Some(DriveAddress(*start).plus((page % self.pages_per_segment) as usize * PAGE))
    }

    pub fn copies_of(&self, page: u32) -> impl Iterator<Item = DriveAddress> {
        [&self.segments, &self.mirrors].into_iter().filter_map(move |segments| self.address(segments, page))
    }

    fn page(&self, page: u32, sum: u64, reader: &mut Reader, waiter: Waiter) -> Result<Rc<Page>, Miss> {
        let places = || (self.address(&self.segments, page), self.address(&self.mirrors, page));
        reader.page(((self.id, page), sum), places, waiter)
    }

    /// The leaf where `key` belongs. With `ahead`, a miss also fetches the leaves after it.
    pub fn seek(&self, key: Key, ahead: bool, reader: &mut Reader, waiter: Waiter) -> Result<Leaf, Miss> {
        let (key, mut number, mut next) = (key.max(self.from), self.pages - 1, None);
        let mut page = self.page(number, self.root_sum, reader, waiter)?;
        while page.level > 0 {
            let rank = page.rank(key);
            let row = if rank < page.len() && page.key(rank) == key { rank } else { rank.saturating_sub(1) };
            if row + 1 < page.len() {
                next = Some(page.key(row + 1));
            }
            let read_ahead = READ_AHEAD.min(reader.max_ahead());
            let mut child = |row, waiter| {
                let [number, sum, _] = page.value(row);
                self.page(number as u32, sum, reader, waiter)
            };
            let found = child(row, waiter);
            if ahead && found.is_err() && page.level == 1 {
                (row + 1..page.len()).take(read_ahead).for_each(|row| drop(child(row, Waiter::Nobody)));
            }
            let (child, level) = (found?, page.level);
            if child.level >= level {
                return Err(Miss::Damaged);
            }
            (number, page) = (page.value(row)[0] as u32, child);
        }
        Ok(Leaf { row: page.rank(key), page, number, next })
    }

    pub fn get(&self, key: Key, reader: &mut Reader, waiter: Waiter) -> Result<Option<Value>, Miss> {
        if key < self.from {
            return Ok(None);
        }
        let Leaf { page, row, .. } = self.seek(key, false, reader, waiter)?;
        Ok((row < page.len() && page.key(row) == key).then(|| page.value(row)))
    }
}

/// The pool had no segment for a run.
#[derive(Debug)]
pub(crate) struct NoSegment;

pub(crate) struct RunBuilder {
    run: Run,
    filter: Option<Filter>,
    /// The page being filled at each level, leaves first.
    levels: Vec<PageBuilder>,
    unwritten: Vec<u8>,
}

impl RunBuilder {
    /// `rows` is at least how many it will get, or `None` for no filter.
    pub fn new(id: u64, rows: Option<u64>, pool: &Pool) -> Self {
        let pages_per_segment = (pool.segments.size() / PAGE) as u32;
        RunBuilder {
            run: Run { id, pages_per_segment, ..Run::default() },
            // Runs grow by multiples, so all filters together stay within a few of these.
            filter: rows.and_then(|rows| Filter::new(rows, pool.reader.page_capacity() * PAGE / 16)),
            levels: Vec::new(),
            unwritten: Vec::new(),
        }
    }

    /// What has been written of it.
    pub fn run(&self) -> &Run {
        &self.run
    }

    pub fn filter(&self) -> Option<&Filter> {
        self.filter.as_ref()
    }

    pub fn push(&mut self, row: &Row, pool: &mut Pool) -> Result<(), NoSegment> {
        self.run.rows += 1;
        if let Some(filter) = &mut self.filter {
            filter.insert(row.0);
        }
        self.push_at(0, row, pool)
    }

    fn push_at(&mut self, level: usize, row: &Row, pool: &mut Pool) -> Result<(), NoSegment> {
        if level == self.levels.len() {
            self.levels.push(PageBuilder::default());
        }
        while !self.levels[level].push(row) {
            let pointer = self.finish_page(level, pool)?;
            self.push_at(level + 1, &pointer, pool)?;
        }
        Ok(())
    }

    /// Returns the row that points to the page.
    fn finish_page(&mut self, level: usize, pool: &mut Pool) -> Result<Row, NoSegment> {
        let number = self.run.pages;
        if number.is_multiple_of(self.run.pages_per_segment) {
            let places = pool.segments.allocate_mirrored().ok_or(NoSegment)?;
            self.run.segments.push(places[0].0);
            self.run.mirrors.extend(places.get(1).map(|at| at.0));
        }
        let (first, _) = self.levels[level].first().expect("every level has a row");
        let start = self.unwritten.len();
        self.unwritten.resize(start + PAGE, 0);
        let bytes = &mut self.unwritten[start..];
        self.levels[level].finish(level as u8, bytes);
        // It will soon be wanted, but not more than a page that is in use.
        if pool.reader.pages().has_room() {
            pool.reader.pages().insert((self.run.id, number), Page::parse(bytes).expect("it was just built"));
        }
        self.run.root_sum = checksum(0, bytes);
        self.run.pages += 1;
        if self.unwritten.len() == CHUNK_BYTES || self.run.pages.is_multiple_of(self.run.pages_per_segment) {
            self.write(pool);
        }
        Ok((first, [number.into(), self.run.root_sum, 0]))
    }

    fn write(&mut self, pool: &mut Pool) {
        if self.unwritten.is_empty() {
            return;
        }
        let first = self.run.pages - (self.unwritten.len() / PAGE) as u32;
        let buf = Arc::new(IoBuf::padded(&self.unwritten));
        self.unwritten.clear();
        self.run.copies_of(first).for_each(|at| pool.writer.write(at, buf.clone(), false));
    }

    /// Makes `run` a whole tree of the rows so far. The pages that this adds are unused once more are written.
    pub fn finish_for_now(&mut self, pool: &mut Pool) -> Result<(), NoSegment> {
        let levels = self.levels.clone();
        self.finish(pool)?;
        self.levels = levels;
        Ok(())
    }

    /// Writes the rest. A run with no rows has no pages.
    pub fn finish(&mut self, pool: &mut Pool) -> Result<(), NoSegment> {
        let mut level = 0;
        while level < self.levels.len() {
            let pointer = self.finish_page(level, pool)?;
            level += 1;
            if level < self.levels.len() {
                self.push_at(level, &pointer, pool)?;
            }
        }
        self.write(pool);
        Ok(())
    }
}
