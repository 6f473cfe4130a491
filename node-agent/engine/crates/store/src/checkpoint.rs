//! Makes the store's state at one instant durable, while changes go on.
//!
//! The order is: data and the run of changes, the manifest, a flush, and last the roots. Only then
//! are the segments reused that the previous checkpoint needed.

use std::sync::Arc;

use orlop_types::{DriveAddress, IoBuf, PAGE, checksum};
use prost::Message;

use crate::changes::Sorter;
use crate::page::DELETED;
use crate::root::{Manifest, ROOT_OFFSETS, Root};
use crate::run::RunBuilder;
use crate::tables::{SEGMENTS, key};
use crate::{Store, StoreError};

const ROWS_IN_A_STEP: usize = 1024;
const MAX_WRITE: usize = 1 << 20;

pub(crate) struct Checkpoint {
    manifest: Manifest,
    sorter: Sorter,
    run: RunBuilder,
    root: Root,
    frees: Vec<DriveAddress>,
    phase: Phase,
    /// The phase starts when the drives have finished these requests.
    after: u64,
}

#[derive(Clone, Copy)]
enum Phase {
    Run,
    Manifest,
    Flush,
    Roots,
    Release,
}

impl Store {
    pub fn is_checkpointing(&self) -> bool {
        self.checkpoint.is_some()
    }

    /// Rises by one as each checkpoint becomes durable.
    pub fn generation(&self) -> u64 {
        self.root.generation
    }

    /// For one that begins after this call.
    pub fn ask_for_checkpoint(&mut self) {
        self.asked_for = self.root.generation + 1 + u64::from(self.is_checkpointing());
    }

    pub fn is_checkpoint_asked_for(&self) -> bool {
        self.root.generation < self.asked_for
    }

    pub fn begin_checkpoint(&mut self, host: Vec<u8>) {
        assert!(self.checkpoint.is_none());
        let pool = &mut self.pool;
        self.fresh.seal(&mut pool.segments, &mut pool.writer);
        self.moved.seal(&mut pool.segments, &mut pool.writer);
        for (at, live) in pool.segments.take_changed() {
            self.tree.set(key(SEGMENTS, at.0), if live == 0 { DELETED } else { [live.into(), 0, 0] });
        }
        std::mem::swap(&mut self.tree.frozen, &mut self.tree.changes);
        self.root.addresses().for_each(|at| pool.segments.give_up(at));
        self.checkpoint = Some(Checkpoint {
            manifest: Manifest {
                next_block: self.next_block,
                stored_blocks: self.stored_blocks,
                usage: self.ledger.spans().collect(),
                host,
                ..Manifest::default()
            },
            sorter: Sorter::default(),
            run: RunBuilder::new(self.tree.new_run_id(), Some(self.tree.frozen.len() as u64), pool),
            root: Root {
                generation: self.root.generation + 1,
                drives: pool.segments.geometry.drives.clone(),
                ..Root::default()
            },
            frees: pool.segments.take_given_up(),
            phase: Phase::Run,
            after: 0,
        });
    }

    pub(crate) fn advance_checkpoint(&mut self) -> Result<bool, StoreError> {
        let writer = &self.pool.writer;
        let ready = |job: &mut Checkpoint| writer.has_finished(job.after) && !writer.is_busy();
        let Some(mut job) = self.checkpoint.take_if(ready) else { return Ok(false) };
        job.phase = match job.phase {
            Phase::Run if job.sorter.sort_some(&self.tree.frozen) => Phase::Run,
            Phase::Run => self.write_run(&mut job)?,
            Phase::Manifest => {
                self.write_manifest(&mut job)?;
                Phase::Flush
            }
            Phase::Flush => {
                self.pool.segments.geometry.capacity_drives().for_each(|drive| self.pool.writer.flush(drive));
                Phase::Roots
            }
            Phase::Roots => {
                self.write_roots(&job.root)?;
                Phase::Release
            }
            Phase::Release => {
                job.frees.into_iter().for_each(|at| self.pool.segments.release(at));
                self.root = job.root;
                self.runs_changed = true;
                return Ok(true);
            }
        };
        if !matches!(job.phase, Phase::Run) {
            job.after = self.pool.writer.mark();
        }
        self.checkpoint = Some(job);
        Ok(true)
    }

    fn write_run(&mut self, job: &mut Checkpoint) -> Result<Phase, StoreError> {
        for _ in 0..ROWS_IN_A_STEP {
            let Some(row) = job.sorter.next(&self.tree.frozen) else {
                job.run.finish(&mut self.pool).map_err(|_| StoreError::NoRoom)?;
                return Ok(Phase::Manifest);
            };
            job.run.push(row, &mut self.pool).map_err(|_| StoreError::NoRoom)?;
        }
        Ok(Phase::Run)
    }

    fn write_manifest(&mut self, job: &mut Checkpoint) -> Result<(), StoreError> {
        self.tree.frozen.clear();
        self.tree.install(0..0, &job.run);
        // Merges since the freeze changed which runs hold the rows, but not the rows.
        job.manifest.runs = self.tree.runs.clone();
        job.manifest.next_run = self.tree.next_run;
        let bytes = std::mem::take(&mut job.manifest).encode_to_vec();
        job.root.manifest_len = bytes.len() as u64;
        job.root.manifest_sum = checksum(0, &bytes);
        for part in bytes.chunks(self.pool.segments.size()) {
            let mut places = self.pool.segments.allocate_mirrored().ok_or(StoreError::NoRoom)?;
            // It has one checksum, so each whole copy should keep to one drive.
            places.sort();
            job.root.segments.push(places[0].0);
            job.root.mirrors.extend(places.get(1).map(|at| at.0));
            for (n, piece) in part.chunks(MAX_WRITE).enumerate() {
                let buf = Arc::new(IoBuf::padded(piece));
                places
                    .iter()
                    .for_each(|at| self.pool.writer.write(at.plus(n * MAX_WRITE), buf.clone(), false));
            }
        }
        Ok(())
    }

    fn write_roots(&mut self, root: &Root) -> Result<(), StoreError> {
        let geometry = &self.pool.segments.geometry;
        let page = Arc::new(root.to_page(geometry.salt));
        if page.len() > PAGE {
            return Err(StoreError::NoRoom);
        }
        for drive in (0..geometry.drives.len()).filter(|&drive| !geometry.drives[drive].lost) {
            let at = DriveAddress::new(drive, ROOT_OFFSETS[root.generation as usize % 2]);
            self.pool.writer.write(at, page.clone(), true);
        }
        Ok(())
    }
}
