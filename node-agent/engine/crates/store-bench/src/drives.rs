//! Stand-ins for the capacity drives, which count requests and keep little more than the metadata.
//!
//! They rely on two things: a segment is written in order from its start, and what it held before is then not
//! needed. A write that holds a payload counts as data, with its headers and padding. Any other is metadata.

use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use anyhow::{Result, ensure};
use orlop_types::{DriveAddress, DriveIo, DriveOp, HashMap, IoBuf, PAGE};

use crate::aged::Aged;
use crate::plan::Plan;
use crate::room::Room;
use crate::shelf::{Bytes, Shelf};
use crate::squeeze::{Squeezer, copy_overlap, without_last_zeros};

#[derive(Default, Clone, Copy)]
pub struct Traffic {
    pub reads: u64,
    pub writes: u64,
    pub flushes: u64,
    pub read_bytes: u64,
    pub data_bytes: u64,
    /// Of all its copies.
    pub metadata_bytes: u64,
}

/// What is kept of one write. Its mirror shares it.
struct Kept {
    len: usize,
    /// For metadata, where each page ends in the kept bytes. Data is squeezed as a whole, and has none.
    page_ends: Box<[u32]>,
    bytes: Bytes,
}

impl Kept {
    /// Where the kept bytes of some pages of metadata are.
    fn part(&self, pages: Range<usize>) -> Range<usize> {
        let start = |page: usize| page.checked_sub(1).map_or(0, |before| self.page_ends[before] as usize);
        start(pages.start)..start(pages.end)
    }
}

/// Its writes in order, with their offsets in it.
type Segment = Vec<(usize, Rc<Kept>)>;

pub struct Drives {
    segment_bytes: u64,
    /// By drive and offset.
    segments: HashMap<(usize, u64), Segment>,
    /// What the segments hold until they are written.
    aged: Option<Aged>,
    /// The pages before the first segment, which are overwritten in place.
    roots: BTreeMap<(usize, u64), Vec<u8>>,
    /// The metadata of this batch of requests, in which a mirror finds its original.
    recent: Vec<(Arc<IoBuf>, Rc<Kept>)>,
    squeezer: Squeezer,
    shelf: Shelf,
    traffic: Traffic,
}

/// A drive, an offset and a length.
type Read = (usize, u64, usize);

/// Neighbours in two segments can share a read.
fn segments_of(size: u64, (drive, offset, len): Read) -> impl Iterator<Item = (usize, u64)> {
    (offset / size * size..offset + len as u64).step_by(size as usize).map(move |start| (drive, start))
}

/// The writes that a read needs, each with its offset on the drive and the pages of it.
fn overlaps(
    segments: &HashMap<(usize, u64), Segment>,
    size: u64,
    read @ (_, offset, len): Read,
) -> impl Iterator<Item = (usize, &Kept, Range<usize>)> {
    let (start, end) = (offset as usize, offset as usize + len);
    let written = segments_of(size, read).filter_map(|key| Some((key.1 as usize, segments.get(&key)?)));
    written.flat_map(move |(segment, writes)| {
        let skipped = writes.partition_point(|(at, kept)| segment + at + kept.len <= start);
        let placed = writes[skipped..].iter().map(move |(at, kept)| (segment + at, &**kept));
        placed.take_while(move |(at, _)| *at < end).map(move |(at, kept)| {
            (at, kept, start.saturating_sub(at) / PAGE..(end - at).min(kept.len).div_ceil(PAGE))
        })
    })
}

impl Drives {
    pub fn new(plan: &Plan, room: Room) -> Result<Self> {
        Ok(Drives {
            segment_bytes: plan.geometry.segment_bytes.into(),
            segments: HashMap::default(),
            aged: None,
            roots: BTreeMap::new(),
            recent: Vec::new(),
            squeezer: Squeezer::new(plan.payload)?,
            shelf: Shelf::new(room),
            traffic: Traffic::default(),
        })
    }

    pub fn lay_over(&mut self, aged: Aged) {
        self.aged = Some(aged);
    }

    /// Since the last call.
    pub fn take_traffic(&mut self) -> Traffic {
        std::mem::take(&mut self.traffic)
    }

    /// The most that they have held at once.
    pub fn most_bytes(&self) -> u64 {
        self.shelf.most_bytes()
    }

    pub fn root_page(&self, offset: u64) -> Option<&[u8]> {
        self.roots.get(&(0, offset)).map(Vec::as_slice)
    }

    pub fn carry_out(&mut self, ios: &mut [DriveIo]) -> Result<()> {
        for DriveIo { drive, op, .. } in &*ios {
            if let DriveOp::Read { offset, buf } = op {
                for (_, kept, pages) in
                    overlaps(&self.segments, self.segment_bytes, (*drive, *offset, buf.size()))
                {
                    let part = if kept.page_ends.is_empty() { 0..kept.bytes.len() } else { kept.part(pages) };
                    self.shelf.anticipate(&kept.bytes, part);
                }
            }
        }
        for DriveIo { drive, op, .. } in ios {
            match op {
                DriveOp::Read { offset, buf } => self.read(*drive, *offset, buf)?,
                DriveOp::Write { offset, buf, .. } => self.write(*drive, *offset, buf)?,
                DriveOp::Flush => self.traffic.flushes += 1,
                DriveOp::Discard { offset, .. } => self.forget(*drive, *offset),
            }
        }
        self.recent.clear();
        Ok(())
    }

    /// A read's buffer starts as zeros.
    fn read(&mut self, drive: usize, offset: u64, buf: &mut [u8]) -> Result<()> {
        self.traffic.reads += 1;
        self.traffic.read_bytes += buf.len() as u64;
        let (start, read) = (offset as usize, (drive, offset, buf.len()));
        for segment in segments_of(self.segment_bytes, read).filter(|at| !self.segments.contains_key(at)) {
            self.aged.iter().for_each(|aged| aged.read(DriveAddress::new(drive, segment.1), (start, buf)));
        }
        for (at, kept, pages) in overlaps(&self.segments, self.segment_bytes, read) {
            if kept.page_ends.is_empty() {
                let squeezed = self.shelf.get(&kept.bytes, 0..kept.bytes.len())?;
                self.squeezer.expand((at, &squeezed), (start, buf))?;
                continue;
            }
            let all = kept.part(pages.clone());
            let bytes = self.shelf.get(&kept.bytes, all.clone())?;
            for page in pages {
                let part = kept.part(page..page + 1);
                copy_overlap(
                    (at + page * PAGE, &bytes[part.start - all.start..part.end - all.start]),
                    (start, buf),
                );
            }
        }
        Ok(())
    }

    fn write(&mut self, drive: usize, offset: u64, buf: &Arc<IoBuf>) -> Result<()> {
        self.traffic.writes += 1;
        if offset < self.segment_bytes {
            self.traffic.metadata_bytes += buf.len() as u64;
            self.roots.insert((drive, offset), buf.to_vec());
            return Ok(());
        }
        let kept = self.keep(buf)?;
        let Traffic { data_bytes, metadata_bytes, .. } = &mut self.traffic;
        *(if kept.page_ends.is_empty() { data_bytes } else { metadata_bytes }) += buf.len() as u64;
        let at = offset % self.segment_bytes;
        if at == 0 {
            self.forget(drive, offset);
        }
        let writes = self.segments.entry((drive, offset - at)).or_default();
        // After a restart the journal goes on from its checkpoint, over what it had written since.
        if let Ok(first) = writes.binary_search_by_key(&(at as usize), |(at, _)| *at) {
            let dropped = writes.drain(first..).filter_map(|(_, kept)| Rc::into_inner(kept));
            dropped.for_each(|kept| self.shelf.remove(kept.bytes));
        }
        let used = writes.last().map_or(0, |(at, kept)| at + kept.len);
        ensure!(
            used <= at as usize && at + buf.len() as u64 <= self.segment_bytes,
            "the write at {offset} of drive {drive} does not append to a segment"
        );
        writes.push((at as usize, kept));
        Ok(())
    }

    fn keep(&mut self, buf: &Arc<IoBuf>) -> Result<Rc<Kept>> {
        if let Some((_, kept)) = self.recent.iter().rfind(|(other, _)| Arc::ptr_eq(other, buf)) {
            return Ok(kept.clone());
        }
        let len = buf.len();
        if let Some(squeezed) = self.squeezer.squeeze(buf)? {
            return Ok(Rc::new(Kept { len, page_ends: Box::default(), bytes: self.shelf.put(&squeezed)? }));
        }
        let mut bytes = Vec::with_capacity(len);
        let page_ends = buf.chunks(PAGE).map(|page| {
            bytes.extend_from_slice(without_last_zeros(page));
            bytes.len() as u32
        });
        let kept = Rc::new(Kept { len, page_ends: page_ends.collect(), bytes: self.shelf.put(&bytes)? });
        self.recent.push((buf.clone(), kept.clone()));
        Ok(kept)
    }

    fn forget(&mut self, drive: usize, segment: u64) {
        let writes = self.segments.remove(&(drive, segment)).into_iter().flatten();
        writes.filter_map(|(_, kept)| Rc::into_inner(kept)).for_each(|kept| self.shelf.remove(kept.bytes));
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::SmallRng;
    use rand::{Rng, SeedableRng};

    use super::*;
    use crate::payload::{MARK, Payloads};

    /// Some pages of noise that end in zeros, or of payloads with noise between them.
    fn some_write(is_data: bool, random: &mut SmallRng) -> Arc<IoBuf> {
        let mut bytes = Vec::new();
        for _ in 0..random.random_range(1..5) {
            let noise = random.random_range(1..if is_data { 30 } else { 2 * PAGE });
            bytes.extend((0..noise).map(|_| random.random::<u8>()));
            // A mark alone makes no payload.
            bytes.extend(MARK.iter().chain(&[1]));
            if is_data {
                bytes.extend(Payloads::new(3000).of(random.random()));
            } else {
                bytes.resize(bytes.len().next_multiple_of(PAGE), 0);
            }
        }
        Arc::new(IoBuf::padded(&bytes))
    }

    #[test]
    fn reads_return_what_was_written_and_writes_are_told_apart() {
        let plan = Plan::new(1 << 16, 3000, 0, None);
        let segment = plan.geometry.segment_bytes as usize;
        for seed in 0..3 {
            // It lasts only if what is overwritten gives its room back.
            let room = Room { disk: 1_000_000, file: tempfile::tempfile().unwrap() };
            let (mut drives, mut random) = (Drives::new(&plan, room).unwrap(), SmallRng::seed_from_u64(seed));
            for _ in 0..20 {
                let (mut whole, mut written) = (vec![0; 3 * segment], [0; 2]);
                for start in [segment, 2 * segment] {
                    let mut at = start;
                    while at < start + segment / 2 {
                        let is_data = random.random();
                        let buf = some_write(is_data, &mut random);
                        let write = |drive| {
                            DriveIo::write(0, DriveAddress::new(drive, at as u64), buf.clone(), false)
                        };
                        drives.carry_out(&mut [write(0), write(1)]).unwrap();
                        whole[at..][..buf.len()].copy_from_slice(&buf);
                        written[usize::from(is_data)] += 2 * buf.len() as u64;
                        at += buf.len();
                    }
                }
                let traffic = drives.take_traffic();
                assert_eq!([traffic.metadata_bytes, traffic.data_bytes], written);
                for _ in 0..100 {
                    let (at, len) =
                        (random.random_range(segment..segment * 5 / 2), random.random_range(1..40_000));
                    let mut ios = [DriveIo::read(0, DriveAddress::new(at % 2, at as u64), len)];
                    drives.carry_out(&mut ios).unwrap();
                    let [io] = ios;
                    assert!(io.into_data(true).unwrap()[..] == whole[at..][..len], "{len} bytes at {at}");
                }
            }
        }
    }
}
