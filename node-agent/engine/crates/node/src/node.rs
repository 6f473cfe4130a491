//! A serving node: passes events to its parts, and their outputs to each other.

use std::collections::BTreeSet;

use orlop_frontend::{Frontend, HostIo, HostOp, IoError, Output};
use orlop_replication::{Environment, Origin, Replicator};
use orlop_store::StoreError;
use orlop_types::{
    DriveIo, HashMap, Malformed, Message, Op, Owner, Refusal, Request, StoreId, VolumeId, Waiter,
};

use crate::catalog::{Catalog, codec};
use crate::census::Census;
use crate::checkpoint::Checkpoints;
use crate::cuts::Cuts;
use crate::links::{PeerError, take_frame};
use crate::local::Local;
use crate::merge::{CatalogError, limit, merge};
use crate::pace::Pace;
use crate::paths::Paths;
use crate::reads::Reads;
use crate::resync::Resync;
use crate::scrub::Scrub;
use crate::status::Fences;
use crate::{Action, Tuning, pb, pinned, repair};

pub(crate) struct Node {
    pub name: String,
    pub local: Local,
    pub replicator: Replicator,
    pub gateway: Frontend,
    pub paths: Paths,
    pub cuts: Cuts,
    pub reads: Reads,
    pub resync: Resync,
    pub scrub: Scrub,
    pub census: Census,
    pub checkpoints: Checkpoints,
    pub pace: Pace,
    pub fences: Fences,
    pub refused_writes: HashMap<VolumeId, u64>,
    pub tuning: Tuning,
    /// The maps that the agent has sent, until those are on the drives.
    sent_maps: BTreeSet<u16>,
    catalog_changed: bool,
    ticked: bool,
}

impl Node {
    pub fn new(name: String, local: Local, replicator: Replicator, catalog: Catalog, tuning: Tuning) -> Self {
        let mut node = Node {
            name,
            gateway: Frontend::new(
                local.links.me,
                tuning.piece,
                tuning.gateway_window,
                tuning.pack_apart_from,
            ),
            local,
            replicator,
            paths: Paths::default(),
            cuts: Cuts::default(),
            reads: Reads::default(),
            resync: Resync::default(),
            scrub: Scrub::default(),
            census: Census::default(),
            checkpoints: Checkpoints::default(),
            pace: Pace::default(),
            fences: Fences::default(),
            refused_writes: HashMap::default(),
            tuning,
            sent_maps: BTreeSet::new(),
            catalog_changed: false,
            ticked: false,
        };
        node.checkpoints.staged = catalog.stored.clone();
        node.adopt(catalog);
        // It may have said so before the restart.
        node.halt_all();
        node
    }

    pub fn apply(&mut self, mut update: pb::Catalog) -> Result<(), CatalogError> {
        let view = self.local.latest().maps.view();
        self.sent_maps.extend(update.maps.iter().map(|map| map.id as u16));
        pinned::add_map(&mut update, self.local.links.me);
        let limited = limit(self.local.latest(), &mut update.volumes);
        self.defer_cuts(&mut update.volumes);
        let pb::Catalog { peers, maps, volumes, plans, .. } = update;
        let outcome =
            limited.and(self.stage(pb::Catalog { peers, maps, volumes, plans, ..Default::default() }).1);
        if self.local.latest().maps.view() != view {
            let maps = self.checkpoints.staged.maps.clone();
            self.tell(&self.local.links.peers(), pb::Catalog { maps, ..Default::default() }, false);
        }
        outcome
    }

    /// Returns whether the update brought anything new, and its first refusal.
    pub fn stage(&mut self, update: pb::Catalog) -> (bool, Result<(), CatalogError>) {
        let local = &self.local;
        let is_purged = |id| {
            let queued = local.backlog.queue.iter().map(|queued| queued.head);
            let mut heads = queued.chain(self.replicator.uncommitted().map(|logged| logged.record.head));
            local.is_purged(id)
                && local.mapped_blocks(id) == 0
                && heads.all(|head| head.volume() != id)
                && !local.backlog.trims.has_any_of(id)
        };
        let (changed, outcome) = merge(&mut self.checkpoints.staged, update, is_purged);
        if changed {
            self.restage();
        }
        (changed, outcome)
    }

    /// After a change to the staged catalog.
    pub fn restage(&mut self) {
        let view = self.local.latest().maps.view();
        self.local.staged = Some(Catalog::new(self.checkpoints.staged.clone()));
        // At once, so that a copy which the map drops answers no read that follows a write without it.
        if self.local.latest().maps.view() != view {
            self.gateway.set_maps(self.local.latest().maps.clone());
        }
        (self.checkpoints.restaged, self.paths.due) = (true, true);
        self.reserve_for_checkpoints();
    }

    /// Acts on a catalog that is durable.
    pub fn adopt(&mut self, catalog: Catalog) {
        self.tell_news(&catalog);
        self.refused_writes.retain(|&id, _| !catalog.is_deleted(id));
        self.gateway.abandon(|request| catalog.admit(request.volume, request.attach_epoch).is_err());
        self.gateway.set_maps(self.local.staged.as_ref().unwrap_or(&catalog).maps.clone());
        if catalog.maps.view() != self.local.catalog.maps.view() {
            self.local.repairs.forget_losses();
            self.scrub.mend.try_again();
        }
        // Rows may come before the catalog that tells of their generation.
        let is_unheard_of =
            |id, last: u32| catalog.volume(id).is_none_or(|one| last >= catalog.generation(one).raised);
        self.local
            .store
            .ledger
            .fold(|id, ended| is_unheard_of(id, *ended.end()) || catalog.ends.any(id, ended));
        self.local.catalog = catalog;
        self.local.list_reserves();
        self.replicator.set_maps(self.local.catalog.maps.clone(), &mut self.local);
        self.replicator.fence(&mut self.local);
        self.fences.adopt(&self.local.catalog, self.local.log.head());
        self.cuts.adopt(&self.local.catalog);
        self.set_pace();
        self.reserve_for_checkpoints();
        (self.catalog_changed, self.paths.due, self.resync.due) = (true, true, true);
    }

    /// Returns the result if there is one at once.
    pub fn submit(&mut self, io: HostIo) -> Option<Result<Vec<u8>, IoError>> {
        let (id, end) = (VolumeId(io.volume), io.offset.saturating_add(io.op.bytes()));
        let Ok((volume, attachment)) = self.local.catalog.admit(id, io.attach_epoch) else {
            return Some(Err(IoError::Fenced));
        };
        let Some(token) =
            (if attachment.any_path { Some(0) } else { self.paths.token((id, io.attach_epoch)) })
        else {
            return Some(Err(IoError::Fenced));
        };
        if end > volume.size_bytes || (attachment.read_only && !matches!(io.op, HostOp::Read { .. })) {
            return Some(Err(IoError::Invalid));
        }
        if end == io.offset {
            return Some(Ok(Vec::new()));
        }
        self.resync.served[0] = true;
        self.gateway.submit(io, (volume.map as u16, self.local.catalog.lineage(id), codec(volume)), token);
        None
    }

    fn serve(&mut self, origin: Origin, request: Request) {
        // Trims that cannot be swept yet would stop destage, and so everyone's writes.
        let must_wait = request.op == Op::Trim && self.local.backlog.trims.count() > self.max_sweeping() / 2;
        let local = &mut self.local;
        self.resync.served[0] = true;
        match local.admit(&request) {
            Err(refusal) => local.reply(origin, Err(refusal)),
            Ok(_) if must_wait && local.needs_a_delete(local.store.room()) => {
                local.reply(origin, Err(Refusal::Full))
            }
            Ok(_) if must_wait => local.reply(origin, Err(Refusal::Unsure)),
            Ok(_) if !matches!(request.op, Op::Read | Op::Fetch(_)) => {
                self.replicator.write(origin, request, local)
            }
            Ok(_) if self.replicator.can_read(&request) => {
                self.reads.serve(origin, request, &mut self.replicator, local)
            }
            Ok(_) => local.reply(origin, Err(Refusal::Unsure)),
        }
    }

    fn deliver(&mut self, from: StoreId, session: u64, message: Message) -> Result<(), Malformed> {
        match message {
            Message::Request(request) => {
                self.serve(Origin { gateway: from, session, id: request.id }, request)
            }
            Message::Reply { id, result } if id >= repair::FIRST_ID => {
                self.local.repairs.on_reply(id, result)
            }
            Message::Reply { id, result } => {
                self.local.links.note_reply(from, id);
                self.gateway.on_reply(from, id, result)
            }
            Message::Ordered { id, version, layer } => {
                let put = self.local.links.put(from, id).ok_or(Malformed("order of an unknown write"))?;
                let record = put.ordered(version, layer);
                self.deliver(from, session, Message::Append { ballot: version.ballot, record })?
            }
            Message::Catalog { stored, bytes } => self.on_catalog(from, stored, &bytes)?,
            Message::ResyncRequest { shard, ballot, request: question } => {
                self.on_question(from, shard, ballot, question)
            }
            Message::ResyncReply { shard, ballot, reply: answer } => {
                self.on_answer(from, shard, ballot, answer)
            }
            Message::Check { shard, from: position, end } => self.on_check(from, shard, position, end),
            Message::BarrierPhase(stance) => self.on_stance(from, stance),
            Message::Digest { shard, from, end, digest } => self.on_digest(shard, (from, end), digest),
            message => {
                if self.replicator.receive(from, message, &mut self.local) {
                    self.gateway.retry();
                    self.resync.due = true;
                }
            }
        }
        Ok(())
    }

    pub fn receive(&mut self, peer: StoreId, bytes: &[u8]) -> Result<usize, PeerError> {
        let session = self.local.links.session(peer).ok_or(PeerError::NotServing)?;
        let mut input = bytes;
        while let Some(mut frame) = take_frame(&mut input)? {
            while !frame.is_empty() {
                self.deliver(peer, session, Message::take(&mut frame)?)?;
            }
        }
        Ok(bytes.len() - input.len())
    }

    pub fn link_up(&mut self, peer: StoreId) {
        self.link_down(peer);
        self.local.links.up(peer);
        self.tell(&[peer], pb::Catalog { whole: true, ..self.local.catalog.stored.clone() }, true);
        self.tell_stances(peer);
        self.replicator.link_up(peer, &mut self.local);
        self.gateway.link_up(peer);
    }

    pub fn link_down(&mut self, peer: StoreId) {
        self.local.links.down(peer);
        self.replicator.link_down(peer, &mut self.local);
        self.paths.due = true;
        self.cuts.link_down(peer);
        self.gateway.link_down(peer);
    }

    pub fn drive_done(&mut self, io: DriveIo, ok: bool) {
        match Owner::of(io.tag) {
            Owner::Log => {
                self.local.log.written(io.tag);
                return self.replicator.log_advanced(&mut self.local);
            }
            Owner::Direct => return self.reads.direct_done(io, ok, &mut self.local),
            _ => self.local.store.drive_done(io, ok),
        }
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
        (self.ticked, self.paths.due, self.resync.due) = (true, true, true);
        self.resync.ticked_at = self.replicator.leases().now();
        self.resync.served = [false, self.resync.served[0]];
        self.local.repairs.tick();
        self.tick_pace();
        self.tick_scrub();
        self.census.tick(&mut self.local);
        self.gateway.tick();
        if self.local.latest().maps.view() == self.local.catalog.maps.view() {
            self.replicator.confirm_maps(&mut self.sent_maps);
        }
        self.cuts.tick();
        self.tick_membership();
        self.replicator.tick(&mut self.local);
        self.local.log.write_marks();
        self.local.store.tick();
    }

    /// Passes messages between this node's own parts until none is left.
    fn settle(&mut self, out: &mut Vec<Action>) {
        loop {
            if let Some(message) = self.local.links.own.pop_front() {
                self.deliver(self.local.links.me, 0, message).expect("a node sends itself no catalog");
                continue;
            }
            match self.gateway.poll() {
                None => return,
                Some(Output::Send { to, request }) => self.local.send(to, Message::Request(request)),
                Some(Output::Pack(pack)) => out.push(Action::Pack(pack)),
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
        self.review_paths(out);
        self.review_cuts();
        self.reads.review_unconfirmed(&mut self.replicator, &mut self.local);
        self.settle(out);
        let room = self.local.store.room();
        let worked = self.destage(room)?
            | self.sweep_trims()?
            | self.collect()?
            | self.resync(room)?
            | self.scrub()?
            | self.repair()?
            | self.census.step(&mut self.local)
            | self.local.store.work()?
            | self.checkpoint();
        if worked {
            self.review_reserves();
        }
        let supply = self.supply(if worked { self.local.store.room() } else { room });
        self.replicator.grant(supply, &mut self.local);
        let granted_to_self = !self.local.links.own.is_empty();
        self.settle(out);

        self.local.links.flush(std::mem::take(&mut self.ticked) || self.replicator.is_quiet(), out);
        out.extend(std::iter::from_fn(|| self.local.log.poll()).map(Action::Drive));
        out.extend(self.reads.direct.ready.drain(..).map(Action::Drive));
        self.local.store.drain_io(|io| out.push(Action::Drive(io)));
        if std::mem::take(&mut self.catalog_changed) {
            out.push(Action::CatalogChanged);
        }
        Ok(worked || granted_to_self || self.paths.due || self.cuts.due)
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
