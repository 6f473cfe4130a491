//! An open engine: feeds it every event that is ready, and carries out its actions in batches.

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::rc::Rc;
use std::time::Instant;

use orlop_node::{Action, Config, DriveIo, Engine, StoreId, Tuning};
use orlop_proto as pb;
use orlop_spdk::{Owner, Reactor};
use rustix::thread::CpuSet;

use crate::drives::{Drives, Layer};
use crate::exports::{self, Exports};
use crate::hosts::Hosts;
use crate::memory::Plan;
use crate::open::Opened;
use crate::peers::{Identity, Peers};
use crate::poller::{Poller, Source};

/// A fast drive completes while it is being submitted to. Following that up at once, a few times,
/// lets one turn take a read or a copy's write from arrival to answer.
const ROUNDS: usize = 3;

#[derive(Clone)]
pub struct Context {
    pub reactor: Reactor,
    pub poller: Rc<Poller>,
    pub plan: Plan,
    pub layer: Layer,
    /// The process's CPUs, of which the reactor may have only some.
    pub allowed: CpuSet,
}

pub struct Session {
    context: Context,
    engine: Engine,
    drives: Box<dyn Drives>,
    hosts: Hosts,
    exports: Exports,
    network: Network,
    request: pb::Open,
    actions: Vec<Action>,
    completions: Vec<(DriveIo, bool)>,
}

enum Network {
    /// The store is not open yet.
    Waiting(TcpListener, SocketAddr),
    Up(Box<Peers>),
    /// SPDK could not listen, or the store failed while serving.
    Down {
        served: bool,
        error: String,
    },
}

impl Session {
    pub fn new(context: Context, opened: Opened) -> io::Result<Session> {
        let Opened { request, drives, peer_listener, nvme_address } = opened;
        let config = Config {
            cluster: request.cluster.clone(),
            node: request.node.clone(),
            drives: drives.iter().map(|drive| context.layer.info(drive)).collect(),
            seed: u64::from_le_bytes(crate::random()),
            tuning: Tuning::for_memory(context.plan.logic_bytes),
            salvage: Some((StoreId(request.salvage_store), request.salvage())),
        };
        Ok(Session {
            drives: context.layer.start(drives, &context.poller, context.allowed)?,
            engine: Engine::open(config),
            hosts: Hosts::new(context.plan.host_bytes),
            exports: Exports::new(context.reactor, request.node.clone()),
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

    pub fn failed_while_serving(&self) -> bool {
        matches!(self.network, Network::Down { served: true, .. })
    }

    /// Why the session never served, once it can be dropped.
    pub fn failure_to_open(&self) -> Option<pb::Status> {
        (matches!(self.network, Network::Down { served: false, .. }) && self.drives.idle()).then(|| {
            let pb::Status { state, error, salvage, failed_drive, .. } = self.status();
            pb::Status { state, error, salvage, failed_drive, ..Default::default() }
        })
    }

    pub fn apply(&mut self, mut update: pb::Catalog) -> Result<(), String> {
        let screened = exports::screen(&mut update.volumes).map_err(|error| error.to_string());
        screened.and(self.engine.apply(update).map_err(|error| error.to_string()))
    }

    pub fn engine(&mut self) -> &mut Engine {
        &mut self.engine
    }

    pub fn status(&self) -> pb::Status {
        let mut status = self.engine.status();
        for volume in &mut status.volumes {
            volume.revision = volume.revision.min(self.exports.revision(volume.id));
        }
        match &self.network {
            Network::Waiting(..) => status.set_state(pb::State::Opening),
            Network::Up(peers) => peers.explain(&mut status.peers),
            Network::Down { error, .. } => {
                status.set_state(pb::State::Failed);
                status.error.clone_from(error);
            }
        }
        status
    }

    pub fn ready(&mut self, source: Source) {
        match (source, &mut self.network) {
            (Source::Drives, _) => drop(self.reap()),
            (Source::PeerListener, Network::Up(peers)) => peers.accept(Instant::now()),
            (Source::Peer(key), Network::Up(peers)) => peers.ready(key, &mut self.engine),
            _ => {}
        }
    }

    pub fn tick(&mut self) {
        self.engine.advance(crate::now());
        self.engine.tick();
        self.hosts.sweep();
        self.exports.retry();
        if let Network::Up(peers) = &mut self.network {
            peers.tick(Instant::now());
        }
    }

    pub fn turn(&mut self) {
        // Hosts' commands arrive only between turns.
        let now = crate::now();
        self.engine.advance(now);
        self.hosts.collect(self.context.reactor, &mut self.engine);
        self.hosts.advance(now);
        let mut again = false;
        for _ in 0..ROUNDS {
            self.hosts.admit(&mut self.engine);
            again = self.engine.poll(&mut self.actions);
            again |= self.act();
            if !(self.drives.submit() && self.reap()) {
                break;
            }
            again = true;
        }
        self.exports.advance();
        if again || self.hosts.may_admit() {
            self.context.reactor.wake();
        }
    }

    fn reap(&mut self) -> bool {
        self.drives.reap(&mut self.completions);
        let any = !self.completions.is_empty();
        for (io, ok) in self.completions.drain(..) {
            self.engine.drive_done(io, ok);
        }
        any
    }

    /// Carries out a poll's actions. Returns whether that gave the engine more events.
    fn act(&mut self) -> bool {
        let mut catalog_changed = self.follow_state();
        for action in self.actions.drain(..) {
            match (action, &mut self.network) {
                (Action::Drive(io), _) => self.drives.queue(io),
                (Action::Done { tag, result }, _) => self.hosts.done(tag, result),
                (Action::Send { peer, bytes }, Network::Up(peers)) => peers.queue(peer, bytes),
                (Action::Send { .. }, _) => {}
                (Action::Path { volume, attach_epoch: epoch, state }, _) => {
                    self.hosts.path_changed(self.context.reactor, Owner { volume, epoch }, state)
                }
                (Action::CatalogChanged, _) => catalog_changed = true,
            }
        }
        let Network::Up(peers) = &mut self.network else { return false };
        // Peers first: their drives then work while ours do.
        let links_changed = peers.send(&mut self.engine);
        if catalog_changed {
            let catalog = self.engine.catalog();
            peers.follow(&catalog.peers, &mut self.engine, Instant::now());
            self.exports.follow(&catalog.volumes);
            self.hosts.follow(&catalog.volumes);
        }
        links_changed || catalog_changed
    }

    /// Keeps the network up exactly while the engine serves. Returns whether it just came up.
    fn follow_state(&mut self) -> bool {
        match (self.engine.state(), &self.network) {
            (pb::State::Serving, Network::Waiting(listener, nvme_address)) => {
                self.network = match self.start_network(listener, *nvme_address) {
                    Ok(peers) => Network::Up(Box::new(peers)),
                    Err(error) => Network::Down { served: false, error },
                };
                return self.serving();
            }
            (pb::State::Failed, Network::Waiting(..) | Network::Up(_)) => {
                let (served, error) = (self.serving(), self.engine.status().error);
                if served {
                    log!("{error}");
                }
                self.exports.follow(&[]);
                self.network = Network::Down { served, error };
            }
            _ => {}
        }
        false
    }

    fn start_network(&self, listener: &TcpListener, nvme_address: SocketAddr) -> Result<Peers, String> {
        let store = self.engine.store_id().expect("a serving engine has a store");
        let identity = Identity::new(&self.request.cluster, &self.request.cluster_key, store);
        let peers = (listener.try_clone())
            .and_then(|listener| Peers::new(identity, listener, self.context.poller.clone()))
            .map_err(|error| {
                format!("The engine cannot listen for peers: {error}. Raise its limit on files.")
            })?;
        (self.context.reactor.listen(nvme_address)).map_err(|_| {
            format!("The engine cannot listen on {nvme_address}. Free that port, or choose another.")
        })?;
        log!("Serving store {:016x} to hosts on {nvme_address}", store.0);
        Ok(peers)
    }
}
