//! The pool's segments: which are free, and how much of each is live.
//!
//! The last durable checkpoint may point into a segment that has been given up since, so a segment
//! is reused only after a checkpoint that was begun later.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};
use std::sync::Arc;

use orlop_types::{DriveAddress, IoBuf};

/// Where a store's segments lie.
#[derive(Debug, Clone)]
pub struct Geometry {
    pub segment_bytes: u32,
    pub drives: Vec<DriveGeometry>,
    /// Seeds the checksum of roots.
    pub salt: u64,
    /// Pages that never change, for scrub to compare.
    pub labels: Vec<(DriveAddress, Arc<IoBuf>)>,
    /// The extents for a read cache, each with its length.
    pub read_cache: Vec<(DriveAddress, u64)>,
}

/// Roots store these, so that a store knows what a missing drive was.
#[derive(Clone, Copy, PartialEq, prost::Message)]
pub struct DriveGeometry {
    /// As in its label.
    #[prost(fixed64, tag = "1")]
    pub id: u64,
    #[prost(uint64, tag = "2")]
    pub first_segment: u64,
    /// 0 for a cache drive.
    #[prost(uint32, tag = "3")]
    pub segments: u32,
    /// What a read must be aligned to.
    #[prost(uint32, tag = "4")]
    pub sector: u32,
    #[prost(bool, tag = "5")]
    pub has_log: bool,
    /// It has been given up, for good.
    #[prost(bool, tag = "6")]
    pub lost: bool,
}

impl Geometry {
    pub fn segments(&self) -> usize {
        self.capacity_drives().map(|drive| self.drives[drive].segments as usize).sum()
    }

    pub fn bytes(&self) -> u64 {
        self.segments() as u64 * u64::from(self.segment_bytes)
    }

    pub(crate) fn capacity_drives(&self) -> impl Iterator<Item = usize> {
        (0..self.drives.len()).filter(|&drive| self.drives[drive].segments > 0 && !self.drives[drive].lost)
    }

    pub(crate) fn is_lost(&self, at: DriveAddress) -> bool {
        self.drives[at.drive()].lost
    }

    /// How many times metadata is kept.
    pub(crate) fn mirrors(&self) -> usize {
        self.capacity_drives().count().min(2)
    }

    pub(crate) fn start(&self, drive: usize, number: usize) -> DriveAddress {
        DriveAddress::new(
            drive,
            self.drives[drive].first_segment + number as u64 * u64::from(self.segment_bytes),
        )
    }

    fn number(&self, at: DriveAddress) -> Option<usize> {
        let drive = self.drives.get(at.drive())?;
        let number = at.offset().checked_sub(drive.first_segment)? / u64::from(self.segment_bytes);
        (number < u64::from(drive.segments)).then_some(number as usize)
    }

    pub(crate) fn is_segment(&self, at: DriveAddress) -> bool {
        self.number(at).is_some_and(|number| self.start(at.drive(), number) == at)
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
    /// Its drive is. It is neither cleaned nor reused.
    Lost,
    /// Empty, and kept so because its drive is draining.
    Withdrawn,
}

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Segment {
    pub state: State,
    /// Of block data with its headers.
    pub live: u32,
    /// Since the start.
    pub reuses: u32,
    changed: bool,
}

pub(crate) struct Segments {
    pub geometry: Geometry,
    table: Vec<Vec<Segment>>,
    /// Lowest first, so that sparse files stay small.
    free: Vec<BinaryHeap<Reverse<u32>>>,
    pub free_count: usize,
    pub live_bytes: u64,
    /// The part of those that is on lost drives.
    pub lost_bytes: u64,
    changed: Vec<DriveAddress>,
    given_up: Vec<DriveAddress>,
    /// Given up and not yet free, whether or not a checkpoint has taken them.
    pub soon_free: usize,
    /// This drive's segments are taken only when no other has one.
    pub draining: Option<usize>,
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
            free: vec![BinaryHeap::new(); geometry.drives.len()],
            geometry,
            free_count: 0,
            live_bytes: 0,
            lost_bytes: 0,
            changed: Vec::new(),
            given_up: Vec::new(),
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
            self.lost_bytes += if state == State::Lost { u64::from(live) } else { 0 };
            self.live_bytes += u64::from(live);
        }
        valid
    }

    pub fn finish_loading(&mut self) {
        for drive in self.geometry.capacity_drives() {
            let (segments, free) = (&self.table[drive], &mut self.free[drive]);
            free.extend((0..).zip(segments).filter(|(_, s)| s.state == State::Free).map(|(n, _)| Reverse(n)));
            self.free_count += free.len();
        }
    }

    pub fn grow(&mut self, drive: DriveGeometry) {
        self.geometry.drives.push(drive);
        self.table.push(vec![Segment::default(); drive.segments as usize]);
        self.free.push((0..drive.segments).map(Reverse).collect());
        self.free_count += drive.segments as usize;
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
        let Reverse(number) = self.free[drive].pop()?;
        self.free_count -= 1;
        self.table[drive][number as usize].state = state;
        Some(self.geometry.start(drive, number as usize))
    }

    /// One metadata segment for each mirror, on different drives while two have any free.
    pub fn allocate_mirrored(&mut self) -> Option<Vec<DriveAddress>> {
        if self.free_count < self.geometry.mirrors() {
            return None;
        }
        let mut places: Vec<DriveAddress> = Vec::new();
        for _ in 0..self.geometry.mirrors() {
            let drive =
                self.emptiest_drive(places.first().map(|at| at.drive())).or(self.emptiest_drive(None))?;
            places.extend(self.allocate(drive, State::Metadata));
        }
        Some(places)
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
        let start = self.geometry.start(at.drive(), number);
        if !std::mem::replace(&mut segment.changed, true) {
            self.changed.push(start);
        }
        if segment.live == 0 && segment.state == State::Sealed {
            self.give_up(start);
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

    pub fn release(&mut self, at: DriveAddress) {
        let number = self.geometry.number(at).expect("it is in the pool");
        let segment = &mut self.table[at.drive()][number];
        (segment.state, segment.reuses) = (State::Free, segment.reuses.wrapping_add(1));
        self.free[at.drive()].push(Reverse(number as u32));
        self.free_count += 1;
        self.soon_free -= 1;
    }

    /// Makes a drive's withdrawn segments free again.
    pub fn restore(&mut self, drive: usize) {
        for (number, segment) in (0..).zip(&mut self.table[drive]) {
            if segment.state == State::Withdrawn {
                segment.state = State::Free;
                self.free[drive].push(Reverse(number));
                self.free_count += 1;
            }
        }
    }

    pub fn of(&self, drive: usize) -> &[Segment] {
        &self.table[drive]
    }

    pub fn changed_count(&self) -> usize {
        self.changed.len()
    }

    /// The live bytes of each segment whose count has changed since the last call.
    pub fn take_changed(&mut self) -> Vec<(DriveAddress, u32)> {
        let changed = std::mem::take(&mut self.changed).into_iter();
        changed
            .map(|at| {
                let segment = self.get_mut(at);
                segment.changed = false;
                (at, segment.live)
            })
            .collect()
    }

    /// Up to `count` sealed segments with the least live data, each with under `limit` bytes, the emptiest last.
    pub fn emptiest(&self, count: usize, limit: u32) -> Vec<DriveAddress> {
        let mut best = BTreeSet::new();
        let mut limit = limit;
        for (drive, segments) in self.table.iter().enumerate() {
            for (number, segment) in segments.iter().enumerate() {
                if segment.state == State::Sealed && segment.live < limit {
                    best.insert((segment.live, self.geometry.start(drive, number)));
                    if best.len() > count {
                        limit = best.pop_last().map_or(limit, |(live, _)| live);
                    }
                }
            }
        }
        best.into_iter().rev().map(|(_, at)| at).collect()
    }

    pub fn start_cleaning(&mut self, at: DriveAddress) {
        self.get_mut(at).state = State::Cleaning;
    }
}
