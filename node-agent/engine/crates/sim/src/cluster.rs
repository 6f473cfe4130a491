//! Engines, their drives and their links, on one queue of timed events.

use std::collections::BTreeMap;

use orlop_node::{Engine, HostIo, IoError, LABEL_AREA, PathState, Tuning, pb};
use rand::{Rng as _, SeedableRng};

use crate::event::Event;
use crate::{Api, Attachment, Command, Coverage, MS, Machine, Network, Rng, SECOND, Sabotage, Time};

#[derive(Debug, Clone)]
pub struct Shape {
    pub nodes: usize,
    pub cache: Vec<usize>,
    pub capacity: Vec<usize>,
    /// The engines are told so of the capacity drives, which are no slower for it.
    pub rotating: bool,
    pub tuning: Tuning,
    /// Usual delays. One in a hundred is far longer.
    pub drive_delay: Time,
    pub link_delay: Time,
    pub sabotage: Option<Sabotage>,
}

impl Shape {
    /// A capacity drive has only segments from here on. Nothing mirrors the log.
    pub(crate) fn log_end(&self) -> usize {
        if self.cache.is_empty() { 32 * LABEL_AREA } else { 2 * LABEL_AREA }
    }
}

pub struct Cluster {
    pub now: Time,
    pub rng: Rng,
    pub shape: Shape,
    pub machines: Vec<Machine>,
    pub coverage: Coverage,
    /// Host I/O that has ended.
    pub done: Vec<(u64, Result<Vec<u8>, IoError>)>,
    /// News for hosts' controllers, by their ids.
    pub paths: Vec<(u64, PathState)>,
    /// Every read of this node's capacity drives fails.
    pub unreadable: Option<usize>,
    /// The share of reads from the first node's last drive that get a bit flipped.
    pub corrupt_reads: f64,
    pub network: Network,
    /// With none, no agent runs and no map changes.
    pub api: Option<Api>,
    events: BTreeMap<(Time, u64), (usize, u64, Event)>,
    pub(crate) scheduled: u64,
}

impl Cluster {
    /// Its nodes are not started.
    pub fn new(seed: u64, shape: Shape) -> Self {
        let mut rng = Rng::seed_from_u64(seed);
        let machines = (0..shape.nodes).map(|_| Machine::new(&shape, &mut rng)).collect();
        let (coverage, network, events) = Default::default();
        Cluster {
            now: 0,
            rng,
            shape,
            machines,
            coverage,
            done: Vec::new(),
            paths: Vec::new(),
            unreadable: None,
            corrupt_reads: 0.0,
            api: None,
            network,
            events,
            scheduled: 0,
        }
    }

    pub(crate) fn delay(&mut self, usual: Time) -> Time {
        let most = if self.rng.random_ratio(1, 100) { 30 * usual } else { 2 * usual };
        self.rng.random_range(1..=most)
    }

    pub(crate) fn schedule(&mut self, at: Time, node: usize, event: Event) {
        self.scheduled += 1;
        self.events.insert((at, self.scheduled), (node, self.machines[node].life, event));
    }

    /// The node's engine if it serves, with a poll to follow whatever is done to it.
    pub fn engine(&mut self, node: usize) -> Option<&mut Engine> {
        self.machines[node].serves().then(|| self.wake(node))?;
        self.machines[node].running(self.now)
    }

    pub(crate) fn wake(&mut self, node: usize) {
        if !std::mem::replace(&mut self.machines[node].poll_due, true) {
            let at = self.now + self.delay(10);
            self.schedule(at, node, Event::Poll);
        }
    }

    pub fn status(&self, node: usize) -> Option<pb::Status> {
        self.machines[node].engine.as_ref().map(Engine::status)
    }

    /// For an attachment without tokens. Returns false if the node has not opened its store.
    pub fn submit(&mut self, node: usize, io: HostIo) -> bool {
        let is_open = self.machines[node].engine.as_ref().is_some_and(|engine| engine.store_id().is_some());
        is_open.then(|| self.command(node, None, Command::Io(io), 0)).is_some()
    }

    pub fn command(
        &mut self,
        node: usize,
        controller: Option<(Attachment, u64)>,
        command: Command,
        delay: Time,
    ) {
        if self.machines[node].engine.is_some() {
            self.schedule(self.now + delay, node, Event::Host { controller, command });
        }
    }

    pub fn start(&mut self, node: usize) {
        if self.machines[node].engine.is_none() {
            self.machines[node].boot(node, &self.shape, &mut self.rng);
            [Event::Tick, Event::Agent].into_iter().for_each(|event| self.schedule(self.now, node, event));
        }
    }

    pub fn crash(&mut self, node: usize) {
        self.halt(node, 20 * MS);
    }

    /// The node's peers notice within about `notice`.
    pub fn halt(&mut self, node: usize, notice: Time) {
        let machine = &mut self.machines[node];
        let Some(engine) = machine.halt() else { return };
        machine.drives.iter_mut().for_each(|(_, drive)| drive.crash(&mut self.rng, &mut self.coverage));
        engine.stats().into_iter().flatten().for_each(|(name, count)| self.coverage.add(name, count));
        self.coverage
            .add(if engine.state() == pb::State::Opening { "crashes while opening" } else { "crashes" }, 1);
        self.unplug(node, notice);
    }

    pub fn freeze(&mut self, node: usize, until: Time) {
        if self.machines[node].serves() {
            self.machines[node].frozen = Some(Vec::new());
            self.schedule(until, node, Event::Thaw { stalled: until - self.now });
            self.coverage.add("freezes", 1);
        }
    }

    /// Like a virtual machine's: a freeze in which its clock stands still.
    pub fn pause(&mut self, node: usize, until: Time) {
        assert!(self.machines[node].serves());
        self.machines[node].frozen = Some(Vec::new());
        self.machines[node].paused_for += until - self.now;
        self.schedule(until, node, Event::Thaw { stalled: 0 });
    }

    /// Handles the next event if it is due by `limit`, and otherwise moves the clock there.
    pub fn step(&mut self, limit: Time) {
        let Some(next) = self.events.first_entry().filter(|next| next.key().0 <= limit) else {
            self.now = limit;
            return;
        };
        let ((at, _), (node, life, event)) = next.remove_entry();
        self.now = at;
        if self.machines[node].life == life && self.machines[node].engine.is_some() && !self.is_lost(&event) {
            self.handle(node, event);
        }
    }

    pub fn run_for(&mut self, time: Time) {
        let end = self.now + time;
        while self.now < end {
            self.step(end);
        }
    }

    /// Says why if an engine has failed, unless that is for damage which its agent can get past.
    pub fn check_engines(&self) -> Result<(), String> {
        let unexcused = |machine: &Machine| {
            machine.failure().filter(|status| !machine.is_damaged || status.salvage() == pb::Salvage::None)
        };
        self.machines.iter().find_map(unexcused).map_or(Ok(()), |status| Err(status.error))
    }

    /// Runs until `holds`, which must be within a minute.
    pub fn run_until(
        &mut self,
        what: &str,
        mut holds: impl FnMut(&mut Cluster) -> bool,
    ) -> Result<(), String> {
        let deadline = self.now + 60 * SECOND;
        while !holds(self) {
            self.check_engines()?;
            if self.now > deadline {
                return Err(format!("a minute passed before {what}"));
            }
            self.run_for(5 * MS);
        }
        Ok(())
    }

    /// Starts every node, and waits until all of them serve.
    pub fn start_all(&mut self) -> Result<(), String> {
        (0..self.machines.len()).for_each(|node| self.start(node));
        self.run_until("every node served", |cluster| {
            (0..cluster.machines.len()).all(|n| cluster.engine(n).is_some())
        })
    }
}
