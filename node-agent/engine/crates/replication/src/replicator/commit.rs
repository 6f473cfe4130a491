//! Copies log and acknowledge records, and the primary commits what all of them have.

use orlop_types::{Ballot, Message, Record, ShardId, StoreId};

use super::Replicator;
use super::shard::{Phase, Shard};
use crate::copy::MAX_PENDING;
use crate::environment::Environment;

impl Replicator {
    /// The shard, if `from` is its primary under the ballot that this copy has promised.
    fn following(&self, from: StoreId, shard: ShardId, ballot: Ballot) -> Option<usize> {
        self.index.get(&shard).copied().filter(|&shard| {
            self.shards[shard].members.primary == from && self.shards[shard].copy.promised() == ballot
        })
    }

    /// The shard, if it is led here under this ballot.
    pub(super) fn leading(&self, shard: ShardId, ballot: Ballot) -> Option<usize> {
        self.following(self.me, shard, ballot)
    }

    pub(super) fn on_append(
        &mut self,
        from: StoreId,
        ballot: Ballot,
        record: Record,
        env: &mut impl Environment,
    ) {
        // A takeover sends older records again, and they were paid for then.
        if record.head.version.ballot == ballot {
            self.credit.receive(from, record.cost);
        }
        let id = record.head.shard;
        let shard = match (self.following(from, id, ballot), self.leading(id, ballot)) {
            (Some(shard), _) if self.shards[shard].copy.is_synced() => shard,
            // A copy sends the records that this primary lacks, which may have restarted from an old image.
            (_, Some(shard)) if self.shards[shard].follower(from).is_some_and(|one| one.ack.is_none()) => {
                self.stats.taken_records += 1;
                shard
            }
            _ => return,
        };
        let copy = &self.shards[shard].copy;
        // After a crash that lost its commit marks, a primary can send more than `MAX_PENDING`.
        if record.head.version.seq == copy.last() + 1 && copy.pending().len() < 2 * MAX_PENDING {
            self.log_record(shard, record, None, env);
        }
    }

    /// Goes on with whatever waited for the log.
    pub fn log_advanced(&mut self, env: &mut impl Environment) {
        let durable = env.log().durable().position;
        while self.dropping.pop_front_if(|(position, _)| *position < durable).is_some() {}
        while let Some((_, shard)) = self.unsynced.pop_front_if(|(position, _)| *position < durable) {
            let Shard { id, members, copy, lead, .. } = &mut self.shards[shard];
            let Some(seq) = copy.durable(durable) else { continue };
            if let Some(lead) = lead {
                if lead.phase == Phase::Promising {
                    self.send_syncs(shard, env);
                }
                self.advance(shard, env);
            } else if copy.is_synced() && copy.owed().is_none_or(|owed| seq >= owed) {
                if copy.acknowledge()
                    && copy.promised().epoch == members.epoch
                    && members.copies.contains(&self.me)
                {
                    copy.prove(self.leases.now());
                }
                env.send(members.primary, Message::Ack { shard: *id, ballot: copy.promised(), seq });
            }
        }
    }

    pub(super) fn on_ack(
        &mut self,
        from: StoreId,
        shard: ShardId,
        ballot: Ballot,
        seq: u64,
        env: &mut impl Environment,
    ) {
        let Some(shard) = self.leading(shard, ballot) else { return };
        let state = &mut self.shards[shard];
        let Some(follower) = state.follower(from) else { return };
        if follower.ack.replace(seq).is_none()
            && state.members.copies.contains(&from)
            && self.lead(shard).phase != Phase::Diverged
        {
            self.shards[shard].copy.prove(self.leases.now());
        }
        self.advance(shard, env);
    }

    /// Commits what every copy has, and ends a takeover that has nothing left to commit.
    pub(super) fn advance(&mut self, shard: usize, env: &mut impl Environment) {
        let Shard { id, members, open, copy, lead: Some(lead), .. } = &mut self.shards[shard] else { return };
        if !matches!(lead.phase, Phase::Syncing | Phase::Active) {
            return;
        }
        // No other copy can check the only one. But an old image of the drives would have an old map too.
        if members.copies.len() == 1 && self.confirmed.contains(&id.map()) {
            copy.prove(self.leases.now());
        }
        // With too few copies, only a new primary commits. No host waits here for the records that it has inherited,
        // so that acknowledges nothing. But the old primary may have, and their blocks could not be read otherwise.
        let own = copy.durable(env.log().durable().position).filter(|_| *open || !lead.sure);
        // `None` is less than any sequence, so a copy that has not answered holds everything back.
        let Some(seq) = lead.followers.iter().map(|follower| follower.ack).fold(own, Option::min) else {
            return;
        };
        if lead.phase == Phase::Syncing
            && !copy.proven_at().is_some_and(|at| self.leases.outlived(&members.copies, at))
        {
            self.stats.lease_waits += 1;
            return;
        }
        if self.commit(shard, seq, env) {
            let state = &self.shards[shard];
            for store in state.followers() {
                env.send_lazily(
                    store,
                    Message::Commit { shard: state.id, ballot: state.copy.promised(), seq },
                );
            }
        }
        if self.shards[shard].copy.pending().is_empty() && self.lead(shard).phase == Phase::Syncing {
            self.lead(shard).phase = Phase::Active;
            self.lead(shard).sure = true;
        }
        self.pump(shard, env);
    }

    pub(super) fn on_commit(
        &mut self,
        from: StoreId,
        shard: ShardId,
        ballot: Ballot,
        seq: u64,
        env: &mut impl Environment,
    ) {
        if let Some(shard) =
            self.following(from, shard, ballot).filter(|&shard| self.shards[shard].copy.is_synced())
        {
            self.commit(shard, seq, env);
        }
    }

    /// Returns whether anything was committed.
    pub(super) fn commit(&mut self, shard: usize, seq: u64, env: &mut impl Environment) -> bool {
        let before = self.shards[shard].copy.committed().seq;
        while let Some(pending) = self.commit_next(shard, seq) {
            env.apply(pending.logged);
            if let Some(origin) = pending.origin {
                assert!(self.shards[shard].open, "a write is acknowledged only with enough copies");
                env.reply(origin, Ok(Vec::new()));
            }
        }
        let state = &self.shards[shard];
        let advanced = state.copy.committed().seq > before;
        if advanced {
            env.log().mark_committed(state.id, state.copy.committed().seq);
        }
        advanced
    }
}
