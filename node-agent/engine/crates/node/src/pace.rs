//! When to destage, and how much writers may be granted.

use orlop_replication::Supply;
use orlop_types::{BLOCK, Cost, Layer};

use crate::local::Local;
use crate::node::Node;

/// After this many ticks without a commit, everything is destaged.
const IDLE_TICKS: u32 = 10;

#[derive(Default)]
pub(crate) struct Pace {
    idle_ticks: u32,
    commits_seen: u64,
    /// The most that a primary may have granted or uncommitted, and the sum of that over all primaries.
    share: u64,
    pub shares: u64,
    /// How large the dirty data may grow.
    window: u64,
    /// The space that volumes without a reserve must leave.
    pub kept: i64,
}

impl Node {
    fn largest_write(&self) -> u64 {
        let blocks = (self.tuning.piece / BLOCK) as u64;
        Cost::at_most(Layer::BASE, blocks, blocks).flow.max(Cost::TRIM.flow)
    }

    pub fn set_pace(&mut self) {
        let (ring, pool) = (self.local.log.layout().bytes(), self.local.store.capacity_bytes());
        let primaries = self.replicator.primaries().max(1) as u64;
        // Checkpoints keep room for all that may be uncommitted, so a small pool allows less.
        let uncommitted = (self.tuning.uncommitted as u64).min(pool / 1024).min(ring / 4);
        self.pace.share = (uncommitted / primaries).max(2 * self.largest_write());
        self.pace.shares = self.pace.share * primaries;
        self.pace.window = (ring / 2).max(2 * self.pace.shares);
        self.review_reserves();
    }

    pub fn is_idle(&self) -> bool {
        self.pace.idle_ticks >= IDLE_TICKS && self.pace.commits_seen == self.local.backlog.next_number()
    }

    pub fn tick_pace(&mut self) {
        let commits = self.local.backlog.next_number();
        let idle = std::mem::replace(&mut self.pace.commits_seen, commits) == commits;
        self.pace.idle_ticks = if idle { self.pace.idle_ticks.saturating_add(1) } else { 0 };
    }

    /// After a change to the store's rows or to the catalog.
    pub fn review_reserves(&mut self) {
        self.local.update_reserves();
        self.pace.kept =
            self.local.reserves.kept_back().map_or(0, |kept| kept + self.overwrite_spare()) as i64;
    }

    /// An overwrite needs room until it is destaged, and its rows until they are merged.
    fn overwrite_spare(&self) -> u64 {
        2 * self.pace.shares + self.local.store.room_for_runs()
    }

    /// A pool of a few segments cannot spare all of that.
    fn for_overwrites(&self) -> i64 {
        self.overwrite_spare().min(self.local.store.capacity_bytes() / 16) as i64
    }

    /// The last of the room, which volumes that grow fast do not get.
    pub fn headroom(&self) -> i64 {
        (self.local.store.capacity_bytes() / 32).min(256 << 30) as i64 + self.for_overwrites()
    }

    /// `room` is the store's.
    pub fn supply(&self, room: i64) -> Supply {
        let Local { backlog, store, .. } = &self.local;
        let entries_left = self.tuning.dirty_entries as i64 - backlog.entries() as i64;
        // No record costs less than this for each entry that it adds.
        let by_entries = entries_left * Cost::PER_BLOCK as i64 / 2 + self.pace.shares as i64;
        // Trims may then be waiting for room themselves.
        let exhausted = store.is_exhausted(room);
        let will_free = if exhausted { !self.local.collector.is_idle() } else { self.local.will_free() };
        Supply {
            kept: self.pace.kept,
            headroom: self.headroom(),
            for_overwrites: self.for_overwrites(),
            room,
            will_free,
            flow: (self.pace.window as i64 - backlog.cost.flow as i64).min(by_entries),
            space: room - backlog.cost.space as i64,
            share: self.pace.share,
            most: self.largest_write(),
            settled: backlog.queue.is_empty() && !will_free,
            exhausted,
            stalled: self.local.needs_a_delete(room) && backlog.trims.sweeping() >= self.max_sweeping(),
        }
    }

    /// Records wait a little, since a block that is overwritten meanwhile is never destaged.
    pub fn should_destage(&self, room: i64) -> bool {
        let Local { backlog, log, store, .. } = &self.local;
        let Some(oldest) = backlog.queue.front() else { return false };
        let pressed = backlog.cost.flow > self.pace.window / 4
            || backlog.entries() > self.tuning.dirty_entries / 2
            || log.head() - oldest.at.position > log.layout().least_bytes() / 3
            || room < (backlog.cost.space + 2 * self.pace.shares) as i64 + self.pace.kept + self.headroom();
        let wanted = backlog.is_hurried()
            || log.layout().has_moved()
            || self.is_idle()
            || backlog.trims.any_in_backlog()
            || backlog.ram_bytes > self.tuning.dirty_ram / 2;
        pressed || (wanted && store.is_warm())
    }
}
