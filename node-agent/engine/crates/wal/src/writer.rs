//! Gathers entries into batches, and tracks which batches are durable.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use orlop_types::{DriveIo, Owner, ShardId};

use crate::batch::{Entry, HEADER_BYTES, Header, RECORD_OFFSET};
use crate::layout::{Layout, Ring};
use crate::position::{Cursor, LogPosition};

pub(crate) const MAX_IN_FLIGHT: usize = 4;

struct Batch {
    header: Header,
    entries: Vec<Entry>,
    /// This is the last batch in its ring.
    moves: bool,
    /// Where the next batch starts, once this one is sealed.
    end: Option<Cursor>,
}

/// A drive write that is under way, or that has ended before an earlier one.
struct Flight {
    end: Cursor,
    done: bool,
}

pub struct Log {
    layout: Layout,
    /// Takes appends, until a drive write is free for it.
    open: Batch,
    /// Full batches that wait for a drive write, or for room in the ring.
    sealed: VecDeque<Batch>,
    in_flight: VecDeque<Flight>,
    /// How many batches have become durable. It numbers the drive writes.
    finished: u64,
    durable: Cursor,
    released: u64,
    /// Nothing waits for a commit mark, so these are written only with the next entry or tick.
    marks: BTreeMap<ShardId, u64>,
}

impl Batch {
    fn new(start: Cursor, boot: u64) -> Self {
        let header = Header { start, boot, durable: 0, len: HEADER_BYTES };
        Batch { header, entries: Vec::new(), moves: false, end: None }
    }

    fn end(&self, layout: &Layout) -> Cursor {
        let Header { start, boot, .. } = self.header;
        self.end.unwrap_or_else(|| Cursor {
            position: layout.next_start(start.position + self.header.padded_len()),
            boot,
        })
    }
}

impl Log {
    /// `released` and `end` are where replay started and ended. `boot` is new for each run.
    pub fn new(layout: Layout, released: u64, end: Cursor, boot: u64) -> Self {
        assert!(released <= end.position, "a replay does not end before its start");
        Log {
            layout,
            open: Batch::new(end, boot),
            sealed: VecDeque::new(),
            in_flight: VecDeque::new(),
            finished: 0,
            durable: end,
            released,
            marks: BTreeMap::new(),
        }
    }

    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    /// Every entry before this is on the drive.
    pub fn durable(&self) -> Cursor {
        self.durable
    }

    /// Entries so far are at or before this, and later ones are after it.
    pub fn head(&self) -> u64 {
        self.open.header.start.position + self.open.header.len as u64
    }

    pub fn released(&self) -> u64 {
        self.released
    }

    /// Lets the ring reuse what is before `position`, which a durable checkpoint now covers.
    pub fn release(&mut self, position: u64) {
        assert!(
            (self.released..=self.durable.position).contains(&position),
            "only durable batches are released, in order"
        );
        self.released = position;
    }

    pub fn mark_committed(&mut self, shard: ShardId, seq: u64) {
        self.marks.insert(shard, seq);
    }

    /// Their batch also records that the earlier ones were durable, so a replay can tell if those get damaged.
    pub fn write_marks(&mut self) {
        while let Some((shard, seq)) = self.marks.pop_first() {
            self.push(Entry::Commit { shard, seq });
        }
    }

    pub fn append(&mut self, entry: Entry) -> LogPosition {
        self.write_marks();
        self.push(entry)
    }

    fn push(&mut self, entry: Entry) -> LogPosition {
        assert!(HEADER_BYTES + entry.len() <= self.layout.max_batch(), "an entry fits in one batch");
        if self.open.header.len + entry.len() > self.layout.max_batch() {
            self.seal();
        }
        let at = LogPosition { batch: self.open.header.start, position: self.head() + RECORD_OFFSET as u64 };
        self.open.header.len += entry.len();
        self.open.entries.push(entry);
        at
    }

    fn seal(&mut self) {
        let end = self.open.end(&self.layout);
        let next = Batch::new(end, self.open.header.boot);
        self.sealed.push_back(Batch { end: Some(end), ..std::mem::replace(&mut self.open, next) });
    }

    /// Gives the log a ring to move to.
    pub fn offer(&mut self, ring: Ring) {
        self.layout.set_next_ring(ring);
    }

    /// Ends the old ring. A durable checkpoint must list the next ring first, so that a replay finds it.
    pub fn move_on(&mut self) {
        if self.open.header.len == self.layout.max_batch() {
            self.seal();
        }
        (self.open.moves, self.open.header.len) = (true, self.open.header.len + 1);
        self.layout.move_at(self.open.header.start.position + self.open.header.padded_len());
        self.seal();
    }

    /// Forgets the old ring if a replay from `position` would not need it, and returns its drives.
    pub fn leave_behind(&mut self, position: u64) -> Option<Vec<usize>> {
        let old = self.layout.take_old_ring(position)?;
        Some(old.extents.iter().map(|at| at.drive()).collect())
    }

    /// Whether [`Log::poll`] has a drive write.
    pub fn is_ready(&self) -> bool {
        let next = self.sealed.front().unwrap_or(&self.open);
        let end = next.end(&self.layout);
        let fits = end.position <= self.released + self.layout.ring_of(next.header.start.position).bytes();
        (!next.entries.is_empty() || next.moves) && fits && self.in_flight.len() < MAX_IN_FLIGHT
    }

    /// The next drive write. It carries everything that is waiting.
    pub fn poll(&mut self) -> Option<DriveIo> {
        if !self.is_ready() {
            return None;
        }
        if self.sealed.is_empty() {
            self.seal();
        }
        let batch = self.sealed.pop_front()?;
        let (end, Batch { header, entries, moves, .. }) = (batch.end(&self.layout), batch);
        assert!(
            header.padded_len() <= self.layout.left_in_extent(header.start.position),
            "a batch lies within one extent"
        );
        debug_assert_eq!(
            header.start,
            self.in_flight.back().map_or(self.durable, |flight| flight.end),
            "batches leave no gap"
        );
        let buf =
            Header { durable: self.durable.position, ..header }.encode(&entries, moves, self.layout.salt());
        let tag = Owner::Log.tag(self.finished + self.in_flight.len() as u64);
        self.in_flight.push_back(Flight { end, done: false });
        Some(DriveIo::write(tag, self.layout.address(header.start.position), Arc::new(buf), true))
    }

    /// Takes the end of a drive write. They may end in any order.
    pub fn written(&mut self, tag: u64) {
        let flight = &mut self.in_flight[(tag - Owner::Log.tag(self.finished)) as usize];
        assert!(!std::mem::replace(&mut flight.done, true), "a drive write ends once");
        while let Some(flight) = self.in_flight.pop_front_if(|flight| flight.done) {
            assert!(flight.end.position > self.durable.position, "the durable position only rises");
            self.durable = flight.end;
            self.finished += 1;
        }
    }
}
