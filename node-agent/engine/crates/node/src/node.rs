//! A serving node: passes events to its parts, and their outputs to each other.

use orlop_base::{DriveIo, HashMap, Message, Op, Owner, Refusal, Request, StoreId, VolumeId, Waiter};
use orlop_gateway::{Gateway, HostIo, IoError, Output};
use orlop_replication::{Host, Origin, Replicator};
use orlop_store::StoreError;

use crate::catalog::{self, Catalog, CatalogError};
use crate::checkpoint::Checkpoints;
use crate::links::{PeerError, take_frame};
use crate::local::Local;
use crate::pace::Pace;
use crate::reads::Reads;
use crate::status::Fences;
use crate::{Action, Tuning, pb};

pub(crate) struct Node {
    pub local: Local,
    pub replicator: Replicator,
    gateway: Gateway,
    reads: Reads,
    pub checkpoints: Checkpoints,
    pub pace: Pace,
    pub fences: Fences,
    pub refused_writes: HashMap<VolumeId, u64>,
    pub tuning: Tuning,
    catalog_changed: bool,
    ticked: bool,
}

impl Node {
    pub fn new(local: Local, replicator: Replicator, catalog: Catalog, tuning: Tuning) -> Self {
        let mut node = Node {
            gateway: Gateway::new(local.links.me, tuning.piece, tuning.gateway_window),
            local,
            replicator,
            reads: Reads::default(),
            checkpoints: Checkpoints::default(),
            pace: Pace::default(),
            fences: Fences::default(),
            refused_writes: HashMap::default(),
            tuning,
            catalog_changed: false,
            ticked: false,
        };
        node.checkpoints.staged = catalog.stored.clone();
        node.adopt(catalog);
        node
    }

    pub fn apply(&mut self, update: pb::Catalog) -> Result<(), CatalogError> {
        let local = &self.local;
        let is_purged = |id| local.catalog.is_deleted(id) && local.store.mapped_blocks(id) == 0;
        let (changed, outcome) = catalog::merge(&mut self.checkpoints.staged, update, is_purged);
        if changed {
            self.checkpoints.restaged = true;
            self.reserve_for_checkpoints();
        }
        outcome
    }

    /// Acts on a catalog that is durable.
    pub fn adopt(&mut self, catalog: Catalog) {
        self.fences.adopt(&catalog, self.local.log.head());
        self.refused_writes.retain(|&id, _| !catalog.is_deleted(id));
        self.gateway.set_maps(catalog.maps.clone());
        self.gateway.abandon(|request| catalog.admit(request.volume, request.attach_epoch).is_err());
        self.replicator.adopt(&catalog.maps);
        for volume in
            catalog.stored.volumes.iter().filter(|volume| volume.deleted).map(|volume| VolumeId(volume.id))
        {
            if self.local.store.mapped_blocks(volume) > 0 {
                self.local.backlog.trims.purge(volume);
            }
        }
        self.local.catalog = catalog;
        self.replicator.start(&mut self.local);
        self.replicator.fence(&mut self.local);
        self.set_pace();
        self.reserve_for_checkpoints();

        self.catalog_changed = true;
    }

    /// Returns the result if there is one at once.
    pub fn submit(&mut self, io: HostIo) -> Option<Result<Vec<u8>, IoError>> {
        let end = io.offset.saturating_add(io.op.bytes());
        match self.local.catalog.admit(VolumeId(io.volume), io.attach_epoch) {
            Err(_) => Some(Err(IoError::Fenced)),
            Ok(volume) if end > volume.size_bytes => Some(Err(IoError::Invalid)),
            Ok(_) if end == io.offset => Some(Ok(Vec::new())),
            Ok(volume) => {
                self.gateway.submit(io, volume.map as u16);
                None
            }
        }
    }

    fn serve(&mut self, origin: Origin, request: Request) {
        let local = &mut self.local;
        match local.admit(&request) {
            Err(refusal) => local.reply(origin, Err(refusal)),
            Ok(_) if request.op != Op::Read => self.replicator.write(origin, request, local),
            Ok(_) if self.replicator.can_read(&request) => self.reads.start(origin, request, local),
            Ok(_) => local.reply(origin, Err(Refusal::Unsure)),
        }
    }

    fn deliver(&mut self, from: StoreId, session: u64, message: Message) {
        match message {
            Message::Request(request) => {
                self.serve(Origin { gateway: from, session, id: request.id }, request)
            }
            Message::Reply { id, result } => self.gateway.on_reply(from, id, result),
            message => self.replicator.receive(from, message, &mut self.local),
        }
    }

    pub fn receive(&mut self, peer: StoreId, bytes: &[u8]) -> Result<usize, PeerError> {
        let session = self.local.links.session(peer).ok_or(PeerError::NotServing)?;
        let mut input = bytes;
        while let Some(mut frame) = take_frame(&mut input)? {
            while !frame.is_empty() {
                self.deliver(peer, session, Message::take(&mut frame)?);
            }
        }
        Ok(bytes.len() - input.len())
    }

    pub fn link_up(&mut self, peer: StoreId) {
        self.link_down(peer);
        self.local.links.up(peer);
        self.replicator.link_up(peer, &mut self.local);
        self.gateway.link_up(peer);
    }

    pub fn link_down(&mut self, peer: StoreId) {
        self.local.links.down(peer);
        self.replicator.link_down(peer);
        self.gateway.link_down(peer);
    }

    pub fn drive_done(&mut self, io: DriveIo, ok: bool) {
        if Owner::of(io.tag) == Owner::Log {
            self.local.log.written(io.tag);
            return self.replicator.log_advanced(&mut self.local);
        }
        self.local.store.drive_done(io, ok);
        // At once, while what was read is sure to be in the cache.
        while let Some(waiter) = self.local.store.next_woken() {
            match waiter {
                Waiter::Read(number) => self.reads.resume(number, &mut self.local),
                Waiter::Shard(shard) => self.replicator.resume(shard, &mut self.local),
                _ => {}
            }
        }
    }

    pub fn tick(&mut self) {
        self.ticked = true;
        self.tick_pace();
        self.gateway.tick();
        self.replicator.tick(&mut self.local);
        self.local.log.write_marks();
        self.local.store.tick();
    }

    /// Passes messages between this node's own parts until none is left.
    fn settle(&mut self, out: &mut Vec<Action>) {
        loop {
            if let Some(message) = self.local.links.own.pop_front() {
                self.deliver(self.local.links.me, 0, message);
                continue;
            }
            match self.gateway.poll() {
                None => return,
                Some(Output::Send { to, request }) => self.local.send(to, Message::Request(request)),
                Some(Output::Done { tag, volume, result }) => {
                    if result == Err(IoError::Full) {
                        *self.refused_writes.entry(volume).or_default() += 1;
                    }
                    out.push(Action::Done { tag, result });
                }
            }
        }
    }

    pub fn poll(&mut self, out: &mut Vec<Action>) -> Result<bool, StoreError> {
        self.settle(out);
        let room = self.local.store.room();
        let worked = self.destage(room)?
            | self.local.sweep_trims()?
            | self.local.purge()?
            | self.local.store.work()?
            | self.checkpoint();
        let supply = self.supply(if worked { self.local.store.room() } else { room });
        self.replicator.grant(supply, &mut self.local);
        let granted_to_self = !self.local.links.own.is_empty();
        self.settle(out);

        self.local.links.flush(std::mem::take(&mut self.ticked) || self.replicator.is_quiet(), out);
        out.extend(std::iter::from_fn(|| self.local.log.poll()).map(Action::Drive));
        self.local.store.drain_io(|io| out.push(Action::Drive(io)));
        if std::mem::take(&mut self.catalog_changed) {
            out.push(Action::CatalogChanged);
        }
        Ok(worked || granted_to_self)
    }

    /// Fails all host I/O, so that hosts turn to another path.
    pub fn abandon(&mut self, out: &mut Vec<Action>) {
        self.gateway.abandon(|_| true);
        while let Some(output) = self.gateway.poll() {
            if let Output::Done { tag, result, .. } = output {
                out.push(Action::Done { tag, result });
            }
        }
    }
}
