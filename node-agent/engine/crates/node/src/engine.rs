//! An engine's life: it opens its store, serves, and may fail. Each event goes to the stage that it is in.

use std::time::Duration;

use orlop_catalog::CatalogError;
use orlop_frontend::{HostIo, IoError};
use orlop_links::PeerError;
use orlop_proto as pb;
use orlop_types::{DriveIo, DriveOp, Owner, Pack, StoreId, VolumeId};

use crate::action::Action;
use crate::config::{Config, DriveInfo};
use crate::drives::set::DriveSet;
use crate::drives::watchdog::Watchdog;
use crate::failure::Failure;
use crate::node::Node;
use crate::open::Opener;
use crate::status::{self, Stats};
use crate::verdicts;

const NOT_OPEN: &str = "The engine's store is not open.";

enum Stage {
    Opening(Box<Opener>),
    Serving(Box<Node>),
    /// This is final. After a failed write, nothing on the drives can be relied on until they are opened again.
    Failed(Failure),
}

pub struct Engine {
    stage: Stage,
    drives: DriveSet,
    watchdog: Watchdog,
    store: Option<StoreId>,
    /// What the next poll gives out beside the stage's own actions.
    actions: Vec<Action>,
    stopping: bool,
}

impl Engine {
    pub fn open(config: Config) -> Engine {
        let stage = match Opener::new(&config) {
            Ok(opener) => Stage::Opening(opener.into()),
            Err(error) => Stage::Failed(error.into()),
        };
        Engine {
            stage,
            drives: DriveSet::new(config),
            watchdog: Watchdog::default(),
            store: None,
            actions: Vec::new(),
            stopping: false,
        }
    }

    pub fn state(&self) -> pb::State {
        match self.stage {
            Stage::Opening(_) => pb::State::Opening,
            Stage::Serving(_) => pb::State::Serving,
            Stage::Failed(_) => pb::State::Failed,
        }
    }

    pub fn store_id(&self) -> Option<StoreId> {
        self.store
    }

    fn node(&self) -> Option<&Node> {
        if let Stage::Serving(node) = &self.stage { Some(node) } else { None }
    }

    fn with_node<T>(&mut self, call: impl FnOnce(&mut Node) -> T) -> Option<T> {
        if let Stage::Serving(node) = &mut self.stage { Some(call(node)) } else { None }
    }

    // The agent's calls.

    /// The catalog that is on the drives. A change takes effect only once it is.
    pub fn catalog(&self) -> pb::Catalog {
        self.node().map(|node| node.control().catalogs().stored().into()).unwrap_or_default()
    }

    /// Takes every part of `update` that is valid, and reports the first that is not.
    pub fn apply(&mut self, update: pb::Catalog) -> Result<(), CatalogError> {
        self.with_node(|node| node.apply(update.into())).unwrap_or(Err(CatalogError::NotServing))
    }

    pub fn destage(&mut self) {
        self.with_node(|node| node.partition_mut().0.destage_all());
    }

    pub fn scrub(&mut self, order: pb::Scrub) {
        self.with_node(|node| node.partition_mut().0.order_scrub(order.number, order.bytes_per_second));
    }

    pub fn changes(&mut self, query: pb::GetChanges) -> Result<pb::Changes, &'static str> {
        let Stage::Serving(node) = &mut self.stage else { return Err(NOT_OPEN) };
        let ((partition, catalog), base) =
            (node.partition_mut(), (query.base != 0).then_some(VolumeId(query.base)));
        partition.changes(VolumeId(query.snapshot), base, query.offset, catalog).map(status::changes)
    }

    pub fn proposals(&self) -> Vec<pb::Proposal> {
        self.node().map(status::proposals).unwrap_or_default()
    }

    /// Whether the agent may store a proposal now.
    pub fn judge_swap(&mut self, swap: pb::Swap) -> Result<pb::Judgement, &'static str> {
        self.with_node(|node| verdicts::judge_swap(node, swap)).ok_or(NOT_OPEN)?
    }

    /// Whether the agent may put one of the catalog's maps back into the API.
    pub fn judge_restore(&self, restore: pb::Restore) -> Result<pb::Judgement, &'static str> {
        verdicts::judge_restore(self.node().ok_or(NOT_OPEN)?, restore)
    }

    /// Adds a blank drive, which gets the config's next index. An error is the rest of a sentence about why
    /// it is not added.
    pub fn add(&mut self, drive: DriveInfo) -> Result<(), &'static str> {
        let Stage::Serving(node) = &self.stage else { return Err("the store is not open") };
        self.actions.extend(self.drives.add(drive, node.partition())?.map(Action::Drive));
        Ok(())
    }

    /// Empties a drive. An empty path takes the order back. An error is the rest of a sentence about why the
    /// drive stays.
    pub fn drain(&mut self, path: &str) -> Result<(), String> {
        let Stage::Serving(node) = &mut self.stage else { return Err("its store is not open".into()) };
        self.drives.drain(path, node.partition_mut().0)
    }

    pub fn status(&self) -> pb::Status {
        let config = self.drives.config();
        let drives = config.drives.iter().enumerate().map(|(index, drive)| pb::DriveStatus {
            path: drive.path.clone(),
            role: drive.role.into(),
            in_use: self.store.is_some() && self.uses(index),
            size_bytes: drive.size,
            bytes_to_drain: self.node().and_then(|node| self.drives.left_to_drain(index, node.partition())),
            smart_log: Vec::new(),
        });
        let mut status = pb::Status {
            state: self.state().into(),
            cluster: config.cluster.clone(),
            store: self.store.map_or(0, |store| store.0),
            drives: drives.collect(),
            ..Default::default()
        };
        match &self.stage {
            Stage::Opening(_) => {}
            Stage::Serving(node) => status::fill(&mut status, node),
            Stage::Failed(failure) => {
                (status.error, status.failed_drive) = (failure.message.clone(), failure.drive.clone());
                status.set_salvage(failure.salvage);
            }
        }
        status
    }

    /// How many writes are kept until a peer answers them.
    pub fn unanswered_puts(&self) -> usize {
        self.node().map_or(0, |node| node.links().unanswered_puts())
    }

    pub fn stats(&self) -> Option<Stats> {
        self.node().map(status::stats)
    }

    // Hosts.

    /// A host has connected to an attachment that has tokens. The path starts as undecided.
    pub fn path_up(&mut self, volume: u64, attach_epoch: u64) {
        self.with_node(|node| node.path_up((VolumeId(volume), attach_epoch)));
    }

    pub fn path_down(&mut self, volume: u64, attach_epoch: u64) {
        self.with_node(|node| node.path_down((VolumeId(volume), attach_epoch)));
    }

    pub fn submit(&mut self, io: HostIo) {
        let tag = io.tag;
        if let Some(result) = self.with_node(|node| node.submit(io)).unwrap_or(Some(Err(IoError::Fenced))) {
            self.actions.push(Action::Done { tag, result });
        }
    }

    /// With one, every dense write of whole blocks comes out as [`Action::Pack`].
    pub fn set_has_accelerator(&mut self, has_accelerator: bool) {
        self.with_node(|node| node.set_has_accelerator(has_accelerator));
    }

    pub fn packed(&mut self, pack: Pack) {
        self.with_node(|node| node.packed(pack));
    }

    // Peers.

    pub fn link_up(&mut self, peer: StoreId) {
        self.with_node(|node| node.link_up(peer));
    }

    pub fn link_down(&mut self, peer: StoreId) {
        self.with_node(|node| node.link_down(peer));
    }

    /// Takes the whole frames at the start of `bytes`, and returns their length.
    pub fn receive(&mut self, peer: StoreId, bytes: &[u8]) -> Result<usize, PeerError> {
        self.with_node(|node| node.receive(peer, bytes)).unwrap_or(Err(PeerError::NotServing))
    }

    // Drives.

    /// Whether there may yet be I/O to the drive at this index of the config.
    pub fn uses(&self, index: usize) -> bool {
        self.drives.uses(index)
    }

    pub fn drive_done(&mut self, io: DriveIo, ok: bool) {
        if self.store.is_some() && Owner::of(io.tag) == Owner::Opener {
            return self.actions.extend(self.drives.label_written(io.drive, ok).map(Action::Drive));
        }
        self.watchdog.end(&io);
        if !ok && matches!(io.op, DriveOp::Write { .. } | DriveOp::Flush) {
            let drive = self.drives.config().drives[io.drive].path.clone();
            let message = format!("A write to {drive} failed. Check the drive.");
            return self.fail(Failure { message, drive, ..Failure::default() });
        }
        self.end_drive_io(io, ok);
    }

    /// Tells a drive's present size. The store takes the room of a capacity drive that has grown. It stops if one of
    /// its drives has shrunk or is gone, so that its copies no longer count.
    pub fn drive_resized(&mut self, index: usize, size: u64) {
        if self.drives.config().drives.get(index).is_none_or(|drive| size >= drive.size) {
            return self.drives.note_size(index, size);
        }
        self.drives.cancel_addition(index);
        if self.drives.uses(index) {
            let drive = self.drives.config().drives[index].path.clone();
            let message = format!("Drive {drive} is gone, or does not answer. Check the drive.");
            self.fail(Failure { message, drive, ..Failure::default() });
        }
    }

    fn end_drive_io(&mut self, io: DriveIo, ok: bool) {
        match &mut self.stage {
            Stage::Opening(opener) => opener.drive_done(io, ok),
            Stage::Serving(node) => node.drive_done(io, ok),
            Stage::Failed(_) => {}
        }
    }

    // Time.

    /// Gives the time on a clock that never goes back or stands still. For leases to hold, the runtime must
    /// read it after a request has arrived, and before the engine gets that request.
    pub fn advance(&mut self, now: Duration) {
        match &mut self.stage {
            Stage::Opening(opener) => opener.advance_clock(now),
            Stage::Serving(node) => node.advance(now),
            Stage::Failed(_) => {}
        }
    }

    /// Gives time in which the process was kept from running.
    pub fn stalled(&mut self, time: Duration) {
        self.with_node(|node| node.stalled(time));
    }

    /// Asks the other stores to take over. It takes effect with the next tick.
    pub fn begin_stopping(&mut self) {
        self.stopping = true;
    }

    /// Whether they have taken over, or none is left that could.
    pub fn may_stop(&self) -> bool {
        self.stopping && self.node().is_none_or(|node| node.partition().replicator().has_handed_over())
    }

    /// The runtime calls this once every [`orlop_types::TICK`].
    pub fn tick(&mut self) {
        if let Stage::Serving(node) = &mut self.stage {
            let hung =
                self.watchdog.tick(2 * node.control().catalogs().stored().shard_maps().failure_timeout());
            node.tick(self.stopping || hung);
            self.drives.release_drained(node.partition().store());
            self.actions.extend(self.drives.grow(node.partition_mut().0).map(Action::Notice));
        }
    }

    /// Does a bounded slice of work, and returns whether there is more without a new event.
    pub fn poll(&mut self, out: &mut Vec<Action>) -> bool {
        let start = out.len();
        let outcome = match &mut self.stage {
            Stage::Opening(_) => self.poll_opener(out),
            Stage::Serving(node) => {
                // The store can grow only between checkpoints, which a tick might always miss.
                let (partition, catalog) = node.partition_mut();
                self.drives.finish_addition(partition, catalog);
                node.poll(out).map_err(Failure::from)
            }
            Stage::Failed(_) => Ok(false),
        };
        // Requests come with the drive's number in the store, and leave with its index in the config.
        let is_for_lost_drive = |action: &mut Action| {
            let Action::Drive(io) = action else { return false };
            let Some(index) = self.drives.index_of(io.drive) else { return true };
            io.drive = index;
            self.watchdog.begin(io);
            false
        };
        let unserved: Vec<Action> = out.extract_if(start.., is_for_lost_drive).collect();
        let mut more = outcome.unwrap_or_else(|error| {
            self.fail(error);
            false
        });
        for action in unserved {
            let Action::Drive(io @ DriveIo { op: DriveOp::Read { .. } | DriveOp::Discard { .. }, .. }) =
                action
            else {
                unreachable!("nothing is written to a lost drive")
            };
            self.end_drive_io(io, false);
            more = true;
        }
        out.append(&mut self.actions);
        more
    }

    fn poll_opener(&mut self, out: &mut Vec<Action>) -> Result<bool, Failure> {
        let Stage::Opening(opener) = &mut self.stage else { return Ok(false) };
        let Some(node) = opener.poll(&mut self.drives, out)? else { return Ok(false) };
        self.store = Some(node.links().me());
        self.stage = Stage::Serving(node);
        self.actions.push(Action::CatalogChanged);
        Ok(true)
    }

    fn fail(&mut self, error: Failure) {
        if let Stage::Serving(node) = &mut self.stage {
            node.abandon(&mut self.actions);
            self.actions.push(Action::CatalogChanged);
        }
        if !matches!(self.stage, Stage::Failed(_)) {
            self.stage = Stage::Failed(error);
        }
    }
}
