//! A drive with a volatile cache. A crash drops, reorders and tears whatever was not made durable.

use std::collections::BTreeMap;
use std::sync::Arc;

use orlop_node::{DriveOp, IoBuf, LABEL_AREA};
use rand::Rng as _;
use rand::seq::SliceRandom;

use crate::coverage::Coverage;
use crate::random::Rng;

const SECTOR: usize = 512;
const MAX_VOLATILE: usize = 128;

/// Has the effect of taking a flush out of the engine.
#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Sabotage {
    /// The write log's writes are not durable when they end
    NoLogFlush,
    /// A checkpoint's flush does nothing
    NoStoreFlush,
}

struct Write {
    offset: usize,
    buf: Arc<IoBuf>,
    /// When it ended, by the drive's count of requests.
    ended: Option<u64>,
}

pub struct Drive {
    /// What survives a crash.
    pub medium: Vec<u8>,
    pub sector: u32,
    volatile: BTreeMap<u64, Write>,
    pub requests: u64,
    sabotage: Option<Sabotage>,
}

impl Drive {
    pub fn new(size: usize, sector: u32, sabotage: Option<Sabotage>) -> Self {
        Drive { medium: vec![0; size], sector, volatile: BTreeMap::new(), requests: 0, sabotage }
    }

    /// Returns the ticket for [`Drive::end`].
    pub(crate) fn begin(&mut self, op: &DriveOp) -> u64 {
        self.requests += 1;
        match op {
            DriveOp::Write { offset, buf, .. } => {
                assert!((*offset as usize | buf.len()).is_multiple_of(4096), "a write is whole pages");
                self.volatile
                    .insert(self.requests, Write { offset: *offset as usize, buf: buf.clone(), ended: None });
            }
            DriveOp::Read { offset, buf } => {
                assert!((*offset as u32 | buf.size() as u32).is_multiple_of(self.sector))
            }
            DriveOp::Flush => {}
            DriveOp::Discard { offset, len } => {
                assert!((offset | len).is_multiple_of(4096), "a discard is whole pages");
                // It may take effect at once, before a checkpoint that is under way.
                let pages = &mut self.medium[*offset as usize..][..*len as usize];
                match self.requests % 3 {
                    0 => pages.fill(0),
                    1 => pages.fill(0xd1),
                    _ => {}
                }
            }
        }
        self.requests
    }

    pub(crate) fn end(&mut self, ticket: u64, op: &mut DriveOp) {
        match op {
            DriveOp::Read { offset, buf } => self.read(*offset as usize, buf),
            DriveOp::Write { offset, buf, durable } => {
                let is_log = *offset as usize >= LABEL_AREA;
                if *durable && !(is_log && self.sabotage == Some(Sabotage::NoLogFlush)) {
                    self.medium[*offset as usize..][..buf.len()].copy_from_slice(buf);
                    self.volatile.remove(&ticket);
                } else if let Some(write) = self.volatile.get_mut(&ticket) {
                    write.ended = Some(self.requests);
                    self.write_back();
                }
            }
            DriveOp::Discard { .. } => {}
            DriveOp::Flush if self.sabotage == Some(Sabotage::NoStoreFlush) => {}
            // Only writes that had ended before the flush began.
            DriveOp::Flush => self.volatile.retain(|_, write| {
                let covered = write.ended.is_some_and(|ended| ended < ticket);
                if covered {
                    self.medium[write.offset..][..write.buf.len()].copy_from_slice(&write.buf);
                }
                !covered
            }),
        }
    }

    /// The cache is of a fixed size, and the read cache's writes are never flushed.
    fn write_back(&mut self) {
        let is_due = self.volatile.len() > MAX_VOLATILE && self.sabotage.is_none();
        if let Some(oldest) =
            self.volatile.first_entry().filter(|oldest| is_due && oldest.get().ended.is_some())
        {
            let Write { offset, buf, .. } = oldest.remove();
            self.medium[offset..][..buf.len()].copy_from_slice(&buf);
        }
    }

    fn read(&self, offset: usize, out: &mut [u8]) {
        out.copy_from_slice(&self.medium[offset..][..out.len()]);
        for write in self.volatile.values().filter(|write| write.ended.is_some()) {
            let (start, end) =
                (write.offset.max(offset), (write.offset + write.buf.len()).min(offset + out.len()));
            if start < end {
                out[start - offset..end - offset]
                    .copy_from_slice(&write.buf[start - write.offset..end - write.offset]);
            }
        }
    }

    /// Drops the writes that were not made durable, while the engine goes on.
    pub fn forget_writes(&mut self) {
        self.volatile.clear();
    }

    pub(crate) fn crash(&mut self, rng: &mut Rng, coverage: &mut Coverage) {
        let mut writes: Vec<Write> = std::mem::take(&mut self.volatile).into_values().collect();
        writes.shuffle(rng);
        for write in writes {
            let (what, share) = [
                ("unflushed writes dropped", 0.0),
                ("unflushed writes torn", 0.7),
                ("unflushed writes kept", 1.0),
            ][rng.random_range(0..3)];
            coverage.add(what, 1);
            for (n, sector) in write.buf.chunks(SECTOR).enumerate().filter(|_| rng.random_bool(share)) {
                self.medium[write.offset + n * SECTOR..][..SECTOR].copy_from_slice(sector);
            }
        }
    }
}
