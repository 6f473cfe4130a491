//! After a start or a lost link, a primary makes every copy's log equal its own, under a new ballot.

use orlop_base::{Ballot, Message, ShardId, StoreId, SyncRefusal, Version};
use orlop_log::Entry;

use crate::copy::Copy;
use crate::{Host, Lead, Phase, Replicator};

const RETRY_TICKS: u64 = 5;

/// How much of a copy's log matches its primary's, or `None` if either lacks a committed record.
fn common_prefix(copy: &Copy, committed: Version, tail: &[Ballot]) -> Option<u64> {
    let theirs = |seq: u64| match seq.checked_sub(committed.seq)? {
        0 => Some(committed),
        after => tail.get(after as usize - 1).map(|&ballot| Version { ballot, seq }),
    };
    let agree = |seq: &u64| copy.version(*seq).is_some_and(|version| Some(version) == theirs(*seq));
    (committed.seq.max(copy.committed.seq)..=copy.last()).take_while(agree).last()
}

impl Replicator {
    /// Takes over the shards that name this store as their primary and are not led yet.
    pub fn start(&mut self, host: &mut impl Host) {
        for shard in 0..self.shards.len() {
            let state = &mut self.shards[shard];
            if state.members.primary == self.me && state.lead.is_none() {
                let acks = state
                    .members
                    .copies
                    .iter()
                    .filter(|&&store| store != self.me)
                    .map(|&store| (store, None));
                let (acks, queue) = (acks.collect(), Default::default());
                state.lead = Some(Lead { phase: Phase::Promising, acks, queue, sure: false, starved: false });
                self.take_over(shard, host);
            }
        }
    }

    fn take_over(&mut self, shard: usize, host: &mut impl Host) {
        let state = &self.shards[shard];
        let ballot = Ballot { epoch: state.members.epoch, term: state.copy.promised.term + 1 };
        self.promise(shard, ballot, state.copy.last(), host);
        let lead = self.lead(shard);
        lead.phase = Phase::Promising;
        lead.acks.iter_mut().for_each(|(_, ack)| *ack = None);
    }

    fn take_over_where(&mut self, wanted: impl Fn(&Lead) -> bool, host: &mut impl Host) {
        for shard in 0..self.shards.len() {
            if self.shards[shard].lead.as_ref().is_some_and(&wanted) {
                self.take_over(shard, host);
            }
        }
    }

    fn promise(&mut self, shard: usize, ballot: Ballot, keep: u64, host: &mut impl Host) {
        self.drop_after(shard, keep);
        let state = &mut self.shards[shard];
        state.copy.promised = ballot;
        state.copy.promised_at = host.log().append(Entry::Promise { shard: state.id, ballot, keep }).position;
        self.unsynced.push_back((state.copy.promised_at, shard));
    }

    pub fn link_up(&mut self, peer: StoreId, host: &mut impl Host) {
        self.account(peer).reset(true);
        let needs_peer = |lead: &Lead| lead.acks.iter().any(|(store, _)| *store == peer);
        self.take_over_where(
            |lead| needs_peer(lead) && !matches!(lead.phase, Phase::Promising | Phase::Diverged),
            host,
        );
    }

    pub fn link_down(&mut self, peer: StoreId) {
        self.account(peer).reset(false);
        for lead in self.shards.iter_mut().filter_map(|shard| shard.lead.as_mut()) {
            // The gateway sends these again, and may follow them with writes to the same blocks.
            lead.queue.retain(|(origin, _)| origin.gateway != peer);
            if let Some((_, ack)) = lead.acks.iter_mut().find(|(store, _)| *store == peer) {
                *ack = None;
                if lead.phase == Phase::Active {
                    lead.phase = Phase::Syncing;
                }
            }
        }
    }

    pub fn tick(&mut self, host: &mut impl Host) {
        self.ticks += 1;
        if self.ticks.is_multiple_of(RETRY_TICKS) {
            self.take_over_where(|lead| lead.phase == Phase::Early, host);
        }
    }

    pub(crate) fn send_syncs(&mut self, shard: usize, host: &mut impl Host) {
        self.lead(shard).phase = Phase::Syncing;
        let state = &self.shards[shard];
        let (ballot, committed) = (state.copy.promised, state.copy.committed);
        let records = || state.copy.pending.iter().map(|pending| &pending.logged.record);
        for &store in
            state.members.copies.iter().filter(|&&store| store != self.me && self.accounts[&store].linked)
        {
            let tail = records().map(|record| record.head.version.ballot).collect();
            host.send(store, Message::Sync { shard: state.id, ballot, committed, tail });
            records().for_each(|record| host.send(store, Message::Append { ballot, record: record.clone() }));
            self.stats.resent_records += state.copy.pending.len() as u64;
        }
    }

    pub(crate) fn on_sync(
        &mut self,
        from: StoreId,
        id: ShardId,
        (ballot, committed, tail): (Ballot, Version, &[Ballot]),
        host: &mut impl Host,
    ) {
        let refusal = |why| Message::SyncRefused { shard: id, ballot, why };
        let named = |shard: &usize| {
            let members = &self.shards[*shard].members;
            members.primary == from && members.epoch == ballot.epoch
        };
        let Some(shard) = self.index.get(&id).copied().filter(named) else {
            return host.send(from, refusal(SyncRefusal::NoMap));
        };
        let copy = &mut self.shards[shard].copy;
        // A primary stores each ballot before it uses it, so an old one means that it has lost its log.
        let keep = common_prefix(copy, committed, tail).filter(|_| ballot > copy.promised);
        copy.synced = keep.is_some();
        // A copy that was whole and has run ever since still is, whatever its primary has lost.
        copy.checked |= copy.synced;
        let Some(keep) = keep else { return host.send(from, refusal(SyncRefusal::Diverged)) };
        self.promise(shard, ballot, keep, host);
        self.commit(shard, committed.seq, host);
    }

    pub(crate) fn on_sync_refused(
        &mut self,
        from: StoreId,
        shard: ShardId,
        ballot: Ballot,
        why: SyncRefusal,
    ) {
        let Some(&shard) = self.index.get(&shard) else { return };
        let current = self.shards[shard].copy.promised == ballot;
        let Some(lead) = &mut self.shards[shard].lead else { return };
        match why {
            _ if !lead.acks.iter().any(|(store, _)| *store == from) => {}
            // Under any ballot, since a later one might slip past the check that this one failed.
            SyncRefusal::Diverged => lead.phase = Phase::Diverged,
            SyncRefusal::NoMap if current && lead.phase == Phase::Syncing => lead.phase = Phase::Early,
            SyncRefusal::NoMap => {}
        }
    }
}
