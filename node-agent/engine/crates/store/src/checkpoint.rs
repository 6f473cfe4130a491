//! Makes the store's state at one instant durable, while changes go on.
//!
//! The order is: data, leaves and the journal, the manifest, a flush, and last the roots. Only then
//! are the segments reused that the previous checkpoint needed.

use std::sync::Arc;

use orlop_types::{DriveAddress, IoBuf, PAGE, checksum};
use prost::Message;

use crate::context::Context;
use crate::error::StoreError;
use crate::geometry::DriveGeometry;
use crate::pool::Pool;
use crate::root::{FORMAT, Manifest, Root};

const MAX_WRITE: usize = 1 << 20;
/// A large delete gives up hundreds of thousands at once.
const FREES_IN_A_STEP: usize = 2048;

pub(crate) struct Checkpointer {
    /// Of the last durable checkpoint.
    root: Root,
    /// The generation that someone waits for.
    asked_for: u64,
    running: Option<Checkpoint>,
}

struct Checkpoint {
    root: Root,
    frees: Vec<DriveAddress>,
    phase: Phase,
    /// The phase starts when the drives have finished these requests.
    after: u64,
}

enum Phase {
    Encode(Result<Box<Manifest>, StoreError>),
    /// With how much of it has been written.
    Manifest(Vec<u8>, usize),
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

    /// Whether all but the roots of the one under way is durable.
    pub fn lacks_only_roots(&self, pool: &Pool) -> bool {
        self.running
            .as_ref()
            .is_some_and(|job| matches!(job.phase, Phase::Roots) && pool.writer.has_finished(job.after))
    }

    /// For one that begins after this call.
    pub fn ask(&mut self) {
        self.asked_for = self.root.generation + 1 + u64::from(self.is_running());
    }

    pub fn is_asked_for(&self) -> bool {
        self.root.generation < self.asked_for
    }

    /// The manifest lacks the tree and the segments. Every block so far must have been given to the writer.
    pub fn begin(
        &mut self,
        manifest: Manifest,
        drives: Vec<DriveGeometry>,
        Context { pool, tree, .. }: &mut Context,
    ) {
        assert!(self.running.is_none());
        let manifest =
            tree.save(pool).map(|tree| Box::new(Manifest { tree, live: pool.segments.save(), ..manifest }));
        self.root.addresses().for_each(|at| pool.segments.give_up(at));
        self.running = Some(Checkpoint {
            root: Root { generation: self.root.generation + 1, drives, format: FORMAT, ..Root::default() },
            frees: pool.segments.take_given_up(),
            phase: Phase::Encode(manifest),
            after: 0,
        });
    }

    /// Returns whether it got on.
    pub fn step(&mut self, cx: &mut Context) -> Result<bool, StoreError> {
        let writer = &cx.pool.writer;
        let ready = |job: &mut Checkpoint| {
            writer.has_finished(job.after) && (matches!(job.phase, Phase::Release) || !writer.is_busy())
        };
        let Some(mut job) = self.running.take_if(ready) else { return Ok(false) };
        job.phase = match std::mem::replace(&mut job.phase, Phase::Release) {
            Phase::Encode(manifest) => {
                let bytes = manifest?.encode_to_vec();
                (job.root.manifest_len, job.root.manifest_sum) = (bytes.len() as u64, checksum(0, &bytes));
                Phase::Manifest(bytes, 0)
            }
            Phase::Manifest(bytes, done) => match job.write_manifest(&bytes, done, &mut cx.pool)? {
                done if done < bytes.len() => Phase::Manifest(bytes, done),
                _ => Phase::Flush,
            },
            Phase::Flush => {
                cx.pool.segments.geometry().capacity_drives().for_each(|drive| cx.pool.writer.flush(drive));
                Phase::Roots
            }
            Phase::Roots => {
                job.write_roots(&mut cx.pool)?;
                Phase::Release
            }
            Phase::Release if job.frees.len() > FREES_IN_A_STEP => {
                cx.pool.segments.release(job.frees.split_off(job.frees.len() - FREES_IN_A_STEP));
                self.running = Some(job);
                return Ok(true);
            }
            Phase::Release => {
                cx.pool.segments.release(job.frees);
                cx.activity.manifest_segments = job.root.addresses().count();
                self.root = job.root;
                return Ok(true);
            }
        };
        if !matches!(job.phase, Phase::Manifest(..)) {
            job.after = cx.pool.writer.mark();
        }
        self.running = Some(job);
        Ok(true)
    }
}

impl Checkpoint {
    /// Writes the next piece, and returns how much is done then.
    fn write_manifest(&mut self, bytes: &[u8], done: usize, pool: &mut Pool) -> Result<usize, StoreError> {
        let (root, size) = (&mut self.root, pool.segments.size());
        if done.is_multiple_of(size) {
            let mut places: Vec<_> =
                pool.segments.allocate_mirrored().ok_or(StoreError::NoRoom)?.iter().collect();
            // It has one checksum, so each whole copy should keep to one drive.
            places.sort();
            root.segments.push(places[0].0);
            root.mirrors.extend(places.get(1).map(|at| at.0));
        }
        let piece = &bytes[done..bytes.len().min(done + MAX_WRITE.min(size))];
        let buf = Arc::new(IoBuf::padded(piece));
        let places = [&root.segments, &root.mirrors].into_iter().filter_map(|places| places.get(done / size));
        pool.writer.write_metadata(places.map(|&start| DriveAddress(start).plus(done % size)), &buf);
        Ok(done + piece.len())
    }

    fn write_roots(&self, pool: &mut Pool) -> Result<(), StoreError> {
        let (root, geometry) = (&self.root, pool.segments.geometry());
        let page = Arc::new(root.to_page(geometry.salt));
        if page.len() > PAGE {
            return Err(StoreError::NoRoom);
        }
        for drive in (0..geometry.drives.len()).filter(|&drive| !geometry.drives[drive].lost) {
            pool.writer.write(root.place(drive), page.clone(), true);
        }
        Ok(())
    }
}
