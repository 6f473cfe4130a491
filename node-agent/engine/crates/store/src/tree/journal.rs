//! Keeps the directory and its deltas on the drives, as a stream of entries in segments of its own.
//!
//! Every change is appended as it is made. Between the changes go *images* of the leaves, in the order of their
//! keys and at the pace of one byte for each other byte. One pass over all keys is a *lap*, and it has *marks* along
//! the way. When the next lap has come round to a mark's key, nothing before that mark is needed. So the journal holds
//! little more than a lap, and a checkpoint is no more than a position in it.

use std::collections::VecDeque;
use std::sync::Arc;

use orlop_types::{IoBuf, PAGE, checksum};

use super::directory::Directory;
use super::entry::{Codec, Entry};
use crate::error::StoreError;
use crate::page::Key;
use crate::pool::Pool;
use crate::pool::segments::{CHUNK_BYTES, Copies, Segments};

/// A replay reads an extent with one request.
pub(crate) const EXTENT_BYTES: usize = 1 << 20;
const IMAGE_BYTES_IN_A_STEP: u64 = 32 << 10;
/// The journal is longer than a lap by the distance between two.
const MARKS_IN_A_LAP: u64 = 16;
/// A lap has more of them while the directory grows.
const MAX_MARKS: usize = 48;

/// Neighbouring pages of the stream.
#[derive(Clone, Copy, PartialEq, prost::Message)]
pub(crate) struct Extent {
    #[prost(message, required, tag = "1")]
    pub copies: Copies,
    #[prost(uint32, tag = "2")]
    pub len: u32,
    /// Of its last page. That of the pages before it is the seed, so that an extent can grow.
    #[prost(fixed64, tag = "3")]
    pub sum: u64,
}

#[derive(Clone, Copy, PartialEq, prost::Message)]
pub(crate) struct Lap {
    #[prost(uint64, tag = "1")]
    start: u64,
    /// The leaves before this key have their images.
    #[prost(message, required, tag = "2")]
    next: Key,
    #[prost(uint64, tag = "3")]
    image_bytes: u64,
}

/// Where a replay can start once all keys have had an image since. The first of those has this start.
#[derive(Clone, Copy, PartialEq, prost::Message)]
pub(crate) struct Mark {
    #[prost(uint64, tag = "1")]
    position: u64,
    #[prost(message, required, tag = "2")]
    start: Key,
}

/// What a manifest has of the journal. Positions count the stream's bytes since the format.
#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct Saved {
    #[prost(message, repeated, tag = "1")]
    pub extents: Vec<Extent>,
    /// The position of the first extent.
    #[prost(uint64, tag = "2")]
    pub first: u64,
    /// Where a replay starts.
    #[prost(uint64, tag = "3")]
    pub tail: u64,
    #[prost(message, optional, tag = "4")]
    lap: Option<Lap>,
    #[prost(message, repeated, tag = "5")]
    marks: Vec<Mark>,
}

impl Saved {
    /// Whether its positions lie in its extents.
    pub fn is_sound(&self) -> bool {
        let has_pages = |one: &Extent| {
            (1..=EXTENT_BYTES).contains(&(one.len as usize)) && (one.len as usize).is_multiple_of(PAGE)
        };
        let end = self.first.saturating_add(self.extents.iter().map(|extent| u64::from(extent.len)).sum());
        self.extents.iter().all(has_pages)
            && self.first.is_multiple_of(PAGE as u64)
            && end < 1 << 62
            && (self.first..end).contains(&self.tail)
            && self.lap.is_none_or(|lap| (self.tail..end).contains(&lap.start) && lap.image_bytes < end)
            && self.marks.is_sorted_by_key(|mark| mark.position)
            && self.marks.iter().all(|mark| (self.tail..end).contains(&mark.position))
    }
}

pub(crate) struct Journal {
    extents: VecDeque<Extent>,
    /// Not counting mirrors.
    segments: usize,
    first: u64,
    /// The position after the last extent.
    written: u64,
    buffer: Vec<u8>,
    codec: Codec,
    tail: u64,
    lap: Option<Lap>,
    /// Those after the tail, without the start of a lap.
    marks: VecDeque<Mark>,
    /// The next extent starts a segment.
    is_closed: bool,
    /// Laps go at full speed until the tail is here, so that the segments from before are given up.
    renew_to: Option<u64>,
}

/// The journal goes to the drives in pieces of about this size.
pub(crate) fn chunk_bytes(segments: &Segments) -> usize {
    CHUNK_BYTES.min(segments.size() / 4)
}

/// A lap is at least this long, so that a small directory is not written all the time.
pub(crate) fn least_lap_bytes(segments: &Segments) -> usize {
    EXTENT_BYTES.min(segments.size() / 2)
}

impl Journal {
    /// Of a new store, with the first lap over its directory.
    pub fn new(directory: &Directory) -> Self {
        let mut journal = Journal::resume(Saved::default(), 0, Codec::default());
        journal.append(Entry::Mark);
        journal.append(Entry::Image(directory.leaf(Key::MIN), Key::MAX));
        journal
    }

    /// It goes on in its last segment, whose later pages no checkpoint needs.
    pub fn resume(Saved { extents, first, tail, lap, marks }: Saved, segments: usize, codec: Codec) -> Self {
        let written = first + extents.iter().map(|extent| u64::from(extent.len)).sum::<u64>();
        let (buffer, is_closed, renew_to) = Default::default();
        Journal {
            extents: extents.into(),
            segments,
            first,
            written,
            buffer,
            codec,
            tail,
            lap,
            marks: marks.into(),
            is_closed,
            renew_to,
        }
    }

    /// Not counting mirrors.
    pub fn segment_count(&self) -> usize {
        self.segments
    }

    /// The extents and marks that a manifest lists.
    pub fn listed_count(&self) -> usize {
        self.extents.len() + self.marks.len()
    }

    pub fn copies(&self) -> impl Iterator<Item = Copies> {
        self.extents.iter().map(|extent| extent.copies)
    }

    pub fn is_renewing(&self) -> bool {
        self.renew_to.is_some()
    }

    fn position(&self) -> u64 {
        self.written + self.buffer.len() as u64
    }

    /// How many bytes of images the lap is behind.
    fn lag(&self) -> u64 {
        self.lap.map_or(0, |lap| (self.position() - lap.start).saturating_sub(2 * lap.image_bytes))
    }

    /// Whether changes must wait for it.
    pub fn is_busy(&self, segments: &Segments) -> bool {
        self.buffer.len().max(self.lag() as usize) >= 2 * chunk_bytes(segments)
    }

    pub fn append(&mut self, entry: Entry) {
        self.codec.put(entry, &mut self.buffer);
    }

    fn begin_lap(&mut self) {
        self.lap = Some(Lap { start: self.position(), next: Key::MIN, image_bytes: 0 });
        self.append(Entry::Mark);
    }

    /// Moves it to other segments.
    pub fn renew(&mut self) {
        (self.is_closed, self.renew_to) = (true, Some(self.position()));
    }

    /// Appends the images that are due, or some more in a `hurry`. Returns whether there were any.
    pub fn add_images(
        &mut self,
        directory: &Directory,
        hurry: bool,
        pool: &mut Pool,
    ) -> Result<bool, StoreError> {
        if self.lap.is_none()
            && (hurry
                || self.is_renewing()
                || self.position() - self.tail >= least_lap_bytes(&pool.segments) as u64)
        {
            self.begin_lap();
        }
        let (from, room) =
            (self.position(), chunk_bytes(&pool.segments).saturating_sub(self.buffer.len()) as u64);
        while let Some(mut lap) = self.lap.filter(|_| hurry || self.is_renewing() || self.lag() > 0)
            && self.position() - from < room.min(IMAGE_BYTES_IN_A_STEP)
        {
            let (before, leaf, end) = (self.position(), directory.leaf(lap.next), directory.end(lap.next));
            let last = self.marks.back().map_or(0, |mark| mark.position).max(lap.start);
            if before - last > (before - self.tail) / MARKS_IN_A_LAP && self.marks.len() < MAX_MARKS {
                self.marks.push_back(Mark { position: before, start: leaf.start });
                self.append(Entry::Mark);
            }
            self.append(Entry::Image(leaf, end));
            (lap.next, lap.image_bytes) = (end, lap.image_bytes + self.position() - before);
            // Images that come early must not put off the later ones, or the journal would pass its reserve.
            if hurry || self.is_renewing() {
                lap.image_bytes = lap.image_bytes.min((self.position() - lap.start).div_ceil(2));
            }
            self.lap = Some(lap).filter(|_| end < Key::MAX);
            while let Some(mark) =
                self.marks.pop_front_if(|mark| mark.position < lap.start && mark.start <= end)
            {
                self.tail = mark.position;
            }
            if self.lap.is_none() {
                self.tail = lap.start;
            }
            // The last extent stays until there is a later one.
            if self.renew_to.take_if(|position| *position <= self.tail).is_some() {
                self.flush(pool)?;
            }
            self.drop_old_extents(&mut pool.segments);
        }
        Ok(self.position() > from)
    }

    /// Returns whether there was a chunk to write.
    pub fn write_chunk(&mut self, pool: &mut Pool) -> Result<bool, StoreError> {
        let is_due = self.buffer.len() >= chunk_bytes(&pool.segments) && !pool.writer.is_busy();
        if is_due {
            self.write_pages(pool)?;
        }
        Ok(is_due)
    }

    fn flush(&mut self, pool: &mut Pool) -> Result<(), StoreError> {
        if !self.buffer.len().is_multiple_of(PAGE) {
            self.append(Entry::Padding);
            self.buffer.resize(self.buffer.len().next_multiple_of(PAGE), 0);
        }
        self.write_pages(pool)
    }

    /// Gives every entry so far to the writer.
    pub fn save(&mut self, pool: &mut Pool) -> Result<Saved, StoreError> {
        self.flush(pool)?;
        Ok(Saved {
            extents: self.extents.iter().copied().collect(),
            first: self.first,
            tail: self.tail,
            lap: self.lap,
            marks: self.marks.iter().copied().collect(),
        })
    }

    fn write_pages(&mut self, Pool { segments, writer, .. }: &mut Pool) -> Result<(), StoreError> {
        while self.buffer.len() >= PAGE {
            let used = |last: &Extent| {
                (last.copies.first().0 - segments.start_of(last.copies.first()).0) as usize
                    + last.len as usize
            };
            let last = self.extents.back().filter(|_| !std::mem::take(&mut self.is_closed)).copied();
            let mut room = last.map_or(0, |last| segments.size() - used(&last));
            let next = match last {
                Some(last) if room > 0 && (last.len as usize) < EXTENT_BYTES => None,
                Some(last) if room > 0 => Some(last.copies.plus(last.len as usize)),
                _ => {
                    (self.segments, self.is_closed, room) = (self.segments + 1, false, segments.size());
                    Some(segments.allocate_mirrored().ok_or(StoreError::NoRoom)?)
                }
            };
            self.extents.extend(next.map(|copies| Extent { copies, len: 0, sum: 0 }));
            let extent = self.extents.back_mut().expect("there is one now");
            let len = (self.buffer.len() / PAGE * PAGE).min(room).min(EXTENT_BYTES - extent.len as usize);
            let buf = Arc::new(IoBuf::padded(&self.buffer[..len]));
            writer.write_metadata(extent.copies.plus(extent.len as usize).iter(), &buf);
            (extent.len, extent.sum) = (extent.len + len as u32, buf.chunks(PAGE).fold(extent.sum, checksum));
            self.buffer.drain(..len);
            self.written += len as u64;
        }
        self.drop_old_extents(segments);
        Ok(())
    }

    fn drop_old_extents(&mut self, segments: &mut Segments) {
        while self.extents.len() > 1
            && let Some(old) = self.extents.pop_front_if(|old| self.first + u64::from(old.len) <= self.tail)
        {
            self.first += u64::from(old.len);
            if segments.start_of(old.copies.first()) != segments.start_of(self.extents[0].copies.first()) {
                old.copies.iter().for_each(|at| segments.give_up(segments.start_of(at)));
                self.segments -= 1;
            }
        }
    }
}
