//! One node's whole logic, with no I/O, clock or threads: events go in and actions come out.
//!
//! The SPDK runtime and the simulator both drive an [`Engine`].
#![forbid(unsafe_code)]

mod add;
mod backlog;
mod catalog;
mod census;
mod changes;
mod checkpoint;
mod collect;
mod cuts;
mod destage;
mod direct;
mod drain;
mod format;
mod gossip;
mod label;
mod links;
mod listing;
mod local;
mod log_move;
mod lookup;
mod merge;
mod node;
mod open;
mod pace;
mod paths;
mod pinned;
mod plan;
mod proposals;
mod reads;
mod recovery;
mod repair;
mod reserves;
mod resync;
mod saved;
mod scrub;
mod status;
mod trims;
mod tuning;
mod usage;
mod watchdog;

use std::time::Duration;

pub use orlop_frontend::{HostIo, HostOp, IoError};
pub use orlop_proto as pb;
use orlop_store::StoreError;
pub use orlop_types::{BLOCK, Coder, DriveIo, DriveOp, IoBuf, Pack, StoreId, is_zero};
use orlop_types::{Owner, VolumeId};

pub use label::{FORMAT_VERSION, LABEL_AREA, probe};
pub use links::{MAX_FRAME, PeerError};
pub use merge::CatalogError;
use node::Node;
use open::Opener;
pub use paths::PathState;
pub use status::Stats;
pub use tuning::{Budget, Tuning};
use watchdog::Watchdog;

/// How often the host calls [`Engine::tick`].
pub const TICK: Duration = Duration::from_millis(100);

#[derive(Debug, Clone)]
pub struct DriveInfo {
    pub path: String,
    pub size: u64,
    /// What direct I/O must be aligned to.
    pub sector: u32,
    pub role: pb::Role,
    /// It may be formatted.
    pub blank: bool,
    pub rotational: bool,
}

#[derive(Debug, Clone)]
pub struct Config {
    pub cluster: String,
    pub node: String,
    pub drives: Vec<DriveInfo>,
    /// Random, and new for each start.
    pub seed: u64,
    pub tuning: Tuning,
    /// What may be given up, and of which store.
    pub salvage: Option<(StoreId, pb::Salvage)>,
}

impl Config {
    /// Whether what the write log leaves of this cache drive is to be a read cache.
    fn may_cache_reads(&self, cache: &DriveInfo) -> bool {
        !cache.rotational && self.drives.iter().any(|drive| drive.rotational && drive.role != pb::Role::Cache)
    }

    /// Whether a new store's write log leaves room for one.
    fn is_hybrid(&self) -> bool {
        let mut caches = self.drives.iter().filter(|drive| drive.role == pb::Role::Cache).peekable();
        caches.peek().is_some() && caches.all(|cache| self.may_cache_reads(cache))
    }
}

#[derive(Debug)]
pub enum Action {
    /// `drive` is an index into [`Config::drives`]. The request comes back through [`Engine::drive_done`].
    Drive(DriveIo),
    /// The host may run it on any core. It comes back through [`Engine::packed`].
    Pack(Pack),
    Send {
        peer: StoreId,
        bytes: Vec<u8>,
    },
    Done {
        tag: u64,
        result: Result<Vec<u8>, IoError>,
    },
    CatalogChanged,
    /// About the controller of the last [`Engine::path_up`].
    Path {
        volume: u64,
        attach_epoch: u64,
        state: PathState,
    },
}

#[derive(Default)]
struct Failure {
    message: String,
    salvage: pb::Salvage,
    /// The path of the drive that gave an error, if one did.
    drive: String,
}

impl From<StoreError> for Failure {
    fn from(error: StoreError) -> Self {
        let salvage = match error {
            StoreError::DamagedMetadata => pb::Salvage::StartAfresh,
            StoreError::NoRoom | StoreError::UnreadableLog => pb::Salvage::None,
        };
        let message =
            format!("The store has stopped, because {error}. Other nodes' copies are not affected.");
        Failure { message, salvage, ..Failure::default() }
    }
}

enum Stage {
    Opening(Box<Opener>),
    Serving(Box<Node>),
    /// For good: after a failed write, nothing on the drives can be relied on until they are opened again.
    Failed(Failure),
}

pub struct Engine {
    config: Config,
    stage: Stage,
    /// For each of the store's drives, its index in `config.drives`. A lost one has none.
    order: Vec<Option<usize>>,
    additions: Vec<add::Addition>,
    store: Option<StoreId>,
    actions: Vec<Action>,
    watchdog: Watchdog,
    stopping: bool,
}

impl Engine {
    pub fn open(config: Config) -> Engine {
        let opener = Opener::new(&config);
        let order = (0..config.drives.len()).map(Some).collect();
        let stage =
            opener.map_or_else(|error| Stage::Failed(error.into()), |opener| Stage::Opening(opener.into()));
        Engine {
            config,
            stage,
            order,
            additions: Vec::new(),
            store: None,
            actions: Vec::new(),
            watchdog: Watchdog::default(),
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

    /// The catalog that is on the drives. A change takes effect only once it is.
    pub fn catalog(&self) -> pb::Catalog {
        let mut catalog = self.node().map(|node| node.local.catalog.stored.clone()).unwrap_or_default();
        pinned::hide_map(&mut catalog);
        catalog
    }

    /// Takes every part of `update` that is valid, and reports the first that is not.
    pub fn apply(&mut self, update: pb::Catalog) -> Result<(), CatalogError> {
        self.with_node(|node| node.apply(update)).unwrap_or(Err(CatalogError::NotServing))
    }

    pub fn destage(&mut self) {
        self.with_node(|node| node.local.backlog.hurry());
    }

    pub fn scrub(&mut self, order: pb::Scrub) {
        self.with_node(|node| node.order_scrub(order));
    }

    pub fn changes(&mut self, query: pb::GetChanges) -> Result<pb::Changes, &'static str> {
        self.with_node(|node| node.changes(query)).unwrap_or(Err("The engine's store is not open."))
    }

    pub fn proposals(&self) -> Vec<pb::Proposal> {
        self.node().map(Node::proposals).unwrap_or_default()
    }

    /// Gives the time on a clock that never goes back or stands still. Leases rest on its being read
    /// after a request has arrived, and before the engine gets it.
    pub fn advance(&mut self, now: Duration) {
        match &mut self.stage {
            Stage::Opening(opener) => opener.now = now,
            Stage::Serving(node) => node.replicator.advance_clock(now),
            Stage::Failed(_) => {}
        }
    }

    /// Gives time in which the process was kept from running.
    pub fn stalled(&mut self, time: Duration) {
        self.with_node(|node| node.replicator.add_stall(time));
    }

    /// A host has connected to an attachment that has tokens. Its state is [`PathState::Undecided`].
    pub fn path_up(&mut self, volume: u64, attach_epoch: u64) {
        self.with_node(|node| node.path_up((VolumeId(volume), attach_epoch)));
    }

    pub fn path_down(&mut self, volume: u64, attach_epoch: u64) {
        self.with_node(|node| node.path_down((VolumeId(volume), attach_epoch)));
    }

    /// Asks the others to take over. It takes effect with the next tick.
    pub fn begin_stopping(&mut self) {
        self.stopping = true;
    }

    /// Whether they have, or no one is left to.
    pub fn may_stop(&self) -> bool {
        self.stopping && self.node().is_none_or(|node| node.replicator.has_handed_over())
    }

    pub fn submit(&mut self, io: HostIo) {
        let tag = io.tag;
        if let Some(result) = self.with_node(|node| node.submit(io)).unwrap_or(Some(Err(IoError::Fenced))) {
            self.actions.push(Action::Done { tag, result });
        }
    }

    /// With one, every dense write of whole blocks comes out as [`Action::Pack`].
    pub fn set_has_accelerator(&mut self, has_accelerator: bool) {
        self.with_node(|node| node.gateway.has_accelerator = has_accelerator);
    }

    pub fn packed(&mut self, pack: Pack) {
        self.with_node(|node| node.gateway.packed(pack));
    }

    pub fn drive_done(&mut self, io: DriveIo, ok: bool) {
        if self.store.is_some() && Owner::of(io.tag) == Owner::Opener {
            return self.label_written(io.drive, ok);
        }
        self.watchdog.end(&io);
        if !ok && !matches!(io.op, DriveOp::Read { .. }) {
            let drive = self.config.drives[io.drive].path.clone();
            let message = format!("A write to {drive} failed. Check the drive.");
            return self.fail(Failure { message, drive, ..Failure::default() });
        }
        self.end_drive_io(io, ok);
    }

    /// Stops the store if this is one of its drives, so that its copies no longer count.
    pub fn drive_gone(&mut self, index: usize) {
        // A root must not say that a dead drive has the log.
        self.additions.retain(|addition| addition.index != index);
        if self.order.contains(&Some(index)) {
            let drive = self.config.drives[index].path.clone();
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

    pub fn tick(&mut self) {
        if let Stage::Serving(node) = &mut self.stage {
            let hung = self.watchdog.tick(2 * node.local.catalog.maps.failure_timeout());
            node.replicator.set_leaving(self.stopping || hung);
            node.tick();
        }
        self.let_drained_drives_go();
    }

    /// Does a bounded slice of work, and returns whether there is more without a new event.
    pub fn poll(&mut self, out: &mut Vec<Action>) -> bool {
        // The store can grow only between checkpoints, which a tick might always miss.
        self.finish_addition();
        let start = out.len();
        let outcome = match &mut self.stage {
            Stage::Opening(_) => self.poll_opener(out),
            Stage::Serving(node) => node.poll(out).map_err(Failure::from),
            Stage::Failed(_) => Ok(false),
        };
        let for_lost_drive = |action: &mut Action| {
            let Action::Drive(io) = action else { return false };
            let Some(index) = self.order[io.drive] else { return true };
            io.drive = index;
            self.watchdog.begin(io);
            false
        };
        let unserved: Vec<Action> = out.extract_if(start.., for_lost_drive).collect();
        let mut more = outcome.unwrap_or_else(|error| {
            self.fail(error);
            false
        });
        for action in unserved {
            let Action::Drive(io @ DriveIo { op: DriveOp::Read { .. }, .. }) = action else {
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
        let Some(node) = opener.poll(&self.config, &mut self.order, out)? else { return Ok(false) };
        self.store = Some(node.local.links.me);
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
