//! A serving node. It passes events to its parts, and their outputs to each other.

use std::time::Duration;

use orlop_catalog::{AttachmentId, CatalogError, CatalogView, Gossip, Update};
use orlop_control::{Control, PathState, Swap, Verdict};
use orlop_frontend::{Frontend, HostIo, HostOp, IoError, Output};
use orlop_links::{Links, PeerError, take_frame};
use orlop_partition::Partition;
use orlop_replication::Origin;
use orlop_store::StoreError;
use orlop_types::{DriveIo, HashMap, Malformed, Message, Pack, StoreId, VolumeId};

use crate::action::Action;
use crate::tuning::Tuning;

/// However busy the hosts are, background jobs get a step after this many polls.
const MAX_DEFERRALS: u32 = 6;

pub(crate) struct Node {
    control: Control,
    frontend: Frontend,
    links: Links,
    partition: Partition,
    tuning: Tuning,
    /// A digest of the shard maps by which the frontend routes.
    routed_maps: u64,
    /// The writes that the frontend has failed because a pool was full.
    refused_writes: HashMap<VolumeId, u64>,
    catalog_changed: bool,
    ticked: bool,
    /// The polls in a row that have left out the background jobs.
    deferrals: u32,
}

impl Node {
    pub fn new(me: StoreId, control: Control, partition: Partition, tuning: Tuning) -> Self {
        let mut node = Node {
            control,
            frontend: Frontend::new(me, tuning.piece, tuning.gateway_window, tuning.pack_apart_from),
            links: Links::new(me),
            partition,
            tuning,
            routed_maps: 0,
            refused_writes: HashMap::default(),
            catalog_changed: false,
            ticked: false,
            deferrals: 0,
        };
        node.follow_stored_catalog();
        node.review_barriers();
        node
    }

    pub fn control(&self) -> &Control {
        &self.control
    }

    pub fn links(&self) -> &Links {
        &self.links
    }

    pub fn partition(&self) -> &Partition {
        &self.partition
    }

    /// With the catalog that its calls take.
    pub fn partition_mut(&mut self) -> (&mut Partition, CatalogView<'_>) {
        (&mut self.partition, self.control.view())
    }

    pub fn refused_writes(&self, volume: VolumeId) -> u64 {
        self.refused_writes.get(&volume).copied().unwrap_or(0)
    }

    pub fn apply(&mut self, update: Update) -> Result<(), CatalogError> {
        let outcome = self.control.apply(update, &mut self.links, |id| self.partition.has_freed(id));
        self.follow_staged_catalog();
        outcome
    }

    pub fn judge_swap(&mut self, swap: Swap) -> Verdict {
        self.control.judge_swap(swap, self.partition.replicator().leases().now())
    }

    /// Gives the store's map more memory, after drives were added or as data outgrows it. That empties the caches, so
    /// it waits until the map is a quarter short.
    fn fit_memory(&mut self) {
        let (wanted, map) = (self.partition.store().space().wanted_map_bytes(), self.tuning.store.map);
        let tuning = self.tuning.with_map(wanted);
        if wanted > map + map / 4 && tuning.store.map > map {
            self.partition.set_memory(tuning.store, tuning.limits());
            self.tuning = tuning;
        }
    }

    fn route_by_latest_maps(&mut self) {
        let maps = self.control.catalogs().latest().shard_maps();
        self.routed_maps = maps.view();
        self.frontend.set_maps(maps.clone());
    }

    /// Follows each call to control that can stage a change.
    fn follow_staged_catalog(&mut self) {
        if !self.control.take_restaged() {
            return;
        }
        // At once, so that a copy which the new map drops answers no read that follows a write without it.
        if self.control.catalogs().latest().shard_maps().view() != self.routed_maps {
            self.route_by_latest_maps();
        }
        self.partition.on_staged(self.control.view());
    }

    fn follow_stored_catalog(&mut self) {
        let stored = self.control.catalogs().stored();
        self.refused_writes.retain(|&id, _| !stored.is_deleted(id));
        self.frontend.abandon(|request| stored.attachment((request.volume, request.attach_epoch)).is_err());
        self.route_by_latest_maps();
        self.partition.on_stored(&mut self.links, self.control.view());
        self.control.start_fences(self.partition.log().head());
        self.catalog_changed = true;
    }

    /// The new controller takes the place of any earlier one here.
    pub fn path_up(&mut self, attachment: AttachmentId) {
        self.path_down(attachment);
        self.control.path_up(attachment, self.partition.replicator().leases().now());
    }

    pub fn path_down(&mut self, attachment: AttachmentId) {
        if self.control.path_down(attachment) {
            self.frontend.abandon(|request| (request.volume, request.attach_epoch) == attachment);
        }
    }

    /// Returns the result if there is one at once.
    pub fn submit(&mut self, io: HostIo) -> Option<Result<Vec<u8>, IoError>> {
        let (id, end) = (VolumeId(io.volume), io.offset.saturating_add(io.op.bytes()));
        let Some((volume, read_only, token)) = self.control.authorize((id, io.attach_epoch)) else {
            return Some(Err(IoError::Fenced));
        };
        if end > volume.size_bytes || (read_only && !matches!(io.op, HostOp::Read { .. })) {
            return Some(Err(IoError::Invalid));
        }
        if end == io.offset {
            return Some(Ok(Vec::new()));
        }
        self.partition.note_host_io();
        let lineage = self.control.catalogs().stored().lineage(id);
        self.frontend.submit(io, (volume.map.short(), lineage, volume.codec()), token);
        None
    }

    pub fn set_has_accelerator(&mut self, has_accelerator: bool) {
        self.frontend.has_accelerator = has_accelerator;
    }

    pub fn packed(&mut self, pack: Pack) {
        self.frontend.packed(pack);
    }

    pub fn link_up(&mut self, peer: StoreId) {
        self.link_down(peer);
        self.links.up(peer);
        // Control's messages must come before any answer to a takeover.
        self.control.link_up(peer, &mut self.links);
        self.partition.link_up(peer, &mut self.links, self.control.view());
        self.frontend.link_up(peer);
    }

    pub fn link_down(&mut self, peer: StoreId) {
        self.links.down(peer);
        self.partition.link_down(peer, &mut self.links, self.control.view());
        self.control.link_down(peer);
        self.frontend.link_down(peer);
    }

    pub fn receive(&mut self, peer: StoreId, bytes: &[u8]) -> Result<usize, PeerError> {
        let session = self.links.session(peer).ok_or(PeerError::NotServing)?;
        let mut input = bytes;
        while let Some(mut frame) = take_frame(&mut input)? {
            while !frame.is_empty() {
                self.deliver(peer, session, Message::take(&mut frame)?)?;
            }
        }
        Ok(bytes.len() - input.len())
    }

    fn deliver(&mut self, from: StoreId, session: u64, message: Message) -> Result<(), Malformed> {
        match message {
            Message::Request(request) => {
                let origin = Origin { gateway: from, session, id: request.id };
                self.partition.serve(origin, request, &mut self.links, self.control.view());
            }
            Message::Reply { id, result } if !Partition::owns_request(id) => {
                self.links.note_reply(from, id);
                self.frontend.on_reply(from, id, result);
            }
            Message::Ordered { id, version, layer } => {
                let put = self.links.put(from, id).ok_or(Malformed("order of an unknown write"))?;
                let record = put.ordered(version, layer);
                self.deliver(from, session, Message::Append { ballot: version.ballot, record })?;
            }
            Message::Catalog { stored, bytes } => self.on_gossip(from, stored, Gossip::decode(&bytes)?),
            Message::BarrierPhase(phase) => {
                // The sender may have refused writes while it was halted.
                if phase.open {
                    self.frontend.retry();
                }
                self.control.on_barrier_phase(from, phase);
            }
            message => {
                if self.partition.receive(from, message, &mut self.links, self.control.view()) {
                    self.frontend.retry();
                }
            }
        }
        Ok(())
    }

    fn on_gossip(&mut self, from: StoreId, stored: bool, gossip: Gossip) {
        match gossip {
            Gossip::Notice(notice) => {
                if let Some(protocol) = notice.protocol {
                    self.links.set_protocol(from, protocol);
                    self.partition.replicator_mut().note_converted(from);
                }
                self.control.on_notice(from, notice, self.partition.replicator_mut())
            }
            Gossip::Update(update) => self
                .control
                .on_update((from, stored), update, &mut self.links, |id| self.partition.has_freed(id)),
        }
        self.follow_staged_catalog();
    }

    pub fn drive_done(&mut self, io: DriveIo, ok: bool) {
        self.partition.drive_done(io, ok, &mut self.links, self.control.view());
    }

    pub fn advance(&mut self, now: Duration) {
        self.partition.replicator_mut().advance_clock(now);
    }

    pub fn stalled(&mut self, time: Duration) {
        self.partition.replicator_mut().add_stall(time);
    }

    /// With `leaving`, this store asks its peers to evict it.
    pub fn tick(&mut self, leaving: bool) {
        self.fit_memory();
        self.ticked = true;
        self.partition.replicator_mut().set_leaving(leaving);
        self.frontend.tick();
        self.control.tick(self.partition.replicator_mut(), &mut self.links);
        self.partition.tick(&mut self.links, self.control.view());
    }

    /// Does a bounded slice of work, and returns whether there is more without a new event.
    pub fn poll(&mut self, out: &mut Vec<Action>) -> Result<bool, StoreError> {
        self.review_paths(out);
        self.review_barriers();
        self.partition.review_reads(&mut self.links, self.control.view());
        let given = out.len();
        self.settle(out);
        let defers = self.defers_background(out.len() > given);
        let room = self.partition.store().space().room();
        let worked =
            !defers && (self.partition.work(room, &mut self.links, self.control.view())? | self.checkpoint());
        self.partition.grant((!worked).then_some(room), &mut self.links, self.control.view());
        let granted_to_self = self.links.has_own();
        self.settle(out);

        let sends_all = std::mem::take(&mut self.ticked) || self.partition.replicator().is_quiet();
        self.links.flush(sends_all, |peer, bytes| out.push(Action::Send { peer, bytes }));
        self.partition.drain_io(|io| out.push(Action::Drive(io)));
        if std::mem::take(&mut self.catalog_changed) {
            out.push(Action::CatalogChanged);
        }
        Ok(defers || worked || granted_to_self || self.control.is_due())
    }

    /// Background jobs wait until what is urgent has gone out. Peers, drives and hosts then work during their step.
    fn defers_background(&mut self, has_answers: bool) -> bool {
        let is_urgent = has_answers || self.links.has_urgent() || self.partition.has_urgent_io();
        self.deferrals = if is_urgent && self.deferrals < MAX_DEFERRALS { self.deferrals + 1 } else { 0 };
        self.deferrals > 0
    }

    fn review_paths(&mut self, out: &mut Vec<Action>) {
        let report = |attachment @ (VolumeId(volume), attach_epoch): AttachmentId, state| {
            out.push(Action::Path { volume, attach_epoch, state });
            if state == PathState::Lost {
                self.frontend.abandon(|request| (request.volume, request.attach_epoch) == attachment);
            }
        };
        self.control.review_paths(self.partition.replicator().leases(), &mut self.links, report);
        self.follow_staged_catalog();
    }

    fn review_barriers(&mut self) {
        if let Some(released) = self.control.review_barriers(self.partition.replicator(), &mut self.links) {
            self.partition.collect(&released, self.control.catalogs().stored());
        }
        self.follow_staged_catalog();
    }

    /// Passes messages between this node's own parts until none is left.
    fn settle(&mut self, out: &mut Vec<Action>) {
        loop {
            if let Some(message) = self.links.pop_own() {
                self.deliver(self.links.me(), 0, message).expect("a node sends itself no catalog");
                continue;
            }
            match self.frontend.poll() {
                None => return,
                Some(Output::Send { to, request }) => self.links.send(to, Message::Request(request)),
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

    /// Ends or begins a checkpoint, and returns whether it did either. The catalog is stored with the partition.
    fn checkpoint(&mut self) -> bool {
        if self.partition.store().is_checkpointing() {
            return false;
        }
        if self.partition.end_checkpoint(self.control.view()) {
            if self.control.end_checkpoint(&mut self.links) {
                self.follow_stored_catalog();
            }
            return true;
        }
        let rolled_back = self.partition.begin_eras(&mut self.links, self.control.view());
        if !rolled_back.is_empty() {
            // Those shards serve once this is stored, so no host that was attached sees their older blocks.
            self.control.revoke_attachments(&rolled_back);
            self.follow_staged_catalog();
        }
        let wanted = self.control.catalogs().wants_checkpoint() || self.partition.wants_checkpoint();
        if wanted {
            self.partition
                .begin_checkpoint(self.control.begin_checkpoint(), self.control.catalogs().latest());
        }
        wanted
    }

    /// Fails all host I/O, so that hosts turn to another path.
    pub fn abandon(&mut self, out: &mut Vec<Action>) {
        self.frontend.abandon(|_| true);
        while let Some(output) = self.frontend.poll() {
            if let Output::Done { tag, result, .. } = output {
                out.push(Action::Done { tag, result });
            }
        }
    }
}
