//! Decides whether this store is slow, and whether the shards can do without it.

use std::time::Duration;

use orlop_types::StoreId;

use super::Replicator;
use super::shard::Shard;

impl Replicator {
    /// Counts time in which the process was kept from running.
    pub fn add_stall(&mut self, time: Duration) {
        self.stalls.add(time);
    }

    pub fn stalled_percent(&self) -> u32 {
        self.stalls.percent()
    }

    pub fn on_stalls(&mut self, from: StoreId, percent: u32) {
        self.stalls.note_peer(from, percent, self.leases.now());
    }

    /// Whether a peer has lately reported many stalls.
    pub fn is_stalling(&self, store: StoreId) -> bool {
        self.stalls.is_stalling(store, self.leases.now())
    }

    pub fn is_slow(&self) -> bool {
        self.stalls.is_slow(self.leases.now())
    }

    /// Returns whether a period has ended, after which peers are due a report.
    pub fn review_stalls(&mut self) -> bool {
        let has_ended = self.stalls.end_period(self.leases.now());
        if has_ended && self.are_others_calm() {
            self.stalls.judge(self.leases.now());
        }
        has_ended
    }

    /// Whether at least half of the other active stores run well. A store that is alone has nothing to compare with.
    fn are_others_calm(&self) -> bool {
        let others =
            || self.maps.shared().flat_map(|(_, map)| &map.active).filter(|&&store| store != self.me);
        let calm =
            others().filter(|&&store| !self.leases.has_failed(store) && !self.is_stalling(store)).count();
        calm > 0 && 2 * calm >= others().count()
    }

    /// Whether each shard of a map keeps its least number of copies without this store, and at least `least`.
    ///
    /// The test is stricter before it leaves than once it is out, so that a peer's hiccup does not bring it back.
    pub fn can_be_spared(&self, id: u16, least: usize) -> bool {
        let map = &self.maps.0[&id];
        let is_out = !map.active.contains(&self.me);
        let stands_in = |&&store: &&StoreId| {
            store != self.me
                && map.active.contains(&store)
                && !self.leases.has_failed(store)
                && (is_out || (self.leases.is_fit(store) && !(self.is_slow() && self.is_stalling(store))))
        };
        let is_covered = |Shard { members, .. }: &Shard| {
            members.stores().all(|store| store != self.me)
                || members.copies.iter().filter(stands_in).count() >= map.min_copies.max(least)
        };
        // A rollback may need its older copies.
        map.survivors.is_empty() && self.shards.iter().filter(|shard| shard.id.map() == id).all(is_covered)
    }
}
