//! On an administrator's order, a shard whose in-sync copies are all lost goes on from the best copy that is left.
//!
//! 1. The survivors tell each other how good their copies are, and the best proposes itself as the only one.
//! 2. That map raises the shard's epoch to the start of a new [era](crate::era), which no other change does.
//! 3. The copy commits what it has logged, and goes on at the era's first sequence.
//!
//! A lost copy that returns is emptied before it joins, since resync cannot undo a write.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use orlop_types::{Members, ShardId, ShardMap, StoreId};

use super::Replicator;
use super::shard::{Rank, Shard};
use crate::environment::Environment;
use crate::era;

impl Replicator {
    /// What this store has of each shard that an order names, with the shard's epoch.
    pub fn older_copies(&self) -> impl Iterator<Item = (ShardId, u32, Rank)> {
        let is_named = |shard: &&Shard| {
            let map = &self.maps.0[&shard.id.map()];
            map.survivors.contains(&self.me) && shard.is_ordered_back(map)
        };
        self.shards.iter().filter(is_named).map(|shard| (shard.id, shard.members.epoch, shard.rank()))
    }

    pub fn on_older_copy(&mut self, from: StoreId, shard: ShardId, epoch: u32, rank: Rank) {
        if self.index.contains_key(&shard) {
            self.ranks.insert((shard, from), (epoch, rank));
        }
    }

    pub(super) fn forget_finished_rollbacks(&mut self) {
        self.inherited.clear();
        self.ranks.retain(|(shard, _), _| !self.maps.0[&shard.map()].survivors.is_empty());
    }

    /// The shard's next members, if the order gives it to this store.
    pub(super) fn inherit(&self, shard: &Shard, map: &ShardMap) -> Option<Members> {
        let (leases, Members { epoch, copies, placement, .. }) = (&self.leases, &shard.members);
        // Like any store that is admitted, it must have the catalogs of the active ones.
        let is_ready = shard.is_ordered_back(map)
            && copies.iter().all(|&store| leases.has_failed(store) && !leases.hears(store))
            && map
                .active
                .iter()
                .all(|&store| store == self.me || leases.hears(store) || leases.has_failed(store));
        if !is_ready {
            return None;
        }
        let claim = |&store: &StoreId| {
            let told = self.ranks.get(&(shard.id, store)).filter(|(at, _)| at == epoch);
            let rank = if store == self.me { shard.rank() } else { told?.1.clone() };
            Some((
                rank,
                Reverse(placement.iter().position(|&planned| planned == store).unwrap_or(usize::MAX)),
                store,
            ))
        };
        let (.., best) = map.survivors.iter().map(claim).collect::<Option<Vec<_>>>()?.into_iter().max()?;
        let epoch = era::epoch_after_rollback(*epoch)?;
        (best == self.me).then(|| Members {
            epoch,
            primary: best,
            copies: vec![best],
            placement: placement.clone(),
        })
    }

    /// Returns the maps in which an era began. Only a checkpoint makes that durable. So the caller must take
    /// one before its next [`Replicator::set_maps`], from which on those shards serve.
    pub fn begin_eras(&mut self, env: &mut impl Environment) -> BTreeSet<u16> {
        let mut began = BTreeSet::new();
        for shard in std::mem::take(&mut self.inherited) {
            // Its last records may have been acknowledged just before it was evicted.
            self.commit(shard, u64::MAX, env);
            let (state, durable) = (&mut self.shards[shard], env.log().durable().position);
            if state.copy.restarted_at() > durable || !env.drain(state.id) {
                self.inherited.push(shard);
                continue;
            }
            let start = era::base_version(state.members.epoch);
            state.copy.restart(start, durable);
            state.copy.make_whole();
            env.rebase(state.id, start);
            began.insert(state.id.map());
        }
        began
    }
}
