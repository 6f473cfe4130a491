//! Applies a new shard map or plan to each copy.

use std::rc::Rc;

use orlop_types::{Members, Refusal, ShardMaps};

use super::Replicator;
use super::shard::{Follower, Joining, Lead, Phase, Shard};
use crate::environment::Environment;

impl Replicator {
    /// A store has an entry for every shard. An empty copy is whole, and merely behind.
    pub fn add_shards(&mut self, maps: &ShardMaps) {
        for (id, members) in maps.iter() {
            if !self.index.contains_key(&id) {
                self.index.insert(id, self.shards.len());
                self.shards.push(Shard::new(id, members.clone()));
            }
        }
    }

    /// The maps must be on the drives, so that this store never goes back on them.
    pub fn set_maps(&mut self, maps: Rc<ShardMaps>, env: &mut impl Environment) {
        self.add_shards(&maps);
        let (me, now) = (self.me, self.leases.now());
        let is_out = |maps: &ShardMaps| maps.0.values().any(|map| !map.active.contains(&me));
        if !self.maps.0.is_empty() && !is_out(&self.maps) && is_out(&maps) {
            self.probation.note_eviction(now);
        }
        if self.leases.set_maps(maps.view(), maps.failure_timeout()) {
            self.maps_set_at = now;
        }
        for store in maps.0.values().flat_map(|map| map.stores()).filter(|&store| store != me) {
            self.leases.watch(store);
        }
        self.leases.ping(env);
        self.maps = maps.clone();
        self.forget_finished_rollbacks();

        // Grants go to every store that may come to lead a shard here, so a failover changes no share.
        self.credit.clear_primaries();
        for (id, members) in maps.iter() {
            if members.stores().any(|store| store == me) {
                members.stores().for_each(|store| self.credit.add_primary(store));
            }
            self.set_members(self.index[&id], members, env);
        }
        self.credit.revoke_unusable(env);
    }

    fn set_members(&mut self, shard: usize, new: &Members, env: &mut impl Environment) {
        let (me, maps) = (self.me, self.maps.clone());
        let state = &mut self.shards[shard];
        let map = &maps.0[&state.id.map()];
        let may_join = |store| new.placement.contains(&store) && map.active.contains(&store);
        // An evicted copy may lack a host's latest token, and so must not be counted on.
        state.open = new.copies.len() >= map.min_copies
            && new.copies.iter().all(|store| *store == me || map.active.contains(store));
        let old = state.members.clone();
        // An epoch that was skipped may have had another primary.
        if state.lead.is_some() && (new.primary != me || new.epoch > old.epoch + 1) {
            self.step_down(shard, env);
        }
        let state = &mut self.shards[shard];
        if new.copies.contains(&me) {
            state.joining = Joining::default();
        } else if new.epoch != old.epoch || !may_join(me) || !state.joining.is_under_way() {
            state.copy.forget_proof();
            self.part(shard, env);
            if map.active.contains(&me) && map.active.contains(&new.primary) {
                self.drop_uncommitted(shard, env);
            } else {
                // Its last records may have been acknowledged, so a rollback would need them.
                self.park(shard);
            }
        }
        self.shards[shard].members = new.clone();
        if new.primary != me {
            return;
        }
        if self.shards[shard].awaits_era() {
            return self.inherited.push(shard);
        }

        let state = &mut self.shards[shard];
        let is_new = state.lead.is_none() || new.epoch != old.epoch;
        state.copy.unsync();
        let lead = state.lead.get_or_insert_with(|| Lead::new(new.epoch));
        if !state.open {
            lead.queue.drain(..).for_each(|(origin, _)| env.reply(origin, Err(Refusal::Unsure)));
        }
        let followers: Vec<_> = lead.followers.iter().map(|follower| follower.store).collect();
        for store in followers.into_iter().filter(|store| !new.copies.contains(store)) {
            if is_new || !may_join(store) {
                self.dismiss(shard, store, env);
            }
        }
        if !is_new {
            return self.advance(shard, env);
        }
        let lead = self.lead(shard);
        lead.followers =
            new.copies.iter().filter(|&&store| store != me).map(|&store| Follower::new(store)).collect();
        lead.lacking.retain(|store| new.copies.contains(store));
        if lead.phase == Phase::Diverged || !self.shards[shard].copy.is_whole() {
            self.diverge(shard);
        } else {
            self.take_over(shard, env);
        }
    }

    /// Refuses every write that waits here, so that its gateway sends it to the new primary.
    fn step_down(&mut self, shard: usize, env: &mut impl Environment) {
        let state = &mut self.shards[shard];
        let queued = state.lead.take().into_iter().flat_map(|lead| lead.queue).map(|(origin, _)| origin);
        let ordered = state.copy.take_origins();
        ordered.chain(queued).for_each(|origin| env.reply(origin, Err(Refusal::Unsure)));
        self.starved.retain(|&other| other != shard);
    }
}
