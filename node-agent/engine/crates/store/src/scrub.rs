//! Reads back what the store keeps, past the caches: labels, both copies of each run, and each block once.
//!
//! It rewrites labels and has runs rewritten. A block's bytes can come only from another node, so a
//! damaged one is left to the caller.

use std::ops::Range;

use orlop_types::{DriveAddress, DriveIo, IoBuf, Miss, Owner, PAGE, Waiter};

use crate::tables::{BLOCKS, BlockRow, key};
use crate::{Store, StoreError};

/// A batch of reads stays small, so that hosts' requests wait behind little.
const MAX_READS: usize = 16;
const MAX_READ_BYTES: u64 = 128 << 10;

pub(crate) struct Scrub {
    step: Step,
    /// The ids of the blocks that are not checked yet.
    blocks: Range<u64>,
    batch: Option<Batch>,
    /// `None` for a read that has failed or not ended.
    reads: Vec<(DriveAddress, Option<IoBuf>)>,
    in_flight: usize,
    pub ready: Vec<DriveIo>,
}

#[derive(Clone, Copy)]
enum Step {
    Labels,
    /// From this page of the first run whose id is at least `run`. Later runs than `last` are new.
    Runs {
        run: u64,
        page: u32,
        last: u64,
    },
    Blocks,
}

enum Batch {
    Labels,
    /// With its first page.
    Run(u64, u32),
    Blocks {
        /// Each with its read, and how often its segment had been reused.
        rows: Vec<(u64, BlockRow, usize, u32)>,
        next: u64,
    },
}

/// What one step of a scrub did.
#[derive(Default)]
pub struct Scrubbed {
    pub bytes: u64,
    /// The ids of damaged blocks.
    pub damaged: Vec<u64>,
}

impl Scrub {
    fn read(&mut self, at: DriveAddress, len: usize) -> u64 {
        self.ready.push(DriveIo::read(Owner::Scrub.tag(self.reads.len() as u64), at, len));
        self.reads.push((at, None));
        self.in_flight += 1;
        len as u64
    }

    pub fn done(&mut self, io: DriveIo, ok: bool) {
        let number = (io.tag - Owner::Scrub.tag(0)) as usize;
        self.reads[number].1 = io.into_data(ok);
        self.in_flight -= 1;
    }
}

impl Store {
    /// Blocks before `first` are left out.
    pub fn begin_scrub(&mut self, first: u64) {
        assert!(self.scrub.is_none());
        let (batch, reads, in_flight, ready) = Default::default();
        let blocks = first..self.next_block;
        self.scrub = Some(Scrub { step: Step::Labels, blocks, batch, reads, in_flight, ready });
    }

    /// The ids of the blocks that are not checked yet, or `None` if no scrub is under way.
    pub fn unscrubbed(&self) -> Option<Range<u64>> {
        self.scrub.as_ref().map(|scrub| scrub.blocks.clone())
    }

    /// Judges the reads that have ended, or starts some. Returns `None` while it has to wait.
    pub fn scrub(&mut self) -> Result<Option<Scrubbed>, StoreError> {
        let waiting = self.is_waiting(Waiter::Scrub);
        let Some(mut scrub) = self.scrub.take_if(|scrub| scrub.in_flight == 0 && !waiting) else {
            return Ok(None);
        };
        let outcome = match scrub.batch.take() {
            Some(batch) => Ok(Scrubbed { bytes: 0, damaged: self.judge(&mut scrub, batch) }),
            None if matches!(scrub.step, Step::Blocks) && scrub.blocks.is_empty() => {
                if self.is_rewriting() {
                    self.scrub = Some(scrub);
                }
                return Ok(self.scrub.is_none().then(Scrubbed::default));
            }
            None => self.start_batch(&mut scrub).map(|bytes| Scrubbed { bytes, damaged: Vec::new() }),
        };
        self.scrub = Some(scrub);
        match outcome {
            Err(Miss::Damaged) => Err(StoreError::DamagedMetadata),
            other => Ok(other.ok()),
        }
    }

    /// Returns the bytes that it reads.
    fn start_batch(&mut self, scrub: &mut Scrub) -> Result<u64, Miss> {
        match scrub.step {
            Step::Labels => {
                scrub.step = Step::Runs { run: 0, page: 0, last: self.tree.next_run };
                scrub.batch = Some(Batch::Labels);
                Ok(self.pool.segments.geometry.labels.iter().map(|(at, _)| scrub.read(*at, PAGE)).sum())
            }
            Step::Runs { run: from, page, last } => {
                let runs = self.tree.runs.iter().filter(|run| {
                    (from..=last).contains(&run.id)
                        && !run.mirrors.is_empty()
                        && !self.unsound.contains(&run.id)
                });
                let Some(run) = runs.min_by_key(|run| run.id) else {
                    scrub.step = Step::Blocks;
                    return Ok(0);
                };
                let page = if run.id == from { page } else { 0 }.max(run.first_page());
                let end = (page + MAX_READ_BYTES as u32 / PAGE as u32)
                    .min((page + 1).next_multiple_of(run.pages_per_segment))
                    .min(run.pages);
                scrub.step = if end < run.pages {
                    Step::Runs { run: run.id, page: end, last }
                } else {
                    Step::Runs { run: run.id + 1, page: 0, last }
                };
                scrub.batch = Some(Batch::Run(run.id, page));
                Ok(run.copies_of(page).map(|at| scrub.read(at, (end - page) as usize * PAGE)).sum())
            }
            Step::Blocks => self.read_blocks(scrub),
        }
    }

    fn read_blocks(&mut self, scrub: &mut Scrub) -> Result<u64, Miss> {
        let end = key(BLOCKS, scrub.blocks.end);
        let slice =
            self.tree.scan(key(BLOCKS, scrub.blocks.start), end, &mut self.pool.reader, Waiter::Scrub)?;
        let mut next = slice.next.map_or(end, |next| next.min(end)).within;
        let (mut rows, mut spans) = (Vec::new(), Vec::<(DriveAddress, DriveAddress)>::new());
        for (id, value) in slice.rows {
            let (id, row) = (id.within, BlockRow::parse(value)?);
            if self.unwritten(row.at, row.info.len.into()).is_some() || self.is_lost(row.at) {
                continue;
            }
            let (start, end) = self.pool.reader.sectors_of(row.at, row.info.len.into());
            let has_room = spans.len() < MAX_READS;
            match spans.last_mut() {
                Some(span) if (span.0..=span.1).contains(&start) && end.0 - span.0.0 <= MAX_READ_BYTES => {
                    span.1 = span.1.max(end);
                }
                _ if has_room => spans.push((start, end)),
                _ => {
                    next = id;
                    break;
                }
            }
            rows.push((id, row, spans.len() - 1, self.pool.segments.get(row.at).reuses));
        }
        scrub.batch = Some(Batch::Blocks { rows, next });
        let read = spans.into_iter().map(|(start, end)| scrub.read(start, (end.0 - start.0) as usize));
        Ok(PAGE as u64 + read.sum::<u64>())
    }

    fn judge(&mut self, scrub: &mut Scrub, batch: Batch) -> Vec<u64> {
        let (reads, mut damaged) = (std::mem::take(&mut scrub.reads), Vec::new());
        match batch {
            Batch::Labels => {
                for ((at, label), (_, read)) in self.pool.segments.geometry.labels.iter().zip(&reads) {
                    if read.as_deref() != Some(&label[..]) && !self.pool.segments.geometry.is_lost(*at) {
                        self.pool.writer.write(*at, label.clone(), true);
                        self.stats.rewritten_labels += 1;
                    }
                }
            }
            // The checksums say which copy is whole, when the run is read for its rewrite.
            Batch::Run(id, page) => {
                let differ = reads[0].1.is_none() || reads[0].1.as_deref() != reads[1].1.as_deref();
                if differ && self.tree.runs.iter().any(|run| run.id == id && run.first_page() <= page) {
                    self.unsound.insert(id);
                    self.runs_changed = true;
                }
            }
            Batch::Blocks { rows, next } => {
                scrub.blocks.start = next;
                for (id, row, number, reuses) in rows {
                    let (start, bytes) = &reads[number];
                    let payload = bytes.as_ref().map(|bytes| &bytes[(row.at.0 - start.0) as usize..]);
                    if !payload.is_some_and(|payload| row.info.matches(&payload[..row.info.len.into()]))
                        && self.pool.segments.get(row.at).reuses == reuses
                    {
                        damaged.push(id);
                    }
                }
            }
        }
        damaged
    }
}
