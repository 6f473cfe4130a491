use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use orlop_types::{DriveIo, Owner, ShardId};

use crate::batch::{Entry, HEADER_BYTES, Header, RECORD_OFFSET};
use crate::{Cursor, Layout, LogPosition, Ring};

pub(crate) const MAX_IN_FLIGHT: usize = 4;

struct Batch {
    header: Header,
    entries: Vec<Entry>,
    /// It is its ring's last.
    moves: bool,
    /// Where the next batch starts, once this one is sealed.
    end: Option<Cursor>,
}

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
    finished: u64,
    durable: Cursor,
    released: u64,
    /// Commit marks ride with the next entry or tick, since nothing waits for them.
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
        assert!((self.released..=self.durable.position).contains(&position));
        self.released = position;
    }

    pub fn mark_committed(&mut self, shard: ShardId, seq: u64) {
        self.marks.insert(shard, seq);
    }

    /// A later batch also shows that the one before it was whole, should that be damaged afterwards.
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
        assert!(HEADER_BYTES + entry.len() <= self.layout.max_batch);
        if self.open.header.len + entry.len() > self.layout.max_batch {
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
        assert!(self.layout.next.replace(ring).is_none());
    }

    /// Ends the old ring. A replay must be sure to know of the next one by now.
    pub fn move_on(&mut self) {
        assert!(self.layout.is_to_move());
        if self.open.header.len == self.layout.max_batch {
            self.seal();
        }
        (self.open.moves, self.open.header.len) = (true, self.open.header.len + 1);
        self.layout.moved_at = Some(self.open.header.start.position + self.open.header.padded_len());
        self.seal();
    }

    /// Forgets the old ring if a replay from `position` would not need it, and returns its drives.
    pub fn leave_behind(&mut self, position: u64) -> Option<Vec<usize>> {
        self.layout.moved_at.take_if(|at| *at <= position)?;
        let old = std::mem::replace(&mut self.layout.ring, self.layout.next.take()?);
        Some(old.extents.iter().map(|at| at.drive()).collect())
    }

    /// The next drive write. It carries everything that is waiting.
    pub fn poll(&mut self) -> Option<DriveIo> {
        let next = self.sealed.front().unwrap_or(&self.open);
        let end = next.end(&self.layout);
        let fits = end.position <= self.released + self.layout.ring_of(next.header.start.position).bytes();
        if (next.entries.is_empty() && !next.moves) || !fits || self.in_flight.len() == MAX_IN_FLIGHT {
            return None;
        }
        if self.sealed.is_empty() {
            self.seal();
        }
        let Batch { header, entries, moves, .. } = self.sealed.pop_front()?;
        let buf =
            Header { durable: self.durable.position, ..header }.encode(&entries, moves, self.layout.salt);
        let tag = Owner::Log.tag(self.finished + self.in_flight.len() as u64);
        self.in_flight.push_back(Flight { end, done: false });
        Some(DriveIo::write(tag, self.layout.address(header.start.position), Arc::new(buf), true))
    }

    pub fn written(&mut self, tag: u64) {
        self.in_flight[(tag - Owner::Log.tag(self.finished)) as usize].done = true;
        while let Some(flight) = self.in_flight.pop_front_if(|flight| flight.done) {
            self.durable = flight.end;
            self.finished += 1;
        }
    }
}
