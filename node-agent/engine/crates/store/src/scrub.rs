//! Reads back what the store keeps, past the caches: labels, both copies of each run, and each block once.
//!
//! It rewrites labels and has runs rewritten. A block's bytes can come only from another node, so a
//! damaged one is left to the caller.

use std::ops::Range;

use orlop_types::{DriveAddress, DriveIo, IoBuf, Miss, Owner, PAGE, Waiter};

use crate::blocks::Blocks;
use crate::context::Context;
use crate::error::StoreError;
use crate::merge::Merger;
use crate::rows::{BLOCKS, BlockRow, key};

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
    ready: Vec<DriveIo>,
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
    /// Of the blocks with these ids.
    pub fn new(blocks: Range<u64>) -> Self {
        let (batch, reads, in_flight, ready) = Default::default();
        Scrub { step: Step::Labels, blocks, batch, reads, in_flight, ready }
    }

    /// The ids of the blocks that are not checked yet.
    pub fn left(&self) -> Range<u64> {
        self.blocks.clone()
    }

    pub fn drain_io(&mut self) -> impl Iterator<Item = DriveIo> {
        self.ready.drain(..)
    }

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

    fn is_waiting(&self, cx: &Context) -> bool {
        self.in_flight > 0 || cx.pool.reader.is_waiting(Waiter::Scrub)
    }

    fn has_read_all(&self) -> bool {
        self.batch.is_none() && matches!(self.step, Step::Blocks) && self.blocks.is_empty()
    }

    pub fn has_ended(&self, merger: &Merger, cx: &Context) -> bool {
        !self.is_waiting(cx) && self.has_read_all() && !merger.is_rewriting()
    }

    /// Judges the reads that have ended, or starts some. Returns `None` while it has to wait.
    pub fn step(&mut self, merger: &mut Merger, blocks: &mut Blocks) -> Result<Option<Scrubbed>, StoreError> {
        if self.is_waiting(blocks.cx) || self.has_read_all() {
            return Ok(None);
        }
        let outcome = match self.batch.take() {
            Some(batch) => Ok(Scrubbed { bytes: 0, damaged: self.judge(batch, merger, blocks.cx) }),
            None => self.start_batch(merger, blocks).map(|bytes| Scrubbed { bytes, damaged: Vec::new() }),
        };
        match outcome {
            Err(Miss::Damaged) => Err(StoreError::DamagedMetadata),
            other => Ok(other.ok()),
        }
    }

    /// Returns the bytes that it reads.
    fn start_batch(&mut self, merger: &Merger, blocks: &mut Blocks) -> Result<u64, Miss> {
        let cx = &*blocks.cx;
        match self.step {
            Step::Labels => {
                self.step = Step::Runs { run: 0, page: 0, last: cx.tree.last_run_id() };
                self.batch = Some(Batch::Labels);
                Ok(cx.pool.segments.geometry().labels.iter().map(|(at, _)| self.read(*at, PAGE)).sum())
            }
            Step::Runs { run: from, page, last } => {
                let runs = cx.tree.runs().iter().filter(|run| {
                    (from..=last).contains(&run.id) && !run.mirrors.is_empty() && !merger.is_unsound(run)
                });
                let Some(run) = runs.min_by_key(|run| run.id) else {
                    self.step = Step::Blocks;
                    return Ok(0);
                };
                let page = if run.id == from { page } else { 0 }.max(run.first_page());
                let end = (page + MAX_READ_BYTES as u32 / PAGE as u32)
                    .min((page + 1).next_multiple_of(run.pages_per_segment))
                    .min(run.pages);
                self.step = if end < run.pages {
                    Step::Runs { run: run.id, page: end, last }
                } else {
                    Step::Runs { run: run.id + 1, page: 0, last }
                };
                self.batch = Some(Batch::Run(run.id, page));
                Ok(run.copies_of(page).map(|at| self.read(at, (end - page) as usize * PAGE)).sum())
            }
            Step::Blocks => self.read_blocks(blocks),
        }
    }

    fn read_blocks(&mut self, blocks: &mut Blocks) -> Result<u64, Miss> {
        let end = key(BLOCKS, self.blocks.end);
        let slice = blocks.cx.scan(key(BLOCKS, self.blocks.start), end, Waiter::Scrub)?;
        let cx = &*blocks.cx;
        let mut next = slice.next.map_or(end, |next| next.min(end)).within;
        let (mut rows, mut spans) = (Vec::new(), Vec::<(DriveAddress, DriveAddress)>::new());
        for (id, value) in slice.rows {
            let (id, row) = (id.within, BlockRow::parse(value)?);
            if blocks.unwritten(row.at, row.info.len.into()).is_some() || cx.pool.segments.is_lost(row.at) {
                continue;
            }
            let (start, end) = cx.pool.reader.sectors_of(row.at, row.info.len.into());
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
            rows.push((id, row, spans.len() - 1, cx.pool.segments.get(row.at).reuses));
        }
        self.batch = Some(Batch::Blocks { rows, next });
        let read = spans.into_iter().map(|(start, end)| self.read(start, (end.0 - start.0) as usize));
        Ok(PAGE as u64 + read.sum::<u64>())
    }

    fn judge(&mut self, batch: Batch, merger: &mut Merger, cx: &mut Context) -> Vec<u64> {
        let (reads, mut damaged) = (std::mem::take(&mut self.reads), Vec::new());
        match batch {
            Batch::Labels => {
                for ((at, label), (_, read)) in cx.pool.segments.geometry().labels.iter().zip(&reads) {
                    if read.as_deref() != Some(&label[..]) && !cx.pool.segments.is_lost(*at) {
                        cx.pool.writer.write(*at, label.clone(), true);
                        cx.stats.rewritten_labels += 1;
                    }
                }
            }
            // The checksums say which copy is whole, when the run is read for its rewrite.
            Batch::Run(id, page) => {
                let differ = reads[0].1.is_none() || reads[0].1.as_deref() != reads[1].1.as_deref();
                if differ && cx.tree.runs().iter().any(|run| run.id == id && run.first_page() <= page) {
                    merger.rewrite(id);
                    merger.look_again();
                }
            }
            Batch::Blocks { rows, next } => {
                self.blocks.start = next;
                for (id, row, number, reuses) in rows {
                    let (start, bytes) = &reads[number];
                    let payload = bytes.as_ref().map(|bytes| &bytes[(row.at.0 - start.0) as usize..]);
                    if !payload.is_some_and(|payload| row.info.matches(&payload[..row.info.len.into()]))
                        && cx.pool.segments.get(row.at).reuses == reuses
                    {
                        damaged.push(id);
                    }
                }
            }
        }
        damaged
    }
}
