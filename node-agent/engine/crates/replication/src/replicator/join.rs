//! Brings a shard to a store that the plan names and the map does not, and frees a shard that has moved away.
//!
//! The joining store follows the primary until a new map can list it as in sync.
//!
//! - If its log matches the primary's, it takes only the records that it lacks.
//! - If not, it starts a new log at the primary's committed version. It is not whole until resync has fetched the
//!   blocks that differ.
//! - Commits wait for it, but its primary may dismiss it without a new map.

use std::time::Duration;

use orlop_types::{Ballot, Message, ShardId, StoreId, Version};
use orlop_wal::Entry;

use super::Replicator;
use super::shard::{Follower, Joining, Phase, Shard};
use crate::environment::Environment;

const RETRY: Duration = Duration::from_millis(500);

/// How far a copy that is not whole has come with its new log.
#[derive(Debug, Clone, Copy)]
pub struct Following {
    pub primary: StoreId,
    pub ballot: Ballot,
    /// Differs each time that it starts a new log.
    pub attempt: u64,
    pub base: u64,
    pub committed: u64,
    /// The primary has been told that this copy has its ballot.
    pub acknowledged: bool,
}

/// The side of the store that joins.
impl Replicator {
    /// Asks for more shards, in turn, until `most` wait for an answer.
    pub fn ask_to_join(&mut self, most: usize, env: &mut impl Environment) {
        let (now, count) = (self.leases.now(), self.shards.len());
        let is_asking = |shard: &Shard| matches!(shard.joining, Joining::AskedAt(at) if now < at + RETRY);
        let mut asking = self.shards.iter().filter(|shard| is_asking(shard)).count();
        // Looking through the dirty data is not free.
        let mut looks = 4 * most;
        for shard in (self.next_to_join..count).chain(0..self.next_to_join) {
            let state = &mut self.shards[shard];
            let primary = state.members.primary;
            let due = match state.joining {
                Joining::NotBefore(at) => now >= at,
                Joining::AskedAt(_) => !is_asking(state),
                Joining::Following(_) => false,
            };
            if asking >= most || looks == 0 || self.leases.is_leaving() {
                return;
            }
            if due
                && state.is_to_join(self.me)
                && !state.is_to_shed(self.me)
                && self.maps.0[&state.id.map()].active.contains(&self.me)
                && self.leases.hears(primary)
                && self.leases.shares_view(primary)
            {
                (self.next_to_join, looks) = (shard + 1, looks - 1);
                if env.drain(state.id) {
                    state.joining = Joining::AskedAt(now);
                    env.send(primary, Message::Join { shard: state.id, epoch: state.members.epoch });
                    asking += 1;
                }
            }
        }
    }

    /// From here on, replay ignores the shard until a checkpoint calls it whole again.
    pub(super) fn restart_log(&mut self, shard: usize, base: Version, env: &mut impl Environment) {
        self.drop_after(shard, 0);
        let state = &mut self.shards[shard];
        state.copy.restart(base, env.log().append(Entry::Restart { shard: state.id }).position);
        env.rebase(state.id, base);
    }

    pub fn following_to_resync(&self, shard: ShardId) -> Option<Following> {
        let Shard { members, copy, joining, .. } = &self.shards[*self.index.get(&shard)?];
        let Joining::Following(base) = *joining else { return None };
        let (ballot, committed, acknowledged) =
            (copy.promised(), copy.committed().seq, copy.owed().is_none());
        (!copy.is_whole()).then_some(Following {
            primary: members.primary,
            ballot,
            attempt: copy.restarted_at(),
            base,
            committed,
            acknowledged,
        })
    }

    /// The shards that follow a primary and are not whole.
    pub fn resyncing(&self) -> impl Iterator<Item = ShardId> {
        let following = self.shards.iter().filter(|shard| matches!(shard.joining, Joining::Following(_)));
        following.filter(|shard| !shard.copy.is_whole()).map(|shard| shard.id)
    }

    /// Every block that differed is in the store. The checkpoint that stores the swap makes that durable.
    pub fn finish_resync(&mut self, shard: ShardId, env: &mut impl Environment) {
        let state = &mut self.shards[self.index[&shard]];
        state.copy.make_whole();
        env.send(state.members.primary, Message::Ready { shard });
        self.stats.resyncs += 1;
    }

    pub fn give_up_resync(&mut self, shard: ShardId, env: &mut impl Environment) {
        self.stop_following(self.index[&shard], env);
    }

    fn stop_following(&mut self, shard: usize, env: &mut impl Environment) {
        self.part(shard, env);
        self.drop_uncommitted(shard, env);
    }

    /// Stops a copy that is not in sync from following its primary.
    pub(super) fn part(&mut self, shard: usize, env: &mut impl Environment) {
        let state = &mut self.shards[shard];
        if state.joining.is_under_way() {
            env.send(state.members.primary, Message::Part { shard: state.id });
            state.joining = Joining::NotBefore(self.leases.now() + RETRY);
        }
        state.copy.unsync();
    }

    /// For a copy that follows no one, whose uncommitted records would only tie up grants.
    pub(super) fn drop_uncommitted(&mut self, shard: usize, env: &mut impl Environment) {
        let state = &self.shards[shard];
        if !state.copy.pending().is_empty() {
            let (ballot, keep) = (state.copy.promised(), state.copy.committed().seq);
            self.promise(shard, ballot, keep, env);
        }
    }

    /// Whether this copy is being filled, or is the one from which another is.
    pub fn is_in_resync(&self, id: ShardId) -> bool {
        let shard = &self.shards[self.index[&id]];
        !shard.copy.is_whole() || shard.followers().any(|store| !shard.members.copies.contains(&store))
    }

    pub fn is_to_shed(&self, id: ShardId) -> bool {
        self.shards[self.index[&id]].is_to_shed(self.me)
    }

    pub fn begin_shedding(&mut self, env: &mut impl Environment) -> Option<ShardId> {
        // If the other copies are lost, a rollback needs this one.
        let is_due = |shard: &Shard| shard.is_to_shed(self.me) && self.leases.hears(shard.members.primary);
        let shard = self.shards.iter().position(is_due)?;
        env.drain(self.shards[shard].id).then(|| {
            self.restart_log(shard, Version::default(), env);
            self.shards[shard].id
        })
    }

    /// Whether the log durably says that the copy is given up, so that its blocks may be freed.
    pub fn may_shed(&self, id: ShardId, env: &mut impl Environment) -> bool {
        self.is_to_shed(id) && self.shards[self.index[&id]].copy.restarted_at() < env.log().durable().position
    }

    pub fn finish_shedding(&mut self, id: ShardId) {
        self.shards[self.index[&id]].copy.make_whole();
        self.stats.sheds += 1;
    }
}

/// The primary's side.
impl Replicator {
    pub(super) fn on_join(&mut self, from: StoreId, id: ShardId, epoch: u32, env: &mut impl Environment) {
        let Some(&shard) = self.index.get(&id) else { return };
        let state = &mut self.shards[shard];
        let welcome = state.members.epoch == epoch
            && state.is_to_join(from)
            && self.maps.0[&id.map()].active.contains(&from);
        if let Some(lead) = state.lead.as_mut().filter(|lead| welcome && lead.phase != Phase::Diverged) {
            lead.followers.retain(|follower| follower.store != from);
            lead.followers.push(Follower::new(from));
            self.take_over(shard, env);
        }
    }

    pub(super) fn on_ready(&mut self, from: StoreId, id: ShardId) {
        if let Some(follower) = self.index.get(&id).and_then(|&shard| self.shards[shard].follower(from)) {
            follower.ready = true;
        }
    }

    /// Either the primary or the joining store may end the joining.
    pub(super) fn on_part(&mut self, from: StoreId, id: ShardId, env: &mut impl Environment) {
        let Some(&shard) = self.index.get(&id) else { return };
        let state = &mut self.shards[shard];
        if state.members.primary == from && state.joining.is_under_way() {
            self.stop_following(shard, env);
        } else if state.follower(from).is_some() && !state.members.copies.contains(&from) {
            self.lead(shard).followers.retain(|follower| follower.store != from);
            self.advance(shard, env);
        }
    }

    /// Stops waiting for a joining store. The caller must then advance the shard.
    pub(super) fn dismiss(&mut self, shard: usize, store: StoreId, env: &mut impl Environment) {
        self.lead(shard).followers.retain(|follower| follower.store != store);
        env.send(store, Message::Part { shard: self.shards[shard].id });
        self.stats.dismissals += 1;
    }

    /// The shard's committed sequence, if `store` follows it here under this ballot.
    pub fn committed_for(&self, store: StoreId, id: ShardId, ballot: Ballot) -> Option<u64> {
        let state = &self.shards[self.leading(id, ballot)?];
        let mut followers = state.lead.as_ref()?.followers.iter();
        followers.any(|one| one.store == store && one.ack.is_some()).then_some(state.copy.committed().seq)
    }
}
