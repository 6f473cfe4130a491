//! The pool's segments: which are free, and how much of each is live.
//!
//! The last durable checkpoint may point into a segment that has been given up since, so a segment
//! is reused only after a checkpoint that was begun later.

use std::collections::BTreeSet;
use std::sync::Arc;

use orlop_types::{BLOCK, DriveAddress, IoBuf};

use crate::geometry::{DriveGeometry, Geometry};

/// Segments are written in pieces of up to this size.
pub const CHUNK_BYTES: usize = 256 << 10;
/// The most that a full chunk of blocks leaves unused: one block with its header, and the header that ends it.
pub(crate) const CHUNK_WASTE: usize = BLOCK + 40;

/// The addresses of some metadata: on two drives, where the node has two.
#[derive(Clone, Copy, PartialEq, prost::Message)]
pub(crate) struct Copies {
    #[prost(fixed64, tag = "1")]
    first: u64,
    #[prost(fixed64, optional, tag = "2")]
    second: Option<u64>,
}

impl Copies {
    pub fn first(self) -> DriveAddress {
        DriveAddress(self.first)
    }

    pub fn mirror(self) -> Option<DriveAddress> {
        self.second.map(DriveAddress)
    }

    pub fn iter(self) -> impl Iterator<Item = DriveAddress> {
        std::iter::once(self.first()).chain(self.mirror())
    }

    pub fn map(self, change: impl Fn(DriveAddress) -> DriveAddress) -> Copies {
        Copies { first: change(self.first()).0, second: self.mirror().map(|at| change(at).0) }
    }

    pub fn plus(self, bytes: usize) -> Copies {
        self.map(|at| at.plus(bytes))
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum State {
    #[default]
    Free,
    /// Takes more blocks.
    Open,
    Sealed,
    /// The cleaner is emptying it, and gives it up itself.
    Cleaning,
    Metadata,
    GivenUp,
    /// Free, but the drive is being told so.
    Discarding,
    /// Its drive is. It is neither cleaned nor reused.
    Lost,
    /// Empty, and kept so because its drive is draining.
    Withdrawn,
}

/// Blocks that will probably die at the same rate share segments, which are then either full or cheap to clean.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Stream {
    /// What destage brings.
    #[default]
    Fresh,
    /// What the cleaner moves.
    Moved,
    /// What it moves again.
    Cold,
    /// What it moves of blocks that several rows have, and that so outlast an overwrite.
    Shared,
}

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Segment {
    pub state: State,
    /// A restart forgets it.
    pub stream: Stream,
    /// Of block data with its headers.
    pub live: u32,
    /// The epoch that began when it was last freed.
    freed_in: u32,
    /// The clock when it was last taken.
    taken_at: u32,
}

pub(crate) struct Segments {
    geometry: Geometry,
    table: Vec<Vec<Segment>>,
    /// Lowest first, so that sparse files stay small.
    free: Vec<BTreeSet<u32>>,
    free_count: usize,
    live_bytes: u64,
    /// The part of those that is on lost drives.
    lost_bytes: u64,
    /// For each drive, no segment from this number on has been used.
    used_to: Vec<usize>,
    /// Rises whenever segments are freed.
    epoch: u32,
    /// Counts the segments that have been taken. Those from before the start count as one pool's worth old.
    clock: u32,
    /// Some metadata may have too few copies, or both on one drive.
    has_doubtful_mirrors: bool,
    given_up: Vec<DriveAddress>,
    /// Free segments that may hold old data, for the discarder to take.
    freed: Vec<DriveAddress>,
    /// Given up and not yet free, whether or not a checkpoint has taken them.
    soon_free: usize,
    /// This drive's segments are taken only when no other has one.
    draining: Option<usize>,
    /// These two follow from the geometry, and are needed too often to be worked out each time.
    total: usize,
    capacity_drives: usize,
}

impl Segments {
    /// Has nothing free until [`Segments::finish_loading`].
    pub fn new(geometry: Geometry) -> Self {
        Segments {
            table: geometry
                .drives
                .iter()
                .map(|drive| vec![Segment::default(); drive.segments as usize])
                .collect(),
            free: vec![BTreeSet::new(); geometry.drives.len()],
            used_to: vec![0; geometry.drives.len()],
            total: geometry.segments(),
            clock: geometry.segments() as u32,
            capacity_drives: geometry.capacity_drives().count(),
            geometry,
            free_count: 0,
            live_bytes: 0,
            lost_bytes: 0,
            epoch: 0,
            has_doubtful_mirrors: false,
            given_up: Vec::new(),
            freed: Vec::new(),
            soon_free: 0,
            draining: None,
        }
    }

    /// Returns false if `at` is no segment, or was loaded before.
    pub fn load(&mut self, at: DriveAddress, state: State, live: u32) -> bool {
        let valid = self.geometry.is_segment(at) && self.get(at).state == State::Free;
        if valid {
            let state = if self.geometry.is_lost(at) { State::Lost } else { state };
            *self.get_mut(at) = Segment { state, live, ..Segment::default() };
            self.note_use(at);
            self.lost_bytes += if state == State::Lost { u64::from(live) } else { 0 };
            self.live_bytes += u64::from(live);
        }
        valid
    }

    fn note_use(&mut self, at: DriveAddress) {
        let used_to = &mut self.used_to[at.drive()];
        *used_to = (*used_to).max(self.geometry.number(at).expect("it is in the pool") + 1);
    }

    /// For each drive, the live bytes of its first segments as 32-bit numbers.
    pub fn save(&self) -> Vec<Vec<u8>> {
        let drive = |(segments, &used_to): (&Vec<Segment>, &usize)| {
            segments[..used_to].iter().map(|one| one.live.to_le_bytes()).collect::<Vec<_>>().into_flattened()
        };
        self.table.iter().zip(&self.used_to).map(drive).collect()
    }

    /// Returns false if that does not fit the drives. What was open is not appended to again: writes since the
    /// checkpoint may have torn it.
    pub fn load_saved(&mut self, saved: &[Vec<u8>]) -> bool {
        saved.len() <= self.table.len()
            && saved.iter().enumerate().all(|(drive, bytes)| {
                let live = bytes.as_chunks().0.iter().map(|live| u32::from_le_bytes(*live));
                let mut used = live.enumerate().filter(|(_, live)| *live > 0);
                used.all(|(number, live)| self.load(self.geometry.start(drive, number), State::Sealed, live))
            })
    }

    pub fn finish_loading(&mut self) {
        for drive in self.geometry.capacity_drives() {
            let (segments, free) = (&self.table[drive], &mut self.free[drive]);
            free.extend((0..).zip(segments).filter(|(_, s)| s.state == State::Free).map(|(n, _)| n));
            self.free_count += free.len();
            self.freed.extend(
                free.range(..self.used_to[drive] as u32).map(|&n| self.geometry.start(drive, n as usize)),
            );
        }
    }

    pub fn add_drive(
        &mut self,
        drive: DriveGeometry,
        labels: impl Iterator<Item = (DriveAddress, Arc<IoBuf>)>,
        read_cache: Option<(DriveAddress, u64)>,
    ) {
        self.geometry.drives.push(drive);
        self.geometry.labels.extend(labels);
        self.geometry.read_cache.extend(read_cache);
        self.total += drive.segments as usize;
        self.capacity_drives += usize::from(drive.segments > 0);
        self.used_to.push(0);
        self.has_doubtful_mirrors = true;
        self.table.push(vec![Segment::default(); drive.segments as usize]);
        self.free.push((0..drive.segments).collect());
        self.free_count += drive.segments as usize;
    }

    pub fn relabel(&mut self, drive: usize, label: &Arc<IoBuf>) {
        let copies = self.geometry.labels.iter_mut().filter(|(at, _)| at.drive() == drive);
        copies.for_each(|(_, page)| *page = label.clone());
    }

    /// Gives a drive this many segments, unless it has more. A drain withdraws the new ones as it does the others.
    pub fn extend(&mut self, drive: usize, segments: u32) {
        let count = &mut self.geometry.drives[drive].segments;
        let new = *count..segments.max(*count);
        *count = new.end;
        self.table[drive].resize(new.end as usize, Segment::default());
        self.total += if self.draining == Some(drive) { 0 } else { new.len() };
        self.free_count += new.len();
        self.free[drive].extend(new);
        self.has_doubtful_mirrors = true;
    }

    /// These drives have no log any more, and the cache drives among them are given up.
    pub fn drop_log(&mut self, drives: &[usize]) {
        for &number in drives {
            let drive = &mut self.geometry.drives[number];
            (drive.has_log, drive.lost) = (false, drive.segments == 0);
        }
        self.geometry.read_cache.retain(|(at, _)| !drives.contains(&at.drive()));
    }

    pub fn geometry(&self) -> &Geometry {
        &self.geometry
    }

    /// Without those of a drive that is draining.
    pub fn total(&self) -> usize {
        self.total
    }

    pub fn capacity_drives(&self) -> usize {
        self.capacity_drives
    }

    /// How many times metadata is kept.
    pub fn mirrors(&self) -> usize {
        self.capacity_drives.min(2)
    }

    pub fn free_count(&self) -> usize {
        self.free_count
    }

    pub fn soon_free(&self) -> usize {
        self.soon_free
    }

    pub fn live_bytes(&self) -> u64 {
        self.live_bytes
    }

    pub fn has_lost_blocks(&self) -> bool {
        self.lost_bytes > 0
    }

    /// Whether an address is on a drive that has been given up.
    pub fn is_lost(&self, at: DriveAddress) -> bool {
        self.geometry.is_lost(at)
    }

    pub fn size(&self) -> usize {
        self.geometry.segment_bytes as usize
    }

    pub fn get(&self, at: DriveAddress) -> Segment {
        self.table[at.drive()][self.geometry.number(at).expect("it is in the pool")]
    }

    fn get_mut(&mut self, at: DriveAddress) -> &mut Segment {
        &mut self.table[at.drive()][self.geometry.number(at).expect("it is in the pool")]
    }

    /// The drive with the largest share free, other than `not`.
    pub fn emptiest_drive(&self, not: Option<usize>) -> Option<usize> {
        let stays = |drive| Some(drive) != self.draining;
        (0..self.free.len())
            .filter(|&drive| {
                not.is_none_or(|not| drive != not && stays(drive)) && !self.free[drive].is_empty()
            })
            .max_by_key(|&drive| (stays(drive), (self.free[drive].len() << 32) / self.table[drive].len()))
    }

    pub fn allocate(&mut self, drive: usize, state: State) -> Option<DriveAddress> {
        let number = self.free[drive].pop_first()?;
        self.free_count -= 1;
        let segment = &mut self.table[drive][number as usize];
        (segment.state, segment.taken_at) = (state, self.clock);
        self.clock = self.clock.wrapping_add(1);
        Some(self.geometry.start(drive, number as usize)).inspect(|&at| self.note_use(at))
    }

    pub fn open(&mut self, drive: usize, stream: Stream) -> Option<DriveAddress> {
        self.allocate(drive, State::Open).inspect(|&at| self.get_mut(at).stream = stream)
    }

    /// One metadata segment for each mirror, on different drives while two have any free.
    pub fn allocate_mirrored(&mut self) -> Option<Copies> {
        if self.free_count < self.mirrors() {
            return None;
        }
        let first = self.allocate(self.emptiest_drive(None)?, State::Metadata)?;
        let drive = self.emptiest_drive(Some(first.drive())).or(self.emptiest_drive(None));
        let mirror =
            drive.filter(|_| self.mirrors() > 1).and_then(|drive| self.allocate(drive, State::Metadata));
        self.has_doubtful_mirrors |= mirror.is_some_and(|at| at.drive() == first.drive());
        Some(Copies { first: first.0, second: mirror.map(|at| at.0) })
    }

    /// Whether metadata there is on two drives that work, or once on the only one.
    pub fn is_mirrored(&self, copies: Copies) -> bool {
        let is_apart = copies.mirror().is_some_and(|at| at.drive() != copies.first().drive());
        copies.iter().all(|at| !self.is_lost(at))
            && if self.mirrors() > 1 { is_apart } else { copies.mirror().is_none() }
    }

    /// Whether some metadata may have lost a mirror since the last call, or could now have one.
    pub fn take_doubt(&mut self) -> bool {
        std::mem::take(&mut self.has_doubtful_mirrors)
    }

    /// The drive with the most free segments, and how many the others have.
    pub fn freest_drive(&self) -> (usize, usize) {
        let (drive, free) =
            self.free.iter().enumerate().max_by_key(|(_, free)| free.len()).expect("there are drives");
        (drive, self.free_count - free.len())
    }

    /// In segments taken since.
    pub fn age(&self, segment: &Segment) -> u32 {
        self.clock.wrapping_sub(segment.taken_at)
    }

    /// What a segment holds however its blocks fall.
    pub fn usable_bytes(&self) -> usize {
        self.size() - self.size().div_ceil(CHUNK_BYTES) * CHUNK_WASTE
    }

    /// Whether these bytes lie in one segment.
    pub fn holds(&self, at: DriveAddress, len: usize) -> bool {
        self.geometry.number(at).is_some() && (at.0 - self.start_of(at).0) as usize + len <= self.size()
    }

    /// Of the segment that has this address.
    pub fn start_of(&self, at: DriveAddress) -> DriveAddress {
        self.geometry.start(at.drive(), self.geometry.number(at).expect("it is in the pool"))
    }

    pub fn epoch(&self) -> u32 {
        self.epoch
    }

    /// Whether an address still holds what it held in that epoch.
    pub fn is_unchanged(&self, at: DriveAddress, since: u32) -> bool {
        self.geometry.number(at).is_some_and(|number| self.table[at.drive()][number].freed_in <= since)
    }

    /// Counts a block at `at` in or out.
    pub fn add_live(&mut self, at: DriveAddress, bytes: i32) {
        let number = self.geometry.number(at).expect("it is in the pool");
        let segment = &mut self.table[at.drive()][number];
        segment.live = segment.live.strict_add_signed(bytes);
        self.live_bytes = self.live_bytes.strict_add_signed(bytes.into());
        if segment.state == State::Lost {
            self.lost_bytes = self.lost_bytes.strict_add_signed(bytes.into());
        }
        if segment.live == 0 && segment.state == State::Sealed {
            self.give_up(self.geometry.start(at.drive(), number));
        }
    }

    pub fn seal(&mut self, at: DriveAddress) {
        match self.get_mut(at) {
            Segment { live: 0, .. } => self.give_up(at),
            segment => segment.state = State::Sealed,
        }
    }

    pub fn give_up(&mut self, at: DriveAddress) {
        if self.geometry.is_lost(at) {
            return;
        }
        self.get_mut(at).state = State::GivenUp;
        self.given_up.push(at);
        self.soon_free += 1;
    }

    pub fn take_given_up(&mut self) -> Vec<DriveAddress> {
        std::mem::take(&mut self.given_up)
    }

    /// Frees segments that were given up before the checkpoint that has just become durable.
    pub fn release(&mut self, given_up: Vec<DriveAddress>) {
        self.epoch += u32::from(!given_up.is_empty());
        self.freed.extend(&given_up);
        for at in given_up {
            let number = self.geometry.number(at).expect("it is in the pool");
            self.table[at.drive()][number] =
                Segment { state: State::Free, freed_in: self.epoch, ..Segment::default() };
            self.free[at.drive()].insert(number as u32);
            (self.free_count, self.soon_free) = (self.free_count + 1, self.soon_free - 1);
        }
    }

    pub fn take_freed(&mut self) -> impl Iterator<Item = DriveAddress> {
        self.freed.drain(..)
    }

    pub fn is_free(&self, at: DriveAddress) -> bool {
        self.get(at).state == State::Free
    }

    /// Keeps a free segment from being taken.
    pub fn begin_discard(&mut self, at: DriveAddress) {
        let number = self.geometry.number(at).expect("it is in the pool");
        assert!(self.free[at.drive()].remove(&(number as u32)));
        (self.get_mut(at).state, self.free_count) = (State::Discarding, self.free_count - 1);
    }

    pub fn end_discard(&mut self, at: DriveAddress) {
        let number = self.geometry.number(at).expect("it is in the pool");
        self.free[at.drive()].insert(number as u32);
        (self.get_mut(at).state, self.free_count) = (State::Free, self.free_count + 1);
    }

    pub fn draining(&self) -> Option<usize> {
        self.draining
    }

    pub fn begin_drain(&mut self, drive: usize) {
        assert!(self.draining.replace(drive).is_none());
        self.total -= self.table[drive].len();
    }

    /// Gives up the draining drive, all of whose segments are withdrawn.
    pub fn end_drain(&mut self) {
        let drive = self.draining.take().expect("a drive is draining");
        self.geometry.drives[drive].lost = true;
        self.capacity_drives -= 1;
        self.has_doubtful_mirrors = true;
    }

    /// Makes the withdrawn segments free again.
    pub fn cancel_drain(&mut self) {
        let Some(drive) = self.draining.take() else { return };
        self.total += self.table[drive].len();
        for (number, segment) in (0..).zip(&mut self.table[drive]) {
            if segment.state == State::Withdrawn {
                segment.state = State::Free;
                self.free[drive].insert(number);
                self.free_count += 1;
            }
        }
    }

    pub fn of(&self, drive: usize) -> &[Segment] {
        &self.table[drive]
    }

    pub fn start_cleaning(&mut self, at: DriveAddress) {
        self.get_mut(at).state = State::Cleaning;
    }
}
