//! How much log and pool space this partition may grant to primaries, and when it is short of either.

use orlop_catalog::Catalog;
use orlop_replication::Supply;
use orlop_types::{BLOCK, Cost, Layer, StoreId};

use crate::collector::Collector;
use crate::data::Data;
use crate::limits::Limits;
use crate::reserves::Reserves;

pub(crate) struct Pace {
    limits: Limits,
    /// The most bytes that one primary may have granted or uncommitted, and the sum of that over all primaries.
    share: u64,
    shares: u64,
    /// How large the dirty data may grow.
    window: u64,
    /// The pool's capacity when those were worked out.
    sized_for: u64,
    reserves: Reserves,
    /// The space that volumes without a reserve must leave.
    kept: i64,
}

/// Whether background work may yet free some space.
pub(crate) fn will_free(data: &Data, collector: &Collector) -> bool {
    data.dirty.trims().count() > 0 || !collector.is_idle()
}

/// Whether the store is so full that trims which leave holes stay unswept until something is deleted.
pub(crate) fn needs_a_delete(data: &Data, collector: &Collector, room: i64) -> bool {
    data.store.space().is_exhausted(room) && collector.is_idle()
}

impl Pace {
    pub fn new(limits: Limits) -> Self {
        Pace { limits, share: 0, shares: 0, window: 0, sized_for: 0, reserves: Reserves::default(), kept: 0 }
    }

    pub fn limits(&self) -> &Limits {
        &self.limits
    }

    pub fn set_dirty_limits(&mut self, Limits { dirty_ram, dirty_entries, .. }: Limits) {
        self.limits = Limits { dirty_ram, dirty_entries, ..self.limits };
    }

    /// The most bytes that may be uncommitted here.
    pub fn max_uncommitted(&self) -> u64 {
        self.shares
    }

    /// The space that volumes without a reserve must leave.
    pub fn kept(&self) -> i64 {
        self.kept
    }

    pub fn largest_write(&self) -> u64 {
        let blocks = (self.limits.piece / BLOCK) as u64;
        Cost::at_most(Layer::BASE, blocks, blocks).flow.max(Cost::TRIM.flow)
    }

    /// After a change to the catalog.
    pub fn list_reserves(&mut self, me: StoreId, data: &Data, catalog: &Catalog) {
        self.reserves = Reserves::new(me, data, catalog);
    }

    /// After a change to the log's size, the pool's size or the number of primaries.
    pub fn resize(&mut self, primaries: usize, data: &mut Data, catalog: &Catalog) {
        let (ring, pool) = (data.log.layout().bytes(), data.store.space().capacity_bytes());
        let primaries = primaries.max(1) as u64;
        // Checkpoints keep room for all that may be uncommitted, so a small pool allows less.
        let uncommitted = (self.limits.uncommitted as u64).min(pool / 1024).min(ring / 4);
        self.share = (uncommitted / primaries).max(2 * self.largest_write());
        self.shares = self.share * primaries;
        self.window = (ring / 2).max(2 * self.shares);
        self.sized_for = pool;
        self.update_reserves(data, catalog);
    }

    pub fn sized_for(&self) -> u64 {
        self.sized_for
    }

    /// After a change to the store's rows.
    pub fn update_reserves(&mut self, data: &mut Data, catalog: &Catalog) {
        self.reserves.update(data, catalog);
        self.kept = self.reserves.kept_back().map_or(0, |kept| kept + self.overwrite_spare(data)) as i64;
    }

    /// An overwrite needs room until it is destaged, and its row may take more room than the old one.
    fn overwrite_spare(&self, data: &Data) -> u64 {
        2 * self.shares + data.store.space().room_for_metadata()
    }

    /// The room that is kept for overwrites. A pool of a few segments cannot spare all that they could need.
    pub fn for_overwrites(&self, data: &Data) -> i64 {
        self.overwrite_spare(data).min(data.store.space().capacity_bytes() / 16) as i64
    }

    /// The last of the room, which volumes that grow fast do not get.
    pub fn headroom(&self, data: &Data) -> i64 {
        (data.store.space().capacity_bytes() / 32).min(256 << 30) as i64 + self.for_overwrites(data)
    }

    /// Whether writers would soon have to wait unless destage runs. `room` is the store's.
    pub fn is_pressed(&self, data: &Data, room: i64) -> bool {
        let cost = data.dirty.cost();
        cost.flow > self.window / 4
            || data.dirty.entries() > self.limits.dirty_entries / 2
            || room < (cost.space + 2 * self.shares) as i64 + self.kept + self.headroom(data)
    }

    /// `room` is the store's.
    pub fn supply(&self, data: &Data, collector: &Collector, room: i64) -> Supply {
        let Data { dirty, store, .. } = data;
        let entries_left = self.limits.dirty_entries as i64 - dirty.entries() as i64;
        // No record costs less than this for each entry that it adds.
        let by_entries = entries_left * Cost::PER_BLOCK as i64 / 2 + self.shares as i64;
        // In an exhausted store, trims may be waiting for room themselves.
        let exhausted = store.space().is_exhausted(room);
        let will_free = if exhausted { !collector.is_idle() } else { will_free(data, collector) };
        Supply {
            kept: self.kept,
            headroom: self.headroom(data),
            for_overwrites: self.for_overwrites(data),
            room,
            will_free,
            flow: (self.window as i64 - dirty.cost().flow as i64).min(by_entries),
            space: room - dirty.cost().space as i64,
            share: self.share,
            most: self.largest_write(),
            settled: dirty.records().is_empty() && !will_free,
            exhausted,
            stalled: needs_a_delete(data, collector, room) && dirty.trims().sweeping() >= data.max_sweeping(),
        }
    }
}
