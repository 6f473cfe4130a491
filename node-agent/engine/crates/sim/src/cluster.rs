//! Engines, their drives and their links, on one queue of timed events.

use std::collections::BTreeMap;

use orlop_node::{
    Action, Config, DriveInfo, DriveIo, DriveOp, Engine, HostIo, IoError, LABEL_AREA, StoreId, TICK, Tuning,
    pb,
};
use rand::{Rng as _, SeedableRng};

use crate::network::Network;
use crate::{Coverage, Drive, MS, Rng, SECOND, Sabotage, Time};

#[derive(Debug, Clone)]
pub struct Shape {
    pub nodes: usize,
    pub cache: Vec<usize>,
    pub capacity: Vec<usize>,
    pub tuning: Tuning,
    /// Usual delays. One in a hundred is far longer.
    pub drive_delay: Time,
    pub link_delay: Time,
    pub sabotage: Option<Sabotage>,
}

pub struct Machine {
    pub engine: Option<Engine>,
    pub drives: Vec<(pb::Role, Drive)>,
    /// Outlasts a crash, as the API's record of it does.
    pub store: Option<StoreId>,
    /// Events of earlier lives are ignored.
    life: u64,
    poll_due: bool,
    /// Which drive the engine knows as its first.
    turn: usize,
}

impl Machine {
    fn drive(&mut self, index: usize) -> &mut (pb::Role, Drive) {
        let count = self.drives.len();
        &mut self.drives[(index + self.turn) % count]
    }
}

enum Event {
    Poll,
    Tick,
    Drive { io: DriveIo, ticket: u64 },
    Bytes { from: usize, connection: usize, bytes: Vec<u8> },
    LinkDown { peer: usize, connection: usize },
}

pub struct Cluster {
    pub now: Time,
    pub rng: Rng,
    pub shape: Shape,
    pub machines: Vec<Machine>,
    pub coverage: Coverage,
    /// Host I/O that has ended.
    pub done: Vec<(u64, Result<Vec<u8>, IoError>)>,
    /// Every read of this node's capacity drives fails.
    pub unreadable: Option<usize>,
    network: Network,
    events: BTreeMap<(Time, u64), (usize, u64, Event)>,
    scheduled: u64,
}

impl Cluster {
    /// Its nodes are not started.
    pub fn new(seed: u64, shape: Shape) -> Self {
        let mut rng = Rng::seed_from_u64(seed);
        let machines = (0..shape.nodes).map(|_| {
            let cache = shape.cache.iter().map(|&size| (pb::Role::Cache, size));
            let sizes = cache.chain(shape.capacity.iter().map(|&size| (pb::Role::Capacity, size)));
            let drives = sizes.map(|(role, size)| {
                (role, Drive::new(size, 512 << (3 * rng.random_range(0..2)), shape.sabotage))
            });
            Machine { engine: None, drives: drives.collect(), store: None, life: 0, poll_due: false, turn: 0 }
        });
        let machines = machines.collect();
        let (coverage, network, events) = Default::default();
        Cluster {
            now: 0,
            rng,
            shape,
            machines,
            coverage,
            done: Vec::new(),
            unreadable: None,
            network,
            events,
            scheduled: 0,
        }
    }

    fn delay(&mut self, usual: Time) -> Time {
        let most = if self.rng.random_ratio(1, 100) { 30 * usual } else { 2 * usual };
        self.rng.random_range(1..=most)
    }

    fn schedule(&mut self, at: Time, node: usize, event: Event) {
        self.scheduled += 1;
        self.events.insert((at, self.scheduled), (node, self.machines[node].life, event));
    }

    /// The node's engine if it serves, with a poll to follow whatever is done to it.
    pub fn engine(&mut self, node: usize) -> Option<&mut Engine> {
        self.wake(node);
        self.machines[node].engine.as_mut().filter(|engine| engine.state() == pb::State::Serving)
    }

    fn wake(&mut self, node: usize) {
        if !std::mem::replace(&mut self.machines[node].poll_due, true) {
            let at = self.now + self.delay(10);
            self.schedule(at, node, Event::Poll);
        }
    }

    pub fn status(&self, node: usize) -> Option<pb::Status> {
        self.machines[node].engine.as_ref().map(Engine::status)
    }

    /// Returns false if the node does not serve.
    pub fn submit(&mut self, node: usize, io: HostIo) -> bool {
        self.engine(node).map(|engine| engine.submit(io)).is_some()
    }

    pub fn start(&mut self, node: usize) {
        let machine = &mut self.machines[node];
        if machine.engine.is_some() {
            return;
        }
        // Drives change their order between boots.
        machine.turn = self.rng.random_range(0..machine.drives.len());
        let turned = machine.drives.iter().cycle().skip(machine.turn).take(machine.drives.len());
        let drives = turned.enumerate().map(|(n, (role, drive))| DriveInfo {
            path: format!("/dev/sim{n}"),
            size: drive.medium.len() as u64,
            sector: drive.sector,
            role: *role,
            blank: orlop_base::is_zero(&drive.medium[..LABEL_AREA]),
        });
        let (cluster, node_name, seed) = ("simulated".into(), format!("node-{node}"), self.rng.random());
        let config =
            Config { cluster, node: node_name, drives: drives.collect(), seed, tuning: self.shape.tuning };
        machine.engine = Some(Engine::open(config));
        machine.poll_due = false;
        self.wake(node);
        self.schedule(self.now, node, Event::Tick);
    }

    pub fn crash(&mut self, node: usize) {
        let machine = &mut self.machines[node];
        let Some(engine) = machine.engine.take() else { return };
        machine.life += 1;
        machine.drives.iter_mut().for_each(|(_, drive)| drive.crash(&mut self.rng, &mut self.coverage));
        engine.stats().into_iter().flatten().for_each(|(name, count)| self.coverage.add(name, count));
        self.coverage
            .add(if engine.state() == pb::State::Opening { "crashes while opening" } else { "crashes" }, 1);
        for peer in 0..self.machines.len() {
            self.cut(node, peer);
            self.network.ends.remove(&(node, peer));
        }
    }

    pub fn cut(&mut self, a: usize, b: usize) {
        let Some(connection) = self.network.whole(a, b) else { return };
        let cut_at = self.now + self.delay(self.shape.link_delay);
        self.network.connections[connection].cut_at = Some(cut_at);
        for (node, peer) in [(a, b), (b, a)] {
            let at = self.now + self.delay(20 * MS);
            self.schedule(at, node, Event::LinkDown { peer, connection });
        }
    }

    /// Links the pairs that serve and know each other.
    fn connect(&mut self, a: usize) {
        for b in 0..self.machines.len() {
            let knows = |node: usize, peer: usize| {
                let (status, store) = (self.status(node)?, self.machines[peer].store?);
                status.peers.iter().any(|known| known.store == store.0).then_some(store)
            };
            if self.network.whole(a, b).is_none()
                && let (Some(store_b), Some(store_a)) = (knows(a, b), knows(b, a))
            {
                self.network.connect(a, b);
                self.engine(a).expect("it knows its peers").link_up(store_b);
                self.engine(b).expect("it knows its peers").link_up(store_a);
            }
        }
    }

    /// Handles the next event if it is due by `limit`, and otherwise moves the clock there.
    pub fn step(&mut self, limit: Time) {
        let Some(next) = self.events.first_entry().filter(|next| next.key().0 <= limit) else {
            self.now = limit;
            return;
        };
        let ((at, _), (node, life, event)) = next.remove_entry();
        self.now = at;
        let machine = &mut self.machines[node];
        let Some(engine) = machine.engine.as_mut().filter(|_| machine.life == life) else { return };
        match event {
            Event::Poll => return self.poll(node),
            Event::Tick => {
                engine.tick();
                // Each node's clock runs at its own uneven pace.
                let at = self.now + self.rng.random_range(1..=2 * TICK.as_micros() as Time);
                self.schedule(at, node, Event::Tick);
                self.connect(node);
            }
            Event::Drive { mut io, ticket } => {
                let (role, drive) = machine.drive(io.drive);
                let ok = self.unreadable != Some(node)
                    || *role == pb::Role::Cache
                    || !matches!(io.op, DriveOp::Read { .. });
                drive.end(ticket, &mut io.op);
                machine.engine.as_mut().expect("it is alive").drive_done(io, ok);
            }
            Event::Bytes { from, connection, bytes } => {
                let peer = self.machines[from].store.expect("it was linked");
                if let Some(end) = self.network.receiver(connection, (from, node), at) {
                    end.unread.extend_from_slice(&bytes);
                    let engine = self.machines[node].engine.as_mut().expect("it is alive");
                    let used = engine.receive(peer, &end.unread);
                    assert!(used.is_ok() || engine.state() == pb::State::Failed, "{used:?}");
                    end.unread.drain(..used.unwrap_or(0));
                }
            }
            Event::LinkDown { peer, connection } => {
                if self.network.ends.get(&(node, peer)).is_some_and(|end| end.connection == connection) {
                    self.network.ends.remove(&(node, peer));
                    let peer = self.machines[peer].store.expect("it was linked");
                    self.machines[node].engine.as_mut().expect("it is alive").link_down(peer);
                }
            }
        }
        self.wake(node);
    }

    fn poll(&mut self, node: usize) {
        let (machine, mut actions) = (&mut self.machines[node], Vec::new());
        let engine = machine.engine.as_mut().expect("it is alive");
        machine.poll_due = false;
        let more = engine.poll(&mut actions);
        machine.store = engine.store_id().or(machine.store);
        for action in actions {
            match action {
                Action::Drive(io) => {
                    let ticket = self.machines[node].drive(io.drive).1.begin(&io.op);
                    let at = self.now + self.delay(self.shape.drive_delay);
                    self.schedule(at, node, Event::Drive { io, ticket });
                }
                Action::Send { peer, bytes } => self.send(node, peer, bytes),
                Action::Done { tag, result } => self.done.push((tag, result)),
                Action::CatalogChanged => self.connect(node),
            }
        }
        if more {
            self.wake(node);
        }
    }

    fn send(&mut self, from: usize, peer: StoreId, mut bytes: Vec<u8>) {
        let to = self.machines.iter().position(|machine| machine.store == Some(peer)).expect("it was linked");
        let Some(connection) = self.network.whole(from, to) else { return };
        let rest =
            self.rng.random_ratio(1, 10).then(|| bytes.split_off(self.rng.random_range(0..bytes.len())));
        for bytes in std::iter::once(bytes).chain(rest) {
            let earliest = self.now + self.delay(self.shape.link_delay);
            let at = self.network.arrival(connection, (from, to), earliest);
            self.schedule(at, to, Event::Bytes { from, connection, bytes });
        }
    }

    pub fn run_for(&mut self, time: Time) {
        let end = self.now + time;
        while self.now < end {
            self.step(end);
        }
    }

    /// Says why if an engine has failed.
    pub fn check_engines(&self) -> Result<(), String> {
        let mut engines = self.machines.iter().filter_map(|machine| machine.engine.as_ref());
        engines
            .find(|engine| engine.state() == pb::State::Failed)
            .map_or(Ok(()), |engine| Err(engine.status().error))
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

    /// The peers and one shard map, for nodes that have all served.
    pub fn catalog(&self, copies: usize, shards: usize) -> pb::Catalog {
        let stores: Vec<u64> =
            self.machines.iter().map(|machine| machine.store.expect("it has served").0).collect();
        let shard = |n: usize| {
            let in_sync: Vec<u64> = stores.iter().cycle().skip(n).take(copies).copied().collect();
            pb::Shard { epoch: 1, primary: in_sync[0], in_sync }
        };
        pb::Catalog {
            peers: stores.iter().map(|&store| pb::Peer { store, ..Default::default() }).collect(),
            maps: vec![pb::ShardMap {
                id: copies as u32,
                version: 1,
                shards: (0..shards).map(shard).collect(),
            }],
            volumes: Vec::new(),
        }
    }
}
