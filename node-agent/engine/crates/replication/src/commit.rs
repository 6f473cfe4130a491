//! Copies log and acknowledge records, and the primary commits what all of them have.

use orlop_base::{Ballot, Message, Record, ShardId, StoreId};

use crate::copy::MAX_PENDING;
use crate::{Host, Phase, Replicator};

impl Replicator {
    /// The shard, if `from` is its primary under the ballot that this copy has promised.
    fn following(&self, from: StoreId, shard: ShardId, ballot: Ballot) -> Option<usize> {
        self.index.get(&shard).copied().filter(|&shard| {
            self.shards[shard].members.primary == from && self.shards[shard].copy.promised == ballot
        })
    }

    /// The shard, if it is led here under this ballot.
    pub(crate) fn leading(&self, shard: ShardId, ballot: Ballot) -> Option<usize> {
        self.following(self.me, shard, ballot)
    }

    pub(crate) fn on_append(&mut self, from: StoreId, ballot: Ballot, record: Record, host: &mut impl Host) {
        let Some(shard) = self.following(from, record.head.shard, ballot) else { return };
        // A takeover sends older records again, and they were paid for then.
        if record.head.version.ballot == ballot {
            self.account(from).received += record.cost;
        }
        let copy = &self.shards[shard].copy;
        if copy.synced && record.head.version.seq == copy.last() + 1 && copy.pending.len() < MAX_PENDING {
            self.log_record(shard, record, None, host);
        }
    }

    /// Goes on with whatever waited for the log.
    pub fn log_advanced(&mut self, host: &mut impl Host) {
        let durable = host.log().durable().position;
        while let Some((_, shard)) = self.unsynced.pop_front_if(|(position, _)| *position < durable) {
            let state = &self.shards[shard];
            let Some(seq) = state.copy.durable(durable) else { continue };
            match &state.lead {
                None => host.send(
                    state.members.primary,
                    Message::Ack { shard: state.id, ballot: state.copy.promised, seq },
                ),
                Some(lead) => {
                    if lead.phase == Phase::Promising {
                        self.send_syncs(shard, host);
                    }
                    self.advance(shard, host);
                }
            }
        }
    }

    pub(crate) fn on_ack(
        &mut self,
        from: StoreId,
        shard: ShardId,
        ballot: Ballot,
        seq: u64,
        host: &mut impl Host,
    ) {
        let Some(shard) = self.leading(shard, ballot) else { return };
        let Some((_, ack)) = self.lead(shard).acks.iter_mut().find(|(store, _)| *store == from) else {
            return;
        };
        *ack = Some(seq);
        self.shards[shard].copy.checked = true;
        self.advance(shard, host);
    }

    /// Commits what every copy has, and ends a takeover that has nothing left to commit.
    fn advance(&mut self, shard: usize, host: &mut impl Host) {
        let own = self.shards[shard].copy.durable(host.log().durable().position);
        // `None` is the least, so a copy that has not answered holds everything back.
        let Some(seq) = self.lead(shard).acks.iter().map(|(_, ack)| *ack).fold(own, Option::min) else {
            return;
        };
        if self.commit(shard, seq, host) {
            let state = &self.shards[shard];
            for &store in state.members.copies.iter().filter(|&&store| store != self.me) {
                host.send_lazily(
                    store,
                    Message::Commit { shard: state.id, ballot: state.copy.promised, seq },
                );
            }
        }
        if self.shards[shard].copy.pending.is_empty() && self.lead(shard).phase == Phase::Syncing {
            self.lead(shard).phase = Phase::Active;
            self.lead(shard).sure = true;
        }
        self.pump(shard, host);
    }

    pub(crate) fn on_commit(
        &mut self,
        from: StoreId,
        shard: ShardId,
        ballot: Ballot,
        seq: u64,
        host: &mut impl Host,
    ) {
        if let Some(shard) =
            self.following(from, shard, ballot).filter(|&shard| self.shards[shard].copy.synced)
        {
            self.commit(shard, seq, host);
        }
    }

    /// Returns whether anything was committed.
    pub(crate) fn commit(&mut self, shard: usize, seq: u64, host: &mut impl Host) -> bool {
        let before = self.shards[shard].copy.committed.seq;
        while let Some(pending) = self.commit_next(shard, seq) {
            host.apply(pending.logged);
            if let Some(origin) = pending.origin {
                host.reply(origin, Ok(Vec::new()));
            }
        }
        let state = &self.shards[shard];
        let advanced = state.copy.committed.seq > before;
        if advanced {
            host.log().mark_committed(state.id, state.copy.committed.seq);
        }
        advanced
    }
}
