//! Passes each event to the job that it is for, and gives the background jobs their turns.

use std::collections::BTreeSet;
use std::sync::Arc;

use orlop_catalog::{Catalog, CatalogView, Volume};
use orlop_links::Links;
use orlop_replication::{Environment, Origin, Replicator};
use orlop_store::{Budget, DrainError, DriveGeometry, Store, StoreError, Usage};
use orlop_types::{
    BLOCK, Cost, DriveAddress, DriveIo, IoBuf, Message, Op, Owner, Refusal, Request, StoreId, VolumeId,
    Waiter,
};
use orlop_wal::{Log, Ring};

use crate::census::{Census, Content};
use crate::changes::{Changes, changes};
use crate::checkpoint::{self, Checkpoints};
use crate::collector::Collector;
use crate::context::Context;
use crate::data::Data;
use crate::destage::{Destage, sweep_trims};
use crate::limits::Limits;
use crate::pace::{Pace, needs_a_delete, will_free};
use crate::read::Reads;
use crate::repair::{self, Repairs};
use crate::resync::Resync;
use crate::saved::ScrubProgress;
use crate::scrub::{Flaw, Scrub, ScrubStatus};
use crate::throttle::Throttle;

/// What a partition holds of one volume or snapshot.
pub struct VolumeReport {
    /// What it wrote that is still mapped, for it or for its snapshots and clones.
    pub mapped_bytes: u64,
    /// What is mapped of [`Catalog::recent_generations`].
    pub recent: Usage,
    /// `None` until it has been counted.
    pub content: Option<Content>,
    /// It is deleted, and the space that only it needed is free.
    pub purged: bool,
    pub lost_blocks: Option<Flaw>,
    pub differing_stripes: Option<Flaw>,
}

/// How much room a partition has left, in bytes.
pub struct PoolReport {
    /// Without the headroom.
    pub available: u64,
    /// The part of that which is kept for volumes with a reserve. It may be more than there is.
    pub kept: u64,
    /// What the committed records that are not destaged take of the log.
    pub dirty: u64,
    /// The same, with the uncommitted records and the trims that are being swept.
    pub unstored: u64,
    /// Resync has had to leave blocks out.
    pub is_too_full_to_resync: bool,
}

/// Counts since the start.
pub struct Stats {
    pub damaged_blocks: u64,
    pub repaired_blocks: u64,
    pub fetched_bytes: u64,
    /// That resync has asked a primary about.
    pub resynced_stripes: u64,
    pub collected_stripes: u64,
    pub ended_scrubs: u64,
    pub compared_stripes: u64,
    pub failed_direct_reads: u64,
    pub carried_records: u64,
    pub checkpoints_held_back: u64,
    pub blocks_read_from_log: u64,
}

pub struct Partition {
    data: Data,
    replicator: Replicator,
    /// A digest of the shard maps that it follows.
    maps: u64,
    pace: Pace,
    throttle: Throttle,
    reads: Reads,
    destage: Destage,
    collector: Collector,
    resync: Resync,
    scrub: Scrub,
    repairs: Repairs,
    census: Census,
    checkpoints: Checkpoints,
}

impl Partition {
    pub(crate) fn new(
        mut data: Data,
        replicator: Replicator,
        collector: Collector,
        scrubbed: ScrubProgress,
        limits: Limits,
    ) -> Self {
        let mut scrub = Scrub::default();
        scrub.resume(scrubbed, &mut data.store);
        Partition {
            data,
            replicator,
            maps: 0,
            pace: Pace::new(limits),
            throttle: Throttle::default(),
            reads: Reads::default(),
            destage: Destage::default(),
            collector,
            resync: Resync::default(),
            scrub,
            repairs: Repairs::default(),
            census: Census::default(),
            checkpoints: Checkpoints::default(),
        }
    }

    pub fn replicator(&self) -> &Replicator {
        &self.replicator
    }

    pub fn replicator_mut(&mut self) -> &mut Replicator {
        &mut self.replicator
    }

    pub fn store(&self) -> &Store {
        &self.data.store
    }

    /// Grants that are out rest on what may be uncommitted, so that limit stays.
    pub fn set_memory(&mut self, budget: Budget, limits: Limits) {
        self.data.store.set_budget(budget);
        self.data.dirty.shrink(limits.dirty_ram);
        self.pace.set_dirty_limits(limits);
    }

    pub fn log(&self) -> &Log {
        &self.data.log
    }

    // The catalog.

    /// A later catalog has been staged.
    pub fn on_staged(&mut self, catalog: CatalogView) {
        checkpoint::reserve_room(&mut self.data, catalog, &self.replicator, &self.pace);
    }

    /// A later catalog is on the drives. This must also be the first call to a recovered partition.
    pub fn on_stored(&mut self, links: &mut Links, catalog: CatalogView) {
        let stored = catalog.stored();
        if std::mem::replace(&mut self.maps, stored.shard_maps().view()) != self.maps {
            self.repairs.forget_losses();
            self.scrub.retry_losses();
        }
        // Rows may come before the catalog that tells of their generation, so those stay apart in the ledger.
        let is_unheard_of =
            |id, last: u32| stored.volume(id).is_none_or(|one| last >= stored.generation(one).raised);
        self.data
            .store
            .ledger_mut()
            .fold(|id, ended| is_unheard_of(id, *ended.end()) || stored.forks_within(id, ended));
        self.pace.list_reserves(links.me(), &self.data, stored);
        let cx = &mut Context::new(&mut self.data, &mut self.repairs, links, catalog);
        self.replicator.set_maps(stored.shard_maps().clone(), cx);
        self.replicator.fence(cx);
        self.resize(catalog);
        self.resync.wake();
    }

    fn resize(&mut self, catalog: CatalogView) {
        self.pace.resize(self.replicator.primaries(), &mut self.data, catalog.stored());
        checkpoint::reserve_room(&mut self.data, catalog, &self.replicator, &self.pace);
    }

    /// All stores agree on more of the catalog. Frees what only the `released` volumes needed, and the rows
    /// that could not be judged before.
    pub fn collect(&mut self, released: &[VolumeId], stored: &Catalog) {
        released.iter().for_each(|&id| self.collector.add_released(stored.lineage(id), id));
        for (lineage, generation) in self.data.store.maps().take_unsettled() {
            self.collector.add_unsettled(lineage, generation);
        }
    }

    /// For a released volume: whether no row, record or trim of it is left here.
    pub fn has_freed(&self, id: VolumeId) -> bool {
        self.collector.has_purged(id)
            && self.data.mapped_blocks(id) == 0
            && self.data.dirty.unstored(&self.replicator).all(|head| head.volume() != id)
            && !self.data.dirty.trims().has_any_of(id)
    }

    // Hosts and peers.

    /// A host's I/O has come through this node, so resync, scrub and a drain should make way.
    pub fn note_host_io(&mut self) {
        self.throttle.note_host_io();
    }

    /// Takes a request from a frontend, or from a peer's repair.
    pub fn serve(&mut self, origin: Origin, request: Request, links: &mut Links, catalog: CatalogView) {
        // Trims that cannot be swept yet would stop destage, and with it everyone's writes.
        let must_wait =
            request.op == Op::Trim && self.data.dirty.trims().count() > self.data.max_sweeping() / 2;
        self.throttle.note_host_io();
        let cx = &mut Context::new(&mut self.data, &mut self.repairs, links, catalog);
        match catalog.admit(&request) {
            Err(refusal) => cx.reply(origin, Err(refusal)),
            Ok(_) if must_wait && needs_a_delete(cx.data, &self.collector, cx.data.store.space().room()) => {
                cx.reply(origin, Err(Refusal::Full))
            }
            Ok(_) if must_wait => cx.reply(origin, Err(Refusal::Unsure)),
            Ok(_) if !matches!(request.op, Op::Read | Op::Fetch(_)) => {
                self.replicator.write(origin, request, cx)
            }
            Ok(_) if self.replicator.can_read(&request) => {
                self.reads.serve(origin, request, &mut self.replicator, cx)
            }
            Ok(_) => cx.reply(origin, Err(Refusal::Unsure)),
        }
    }

    /// Whether the reply with this id is for a partition, and not for the frontend.
    pub fn owns_request(id: u64) -> bool {
        id >= repair::FIRST_ID
    }

    /// Takes a message of replication, resync, scrub or repair. Returns whether it shows that the peer has
    /// new shard maps, so that what it has refused is worth another try.
    pub fn receive(
        &mut self,
        from: StoreId,
        message: Message,
        links: &mut Links,
        catalog: CatalogView,
    ) -> bool {
        let cx = &mut Context::new(&mut self.data, &mut self.repairs, links, catalog);
        match message {
            Message::Reply { id, result } => cx.repairs.on_reply(id, result),
            Message::ResyncRequest { shard, ballot, request } => {
                self.resync.on_request(from, shard, ballot, request)
            }
            Message::ResyncReply { shard, ballot, reply } => {
                self.resync.on_reply((from, shard, ballot), reply, &self.replicator, cx)
            }
            Message::Sums { shard, ballot, base, sums } => {
                self.resync.on_sums((from, shard, ballot), base, sums)
            }
            Message::Differences { shard, ballot, regions, end, busy } => {
                self.resync.on_differences((from, shard, ballot), (regions, end, busy), &self.replicator)
            }
            Message::Samples(hashes) => self.destage.foresee(hashes, &cx.data.dirty),
            Message::Check { shard, from: first, end } => self.scrub.on_check(from, (shard, first, end)),
            Message::Digest { shard, from: first, end, digest } => {
                self.scrub.on_digest((shard, first, end), digest, &self.replicator, cx)
            }
            message => {
                if self.replicator.receive(from, message, cx) {
                    self.resync.wake();
                    return true;
                }
            }
        }
        false
    }

    pub fn link_up(&mut self, peer: StoreId, links: &mut Links, catalog: CatalogView) {
        self.replicator.link_up(peer, &mut Context::new(&mut self.data, &mut self.repairs, links, catalog));
    }

    pub fn link_down(&mut self, peer: StoreId, links: &mut Links, catalog: CatalogView) {
        self.replicator.link_down(peer, &mut Context::new(&mut self.data, &mut self.repairs, links, catalog));
    }

    /// Starts the reads that have waited for the other copies to confirm this one.
    pub fn review_reads(&mut self, links: &mut Links, catalog: CatalogView) {
        let cx = &mut Context::new(&mut self.data, &mut self.repairs, links, catalog);
        self.reads.review_unconfirmed(&mut self.replicator, cx);
    }

    // Drives.

    /// Whether a host waits for some request that [`Partition::drain_io`] has.
    pub fn has_urgent_io(&self) -> bool {
        self.data.log.is_ready() || self.reads.has_io()
    }

    /// Gives out the drive requests that are ready, the log's first.
    pub fn drain_io(&mut self, mut submit: impl FnMut(DriveIo)) {
        std::iter::from_fn(|| self.data.log.poll()).for_each(&mut submit);
        self.reads.drain_io().for_each(&mut submit);
        self.data.store.drain_io(submit);
    }

    /// A failed write is the caller's to deal with: a partition cannot go on after one.
    pub fn drive_done(&mut self, io: DriveIo, ok: bool, links: &mut Links, catalog: CatalogView) {
        let cx = &mut Context::new(&mut self.data, &mut self.repairs, links, catalog);
        match Owner::of(io.tag) {
            Owner::Log => {
                cx.data.log.written(io.tag);
                return self.replicator.log_advanced(cx);
            }
            Owner::Direct => return self.reads.drive_done(io, ok, cx),
            _ => cx.data.store.drive_done(io, ok),
        }
        // Waiters go on at once, while what was read is sure to be in the cache.
        while let Some(waiter) = cx.data.store.next_woken() {
            match waiter {
                Waiter::Read(number) => self.reads.resume(number, cx),
                Waiter::Shard(shard) => self.replicator.resume(shard, cx),
                _ => {}
            }
        }
    }

    /// Takes a labelled drive, when [`Store::can_grow`] allows it. With a `ring`, the log moves there:
    ///
    /// 1. A checkpoint lists the drive.
    /// 2. A batch ends the old ring, and later ones go to the new.
    /// 3. Records are destaged without delay, until none needs the old ring.
    /// 4. The next checkpoint starts the log in the new ring, and gives up the old cache drives.
    pub fn add_drive(
        &mut self,
        geometry: DriveGeometry,
        labels: impl Iterator<Item = (DriveAddress, Arc<IoBuf>)>,
        read_cache: Option<(DriveAddress, u64)>,
        ring: Option<Ring>,
        catalog: CatalogView,
    ) {
        self.data.store.grow(geometry, labels, read_cache);
        if let Some(ring) = ring {
            self.data.log.offer(ring);
        }
        self.resize(catalog);
    }

    /// See [`Store::extend`].
    pub fn extend_drive(&mut self, drive: usize, segments: u32, label: IoBuf) {
        self.data.store.extend(drive, segments, label);
    }

    /// Starts to empty a drive, if the others have room for its data and for all that is promised to writers.
    pub fn begin_drain(&mut self, drive: usize) -> Result<(), DrainError> {
        let promised = self.data.dirty.cost().space + self.replicator.owed().space + self.pace.kept() as u64;
        self.data.store.begin_drain(drive, promised)
    }

    pub fn cancel_drain(&mut self) {
        self.data.store.cancel_drain();
    }

    // Background work.

    pub fn tick(&mut self, links: &mut Links, catalog: CatalogView) {
        self.throttle.tick(self.replicator.leases().now());
        self.resync.wake();
        self.repairs.tick();
        self.destage.tick(&self.data.dirty);
        self.scrub.tick(&mut self.data.store);
        self.census.tick(&mut self.data, catalog.stored());
        self.replicator.tick(&mut Context::new(&mut self.data, &mut self.repairs, links, catalog));
        self.data.log.write_marks();
        self.data.store.tick();
    }

    /// Gives each job one bounded step, and returns whether any got on. `room` is the store's.
    pub fn work(&mut self, room: i64, links: &mut Links, catalog: CatalogView) -> Result<bool, StoreError> {
        let (replicator, stored) = (&mut self.replicator, catalog.stored());
        let cx = &mut Context::new(&mut self.data, &mut self.repairs, links, catalog);
        let (destaged, entries) = self.destage.step(room, &self.pace, replicator, cx)?;
        self.checkpoints.note_destaged(entries);
        cx.data.store.set_drain_paused(self.throttle.must_yield(false, replicator.leases().now()));
        while let Some(damage) = cx.data.store.maps().next_damage() {
            self.scrub.on_damage(damage, cx);
        }
        Ok(destaged
            | sweep_trims(cx.data, catalog.latest(), replicator)?
            | self.collector.step(cx.data, catalog, replicator)?
            | self.resync.step(room, (&self.pace, &self.throttle), replicator, cx)?
            | self.scrub.step(&self.throttle, replicator, cx)?
            | cx.repairs
                .step(cx.data, cx.links, (stored, replicator.leases()), |id| self.scrub.note_loss(id))?
            | self.census.step(cx.data, stored)
            | cx.data.store.work()?)
    }

    /// Grants primaries what room there is. `unchanged_room` saves working that out again, if no job has got on
    /// since the store was last asked.
    pub fn grant(&mut self, unchanged_room: Option<i64>, links: &mut Links, catalog: CatalogView) {
        let room = unchanged_room.unwrap_or_else(|| {
            self.pace.update_reserves(&mut self.data, catalog.stored());
            self.data.store.space().room()
        });
        let supply = self.pace.supply(&self.data, &self.collector, room);
        self.replicator.grant(supply, &mut Context::new(&mut self.data, &mut self.repairs, links, catalog));
    }

    /// Begins the eras of the shards that a rollback has given to this store. Returns the ids of their maps.
    pub fn begin_eras(&mut self, links: &mut Links, catalog: CatalogView) -> BTreeSet<u16> {
        self.replicator.begin_eras(&mut Context::new(&mut self.data, &mut self.repairs, links, catalog))
    }

    pub fn wants_checkpoint(&self) -> bool {
        let is_at_rest = self.destage.is_idle(&self.data.dirty) && !will_free(&self.data, &self.collector);
        self.checkpoints.is_due(&self.data, self.pace.limits().dirty_entries, is_at_rest)
    }

    /// Saves the partition, and these bytes of the catalog with it.
    pub fn begin_checkpoint(&mut self, catalog: Vec<u8>, latest: &Catalog) {
        self.checkpoints.begin(
            catalog,
            &mut self.data,
            &self.replicator,
            self.collector.lineages(latest),
            self.scrub.progress(),
        );
    }

    /// For when the store is not writing a checkpoint. Returns whether one has just become durable.
    pub fn end_checkpoint(&mut self, catalog: CatalogView) -> bool {
        let has_ended = self.checkpoints.is_running();
        let capacity = self.data.store.space().capacity_bytes();
        if has_ended && (self.checkpoints.end(&mut self.data) || capacity > self.pace.sized_for()) {
            self.resize(catalog);
        }
        has_ended
    }

    // The agent's orders and questions.

    /// Has all that is dirty now destaged without delay.
    pub fn destage_all(&mut self) {
        self.data.dirty.hurry();
    }

    /// Sets the scrub's rate, and begins one if `number` is new.
    pub fn order_scrub(&mut self, number: u64, bytes_per_second: u64) {
        self.scrub.order(number, bytes_per_second, &mut self.data.store);
    }

    /// Lists where `snapshot` differs from `base`, or else from zeros. An error is a sentence for users.
    pub fn changes(
        &mut self,
        snapshot: VolumeId,
        base: Option<VolumeId>,
        offset: u64,
        catalog: CatalogView,
    ) -> Result<Changes, &'static str> {
        changes((snapshot, base, offset), &mut self.data, catalog, &self.replicator)
    }

    pub fn volume_report(&self, volume: &Volume, stored: &Catalog) -> VolumeReport {
        let id = volume.id;
        VolumeReport {
            mapped_bytes: self.data.mapped_blocks(id) * BLOCK as u64,
            recent: self.data.recent_usage(volume, stored),
            content: self.census.content(volume, &self.data, stored),
            purged: stored.is_released(id) && self.collector.has_purged(id),
            lost_blocks: self.scrub.lost_blocks(id),
            differing_stripes: self.scrub.differing_stripes(stored.lineage(id)).filter(|_| !volume.deleted),
        }
    }

    pub fn pool_report(&self) -> PoolReport {
        let Data { dirty, store, .. } = &self.data;
        let uncommitted: u64 = self.replicator.uncommitted().map(|logged| logged.record.cost.flow).sum();
        PoolReport {
            available: (store.space().room() - self.pace.headroom(&self.data)).max(0) as u64,
            kept: self.pace.kept() as u64,
            dirty: dirty.cost().flow,
            unstored: dirty.cost().flow + uncommitted + dirty.trims().sweeping() as u64 * Cost::TRIM.flow,
            is_too_full_to_resync: self.resync.lacks_room(),
        }
    }

    pub fn scrub_status(&self) -> ScrubStatus {
        self.scrub.status(&self.data.store)
    }

    pub fn stats(&self) -> Stats {
        Stats {
            damaged_blocks: self.data.damaged_blocks(),
            repaired_blocks: self.repairs.repaired(),
            fetched_bytes: self.resync.fetched_bytes(),
            resynced_stripes: self.resync.asked_stripes(),
            collected_stripes: self.collector.walked_stripes(),
            ended_scrubs: self.scrub.ended(),
            compared_stripes: self.scrub.compared_stripes(),
            failed_direct_reads: self.reads.direct_failures(),
            carried_records: self.checkpoints.carried_records(),
            checkpoints_held_back: self.checkpoints.held_back(),
            blocks_read_from_log: self.data.dirty.read_back(),
        }
    }
}
