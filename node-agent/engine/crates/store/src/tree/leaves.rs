//! The segments that hold leaves' pages. Pages are appended, never changed, and kept on two drives.
//!
//! A segment is given up when no leaf points into it any more. To free one sooner, it is marked as *leaving*, and
//! its leaves are written anew.

use std::collections::BTreeMap;
use std::sync::Arc;

use orlop_types::{DriveAddress, IoBuf, PAGE, checksum};

use super::node::Pointer;
use crate::pool::Pool;
use crate::pool::segments::{CHUNK_BYTES, Copies, Segments};
use crate::pool::writer::slice_at;

struct Segment {
    copies: Copies,
    live: u32,
    /// It has fewer whole copies than it should, or one on a drive that is draining.
    is_unsound: bool,
    is_leaving: bool,
}

struct Open {
    copies: Copies,
    /// Of the pages that have not gone to the writer yet.
    offset: usize,
    pages: Vec<u8>,
}

#[derive(Default)]
pub(crate) struct Leaves {
    /// By their first copies, which pointers name.
    segments: BTreeMap<DriveAddress, Segment>,
    open: Option<Open>,
    live_bytes: u64,
    leaving_bytes: u64,
}

impl Leaves {
    /// Has no page until [`Leaves::load`] has counted it.
    pub fn new(saved: &[Copies]) -> Self {
        let segment = |&copies: &Copies| {
            (copies.first(), Segment { copies, live: 0, is_unsound: false, is_leaving: false })
        };
        Leaves { segments: saved.iter().map(segment).collect(), ..Leaves::default() }
    }

    /// Returns false if the page is in none of the segments.
    pub fn load(&mut self, Pointer { at, len, .. }: Pointer, segment_bytes: usize) -> bool {
        let fits = |(start, _): &(&DriveAddress, _)| {
            (at.0 - start.0).saturating_add(len.into()) <= segment_bytes as u64
        };
        let Some((_, segment)) = self.segments.range_mut(..=at).next_back().filter(fits) else {
            return false;
        };
        segment.live = segment.live.saturating_add(len.into());
        self.live_bytes += u64::from(len);
        true
    }

    /// The segment that was open may have no page.
    pub fn finish_loading(&mut self, segments: &mut Segments) {
        let empty = self.segments.extract_if(.., |_, segment| segment.live == 0);
        empty.flat_map(|(_, segment)| segment.copies.iter()).for_each(|at| segments.give_up(at));
    }

    pub fn saved(&self) -> Vec<Copies> {
        self.segments.values().map(|segment| segment.copies).collect()
    }

    /// Not counting mirrors.
    pub fn segment_count(&self) -> usize {
        self.segments.len()
    }

    pub fn live_bytes(&self) -> u64 {
        self.live_bytes
    }

    /// The pages that are yet to leave the segments that are leaving.
    pub fn leaving_bytes(&self) -> u64 {
        self.leaving_bytes
    }

    fn segment(&self, at: DriveAddress) -> (DriveAddress, &Segment) {
        let (start, segment) = self.segments.range(..=at).next_back().expect("a page is in a segment");
        (*start, segment)
    }

    pub fn copies(&self, page: DriveAddress) -> Copies {
        let (start, segment) = self.segment(page);
        segment.copies.plus((page.0 - start.0) as usize)
    }

    pub fn is_leaving(&self, pointer: Pointer) -> bool {
        pointer.rows > 0 && self.segment(pointer.at).1.is_leaving
    }

    /// A page that a read of one of its copies could not see yet.
    pub fn unwritten<'a>(&'a self, pointer: Pointer, pool: &'a Pool) -> Option<&'a [u8]> {
        let (at, len) = (pointer.at, pointer.len.into());
        let gathered = |open: &'a Open| slice_at(open.copies.first().plus(open.offset), &open.pages, at, len);
        let in_flight = || self.copies(at).iter().find_map(|at| pool.writer.unwritten(at, len));
        self.open.as_ref().and_then(gathered).or_else(in_flight)
    }

    /// How many bytes fit without another segment.
    fn open_room(&self, segments: &Segments) -> usize {
        self.open.as_ref().map_or(0, |open| segments.size() - open.offset - open.pages.len())
    }

    /// Whether pages of this many bytes in all need no other segment. A chunk may end among them.
    pub fn has_room(&self, bytes: usize, segments: &Segments) -> bool {
        bytes == 0 || bytes + PAGE <= self.open_room(segments)
    }

    /// Returns `None` if it needs a segment and none is free.
    pub fn append(&mut self, page: &[u8], rows: usize, pool: &mut Pool) -> Option<Pointer> {
        if self.open.as_ref().is_some_and(|open| open.pages.len() + page.len() > CHUNK_BYTES) {
            self.flush(pool);
        }
        if self.open_room(&pool.segments) < page.len() {
            self.close(pool);
            let copies = pool.segments.allocate_mirrored()?;
            self.segments
                .insert(copies.first(), Segment { copies, live: 0, is_unsound: false, is_leaving: false });
            self.open = Some(Open { copies, offset: 0, pages: Vec::new() });
        }
        let open = self.open.as_mut()?;
        let at = open.copies.first().plus(open.offset + open.pages.len());
        open.pages.extend_from_slice(page);
        self.segments.get_mut(&open.copies.first())?.live += page.len() as u32;
        self.live_bytes += page.len() as u64;
        Some(Pointer { at, sum: checksum(0, page), len: page.len() as u16, rows: rows as u16 })
    }

    /// Gives every page so far to the writer.
    pub fn flush(&mut self, pool: &mut Pool) {
        let Some(open) = self.open.as_mut().filter(|open| !open.pages.is_empty()) else { return };
        let buf = Arc::new(IoBuf::padded(&open.pages));
        pool.writer.write_metadata(open.copies.plus(open.offset).iter(), &buf);
        open.offset += buf.len();
        open.pages.clear();
    }

    fn close(&mut self, pool: &mut Pool) {
        self.flush(pool);
        if let Some(open) = self.open.take() {
            self.give_up_if_empty(open.copies.first(), &mut pool.segments);
        }
    }

    fn is_open(&self, start: DriveAddress) -> bool {
        self.open.as_ref().is_some_and(|open| open.copies.first() == start)
    }

    /// No leaf points to this page any more.
    pub fn free(&mut self, pointer: Pointer, segments: &mut Segments) {
        let (&start, segment) =
            self.segments.range_mut(..=pointer.at).next_back().expect("a page is in a segment");
        segment.live -= u32::from(pointer.len);
        self.live_bytes -= u64::from(pointer.len);
        self.leaving_bytes -= if segment.is_leaving { pointer.len.into() } else { 0 };
        self.give_up_if_empty(start, segments);
    }

    fn give_up_if_empty(&mut self, start: DriveAddress, segments: &mut Segments) {
        if self.segments[&start].live == 0 && !self.is_open(start) {
            self.segments
                .remove(&start)
                .into_iter()
                .flat_map(|old| old.copies.iter())
                .for_each(|at| segments.give_up(at));
        }
    }

    /// Has the segments that `is_unsound` picks leave when there is room. Returns whether it picked any.
    pub fn doubt(&mut self, is_unsound: impl Fn(Copies, &Segments) -> bool, pool: &mut Pool) -> bool {
        let mut any = false;
        for segment in self.segments.values_mut().filter(|segment| is_unsound(segment.copies, &pool.segments))
        {
            (segment.is_unsound, any) = (true, true);
        }
        if self.open.as_ref().is_some_and(|open| self.segments[&open.copies.first()].is_unsound) {
            self.close(pool);
        }
        any
    }

    /// Marks the emptiest segments as leaving, of those that are unsound or have under `limit` live bytes. Their
    /// pages take at most `room`. Returns how many of them are unsound.
    pub fn choose(&mut self, limit: u32, mut room: u64) -> usize {
        let may_leave = |(start, one): &(&DriveAddress, &Segment)| {
            (one.is_unsound || one.live < limit) && u64::from(one.live) <= room && !self.is_open(**start)
        };
        let mut chosen: Vec<_> = self
            .segments
            .iter()
            .filter(may_leave)
            .map(|(start, one)| (!one.is_unsound, one.live, *start))
            .collect();
        // Finding their leaves takes a pass over the whole directory, so many go at once.
        let count = self.segments.len().div_ceil(16);
        if count < chosen.len() {
            chosen.select_nth_unstable(count);
            chosen.truncate(count);
        }
        chosen.sort_unstable();
        let mut unsound = 0;
        for (is_sound, live, start) in chosen {
            let Some(left) = room.checked_sub(live.into()) else { continue };
            self.segments.get_mut(&start).expect("it was just listed").is_leaving = true;
            self.leaving_bytes += u64::from(live);
            (room, unsound) = (left, unsound + usize::from(!is_sound));
        }
        unsound
    }
}
