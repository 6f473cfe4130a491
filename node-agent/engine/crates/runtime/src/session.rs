//! An open engine: feeds it every event that is ready, and carries out its actions in batches.

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::rc::Rc;
use std::time::{Duration, Instant};

use orlop_node::{Action, Config, DriveIo, Engine, StoreId, Tuning};
use orlop_proto as pb;
use orlop_spdk::{Nvme, Owner, Reactor};

use crate::accelerators::{self, Accelerators};
use crate::cpus::Cpus;
use crate::credentials::Credentials;
use crate::drives::{Drive, DriveError, Drives, Mixed, Table};
use crate::exports::{self, Exports};
use crate::hooks::{self, Backend, Load};
use crate::hosts::Hosts;
use crate::memory::Plan;
use crate::network::{HostAddresses, Listeners};
use crate::open::Opened;
use crate::options::Options;
use crate::peers::{Identity, Peers};
use crate::poller::{Poller, Source};
use crate::system;
use crate::traffic::Traffic;
use crate::workers::{Job, LINGER, Workers};

/// A fast drive completes while it is being submitted to. Following that up at once, a few times,
/// lets one turn take a read or a copy's write from arrival to answer.
const ROUNDS: usize = 3;
/// With fewer requests than this under way, a hop to another core costs more than it saves.
const SHARE_FROM: usize = 4;

#[derive(Clone)]
pub struct Context {
    pub reactor: Reactor,
    pub poller: Rc<Poller>,
    pub plan: Plan,
    pub backend: Backend,
    pub cpus: Cpus,
    pub options: Options,
}

/// What one session leaves to the next, because SPDK cannot take it twice.
#[derive(Default)]
pub struct Lasting {
    pub accelerators: Accelerators,
    pub for_hosts: HostAddresses,
}

pub struct Session {
    context: Context,
    engine: Engine,
    drives: Mixed,
    table: Table,
    pub accelerators: Accelerators,
    workers: Workers,
    hosts: Hosts,
    traffic: Traffic,
    credentials: Credentials,
    load: Option<Load>,
    awake_until: Duration,
    exports: Exports,
    network: Network,
    listeners: Listeners,
    request: pb::Open,
    actions: Vec<Action>,
    completions: Vec<(DriveIo, bool)>,
}

enum Network {
    /// The store is not open yet.
    Waiting(TcpListener, SocketAddr),
    Up(Box<Peers>),
    /// SPDK could not listen, or the store has failed, with this error.
    Down(String),
}

impl Network {
    fn down(error: String) -> Network {
        tracing::error!("{error}");
        Network::Down(error)
    }
}

impl Session {
    pub fn new(
        context: Context,
        opened: Opened,
        credentials: Credentials,
        lasting: &mut Lasting,
    ) -> io::Result<Session> {
        let Opened { request, drives, peer_listener, nvme_address } = opened;
        let (drives, controllers): (Vec<_>, Vec<_>) = drives.into_iter().unzip();
        let (cpus, options) = (&context.cpus, context.options);
        let infos: Vec<_> = drives.iter().map(|drive| context.backend.info(drive)).collect();
        let mut tuning = Tuning::for_memory(context.plan.logic_bytes);
        if cpus.cores > 1 {
            tuning.pack_apart_from = SHARE_FROM;
        }
        let config = Config {
            cluster: request.cluster.clone(),
            node: request.node.clone(),
            drives: infos,
            seed: u64::from_le_bytes(system::random()),
            tuning,
            salvage: Some((StoreId(request.salvage_store), request.salvage())),
        };
        let sets = cpus.assign(&drives);
        // It fails only if kubelet has just moved the container, and then Linux picks the CPUs.
        let _ = rustix::thread::sched_setaffinity(None, &sets[0]);
        context.reactor.use_host_keys(credentials.host_keys(&request.cluster_key));
        let table = Table::new(drives);
        let kernel = context.backend.start(table.clone(), &context.poller, cpus.allowed)?;
        let mut drives = Mixed::new(kernel, table.clone(), context.poller.clone());
        controllers.into_iter().enumerate().for_each(|(index, nvme)| drives.hold(index, nvme));
        let workers = Workers::start(&sets[1..], context.backend, &table, &context.poller, options.polling)?;
        let peer_port = peer_listener.local_addr()?.port();
        let Lasting { mut accelerators, for_hosts } = std::mem::take(lasting);
        if let Some(accelerator) =
            hooks::accelerator().filter(|_| options.hardware.accelerators && accelerators.tried.is_empty())
        {
            accelerators.register(accelerators::attach(accelerator, options));
        }
        Ok(Session {
            credentials,
            traffic: Traffic::new(&request.drives),
            workers,
            drives,
            table,
            accelerators,
            listeners: Listeners {
                reactor: context.reactor,
                peer_port,
                nvme_port: nvme_address.port(),
                tls_port: request.nvme_tls_port as u16,
                open: Vec::new(),
                for_hosts,
            },
            load: Load::from_environment(),
            awake_until: Duration::ZERO,
            engine: Engine::open(config),
            hosts: Hosts::new(context.plan.host_bytes),
            exports: Exports::new(context.reactor, request.node.clone())
                .with_cluster_key(&request.cluster_key),
            network: Network::Waiting(peer_listener, nvme_address),
            actions: Vec::new(),
            completions: Vec::new(),
            context,
            request,
        })
    }

    pub fn serving(&self) -> bool {
        matches!(self.network, Network::Up(_))
    }

    /// Returns why it has failed, once nothing of it is under way. It must then be dropped.
    pub fn end(&mut self, lasting: &mut Lasting) -> Option<pb::Status> {
        let is_quiet = || {
            self.drives.idle()
                && self.workers.idle()
                && !self.accelerators.is_busy()
                && self.exports.is_empty()
        };
        if !matches!(self.network, Network::Down(_)) || !is_quiet() {
            return None;
        }
        let pb::Status { state, error, salvage, failed_drive, out_of_space, .. } = self.status();
        self.drives.tick(|_| true, true);
        lasting.accelerators = std::mem::take(&mut self.accelerators);
        lasting.for_hosts = std::mem::take(&mut self.listeners.for_hosts);
        Some(pb::Status { state, error, salvage, failed_drive, out_of_space, ..Default::default() })
    }

    pub fn apply(&mut self, mut update: pb::Catalog) -> Result<(), String> {
        let screened = exports::screen(&mut update.volumes).map_err(|error| error.to_string());
        screened.and(self.engine.apply(update).map_err(|error| error.to_string()))
    }

    /// It leaves `nvme` if it refuses.
    pub fn add(&mut self, drive: Drive, nvme: &mut Option<Nvme>) -> Result<(), &'static str> {
        if self.table.is_full() {
            return Err("the engine has had too many drives since it started. Delete its pod");
        }
        self.engine.add(self.context.backend.info(&drive))?;
        self.traffic.add_drive(&drive.spec);
        self.drives.hold(self.table.push(drive), nvme.take());
        Ok(())
    }

    pub fn listen(&mut self, ip: &str) -> Result<(), String> {
        let ip = ip.parse().map_err(|_| format!("{ip:?} is not an IP address."))?;
        let Network::Up(peers) = &mut self.network else { return Ok(()) };
        self.listeners.add(ip, None, peers)
    }

    pub fn use_credentials(&mut self, credentials: Credentials) {
        self.context.reactor.use_host_keys(credentials.host_keys(&self.request.cluster_key));
        self.exports.renew_keys();
        if let Network::Up(peers) = &mut self.network {
            peers.secure(credentials.peers.clone(), &mut self.engine, Instant::now());
        }
        self.credentials = credentials;
    }

    pub fn traffic(&self) -> pb::Traffic {
        self.traffic.report()
    }

    pub fn engine(&mut self) -> &mut Engine {
        &mut self.engine
    }

    /// The engine knows only that a write has failed, and not why.
    fn engine_status(&self) -> pb::Status {
        let mut status = self.engine.status();
        if self.table.lacks_space(&status.failed_drive) {
            status.out_of_space = true;
            status.error = DriveError::NoSpace(status.failed_drive.clone()).to_string();
        }
        status
    }

    pub fn status(&self) -> pb::Status {
        let mut status = self.engine_status();
        for volume in &mut status.volumes {
            volume.revision = volume.revision.min(self.exports.revision(volume.id));
        }
        for (index, drive) in status.drives.iter_mut().enumerate() {
            drive.smart_log = self.drives.smart_log(index).unwrap_or_default().to_vec();
        }
        status.connections = self.exports.connections();
        (status.listeners, status.cards) = (self.listeners.open.clone(), self.accelerators.tried.clone());
        match &self.network {
            Network::Waiting(..) => status.set_state(pb::State::Opening),
            Network::Up(peers) => peers.explain(&mut status.peers),
            Network::Down(error) => {
                status.set_state(pb::State::Failed);
                status.error.clone_from(error);
            }
        }
        status
    }

    pub fn ready(&mut self, source: Source) {
        match (source, &mut self.network) {
            (Source::Drives, _) => self.drives.reap(&mut self.completions),
            (Source::Workers, _) => self.workers.hush(),
            (Source::PeerListener, Network::Up(peers)) => peers.accept(Instant::now()),
            (Source::Peer(key), Network::Up(peers)) => peers.ready(key, &mut self.engine),
            _ => {}
        }
    }

    pub fn tick(&mut self) {
        self.engine.advance(system::now());
        self.engine.stalled(crate::stalls::take());
        self.engine.tick();
        let has_stopped = matches!(self.network, Network::Down(_));
        for (index, size) in self.drives.tick(|index| self.engine.uses(index), has_stopped) {
            self.engine.drive_resized(index, size);
        }
        self.drives.poll(&mut self.completions);
        self.accelerators.tick();
        self.engine.set_has_accelerator(self.accelerators.is_working());
        self.hosts.sweep();
        self.exports.retry();
        self.load.iter_mut().for_each(|load| load.tick(system::now()));
        if let Network::Up(peers) = &mut self.network {
            peers.tick(&mut self.engine, Instant::now());
        }
    }

    pub fn turn(&mut self) {
        // Hosts' commands arrive only between turns.
        let now = system::now();
        self.engine.advance(now);
        if self.hosts.collect(self.context.reactor, &mut self.engine) | self.reap_workers(now) {
            self.awake_until = now + LINGER;
        }
        self.hosts.advance(now);
        if self.drives.needs_polling() {
            self.drives.poll(&mut self.completions);
        }
        self.reap();
        let mut again = false;
        for _ in 0..ROUNDS {
            self.hosts.admit(&mut self.engine);
            self.load.iter_mut().for_each(|load| load.admit(&mut self.engine));
            again = self.engine.poll(&mut self.actions);
            again |= self.act();
            self.accelerators.poll(self.context.reactor, |pack| {
                self.engine.packed(pack);
                again = true;
            });
            self.workers.submit();
            if self.drives.submit() {
                self.drives.peek(&mut self.completions);
            }
            if !self.reap() {
                break;
            }
            again = true;
        }
        self.exports.advance();
        let may_admit = self.hosts.may_admit() || self.load.as_ref().is_some_and(Load::has_room);
        again |= self.context.options.polling || self.drives.needs_polling() || self.accelerators.is_busy();
        if again || may_admit || now < self.awake_until || !self.workers.rest() {
            self.context.reactor.wake();
        }
    }

    /// Hands the engine what has completed, and returns whether there was any.
    fn reap(&mut self) -> bool {
        if self.completions.is_empty() {
            return false;
        }
        let now = system::now();
        for (io, ok) in self.completions.drain(..) {
            self.traffic.drive_done(&io, ok, now);
            self.engine.drive_done(io, ok);
        }
        true
    }

    fn reap_workers(&mut self, now: Duration) -> bool {
        let mut any = false;
        while let Some(job) = self.workers.next_done() {
            any = true;
            match job {
                Job::Drive(io, ok) => {
                    self.traffic.drive_done(&io, ok, now);
                    self.engine.drive_done(io, ok);
                }
                Job::Pack(pack) => self.engine.packed(pack),
            }
        }
        any
    }

    /// Carries out a poll's actions. Returns whether that gave the engine more events.
    fn act(&mut self) -> bool {
        let mut catalog_changed = self.follow_state();
        let is_busy = self.hosts.under_way().max(self.actions.len()) >= SHARE_FROM || !self.workers.idle();
        let (mut packed, mut now) = (false, None);
        for mut action in self.actions.drain(..) {
            if let Action::Drive(io) = &mut action {
                io.taken_at = *now.get_or_insert_with(|| system::now().as_nanos() as u64);
            }
            let is_shared = matches!(&action, Action::Drive(io) if is_busy && io.op.is_urgent() && self.drives.is_shared(io.drive));
            let mut offer = |job| match self.workers.offer(job) {
                Some(Job::Drive(io, _)) => self.drives.queue(io),
                Some(Job::Pack(pack)) => {
                    self.engine.packed(pack);
                    packed = true;
                }
                None => {}
            };
            match (action, &mut self.network) {
                (Action::Drive(io), _) if is_shared => offer(Job::Drive(io, false)),
                (Action::Drive(io), _) => self.drives.queue(io),
                (Action::Pack(pack), _) => {
                    self.accelerators.offer(pack).into_iter().for_each(|pack| offer(Job::Pack(pack)))
                }
                (Action::Done { tag, result }, _) if Load::owns(tag) => {
                    self.load.as_mut().expect("it made the tag").done(result)
                }
                (Action::Done { tag, result }, _) => self.hosts.done(tag, result, &mut self.traffic),
                (Action::Send { peer, bytes }, Network::Up(peers)) => peers.queue(peer, bytes),
                (Action::Send { .. }, _) => {}
                (Action::Path { volume, attach_epoch: epoch, state }, _) => {
                    self.hosts.path_changed(self.context.reactor, Owner { volume, epoch }, state)
                }
                (Action::CatalogChanged, _) => catalog_changed = true,
                (Action::Notice(line), _) => tracing::info!("{line}"),
            }
        }
        let Network::Up(peers) = &mut self.network else { return packed };
        // Peers first: their drives then work while ours do.
        let links_changed = peers.send(&mut self.engine);
        if catalog_changed {
            let catalog = self.engine.catalog();
            peers.follow(&catalog.peers, &mut self.engine, Instant::now());
            self.exports.follow(&catalog.volumes);
            self.hosts.follow(&catalog.volumes);
            self.traffic.follow(&self.request.node, &catalog.volumes);
            self.load.iter_mut().for_each(|load| load.follow(&catalog.volumes));
        }
        packed || links_changed || catalog_changed
    }

    /// Keeps the network up exactly while the engine serves. Returns whether it just came up.
    fn follow_state(&mut self) -> bool {
        match (self.engine.state(), &self.network) {
            (pb::State::Serving, Network::Waiting(listener, nvme_address)) => {
                let store = self.engine.store_id().expect("a serving engine has a store");
                let identity = Identity::new(&self.request.cluster, &self.request.cluster_key, store);
                let mut peers =
                    Peers::new(identity, self.credentials.peers.clone(), self.context.poller.clone());
                tracing::info!("Store {:016x} is open", store.0);
                self.engine.set_has_accelerator(self.accelerators.is_working());
                self.network = match self.listeners.add(nvme_address.ip(), Some(listener), &mut peers) {
                    Ok(()) => Network::Up(Box::new(peers)),
                    Err(error) => Network::down(error),
                };
                return self.serving();
            }
            (pb::State::Failed, Network::Waiting(..) | Network::Up(_)) => {
                self.exports.follow(&[]);
                self.load.iter_mut().for_each(|load| load.follow(&[]));
                self.network = Network::down(self.engine_status().error);
            }
            _ => {}
        }
        false
    }
}
