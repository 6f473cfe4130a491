//! Makes the store's state at one instant durable, while changes go on.
//!
//! The order is: data and the run of changes, the manifest, a flush, and last the roots. Only then
//! are the segments reused that the previous checkpoint needed.

use std::sync::Arc;

use orlop_types::{DriveAddress, IoBuf, PAGE, checksum};
use prost::Message;

use crate::context::Context;
use crate::error::StoreError;
use crate::page::DELETED;
use crate::pool::Pool;
use crate::root::{Manifest, ROOT_OFFSETS, Root};
use crate::rows::{SEGMENTS, key};
use crate::tree::run::RunBuilder;

const ROWS_IN_A_STEP: usize = 1024;
const MAX_WRITE: usize = 1 << 20;

pub(crate) struct Checkpointer {
    /// Of the last durable checkpoint.
    root: Root,
    /// The generation that someone waits for.
    asked_for: u64,
    running: Option<Checkpoint>,
}

struct Checkpoint {
    manifest: Manifest,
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

impl Checkpointer {
    pub fn new(root: Root) -> Self {
        Checkpointer { asked_for: root.generation, root, running: None }
    }

    pub fn root(&self) -> &Root {
        &self.root
    }

    pub fn is_running(&self) -> bool {
        self.running.is_some()
    }

    /// For one that begins after this call.
    pub fn ask(&mut self) {
        self.asked_for = self.root.generation + 1 + u64::from(self.is_running());
    }

    pub fn is_asked_for(&self) -> bool {
        self.root.generation < self.asked_for
    }

    /// The manifest lacks only the runs. Every block so far must have been given to the writer.
    pub fn begin(&mut self, manifest: Manifest, Context { pool, tree, activity, .. }: &mut Context) {
        assert!(self.running.is_none());
        for (at, live) in pool.segments.take_changed() {
            tree.set(key(SEGMENTS, at.0), if live == 0 { DELETED } else { [live.into(), 0, 0] });
        }
        self.root.addresses().for_each(|at| pool.segments.give_up(at));
        activity.is_checkpointing = true;
        self.running = Some(Checkpoint {
            manifest,
            run: tree.freeze(pool),
            root: Root {
                generation: self.root.generation + 1,
                drives: pool.segments.geometry().drives.clone(),
                ..Root::default()
            },
            frees: pool.segments.take_given_up(),
            phase: Phase::Run,
            after: 0,
        });
    }

    /// Returns whether it got on.
    pub fn step(&mut self, cx: &mut Context) -> Result<bool, StoreError> {
        let writer = &cx.pool.writer;
        let ready = |job: &mut Checkpoint| writer.has_finished(job.after) && !writer.is_busy();
        let Some(mut job) = self.running.take_if(ready) else { return Ok(false) };
        job.phase = match job.phase {
            Phase::Run if cx.tree.sort_frozen() => Phase::Run,
            Phase::Run => job.write_run(cx)?,
            Phase::Manifest => {
                job.write_manifest(cx)?;
                Phase::Flush
            }
            Phase::Flush => {
                cx.pool.segments.geometry().capacity_drives().for_each(|drive| cx.pool.writer.flush(drive));
                Phase::Roots
            }
            Phase::Roots => {
                job.write_roots(&mut cx.pool)?;
                Phase::Release
            }
            Phase::Release => {
                job.frees.into_iter().for_each(|at| cx.pool.segments.release(at));
                (self.root, cx.activity.is_checkpointing) = (job.root, false);
                return Ok(true);
            }
        };
        if !matches!(job.phase, Phase::Run) {
            job.after = cx.pool.writer.mark();
        }
        self.running = Some(job);
        Ok(true)
    }
}

impl Checkpoint {
    fn write_run(&mut self, Context { pool, tree, .. }: &mut Context) -> Result<Phase, StoreError> {
        for _ in 0..ROWS_IN_A_STEP {
            let Some(row) = tree.next_frozen() else {
                self.run.finish(pool).map_err(|_| StoreError::NoRoom)?;
                return Ok(Phase::Manifest);
            };
            self.run.push(row, pool).map_err(|_| StoreError::NoRoom)?;
        }
        Ok(Phase::Run)
    }

    fn write_manifest(&mut self, Context { pool, tree, .. }: &mut Context) -> Result<(), StoreError> {
        tree.install_frozen(&self.run);
        // Merges since the freeze changed which runs hold the rows, but not the rows.
        self.manifest.runs = tree.runs().to_vec();
        self.manifest.next_run = tree.last_run_id();
        let bytes = std::mem::take(&mut self.manifest).encode_to_vec();
        self.root.manifest_len = bytes.len() as u64;
        self.root.manifest_sum = checksum(0, &bytes);
        for part in bytes.chunks(pool.segments.size()) {
            let mut places = pool.segments.allocate_mirrored().ok_or(StoreError::NoRoom)?;
            // It has one checksum, so each whole copy should keep to one drive.
            places.sort();
            self.root.segments.push(places[0].0);
            self.root.mirrors.extend(places.get(1).map(|at| at.0));
            for (n, piece) in part.chunks(MAX_WRITE).enumerate() {
                let buf = Arc::new(IoBuf::padded(piece));
                places.iter().for_each(|at| pool.writer.write(at.plus(n * MAX_WRITE), buf.clone(), false));
            }
        }
        Ok(())
    }

    fn write_roots(&self, pool: &mut Pool) -> Result<(), StoreError> {
        let (root, geometry) = (&self.root, pool.segments.geometry());
        let page = Arc::new(root.to_page(geometry.salt));
        if page.len() > PAGE {
            return Err(StoreError::NoRoom);
        }
        for drive in (0..geometry.drives.len()).filter(|&drive| !geometry.drives[drive].lost) {
            let at = DriveAddress::new(drive, ROOT_OFFSETS[root.generation as usize % 2]);
            pool.writer.write(at, page.clone(), true);
        }
        Ok(())
    }
}
