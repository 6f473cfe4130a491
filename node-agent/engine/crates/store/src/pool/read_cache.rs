//! Keeps blocks and pages of rotating drives in a ring on the cache drives.
//!
//! - Only RAM says what the ring holds, so it starts empty and has no part in recovery.
//! - What a key names never changes, so nothing is invalidated.
//! - Readers check what they get against their own checksum, so an entry may be wrong at the cost of a read.

use std::collections::VecDeque;
use std::sync::Arc;

use orlop_types::{DriveAddress, DriveIo, IoBuf, Owner, PAGE};

/// Entries start at multiples of this.
const UNIT: u64 = 64;
/// Of an entry's position, in units. The rest of its slot is a part of its key.
const POSITION_BITS: u32 = 36;
const POSITION_MASK: u64 = (1 << POSITION_BITS) - 1;
/// A quarter of what positions can count, so that an entry which was overwritten shows its age.
const MAX_BYTES: u64 = (UNIT << POSITION_BITS) / 4;
const WAYS: usize = 4;
const MAX_CHUNK: u64 = 256 << 10;
const LEAST_CHUNKS: u64 = 16;
/// Past this nothing is added, since the write log has the same drives.
const MAX_WRITES: usize = 8;

pub(crate) enum Copy<'a> {
    Unwritten(&'a [u8]),
    At(DriveAddress),
}

pub(crate) struct ReadCache {
    /// Chunks go to these in turn.
    extents: Vec<DriveAddress>,
    chunk_bytes: u64,
    ring_bytes: u64,
    index: Vec<[u64; WAYS]>,
    /// Where the next entry goes. It starts one lap in, so that empty slots are too old.
    head: u64,
    open: IoBuf,
    /// By their numbers.
    writing: VecDeque<(u64, Arc<IoBuf>)>,
    ready: Vec<DriveIo>,
}

impl ReadCache {
    /// `None` if the extents, each with its length, are too small to be of use.
    pub fn new(extents: &[(DriveAddress, u64)], index_bytes: usize) -> Option<Self> {
        let each = extents.iter().map(|(_, bytes)| *bytes).min()?.min(MAX_BYTES / extents.len() as u64);
        let chunk_bytes = (each / LEAST_CHUNKS).min(MAX_CHUNK) / PAGE as u64 * PAGE as u64;
        let ring_bytes = each.checked_div(chunk_bytes)? * chunk_bytes * extents.len() as u64;
        Some(ReadCache {
            extents: extents.iter().map(|(start, _)| *start).collect(),
            chunk_bytes,
            ring_bytes,
            index: vec![[0; WAYS]; (index_bytes / size_of::<[u64; WAYS]>()).max(1)],
            head: ring_bytes,
            open: IoBuf::zeroed(chunk_bytes as usize),
            writing: VecDeque::new(),
            ready: Vec::new(),
        })
    }

    /// Its bucket, and its part of a slot.
    fn split(&self, key: u64) -> (usize, u64) {
        let buckets = self.index.len() as u64;
        ((key % buckets) as usize, (key / buckets) << POSITION_BITS)
    }

    /// How many bytes have been added since a slot's entry began.
    fn age(&self, slot: u64) -> u64 {
        ((self.head / UNIT).wrapping_sub(slot) & POSITION_MASK) * UNIT
    }

    /// The way of its bucket that has the key.
    fn way(&self, key: u64) -> Option<(usize, usize)> {
        let (bucket, tag) = self.split(key);
        let is_current = |slot: u64| self.age(slot) <= self.ring_bytes - self.chunk_bytes;
        let way =
            self.index[bucket].iter().position(|&slot| slot & !POSITION_MASK == tag && is_current(slot));
        Some((bucket, way?))
    }

    fn age_of(&self, key: u64) -> Option<u64> {
        self.way(key).map(|(bucket, way)| self.age(self.index[bucket][way]))
    }

    fn address(&self, position: u64) -> DriveAddress {
        let (chunk, count) = (position % self.ring_bytes / self.chunk_bytes, self.extents.len() as u64);
        let offset = chunk / count * self.chunk_bytes + position % self.chunk_bytes;
        self.extents[(chunk % count) as usize].plus(offset as usize)
    }

    pub fn find(&self, key: u64, len: usize) -> Option<Copy<'_>> {
        let position = self.head - self.age_of(key)?;
        let (chunk, start) = (position / self.chunk_bytes, (position % self.chunk_bytes) as usize);
        let bytes = Some(start..start + len).filter(|bytes| bytes.end as u64 <= self.chunk_bytes)?;
        Some(match self.writing.iter().find(|(number, _)| *number == chunk) {
            Some((_, buf)) => Copy::Unwritten(&buf[bytes]),
            None if chunk == self.head / self.chunk_bytes => Copy::Unwritten(&self.open[bytes]),
            None => Copy::At(self.address(position)),
        })
    }

    pub fn forget(&mut self, key: u64) {
        if let Some((bucket, way)) = self.way(key) {
            self.index[bucket][way] = ((self.head - self.ring_bytes) / UNIT) & POSITION_MASK;
        }
    }

    /// Adds what it lacks, and again what it will soon overwrite.
    pub fn keep(&mut self, key: u64, bytes: &[u8]) {
        let is_safe = self.age_of(key).is_some_and(|age| age < self.ring_bytes / 4 * 3);
        // Two writes to one place could land in either order.
        let lags = |(oldest, _): &(u64, _)| self.head / self.chunk_bytes - oldest >= MAX_WRITES as u64;
        if is_safe || self.writing.front().is_some_and(lags) {
            return;
        }
        if self.head % self.chunk_bytes + bytes.len() as u64 > self.chunk_bytes {
            self.seal();
        }
        let (bucket, tag) = self.split(key);
        let oldest = || (0..WAYS).max_by_key(|&way| self.age(self.index[bucket][way]));
        let way = self.way(key).map(|(_, way)| way).or_else(oldest).expect("a bucket has ways");
        self.index[bucket][way] = tag | ((self.head / UNIT) & POSITION_MASK);
        self.open[(self.head % self.chunk_bytes) as usize..][..bytes.len()].copy_from_slice(bytes);
        let end = (self.head + bytes.len() as u64).next_multiple_of(UNIT);
        if end.is_multiple_of(self.chunk_bytes) {
            self.seal();
        }
        self.head = end;
    }

    fn seal(&mut self) {
        let number = self.head / self.chunk_bytes;
        let buf = Arc::new(std::mem::replace(&mut self.open, IoBuf::zeroed(self.chunk_bytes as usize)));
        let at = self.address(number * self.chunk_bytes);
        self.ready.push(DriveIo::write(Owner::ReadCache.tag(number), at, buf.clone(), false));
        self.writing.push_back((number, buf));
        self.head = (number + 1) * self.chunk_bytes;
    }

    pub fn drain_io(&mut self) -> impl Iterator<Item = DriveIo> {
        self.ready.drain(..)
    }

    pub fn written(&mut self, tag: u64) {
        self.writing.retain(|(number, _)| Owner::ReadCache.tag(*number) != tag);
    }
}

#[cfg(test)]
mod tests {
    use orlop_types::{DriveOp, checksum};

    use super::*;

    const EXTENT: u64 = 128 << 10;

    fn payload(key: u64) -> Vec<u8> {
        vec![key as u8; 1 + checksum(key, b"") as usize % PAGE]
    }

    #[test]
    fn it_has_the_latest_and_the_used_entries_and_never_points_at_other_bytes() {
        let extents = [0, 1].map(|drive| (DriveAddress::new(drive, PAGE as u64), EXTENT));
        let mut cache = ReadCache::new(&extents, 4096).unwrap();
        let mut drives = [0, 1].map(|_| vec![0; PAGE + EXTENT as usize]);
        for newest in 1..2000 {
            [newest, 0].into_iter().for_each(|key| cache.keep(key, &payload(key)));
            for io in std::mem::take(&mut cache.ready) {
                let DriveOp::Write { offset, buf, .. } = io.op else { unreachable!() };
                drives[io.drive][offset as usize..][..buf.len()].copy_from_slice(&buf);
                cache.written(io.tag);
            }
            for key in (newest.saturating_sub(300)..=newest).chain([0]) {
                let wanted = payload(key);
                match cache.find(key, wanted.len()) {
                    Some(Copy::Unwritten(bytes)) => assert_eq!(bytes, wanted),
                    Some(Copy::At(at)) => {
                        assert!(drives[at.drive()][at.offset() as usize..].starts_with(&wanted))
                    }
                    None => assert!(key > 0 && key + 50 < newest, "{key} is gone at {newest}"),
                }
            }
        }
        cache.forget(0);
        assert!(cache.find(0, 1).is_none());
    }

    #[test]
    fn a_drive_that_hangs_is_given_only_a_few_writes() {
        let mut cache = ReadCache::new(&[(DriveAddress(0), EXTENT)], 4096).unwrap();
        (0..1000).for_each(|key| cache.keep(key, &[1; PAGE]));
        assert_eq!(cache.ready.len(), MAX_WRITES);
    }
}
