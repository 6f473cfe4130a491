//! Reads one run's rows in order.
//!
//! It walks down from the root, since a run also holds pages that nothing points to. A parent's leaves lie next to
//! each other, so one request reads many, while the ones before are still in use.

use std::collections::VecDeque;
use std::task::Poll;

use orlop_store::StoreError;
use orlop_types::{DriveAddress, PAGE, is_intact};

use crate::manifest::{Run, SavedKey};
use crate::page::{Key, Page, Row};

const PAGES_IN_A_READ: usize = 64;
/// A page is tried along with its neighbours on each copy, and then alone on each, since a bad sector fails a whole
/// request.
const TRIES: u8 = 4;

/// A page that is yet to be read.
#[derive(Clone, Copy)]
struct Pointer {
    number: u32,
    sum: u64,
    parent_level: u8,
}

pub(crate) struct RunReader {
    run: Run,
    /// The next one last.
    unread: Vec<Pointer>,
    is_reading: bool,
    /// It keeps to the copy that last worked.
    from_mirror: bool,
    /// Of the next page.
    failures: u8,
    leaves: VecDeque<Page>,
    /// The next row of the first leaf.
    row: usize,
    from: Key,
}

impl RunReader {
    pub fn new(run: Run) -> Self {
        let root = Pointer { number: run.pages.wrapping_sub(1), sum: run.root_sum, parent_level: u8::MAX };
        let SavedKey { table, within, branch } = run.from;
        RunReader {
            run,
            unread: vec![root],
            is_reading: false,
            from_mirror: false,
            failures: 0,
            leaves: VecDeque::new(),
            row: 0,
            from: [table, within, branch],
        }
    }

    /// `None` at the run's end. Deleted rows are among them.
    pub fn next_row(&mut self) -> Poll<Option<Row>> {
        while let Some(leaf) = self.leaves.front() {
            let row = leaf.row(self.row);
            self.row += 1;
            if self.row == leaf.rows() {
                self.leaves.pop_front();
                self.row = 0;
            }
            if row.0 >= self.from {
                return Poll::Ready(Some(row));
            }
        }
        if self.unread.is_empty() { Poll::Ready(None) } else { Poll::Pending }
    }

    /// The start and the length of a read, if one is due.
    pub fn next_read(&mut self) -> Result<Option<(DriveAddress, usize)>, StoreError> {
        let is_due = !self.is_reading && self.leaves.len() <= PAGES_IN_A_READ;
        let Some(&Pointer { number: first, .. }) = self.unread.last().filter(|_| is_due) else {
            return Ok(None);
        };
        let at = self.run.address(first, self.from_mirror).filter(|_| self.failures < TRIES);
        let at = at.ok_or(StoreError::DamagedMetadata)?;
        let in_segment = (self.run.pages_per_segment - first % self.run.pages_per_segment) as usize;
        let most = if self.failures < TRIES / 2 { PAGES_IN_A_READ.min(in_segment) } else { 1 };
        let next = self.unread.iter().rev().take(most).zip(u64::from(first)..);
        let pages = next.take_while(|(page, number)| u64::from(page.number) == *number).count();
        self.is_reading = true;
        Ok(Some((at, pages * PAGE)))
    }

    /// Takes the bytes of the last read, or `None` if it failed.
    pub fn feed(&mut self, bytes: Option<&[u8]>) {
        self.is_reading = false;
        let Some(bytes) = bytes else { return self.fail() };
        for bytes in bytes.as_chunks().0 {
            let Pointer { sum, parent_level, .. } = *self.unread.last().expect("it was asked for");
            let page =
                Page::parse(bytes).filter(|page| is_intact(0, bytes, sum) && page.level() < parent_level);
            let Some(page) = page else { return self.fail() };
            self.unread.pop();
            self.failures = 0;
            if page.level() > 0 {
                // Its children come before the rest of this read.
                return self.descend(&page);
            }
            self.leaves.push_back(page);
        }
    }

    fn fail(&mut self) {
        self.failures += 1;
        self.from_mirror = !self.from_mirror;
    }

    /// Leaves out the children that end before the first row that counts, whose segments may have been reused.
    fn descend(&mut self, parent: &Page) {
        for (first, [number, sum, _]) in (0..parent.rows()).rev().map(|row| parent.row(row)) {
            self.unread.push(Pointer { number: number as u32, sum, parent_level: parent.level() });
            if first <= self.from {
                break;
            }
        }
    }
}
