//! One node's engine, drives and clock.

use std::collections::BTreeMap;
use std::time::Duration;

use orlop_node::{Config, DriveInfo, Engine, LABEL_AREA, StoreId, pb};
use rand::Rng as _;

use crate::drive::Drive;
use crate::event::{Attachment, Command, Event};
use crate::random::Rng;
use crate::shape::Shape;
use crate::time::{SECOND, Time};

#[derive(Default)]
pub struct Machine {
    pub engine: Option<Engine>,
    pub drives: Vec<(pb::Role, Drive)>,
    /// Outlasts a crash, as the API's record of it does.
    pub store: Option<StoreId>,
    /// The engine's, as of its last change.
    pub catalog: pb::Catalog,
    /// Its drives have been damaged, so its store may fail.
    pub is_damaged: bool,
    /// To its peers, since it started.
    pub sent_bytes: u64,
    /// What its next start may give up.
    pub salvage: pb::Salvage,
    /// Events of earlier lives are ignored.
    pub(crate) life: u64,
    pub(crate) poll_due: bool,
    /// What has come for it since it froze.
    pub(crate) frozen: Option<Vec<Event>>,
    /// How long its clock has stood still.
    pub(crate) paused_for: Time,
    pub drives_hang_until: Time,
    /// A planned stop ends then, whether or not the others have taken over.
    pub(crate) stop_by: Option<Time>,
    /// The one controller that each attachment has here.
    pub(crate) controllers: BTreeMap<Attachment, u64>,
    /// The drive for each index of the engine's.
    slots: Vec<usize>,
    /// Its clock's start, and its pace in percent.
    clock: (Time, u64),
}

pub fn node_name(node: usize) -> String {
    format!("node-{node}")
}

impl Machine {
    pub(crate) fn new(shape: &Shape, rng: &mut Rng) -> Machine {
        let cache = shape.cache.iter().map(|&size| (pb::Role::Cache, size));
        let sizes = cache.chain(shape.capacity.iter().map(|&size| (pb::Role::Capacity, size)));
        let drives = sizes.map(|(role, size)| {
            (role, Drive::new(size, 512 << (3 * rng.random_range(0..2)), shape.sabotage))
        });
        Machine { drives: drives.collect(), ..Machine::default() }
    }

    pub(crate) fn boot(&mut self, node: usize, shape: &Shape, rng: &mut Rng) {
        // Drives change their order between boots.
        self.slots = (0..self.drives.len()).collect();
        self.slots.rotate_left(rng.random_range(0..self.drives.len()));
        self.clock = (rng.random_range(0..1000 * SECOND), rng.random_range(92..=108));
        let drives = self.slots.iter().map(|&drive| self.info(drive, shape)).collect();
        let (cluster, node, seed) = ("simulated".into(), node_name(node), rng.random());
        let salvage = self.store.map(|store| (store, std::mem::take(&mut self.salvage)));
        let config = Config { cluster, node, drives, seed, tuning: shape.tuning, salvage };
        self.engine = Some(Engine::open(config));
    }

    fn info(&self, index: usize, shape: &Shape) -> DriveInfo {
        let (role, drive) = &self.drives[index];
        DriveInfo {
            path: self.path_of(index),
            size: drive.medium.len() as u64,
            sector: drive.sector,
            role: *role,
            rotational: shape.rotating && *role == pb::Role::Capacity,
            blank: orlop_types::is_zero(&drive.medium[..LABEL_AREA]),
        }
    }

    /// As its engine knows the drive with this index.
    pub fn path_of(&self, drive: usize) -> String {
        format!("/dev/sim{}", self.slots.iter().rposition(|&slot| slot == drive).unwrap_or(drive))
    }

    /// Offers the drive with this index to an engine that runs.
    pub fn plug(&mut self, drive: usize, shape: &Shape) -> Result<(), &'static str> {
        let info = DriveInfo { path: format!("/dev/sim{}", self.slots.len()), ..self.info(drive, shape) };
        self.engine.as_mut().ok_or("it does not run")?.add(info)?;
        self.slots.push(drive);
        Ok(())
    }

    /// Makes a drive larger, and tells an engine that runs.
    pub fn enlarge(&mut self, drive: usize, size: usize) {
        self.drives[drive].1.medium.resize(size, 0);
        if let Some((engine, index)) =
            self.engine.as_mut().zip(self.slots.iter().rposition(|&slot| slot == drive))
        {
            engine.drive_resized(index, size as u64);
        }
    }

    /// Offers it a new cache drive, which becomes the first of `drives`.
    pub fn plug_cache(&mut self, drive: Drive, shape: &Shape) -> Result<(), &'static str> {
        self.drives.insert(0, (pb::Role::Cache, drive));
        self.slots.iter_mut().for_each(|slot| *slot += 1);
        self.plug(0, shape)
    }

    /// What its drives would hold after a loss of power.
    pub(crate) fn image(&self) -> Vec<Vec<u8>> {
        self.drives.iter().map(|(_, drive)| drive.medium.clone()).collect()
    }

    pub(crate) fn put_back(&mut self, image: Vec<Vec<u8>>) {
        self.drives.iter_mut().zip(image).for_each(|((_, drive), old)| drive.medium = old);
    }

    pub(crate) fn wipe(&mut self) {
        self.drives.iter_mut().for_each(|(_, drive)| drive.medium.fill(0));
    }

    /// The engine's process ends.
    pub(crate) fn halt(&mut self) -> Option<Engine> {
        let (drives, engine) = (std::mem::take(&mut self.drives), self.engine.take());
        let Machine { store, is_damaged, life, .. } = *self;
        *self = Machine { drives, store, is_damaged, life: life + 1, ..Machine::default() };
        engine
    }

    /// The engine, told the time, unless it is dead or frozen.
    pub(crate) fn running(&mut self, now: Time) -> Option<&mut Engine> {
        let engine = self.engine.as_mut().filter(|_| self.frozen.is_none())?;
        engine.advance(Duration::from_micros(self.clock.0 + (now - self.paused_for) * self.clock.1 / 100));
        Some(engine)
    }

    /// As in the runtime, only an attachment's latest controller is heard.
    pub(crate) fn obey(&mut self, now: Time, controller: Option<(Attachment, u64)>, command: Command) {
        const RUNS: &str = "it handles an event";
        let latest = controller.and_then(|(attachment, _)| self.controllers.get(&attachment).copied());
        match (command, controller) {
            (Command::Connect, Some((attachment, id))) if latest < Some(id) => {
                self.controllers.insert(attachment, id);
                self.running(now).expect(RUNS).path_up(attachment.0, attachment.1);
            }
            (Command::Disconnect, Some((attachment, id))) if latest == Some(id) => {
                self.controllers.remove(&attachment);
                self.running(now).expect(RUNS).path_down(attachment.0, attachment.1);
            }
            (Command::Io(io), _) if latest == controller.map(|(_, id)| id) => {
                self.running(now).expect(RUNS).submit(io)
            }
            _ => {}
        }
    }

    pub fn serves(&self) -> bool {
        self.frozen.is_none()
            && self.engine.as_ref().is_some_and(|engine| engine.state() == pb::State::Serving)
    }

    /// The status of an engine that has failed.
    pub fn failure(&self) -> Option<pb::Status> {
        self.engine.as_ref().filter(|engine| engine.state() == pb::State::Failed).map(Engine::status)
    }

    pub(crate) fn knows(&self, peer: &Machine) -> bool {
        self.serves() && self.catalog.peers.iter().any(|known| Some(StoreId(known.store)) == peer.store)
    }

    /// By the engine's numbering, and whether it is the last by the shape's.
    pub(crate) fn drive(&mut self, index: usize) -> (&mut (pb::Role, Drive), bool) {
        let (count, index) = (self.drives.len(), self.slots[index]);
        (&mut self.drives[index], index + 1 == count)
    }
}
