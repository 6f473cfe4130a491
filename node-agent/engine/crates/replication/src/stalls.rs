//! Finds that this store is slow: its process is stopped again and again, though never for long enough to fail.
//!
//! The runtime measures the time in which the process could not run, so neither load nor a slow link counts.
//! Stores tell each other their shares of such time, and none is slow unless most others run well.

use std::collections::BTreeMap;
use std::time::Duration;

use orlop_types::StoreId;

use crate::{Replicator, Shard};

const PERIOD: Duration = Duration::from_secs(1);
/// The share is a moving average over about this many periods. One stall is one period, however long it is.
const PERIODS: u32 = 8;
const SLOW_PERCENT: u32 = 40;
const CALM_PERCENT: u32 = 15;
/// A peer tells its share only while that is above 0.
const TOLD_FOR: Duration = Duration::from_secs(10);
/// How long a slow store must be calm to be slow no more. It doubles with each relapse.
const RECOVERY: Duration = Duration::from_secs(15);
const MOST_RELAPSES: u32 = 7;
/// A store that is slow again within this time has relapsed.
const RELAPSE: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub struct Stalls {
    period_began: Duration,
    stalled: Duration,
    percent: u32,
    /// Each peer's share, and when it told that.
    told: BTreeMap<StoreId, (u32, Duration)>,
    slow_until: Option<Duration>,
    relapses: u32,
}

impl Stalls {
    pub fn add(&mut self, stalled: Duration) {
        self.stalled += stalled;
    }

    pub fn percent(&self) -> u32 {
        self.percent
    }
}

impl Replicator {
    pub fn on_stalls(&mut self, from: StoreId, percent: u32) {
        self.stalls.told.insert(from, (percent, self.leases.now));
    }

    /// Whether a peer has lately told of many stalls.
    pub fn is_stalling(&self, store: StoreId) -> bool {
        let told = self.stalls.told.get(&store);
        told.is_some_and(|&(percent, at)| percent >= CALM_PERCENT && self.leases.now < at + TOLD_FOR)
    }

    pub fn is_slow(&self) -> bool {
        self.stalls.slow_until.is_some_and(|until| self.leases.now < until)
    }

    /// Returns whether a period has ended.
    pub fn review_stalls(&mut self) -> bool {
        let (now, stalls) = (self.leases.now, &mut self.stalls);
        let period = now - stalls.period_began;
        if period < PERIOD {
            return false;
        }
        let share = 100 * std::mem::take(&mut stalls.stalled).min(period).as_micros() / period.as_micros();
        (stalls.period_began, stalls.percent) =
            (now, (stalls.percent * (PERIODS - 1) + share as u32) / PERIODS);

        let was_slow = self.is_slow();
        if self.stalls.percent >= if was_slow { CALM_PERCENT } else { SLOW_PERCENT } && self.are_others_calm()
        {
            let stalls = &mut self.stalls;
            if !was_slow {
                let has_relapsed = stalls.slow_until.is_some_and(|until| now < until + RELAPSE);
                stalls.relapses = if has_relapsed { (stalls.relapses + 1).min(MOST_RELAPSES) } else { 0 };
            }
            stalls.slow_until = Some(now + RECOVERY * 2_u32.pow(stalls.relapses));
        }
        true
    }

    /// At least half of the other active stores, and one.
    fn are_others_calm(&self) -> bool {
        let others =
            || self.maps.shared().flat_map(|(_, map)| &map.active).filter(|&&store| store != self.me);
        let calm =
            others().filter(|&&store| !self.leases.has_failed(store) && !self.is_stalling(store)).count();
        calm > 0 && 2 * calm >= others().count()
    }

    /// Whether each shard of a map keeps its least number of copies without this store, and at least `least`.
    ///
    /// It takes more to leave than to stay out, so that a peer's hiccup does not bring this store back.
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
