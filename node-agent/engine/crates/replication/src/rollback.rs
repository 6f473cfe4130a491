//! On an administrator's order, a shard whose in-sync copies are all lost goes on from the best copy that is left.
//!
//! 1. The survivors tell each other how good their copies are, and the best proposes itself as the only one.
//! 2. That map raises the shard's epoch to the start of a new *era*, which no other change does.
//! 3. The copy commits what it has logged, and goes on at the era's first sequence, far above any of the lost history.
//!
//! So a lost copy that returns is behind, never ahead. It is emptied before it joins, since resync cannot undo a write.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use orlop_types::{Ballot, Members, ShardId, ShardMap, StoreId, Version};

use crate::{Environment, Replicator, Shard};

const EPOCHS_IN_AN_ERA: u32 = 1 << 20;
const SEQUENCES_IN_AN_ERA: u64 = 1 << 48;

/// The better of two copies has the higher.
pub type Rank = Vec<u64>;

#[derive(Default)]
pub(crate) struct Rollbacks {
    /// What the other survivors have said, with the shard's epoch at the time.
    ranks: BTreeMap<(ShardId, StoreId), (u32, Rank)>,
    /// The shards that this store has inherited, and whose era it has yet to begin.
    pub inherited: Vec<usize>,
}

fn era(epoch: u32) -> u32 {
    epoch / EPOCHS_IN_AN_ERA
}

/// For any change but a rollback.
pub(crate) fn next_epoch(epoch: u32) -> u32 {
    epoch + 1 + u32::from((epoch + 1).is_multiple_of(EPOCHS_IN_AN_ERA))
}

impl Shard {
    fn start_of_era(&self) -> Version {
        let epoch = self.members.epoch;
        Version { ballot: Ballot { epoch, term: 0 }, seq: u64::from(era(epoch)) * SEQUENCES_IN_AN_ERA }
    }

    /// For the primary.
    pub(crate) fn awaits_era(&self) -> bool {
        self.members.epoch.is_multiple_of(EPOCHS_IN_AN_ERA)
            && self.copy.committed.seq < self.start_of_era().seq
    }

    /// It may hold writes that a rollback has undone.
    pub(crate) fn is_of_an_earlier_era(&self) -> bool {
        era(self.copy.promised.epoch) < era(self.members.epoch)
    }

    fn is_ordered_back(&self, map: &ShardMap) -> bool {
        map.lost_epochs.get(usize::from(self.id.index())) == Some(&self.members.epoch)
    }

    /// A whole copy is as of one time, so it beats one that resync has begun on. That beats an empty one.
    fn rank(&self) -> Rank {
        let Version { ballot, seq } = self.copy.version(self.copy.last()).expect("it has its last record");
        let kind = if self.copy.whole { 2 * u64::from(seq > 0) } else { 1 };
        vec![kind, ballot.epoch.into(), ballot.term.into(), seq, self.copy.promised.epoch.into()]
    }
}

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
            self.rollbacks.ranks.insert((shard, from), (epoch, rank));
        }
    }

    pub(crate) fn forget_finished_rollbacks(&mut self) {
        self.rollbacks.inherited.clear();
        self.rollbacks.ranks.retain(|(shard, _), _| !self.maps.0[&shard.map()].survivors.is_empty());
    }

    /// The shard's next members, if the order gives it to this store.
    pub(crate) fn inherit(&self, shard: &Shard, map: &ShardMap) -> Option<Members> {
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
            let told = self.rollbacks.ranks.get(&(shard.id, store)).filter(|(at, _)| at == epoch);
            let rank = if store == self.me { shard.rank() } else { told?.1.clone() };
            Some((
                rank,
                Reverse(placement.iter().position(|&planned| planned == store).unwrap_or(usize::MAX)),
                store,
            ))
        };
        let (.., best) = map.survivors.iter().map(claim).collect::<Option<Vec<_>>>()?.into_iter().max()?;
        let epoch = (era(*epoch) + 1).checked_mul(EPOCHS_IN_AN_ERA)?;
        (best == self.me).then(|| Members {
            epoch,
            primary: best,
            copies: vec![best],
            placement: placement.clone(),
        })
    }

    /// Returns the maps in which an era began. Only a checkpoint makes that durable, so those shards serve from the
    /// next [`Replicator::set_maps`], which must follow one that has yet to begin.
    pub fn begin_eras(&mut self, env: &mut impl Environment) -> BTreeSet<u16> {
        let mut began = BTreeSet::new();
        for shard in std::mem::take(&mut self.rollbacks.inherited) {
            // Its last records may have been acknowledged just before it was evicted.
            self.commit(shard, u64::MAX, env);
            let (state, durable) = (&mut self.shards[shard], env.log().durable().position);
            if state.copy.restarted_at > durable || !env.drain(state.id) {
                self.rollbacks.inherited.push(shard);
                continue;
            }
            let start = state.start_of_era();
            (state.copy.whole, state.copy.committed, state.copy.restarted_at) = (true, start, durable);
            env.rebase(state.id, start);
            began.insert(state.id.map());
        }
        began
    }
}
