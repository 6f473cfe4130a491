//! Reads the log back after a restart.
//!
//! | At the next position | Further on | Verdict |
//! |---|---|---|
//! | An intact batch that names the previous one's boot | | Replay it |
//! | Anything else | No batch that knew this position to be durable | A torn tail: the log ends here |
//! | Anything else | Such a batch | Damage: acknowledged records are gone |
//!
//! The broken batch may have been its ring's last, so "further on" covers the next ring too.

use orlop_types::{DriveIo, Malformed, Owner, PAGE};

use crate::batch::{Entry, HEADER_BYTES, Header, MOVE, RECORD_OFFSET};
use crate::layout::Layout;
use crate::position::{Cursor, LogPosition};
use crate::writer::MAX_IN_FLIGHT;

/// How far past the end to look for signs of damage, in batches of the largest size.
const SEARCH_BATCHES: u64 = 4 * MAX_IN_FLIGHT as u64;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ReplayError {
    #[error("the write log is damaged at position {0}, before writes that were acknowledged")]
    Damaged(u64),
    #[error("the write log holds a {0}")]
    Malformed(#[from] Malformed),
}

pub struct Replay {
    layout: Layout,
    end: Cursor,
    /// Set once the chain of batches has ended: the next position to search.
    search: Option<u64>,
    /// The search has gone on into the next ring, although no batch said that the log had moved there.
    searches_ahead: bool,
}

impl Replay {
    pub fn new(layout: Layout, start: Cursor) -> Self {
        Replay { layout, end: start, search: None, searches_ahead: false }
    }

    /// Returns the layout as the last run left it, and the end of the log.
    pub fn finish(mut self) -> (Layout, Cursor) {
        if self.searches_ahead {
            self.layout.undo_move();
        }
        (self.layout, self.end)
    }

    fn next(&self) -> u64 {
        self.search.unwrap_or(self.end.position)
    }

    /// The next read, or `None` when the replay is over.
    pub fn next_read(&self) -> Option<DriveIo> {
        let (at, batch) = (self.next(), self.layout.max_batch() as u64);
        let len = self.layout.left_in_extent(at).min(4 * batch);
        (at < self.limit()).then(|| DriveIo::read(Owner::Log.tag(0), self.layout.address(at), len as usize))
    }

    fn limit(&self) -> u64 {
        self.end.position + self.layout.bytes().min(SEARCH_BATCHES * self.layout.max_batch() as u64)
    }

    /// Takes the bytes of the last read, and appends their entries to `found`.
    pub fn feed(&mut self, bytes: &[u8], found: &mut Vec<(Entry, LogPosition)>) -> Result<(), ReplayError> {
        let base = self.next();
        if !base.is_multiple_of(PAGE as u64) || bytes.len() < self.layout.max_batch() {
            return Err(ReplayError::Damaged(base));
        }
        let had_moved = self.layout.has_moved();
        // Stop at a move to the next ring, or where a batch might run past what was read.
        while self.layout.has_moved() == had_moved
            && let Some(rest) = bytes
                .get((self.next() - base) as usize..)
                .filter(|rest| rest.len() >= self.layout.max_batch())
        {
            match self.search {
                None => self.follow(rest, found)?,
                Some(at) => self.look_for_damage(at, rest)?,
            }
        }
        if self.layout.is_to_move() && self.next() >= self.limit() {
            self.layout.move_at(self.end.position);
            self.searches_ahead = true;
            self.search = Some(self.layout.next_start(self.end.position));
        }
        Ok(())
    }

    fn follow(&mut self, bytes: &[u8], found: &mut Vec<(Entry, LogPosition)>) -> Result<(), ReplayError> {
        let batch = self.end;
        let header = Header::decode(bytes, self.layout.salt(), |position| position == batch.position);
        let Some(header) = header.filter(|header| header.start == batch) else {
            self.search = Some(batch.position);
            return Ok(());
        };
        let mut input = &bytes[HEADER_BYTES..header.len];
        let end = batch.position + header.padded_len();
        while !input.is_empty() {
            if input == [MOVE] && self.layout.is_to_move() {
                self.layout.move_at(end);
                break;
            }
            let position = batch.position + (header.len - input.len() + RECORD_OFFSET) as u64;
            found.push((Entry::take(&mut input)?, LogPosition { batch, position }));
        }
        self.end = Cursor { position: self.layout.next_start(end), boot: header.boot };
        Ok(())
    }

    fn look_for_damage(&mut self, at: u64, bytes: &[u8]) -> Result<(), ReplayError> {
        let ring = self.layout.bytes();
        let header = Header::decode(bytes, self.layout.salt(), |position| position % ring == at % ring);
        if header.is_some_and(|header| header.durable > self.end.position) {
            return Err(ReplayError::Damaged(self.end.position));
        }
        self.search = Some(self.layout.next_start(at + PAGE as u64));
        Ok(())
    }
}
