//! The store's drive writes and flushes, and which of them are still under way.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use orlop_types::{DriveAddress, DriveIo, DriveOp, IoBuf, Owner};

/// Background work pauses while this many writes are under way.
const BUSY: usize = 16;

#[derive(Default)]
pub(crate) struct Writer {
    next: u64,
    in_flight: BTreeMap<u64, Option<(DriveAddress, Arc<IoBuf>)>>,
    ready: Vec<DriveIo>,
    written_bytes: u64,
}

impl Writer {
    pub fn write(&mut self, at: DriveAddress, buf: Arc<IoBuf>, durable: bool) {
        self.written_bytes += buf.len() as u64;
        let tag = self.start(Some((at, buf.clone())));
        self.ready.push(DriveIo::write(tag, at, buf, durable));
    }

    pub fn write_metadata(&mut self, copies: impl Iterator<Item = DriveAddress>, buf: &Arc<IoBuf>) {
        copies.for_each(|at| self.write(at, buf.clone(), false));
    }

    pub fn flush(&mut self, drive: usize) {
        let tag = self.start(None);
        self.ready.push(DriveIo::new(tag, drive, DriveOp::Flush));
    }

    fn start(&mut self, write: Option<(DriveAddress, Arc<IoBuf>)>) -> u64 {
        let tag = self.mark();
        self.next += 1;
        self.in_flight.insert(tag, write);
        tag
    }

    pub fn drain_io(&mut self) -> impl Iterator<Item = DriveIo> {
        self.ready.drain(..)
    }

    /// Since the start.
    pub fn written_bytes(&self) -> u64 {
        self.written_bytes
    }

    pub fn done(&mut self, tag: u64) {
        self.in_flight.remove(&tag);
    }

    pub fn is_busy(&self) -> bool {
        self.in_flight.len() >= BUSY
    }

    /// Stands for every request so far.
    pub fn mark(&self) -> u64 {
        Owner::Writer.tag(self.next)
    }

    pub fn has_finished(&self, mark: u64) -> bool {
        self.in_flight.first_key_value().is_none_or(|(&tag, _)| tag >= mark)
    }

    pub fn is_writing_to(&self, places: Range<DriveAddress>) -> bool {
        self.in_flight.values().flatten().any(|(start, _)| places.contains(start))
    }

    /// Bytes that a drive read could not see yet.
    pub fn unwritten(&self, at: DriveAddress, len: usize) -> Option<&[u8]> {
        self.in_flight.values().flatten().find_map(|(start, buf)| slice_at(*start, buf, at, len))
    }
}

/// The `len` bytes at `at`, if they are within `bytes`, which lie at `start`.
pub(crate) fn slice_at(start: DriveAddress, bytes: &[u8], at: DriveAddress, len: usize) -> Option<&[u8]> {
    bytes.get(at.0.checked_sub(start.0)? as usize..)?.get(..len)
}
