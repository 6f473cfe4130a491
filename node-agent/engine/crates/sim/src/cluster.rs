//! Engines, their drives and their links, on one queue of timed events.

use std::collections::BTreeMap;
use std::time::Duration;

use orlop_node::{Action, DriveIo, DriveOp, Engine, HostIo, IoError, PathState, StoreId, TICK, pb};
use rand::{Rng as _, SeedableRng};

use crate::agent;
use crate::api::{Api, first_catalog};
use crate::coverage::Coverage;
use crate::event::{Attachment, Command, Event};
use crate::machine::Machine;
use crate::network::{End, GIVE_UP, Network};
use crate::random::{Rng, delay};
use crate::shape::Shape;
use crate::time::{MS, SECOND, Time};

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

    fn schedule(&mut self, at: Time, node: usize, event: Event) {
        self.scheduled += 1;
        self.events.insert((at, self.scheduled), (node, self.machines[node].life, event));
    }

    /// The node's engine if it serves, with a poll to follow whatever is done to it.
    pub fn engine(&mut self, node: usize) -> Option<&mut Engine> {
        self.machines[node].serves().then(|| self.wake(node))?;
        self.machines[node].running(self.now)
    }

    fn wake(&mut self, node: usize) {
        if !std::mem::replace(&mut self.machines[node].poll_due, true) {
            let at = self.now + delay(&mut self.rng, 10);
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
        if self.machines[node].life == life
            && self.machines[node].engine.is_some()
            && !self.network.is_lost(&event, at)
        {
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

    // Events.

    fn running(&mut self, node: usize) -> &mut Engine {
        self.machines[node].running(self.now).expect("it handles an event")
    }

    fn handle(&mut self, node: usize, event: Event) {
        let machine = &mut self.machines[node];
        match (event, &mut machine.frozen) {
            (Event::Thaw { stalled }, _) => return self.thaw(node, stalled),
            (event, Some(waiting)) => return waiting.push(event),
            (Event::Poll, _) => return self.poll(node),
            (Event::Agent, _) => return self.run_agent(node),
            (Event::Tick, _) => {
                self.running(node).tick();
                let tick = TICK.as_micros() as Time;
                let at = self.now + self.rng.random_range(tick / 2..=tick * 3 / 2);
                self.schedule(at, node, Event::Tick);
                self.connect(node);
            }
            // A core that waits for a drive compresses nothing meanwhile.
            (event @ (Event::Drive { .. } | Event::Packed(_)), _) if self.now < machine.drives_hang_until => {
                let at = machine.drives_hang_until;
                return self.schedule(at, node, event);
            }
            (Event::Drive { io, ticket }, _) => self.end_drive_io(node, io, ticket),
            (Event::Packed(pack), _) => self.running(node).packed(pack),
            (Event::Bytes { from, connection, bytes }, _) => self.deliver((from, node), connection, bytes),
            (Event::LinkDown { peer, connection }, _) => self.close(node, peer, connection),
            (Event::Host { controller, command }, _) => machine.obey(self.now, controller, command),
        }
        self.wake(node);
    }

    /// A process that goes on finds everything ready at once, and takes its sources in any order.
    fn thaw(&mut self, node: usize, stalled: Time) {
        let (mut events, salt) = (self.machines[node].frozen.take().unwrap_or_default(), self.rng.random());
        self.running(node).stalled(Duration::from_micros(stalled));
        events.sort_by_key(|event| orlop_types::checksum(salt, &event.source().to_le_bytes()));
        for event in events {
            self.handle(node, event);
            self.poll(node);
        }
    }

    fn end_drive_io(&mut self, node: usize, mut io: DriveIo, ticket: u64) {
        let ((role, drive), is_last) = self.machines[node].drive(io.drive);
        let mut ok = true;
        drive.end(ticket, &mut io.op);
        if let DriveOp::Read { offset, buf } = &mut io.op
            && *role == pb::Role::Capacity
        {
            ok = self.unreadable != Some(node);
            if node == 0
                && is_last
                && *offset as usize >= self.shape.log_end()
                && self.rng.random_bool(self.corrupt_reads)
            {
                let at = self.rng.random_range(0..buf.len());
                buf[at] ^= 1;
                self.coverage.add("reads corrupted", 1);
            }
        }
        self.running(node).drive_done(io, ok);
    }

    fn poll(&mut self, node: usize) {
        let mut actions = Vec::new();
        self.machines[node].poll_due = false;
        let more = self.running(node).poll(&mut actions);
        for action in actions {
            let machine = &mut self.machines[node];
            match action {
                Action::Drive(io) => {
                    let ticket = machine.drive(io.drive).0.1.begin(&io.op);
                    let at = self.now + delay(&mut self.rng, self.shape.drive_delay);
                    self.schedule(at, node, Event::Drive { io, ticket });
                }
                Action::Pack(pack) => {
                    self.coverage.add("writes compressed on another core", 1);
                    let at = self.now + delay(&mut self.rng, self.shape.drive_delay);
                    self.schedule(at, node, Event::Packed(pack));
                }
                Action::Send { peer, bytes } => {
                    machine.sent_bytes += bytes.len() as u64;
                    self.send(node, peer, bytes)
                }
                Action::Done { tag, result } => self.done.push((tag, result)),
                Action::Notice(_) => {}
                Action::Path { volume, attach_epoch, state } => {
                    self.paths.push((machine.controllers[&(volume, attach_epoch)], state));
                    if state == PathState::Lost {
                        machine.controllers.remove(&(volume, attach_epoch));
                    }
                }
                Action::CatalogChanged => {
                    let engine = machine.engine.as_ref().expect("it was just polled");
                    (machine.store, machine.catalog) =
                        (engine.store_id().or(machine.store), engine.catalog());
                    self.forget_replaced_peers(node);
                    self.connect(node);
                }
            }
        }
        if more {
            self.wake(node);
        }
    }

    // Links.

    /// Links the pairs that serve, know each other and get through.
    fn connect(&mut self, a: usize) {
        for b in (0..self.machines.len()).filter(|&b| b != a) {
            // One end at least has noticed that the last connection is gone.
            let is_free = self.network.end((a, b)).is_none() || self.network.end((b, a)).is_none();
            let is_ready = |(node, peer): (usize, usize)| {
                self.machines[node].knows(&self.machines[peer])
                    && !self.network.is_blocked((node, peer), self.now)
            };
            if is_free && is_ready((a, b)) && is_ready((b, a)) {
                let connection = self.network.add_connection();
                for (node, other) in [(a, b), (b, a)] {
                    if let Some(old) = self.network.end((node, other)).map(|end| end.connection) {
                        self.close(node, other, old);
                    }
                    let peer = self.machines[other].store.expect("it is known");
                    self.network.add_end((node, other), connection, peer);
                    self.engine(node).expect("it serves").link_up(peer);
                }
            }
        }
    }

    /// To every other node.
    pub(crate) fn is_linked(&self, node: usize) -> bool {
        (0..self.machines.len()).all(|peer| peer == node || self.network.whole(node, peer).is_some())
    }

    /// Each end notices within about `notice`.
    pub fn cut(&mut self, a: usize, b: usize, notice: Time) {
        let Some(connection) = self.network.whole(a, b) else { return };
        self.network.cut(connection, self.now + delay(&mut self.rng, self.shape.link_delay));
        for (node, peer) in [(a, b), (b, a)] {
            let at = self.now + self.rng.random_range(notice / 20..=notice);
            self.schedule(at, node, Event::LinkDown { peer, connection });
        }
    }

    fn unplug(&mut self, node: usize, notice: Time) {
        for peer in 0..self.machines.len() {
            self.cut(node, peer, notice);
            self.network.remove_end((node, peer));
        }
    }

    fn close(&mut self, node: usize, peer: usize, connection: usize) {
        if self.network.end((node, peer)).is_some_and(|end| end.connection == connection)
            && let Some(end) = self.network.remove_end((node, peer))
            && let Some(engine) = self.engine(node)
        {
            engine.link_down(end.peer);
        }
    }

    fn forget_replaced_peers(&mut self, node: usize) {
        for other in 0..self.machines.len() {
            if let Some(&mut End { connection, peer, .. }) = self.network.end((node, other))
                && self.machines[node].catalog.peers.iter().all(|known| known.store != peer.0)
            {
                self.cut(node, other, MS);
                self.close(node, other, connection);
            }
        }
    }

    fn send(&mut self, from: usize, peer: StoreId, bytes: Vec<u8>) {
        let Cluster { network, rng, coverage, .. } = self;
        let Some(to) = network.route(from, peer) else { return };
        let Some(departure) = network.departure((from, to), self.now, rng, coverage) else {
            return self.cut(from, to, GIVE_UP);
        };
        for (at, event) in network.carry((from, to), bytes, (departure, self.shape.link_delay), rng) {
            self.schedule(at, to, event);
        }
    }

    fn deliver(&mut self, (from, to): (usize, usize), connection: usize, bytes: Vec<u8>) {
        if let Some(end) = self.network.end((to, from)).filter(|end| end.connection == connection) {
            end.unread.extend_from_slice(&bytes);
            let engine = self.machines[to].running(self.now).expect("it handles an event");
            let used = engine.receive(end.peer, &end.unread);
            assert!(used.is_ok() || engine.state() == pb::State::Failed, "{used:?}");
            end.unread.drain(..used.unwrap_or(0));
        }
    }

    // The API.

    /// The peers, and one shard map with its plan, for nodes that have all served.
    pub fn catalog(&self, copies: usize, shards: usize) -> pb::Catalog {
        let stores = self.machines.iter().map(|machine| machine.store.expect("it has served").0);
        first_catalog(stores.collect(), copies, shards)
    }

    fn run_agent(&mut self, node: usize) {
        let (now, next) = (self.now, self.rng.random_range(50 * MS..150 * MS));
        self.schedule(now + next, node, Event::Agent);
        let (latency, is_serving) = (delay(&mut self.rng, 20 * MS), self.engine(node).is_some());
        let Some(api) = &mut self.api else { return };
        if api.down_until > now {
            api.agents[node].has_failed = true;
            return;
        }
        api.take_swaps(now, &mut self.coverage);
        if api.agents[node].down_until > now {
            return;
        }
        if is_serving {
            agent::reconcile(api, (node, &mut self.machines[node]), (now, latency), &mut self.coverage);
        } else if let Some(salvage) = agent::salvage(api, &self.machines[node]) {
            self.crash(node);
            self.machines[node].salvage = salvage;
            self.start(node);
            let is_whole = salvage == pb::Salvage::StartAfresh;
            self.coverage.add(if is_whole { "stores discarded" } else { "drives given up" }, 1);
        }
    }
}
