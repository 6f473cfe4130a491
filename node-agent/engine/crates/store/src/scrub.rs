//! Reads back what the store keeps, past the caches: labels, both copies of each leaf, and each block once.
//!
//! It rewrites labels and has metadata rewritten. A block's bytes can come only from another node, so a
//! damaged one is left to the caller.

use orlop_types::{DriveAddress, DriveIo, IoBuf, Miss, Owner, PAGE, Waiter, checksum};

use crate::blocks::Blocks;
use crate::context::Context;
use crate::error::StoreError;
use crate::fold::Folder;
use crate::holders::Cursor;
use crate::page::Key;
use crate::pool::segments::Copies;
use crate::rows::Block;
use crate::tree::node::Pointer;

/// A batch of reads stays small, so that hosts' requests wait behind little.
const MAX_READS: usize = 16;
const MAX_READ_BYTES: u64 = 128 << 10;

/// How far a scrub has got with the blocks.
#[derive(Clone, Copy, PartialEq, prost::Message)]
pub struct ScrubPosition {
    #[prost(message, required, tag = "1")]
    cursor: Cursor,
}

pub(crate) struct Scrub {
    step: Step,
    position: ScrubPosition,
    batch: Option<Batch>,
    /// `None` for a read that has failed or not ended.
    reads: Vec<(DriveAddress, Option<IoBuf>)>,
    in_flight: usize,
    ready: Vec<DriveIo>,
}

#[derive(Clone, Copy)]
enum Step {
    Labels,
    Leaves(Key),
    Blocks,
}

enum Batch {
    Labels,
    /// For each read, a leaf's start and pointer, and the address of the copy.
    Leaves(Vec<(Key, Pointer, DriveAddress)>),
    Blocks {
        /// Each with its read.
        blocks: Vec<(Block, usize)>,
        epoch: u32,
        next: Cursor,
    },
}

/// What one step of a scrub did.
#[derive(Default)]
pub struct Scrubbed {
    pub bytes: u64,
    /// How many it has checked.
    pub blocks: u64,
    /// The ids of damaged blocks.
    pub damaged: Vec<u64>,
}

impl Scrub {
    pub fn new(position: ScrubPosition) -> Self {
        let (batch, reads, in_flight, ready) = Default::default();
        Scrub { step: Step::Labels, position, batch, reads, in_flight, ready }
    }

    pub fn position(&self) -> ScrubPosition {
        self.position
    }

    pub fn drain_io(&mut self) -> impl Iterator<Item = DriveIo> {
        self.ready.drain(..)
    }

    fn read(&mut self, (start, end): (DriveAddress, DriveAddress)) -> u64 {
        self.ready.push(DriveIo::read(
            Owner::Scrub.tag(self.reads.len() as u64),
            start,
            (end.0 - start.0) as usize,
        ));
        self.reads.push((start, None));
        self.in_flight += 1;
        end.0 - start.0
    }

    pub fn done(&mut self, io: DriveIo, ok: bool) {
        let number = (io.tag - Owner::Scrub.tag(0)) as usize;
        self.reads[number].1 = io.into_data(ok);
        self.in_flight -= 1;
    }

    pub fn is_reading_labels(&self) -> bool {
        matches!(self.batch, Some(Batch::Labels))
    }

    fn is_waiting(&self, cx: &Context) -> bool {
        self.in_flight > 0 || cx.pool.reader.is_waiting(Waiter::Scrub)
    }

    fn has_read_all(&self) -> bool {
        self.batch.is_none() && matches!(self.step, Step::Blocks) && self.position.cursor.has_ended()
    }

    pub fn has_ended(&self, folder: &Folder, cx: &Context) -> bool {
        !self.is_waiting(cx) && self.has_read_all() && !folder.is_rewriting()
    }

    /// Judges the reads that have ended, or starts some. Returns `None` while it has to wait.
    pub fn step(&mut self, folder: &mut Folder, blocks: &mut Blocks) -> Result<Option<Scrubbed>, StoreError> {
        if self.is_waiting(blocks.cx) || self.has_read_all() {
            return Ok(None);
        }
        if let Some(batch) = self.batch.take() {
            return Ok(Some(self.judge(batch, folder, blocks.cx)));
        }
        let bytes = match self.step {
            Step::Labels => {
                // Writing the journal anew costs about as much as reading it would.
                folder.renew_journal(blocks.cx);
                (self.step, self.batch) = (Step::Leaves(Key::MIN), Some(Batch::Labels));
                let labels = &blocks.cx.pool.segments.geometry().labels;
                Ok(labels.iter().map(|(at, _)| self.read((*at, at.plus(PAGE)))).sum())
            }
            Step::Leaves(from) => Ok(self.read_leaves(from, blocks.cx)),
            Step::Blocks => self.read_blocks(blocks),
        };
        match bytes {
            Err(Miss::Damaged) => Err(StoreError::DamagedMetadata),
            bytes => Ok(bytes.ok().map(|bytes| Scrubbed { bytes, ..Scrubbed::default() })),
        }
    }

    /// Returns the bytes that it reads.
    fn read_leaves(&mut self, mut from: Key, Context { tree, pool, .. }: &Context) -> u64 {
        let (mut leaves, mut bytes) = (Vec::new(), 0);
        for _ in 0..MAX_READS / 2 {
            let pointer = tree.directory().leaf(from).pointer;
            if from < Key::MAX && pointer.rows > 0 && tree.leaves().unwritten(pointer, pool).is_none() {
                for at in tree.leaves().copies(pointer.at).iter().filter(|&at| !pool.segments.is_lost(at)) {
                    bytes += self.read(pool.reader.sectors_of(at, pointer.len.into()));
                    leaves.push((from, pointer, at));
                }
            }
            from = tree.directory().end(from);
        }
        self.step = if from < Key::MAX { Step::Leaves(from) } else { Step::Blocks };
        self.batch = Some(Batch::Leaves(leaves));
        bytes
    }

    /// Returns the bytes that it reads.
    fn read_blocks(&mut self, store: &mut Blocks) -> Result<u64, Miss> {
        let (held, mut next) = self.position.cursor.read(store, Waiter::Scrub)?;
        let cx = &*store.cx;
        let (mut blocks, mut spans) = (Vec::new(), Vec::<(DriveAddress, DriveAddress)>::new());
        for block @ Block { at, info, .. } in held {
            if store.unwritten(at, info.len.into()).is_some() || cx.pool.segments.is_lost(at) {
                continue;
            }
            let (start, end) = cx.pool.reader.sectors_of(at, info.len.into());
            let has_room = spans.len() < MAX_READS;
            // A header may lie between two payloads.
            let joins = |span: &&mut (DriveAddress, DriveAddress)| {
                (span.0..=span.1.plus(PAGE)).contains(&start) && end.0 - span.0.0 <= MAX_READ_BYTES
            };
            match spans.last_mut().filter(joins) {
                Some(span) => span.1 = span.1.max(end),
                None if has_room => spans.push((start, end)),
                None => {
                    next = self.position.cursor.at(block);
                    break;
                }
            }
            blocks.push((block, spans.len() - 1));
        }
        self.batch = Some(Batch::Blocks { blocks, epoch: cx.pool.segments.epoch(), next });
        Ok(PAGE as u64 + spans.into_iter().map(|span| self.read(span)).sum::<u64>())
    }

    fn judge(&mut self, batch: Batch, folder: &mut Folder, cx: &mut Context) -> Scrubbed {
        let (reads, mut scrubbed) = (std::mem::take(&mut self.reads), Scrubbed::default());
        let bytes = |number: usize, at: DriveAddress, len: u16| {
            let (start, bytes) = &reads[number];
            bytes.as_ref().map(|bytes| &bytes[(at.0 - start.0) as usize..][..len.into()])
        };
        match batch {
            Batch::Labels => {
                for ((at, label), (_, read)) in cx.pool.segments.geometry().labels.iter().zip(&reads) {
                    if read.as_deref() != Some(&label[..]) && !cx.pool.segments.is_lost(*at) {
                        cx.pool.writer.write(*at, label.clone(), true);
                        cx.stats.rewritten_labels += 1;
                    }
                }
            }
            Batch::Leaves(leaves) => {
                for (number, (key, pointer, at)) in leaves.into_iter().enumerate() {
                    let is_whole =
                        bytes(number, at, pointer.len).is_some_and(|page| checksum(0, page) == pointer.sum);
                    if !is_whole && cx.tree.directory().leaf(key).pointer == pointer {
                        let segment = cx.pool.segments.start_of(pointer.at);
                        folder.rewrite(|copies: Copies, _| copies.first() == segment, cx);
                    }
                }
            }
            Batch::Blocks { blocks, epoch, next } => {
                (self.position.cursor, scrubbed.blocks) = (next, blocks.len() as u64);
                for (Block { id, at, info, .. }, number) in blocks {
                    let is_whole = bytes(number, at, info.len).is_some_and(|payload| info.matches(payload));
                    scrubbed
                        .damaged
                        .extend((!is_whole && cx.pool.segments.is_unchanged(at, epoch)).then_some(id));
                }
            }
        }
        scrubbed
    }
}
