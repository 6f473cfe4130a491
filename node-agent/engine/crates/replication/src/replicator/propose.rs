//! Works out the next shard map that this store wants. A compare-and-swap in the API decides among proposals.

use std::time::Duration;

use orlop_types::{Members, ShardId, ShardMap, StoreId};

use super::Replicator;
use super::shard::{Phase, Shard};
use crate::era::next_epoch;

/// Changes that can wait are gathered for this long, since each map costs every node a checkpoint.
const CALM: Duration = Duration::from_millis(300);
/// This many stores propose an eviction at once. Each later round doubles the number.
const FIRST_ROUND: usize = 3;
/// All rounds end well before a planned stop gives up, and before a minority may swap.
const LONGEST_ROUND: Duration = Duration::from_millis(500);

#[derive(Debug)]
pub struct Proposal {
    pub active: Vec<StoreId>,
    pub shards: Vec<Members>,
    /// This store hears under half of the active ones.
    pub lone: bool,
}

impl Replicator {
    /// The next version of a map, if this store wants one. `replaced` lists stores that will never return.
    pub fn propose(&self, id: u16, replaced: &[StoreId]) -> Option<Proposal> {
        let map = self.maps.0.get(&id).filter(|_| !self.leases.wants_out())?;
        if self.is_at_rest(id, map) {
            return None;
        }
        let (mut active, replaced) = (self.next_active(map), &[replaced, &map.abandoned].concat());
        let shards = || (0..map.shards.len()).map(|n| &self.shards[self.index[&ShardId::new(id, n as u16)]]);
        if shards().any(|shard| self.inherit(shard, map).is_some()) {
            active.retain(|&store| !self.leases.has_failed(store));
            if !active.contains(&self.me) {
                active.push(self.me);
            }
        }
        if active.len() < map.active.len() && !self.has_turn(&active) {
            return None;
        }
        let next =
            |shard| self.inherit(shard, map).unwrap_or_else(|| self.next_members(shard, &active, replaced));
        let shards: Vec<Members> = shards().map(next).collect();
        let heard = map.active.iter().filter(|&&store| store == self.me || self.leases.hears(store));
        let lone = 2 * heard.count() < map.active.len();
        (active != map.active || shards != map.shards).then_some(Proposal { active, shards, lone })
    }

    /// Whether this store may propose an eviction yet. All stores see a failure at once, and would flood the API.
    fn has_turn(&self, survivors: &[StoreId]) -> bool {
        let rank = survivors.iter().position(|&store| store == self.me).unwrap_or(0);
        let Some(round) = (rank / FIRST_ROUND).checked_ilog2() else { return true };
        let wait = (self.leases.timeout() / 6).min(LONGEST_ROUND) * (round + 1);
        self.failure_seen_at.is_some_and(|at| self.leases.now() >= at + wait)
    }

    /// The usual case, which is asked about with every tick: no one has failed, and the plan is met.
    fn is_at_rest(&self, id: u16, map: &ShardMap) -> bool {
        let is_placed = |Shard { members: Members { primary, copies, placement, .. }, lead, .. }: &Shard| {
            *primary == placement[0]
                && copies.len() == placement.len()
                && copies.iter().all(|store| placement.contains(store) && map.active.contains(store))
                && lead.as_ref().is_none_or(|lead| lead.lacking.is_empty())
        };
        map.active.contains(&self.me)
            && !map.active.iter().any(|&store| self.leases.has_failed(store))
            && self.shards.iter().filter(|shard| shard.id.map() == id).all(is_placed)
    }

    /// Whether this store can stop without a pause: no map makes a running peer wait for it.
    pub fn has_handed_over(&self) -> bool {
        let is_needed_by = |stores: &[StoreId]| {
            stores.contains(&self.me) && stores.iter().any(|&store| self.leases.is_fit(store))
        };
        !self.maps.0.values().any(|map| {
            is_needed_by(&map.active) || map.shards.iter().any(|shard| is_needed_by(&shard.copies))
        })
    }

    fn next_active(&self, map: &ShardMap) -> Vec<StoreId> {
        let leases = &self.leases;
        let mut left = map.active.clone();
        left.retain(|&store| !leases.has_failed(store));
        let probation = self.probation.length();
        let stores = map.stores();
        let heard = stores.iter().filter(|&&store| leases.hears(store)).count();
        if map.active.contains(&self.me) {
            // A store that hears no one may have an old map, which a restored API could have too.
            let is_ordered =
                map.active.iter().all(|store| *store == self.me || map.abandoned.contains(store));
            if heard > 0 || leases.is_witness() || is_ordered {
                return left;
            }
        } else if map.active.iter().all(|&store| leases.has_heard_for(store, probation)) {
            return [&map.active[..], &[self.me]].concat();
        } else if left.is_empty() && 2 * (heard + 1) > stores.len() {
            return vec![self.me];
        }
        map.active.clone()
    }

    fn next_members(&self, shard: &Shard, active: &[StoreId], replaced: &[StoreId]) -> Members {
        let (old, mut new) = (&shard.members, shard.members.clone());
        let lacking = shard.lead.as_ref().map_or(&[][..], |lead| &lead.lacking);
        new.copies.retain(|store| active.contains(store) && !lacking.contains(store));
        let allowed = match new.copies[..] {
            _ if new.copies.len() == old.copies.len() => {
                self.approach_plan(shard, &mut new);
                true
            }
            [] => false,
            // No other copy will be left to check this one against. So it must have been checked already,
            // unless none of the dropped ones could be better.
            [last] if last == self.me => {
                let is_no_better =
                    |store: &StoreId| *store == last || lacking.contains(store) || replaced.contains(store);
                shard.copy.proven_at().is_some() || old.copies.iter().all(is_no_better)
            }
            [_] => lacking.contains(&self.me),
            _ => true,
        };
        if !allowed || new == *old {
            return old.clone();
        }
        if !new.copies.contains(&new.primary) {
            new.primary =
                *new.placement.iter().find(|planned| new.copies.contains(planned)).unwrap_or(&new.copies[0]);
        }
        Members { epoch: next_epoch(old.epoch), ..new }
    }

    /// Moves the members one step towards the plan. Only a primary that all copies have answered does that, so a new
    /// copy always has one beside it with every committed record.
    fn approach_plan(&self, shard: &Shard, new: &mut Members) {
        let Some(lead) = shard.lead.as_ref().filter(|_| self.leases.now() >= self.maps_set_at + CALM) else {
            return;
        };
        if lead.followers.iter().any(|follower| follower.ack.is_none()) || lead.phase == Phase::Diverged {
            return;
        }
        let joined =
            lead.followers.iter().find(|follower| follower.ready && !new.copies.contains(&follower.store));
        if let Some(follower) = joined.filter(|_| new.copies.len() <= new.placement.len()) {
            new.copies.push(follower.store);
        } else if lead.phase == Phase::Active {
            if new.copies.len() > new.placement.len()
                && let Some(surplus) = new.copies.iter().position(|store| !new.placement.contains(store))
            {
                new.copies.remove(surplus);
            }
            if new.copies.contains(&new.placement[0])
                && (new.placement[0] == self.me || self.leases.is_fit(new.placement[0]))
            {
                new.primary = new.placement[0];
            }
        }
    }
}
