//! Packs blocks into segments, a chunk to a drive write.
//!
//! A segment is a stream of headers, each followed by its payload. A header of zeros ends a chunk,
//! and the next chunk starts at the next page.
//!
//! A header has the key of the row that holds the block's address, so the cleaner can tell whether it is live.

use std::sync::Arc;

use orlop_types::{BLOCK, DriveAddress, IoBuf, PAGE, VolumeId};

use super::segments::{CHUNK_BYTES, CHUNK_WASTE, Segments, Stream};
use super::writer::{Writer, slice_at};
use crate::page::Key;
use crate::rows::{Brief, SHARED, further_words, key};

/// A word, the payload's length and codec, and the number of further words.
const HEADER_BYTES: usize = 12;
const MAX_HEADER_BYTES: usize = HEADER_BYTES + 16;
const _: () = assert!(CHUNK_WASTE == BLOCK + MAX_HEADER_BYTES + HEADER_BYTES);

/// What a block takes of its segment.
pub(crate) fn stored_bytes(further_words: u8, info: Brief) -> i32 {
    HEADER_BYTES as i32 + 8 * i32::from(further_words) + i32::from(info.len)
}

/// What a chunk must have left to take a payload, and then the header that ends it.
pub(crate) fn room_needed(payload_bytes: usize) -> usize {
    MAX_HEADER_BYTES + payload_bytes + HEADER_BYTES
}

pub(crate) fn put_header(holder: Key, info: Brief, out: &mut Vec<u8>) {
    let words = further_words(holder);
    out.extend(if words == 0 { holder.within } else { holder.table }.to_le_bytes());
    out.extend(info.len.to_le_bytes());
    out.extend([info.codec as u8, words]);
    [holder.within, holder.branch][..words.into()].iter().for_each(|word| out.extend(word.to_le_bytes()));
}

/// The blocks whose headers and payloads are whole in `window`, from `at` on: holder, payload offset and length.
/// It yields no holder for the end of a chunk.
pub(crate) fn entries(window: &[u8], mut at: usize) -> impl Iterator<Item = (Option<Key>, usize, usize)> {
    std::iter::from_fn(move || {
        let word = |offset: usize| Some(u64::from_le_bytes(*window.get(at + offset..)?.first_chunk()?));
        let [.., low, high, _, words]: [u8; HEADER_BYTES] = *window.get(at..)?.first_chunk()?;
        let (first, len) = (word(0)?, usize::from(u16::from_le_bytes([low, high])));
        let holder = match words {
            _ if first == 0 || len > BLOCK => None,
            0 => Some(key(SHARED, first)),
            _ if first < VolumeId::FIRST.0 => None,
            1 => Some(key(first, word(HEADER_BYTES)?)),
            2 => Some(Key { table: first, within: word(HEADER_BYTES)?, branch: word(HEADER_BYTES + 8)? }),
            _ => None,
        };
        let start = at + HEADER_BYTES + holder.map_or(0, |_| 8 * usize::from(words));
        at = if holder.is_some() { start + len } else { start.next_multiple_of(PAGE) };
        (at <= window.len()).then_some((holder, start, at - start))
    })
}

struct OpenSegment {
    start: DriveAddress,
    used: usize,
}

struct Chunk {
    start: DriveAddress,
    buf: IoBuf,
    most: usize,
}

pub(crate) struct Packer {
    stream: Stream,
    /// One for each drive, so that chunks spread over them.
    open: Vec<Option<OpenSegment>>,
    chunk: Option<Chunk>,
    last_drive: usize,
}

impl Packer {
    pub fn new(stream: Stream, drives: usize) -> Self {
        Packer { stream, open: (0..drives).map(|_| None).collect(), chunk: None, last_drive: 0 }
    }

    pub fn add_drive(&mut self) {
        self.open.push(None);
    }

    /// Whether it fits in the chunk that is being filled.
    pub fn takes(&self, payload: &[u8]) -> bool {
        self.chunk.as_ref().is_some_and(|chunk| chunk.buf.len() + room_needed(payload.len()) <= chunk.most)
    }

    /// Returns where the payload went, or `None` if that would leave fewer than `floor` segments free.
    pub fn append(
        &mut self,
        (holder, info, payload): (Key, Brief, &[u8]),
        floor: usize,
        segments: &mut Segments,
        writer: &mut Writer,
    ) -> Option<DriveAddress> {
        if !self.takes(payload) {
            self.seal(segments, writer);
            self.chunk = self.new_chunk(floor, segments);
        }
        let chunk = self.chunk.as_mut()?;
        chunk.buf.append(|out| {
            put_header(holder, info, out);
            out.extend_from_slice(payload);
        });
        let at = chunk.start.plus(chunk.buf.len() - payload.len());
        segments.add_live(at, stored_bytes(further_words(holder), info));
        Some(at)
    }

    fn new_chunk(&mut self, floor: usize, segments: &mut Segments) -> Option<Chunk> {
        if segments.free_count() > floor
            && let Some(drive) = segments.emptiest_drive(None).filter(|&drive| self.open[drive].is_none())
        {
            self.open[drive] = segments.open(drive, self.stream).map(|start| OpenSegment { start, used: 0 });
        }
        let count = self.open.len();
        let mut turns = (1..=count).map(|turn| (self.last_drive + turn) % count);
        self.last_drive = turns.find(|&drive| self.open[drive].is_some())?;
        let segment = self.open[self.last_drive].as_ref()?;
        let most = CHUNK_BYTES.min(segments.size() - segment.used);
        Some(Chunk { start: segment.start.plus(segment.used), buf: IoBuf::with_capacity(most), most })
    }

    /// Writes what has been appended.
    pub fn seal(&mut self, segments: &mut Segments, writer: &mut Writer) {
        let Some(Chunk { start, mut buf, .. }) = self.chunk.take() else { return };
        buf.append(|out| out.extend([0; HEADER_BYTES]));
        buf.pad();
        let slot = &mut self.open[start.drive()];
        let segment = slot.as_mut().expect("a chunk is in an open segment");
        segment.used += buf.len();
        if segments.size() - segment.used < CHUNK_WASTE {
            segments.seal(segment.start);
            *slot = None;
        }
        writer.write(start, Arc::new(buf), false);
    }

    /// Appends no more to the segment that it has on this drive.
    pub fn close(&mut self, drive: usize, segments: &mut Segments, writer: &mut Writer) {
        if self.open[drive].is_some() {
            self.seal(segments, writer);
        }
        if let Some(segment) = self.open[drive].take() {
            segments.seal(segment.start);
        }
    }

    pub fn unwritten(&self, at: DriveAddress, len: usize) -> Option<&[u8]> {
        self.chunk.as_ref().and_then(|chunk| slice_at(chunk.start, &chunk.buf, at, len))
    }
}
