//! After a start, a lost link or a swap, a primary makes every copy's log equal its own, under a new ballot.
//!
//! | A copy's log | Its answer |
//! |---|---|
//! | Has all that the primary knows committed, and the reverse | It drops what differs, and takes the rest |
//! | The same, and goes on past that of a primary which no copy has checked yet | Those records, and `Longer` |
//! | Lacks a committed record | `Behind`, or a new log if it is joining |
//! | Has a committed record or a ballot that the primary lacks | `Ahead` |

use orlop_types::{Ballot, Message, ShardId, StoreId, SyncRefusal, Version};
use orlop_wal::Entry;

use crate::copy::Copy;
use crate::join::Joining;
use crate::{Environment, Phase, Replicator};

const RETRY_TICKS: u64 = 5;

/// A primary's log, as its sync tells it.
pub(crate) struct Offer {
    pub ballot: Ballot,
    pub committed: Version,
    pub tail: Vec<Ballot>,
    pub proven: bool,
}

impl Offer {
    fn last(&self) -> u64 {
        self.committed.seq.saturating_add(self.tail.len() as u64)
    }

    /// How much of a copy's log matches, or `None` if either lacks a committed record.
    fn common_prefix(&self, copy: &Copy) -> Option<u64> {
        let theirs = |seq: u64| match seq.checked_sub(self.committed.seq)? {
            0 => Some(self.committed),
            after => self.tail.get(after as usize - 1).map(|&ballot| Version { ballot, seq }),
        };
        let agree = |seq: &u64| copy.version(*seq).is_some_and(|version| Some(version) == theirs(*seq));
        (self.committed.seq.max(copy.committed.seq)..=copy.last()).take_while(agree).last()
    }
}

impl Replicator {
    pub(crate) fn take_over(&mut self, shard: usize, env: &mut impl Environment) {
        let state = &self.shards[shard];
        let ballot = Ballot { epoch: state.members.epoch, term: state.copy.promised.term + 1 };
        self.promise(shard, ballot, state.copy.last(), env);
        let lead = self.lead(shard);
        lead.phase = Phase::Promising;
        lead.followers.iter_mut().for_each(|follower| follower.ack = None);
    }

    pub(crate) fn promise(&mut self, shard: usize, ballot: Ballot, keep: u64, env: &mut impl Environment) {
        self.drop_after(shard, keep);
        let state = &mut self.shards[shard];
        state.copy.promised = ballot;
        state.copy.promised_at = env.log().append(Entry::Promise { shard: state.id, ballot, keep }).position;
        self.unsynced.push_back((state.copy.promised_at, shard));
    }

    /// This primary lacks something that was committed, so it serves nothing and asks to be dropped.
    pub(crate) fn diverge(&mut self, shard: usize) {
        self.shards[shard].copy.proven_at = None;
        let (me, lead) = (self.me, self.lead(shard));
        (lead.phase, lead.sure, lead.lacking) = (Phase::Diverged, false, vec![me]);
        self.stats.lacking_primaries += 1;
    }

    pub fn link_up(&mut self, peer: StoreId, env: &mut impl Environment) {
        self.account(peer).reset(true);
        self.leases.watch(peer);
        self.leases.ping(env);
        for shard in 0..self.shards.len() {
            if self.shards[shard].follower(peer).is_some()
                && !matches!(self.lead(shard).phase, Phase::Promising | Phase::Diverged)
            {
                self.take_over(shard, env);
            }
        }
    }

    pub fn link_down(&mut self, peer: StoreId, env: &mut impl Environment) {
        self.account(peer).reset(false);
        self.leases.link_down(peer);
        for shard in 0..self.shards.len() {
            let state = &mut self.shards[shard];
            if let Some(lead) = &mut state.lead {
                // The gateway sends these again, and may follow them with writes to the same blocks.
                lead.queue.retain(|(origin, _)| origin.gateway != peer);
            }
            if !state.members.copies.contains(&peer) || state.joining.is_under_way() {
                let id = state.id;
                self.on_part(peer, id, env);
            } else if let Some(follower) = state.follower(peer) {
                follower.ack = None;
                if self.lead(shard).phase == Phase::Active {
                    self.lead(shard).phase = Phase::Syncing;
                }
            }
        }
    }

    pub fn tick(&mut self, env: &mut impl Environment) {
        self.ticks += 1;
        self.leases.ping(env);
        let active = || self.maps.shared().flat_map(|(_, map)| &map.active);
        self.leases.witness |=
            active().next().is_some() && active().all(|&store| store == self.me || self.leases.holds(store));
        let has_failure = active().any(|&store| self.leases.has_failed(store));
        self.failure_seen_at = self.failure_seen_at.or(Some(self.leases.now)).filter(|_| has_failure);
        for (&id, map) in &self.maps.0 {
            if !self.confirmed.contains(&id)
                && map.stores().into_iter().all(|store| store == self.me || self.leases.holds(store))
            {
                self.confirmed.insert(id);
            }
        }
        // The copy that one waits for may have been dropped.
        self.wake_starved(env);
        self.retry(self.ticks.is_multiple_of(RETRY_TICKS), env);
    }

    /// Goes on with the shards that wait for a lease, for a joining copy or, with `early`, for a copy's map.
    pub(crate) fn retry(&mut self, early: bool, env: &mut impl Environment) {
        for shard in 0..self.shards.len() {
            let state = &self.shards[shard];
            let Some(lead) = &state.lead else { continue };
            let mut followers = lead.followers.iter().map(|follower| follower.store);
            if let Some(silent) =
                followers.find(|&store| !state.members.copies.contains(&store) && !self.leases.is_fit(store))
            {
                self.dismiss(shard, silent, env);
            }
            match self.lead(shard).phase {
                Phase::Early if early => self.take_over(shard, env),
                _ => self.advance(shard, env),
            }
        }
    }

    pub(crate) fn send_syncs(&mut self, shard: usize, env: &mut impl Environment) {
        self.lead(shard).phase = Phase::Syncing;
        let state = &self.shards[shard];
        let Copy { promised: ballot, committed, proven_at, .. } = state.copy;
        let records = || state.copy.pending.iter().map(|pending| &pending.logged.record);
        for store in state.followers().filter(|store| self.accounts[store].linked) {
            let tail = records().map(|record| record.head.version.ballot).collect();
            env.send(
                store,
                Message::Sync { shard: state.id, ballot, committed, tail, proven: proven_at.is_some() },
            );
            records().for_each(|record| env.send(store, Message::Append { ballot, record: record.clone() }));
            self.stats.resent_records += state.copy.pending.len() as u64;
        }
    }

    pub(crate) fn on_sync(&mut self, from: StoreId, id: ShardId, offer: Offer, env: &mut impl Environment) {
        let named = |shard: &usize| {
            let members = &self.shards[*shard].members;
            members.primary == from && members.epoch == offer.ballot.epoch
        };
        let outcome = match self.index.get(&id).copied().filter(named) {
            Some(shard) => self.follow(shard, &offer, env),
            None => Err(SyncRefusal::NoMap),
        };
        if let Err(why) = outcome {
            env.send(from, Message::SyncRefused { shard: id, ballot: offer.ballot, why });
        }
    }

    fn follow(&mut self, shard: usize, offer: &Offer, env: &mut impl Environment) -> Result<(), SyncRefusal> {
        let state = &mut self.shards[shard];
        let (id, primary, in_sync) =
            (state.id, state.members.primary, state.members.copies.contains(&self.me));
        let (copy, joining) = (&mut state.copy, state.joining);
        copy.synced = false;
        let has_log = copy.whole || matches!(joining, Joining::Following(_));
        let keep = offer.common_prefix(copy).filter(|_| has_log);
        // A primary stores each ballot before it uses it, so an old one means that it has lost its log.
        if offer.ballot <= copy.promised
            || (has_log && keep.is_none() && copy.committed.seq >= offer.committed.seq)
        {
            return Err(SyncRefusal::Ahead);
        }
        let keep = match keep {
            Some(keep) if in_sync && !offer.proven && keep == offer.last() && keep < copy.last() => {
                for pending in copy.pending.iter().filter(|one| one.logged.record.head.version.seq > keep) {
                    env.send(
                        primary,
                        Message::Append { ballot: offer.ballot, record: pending.logged.record.clone() },
                    );
                }
                return Err(SyncRefusal::Longer);
            }
            Some(keep) if in_sync || joining.is_under_way() => keep,
            None if matches!(joining, Joining::AskedAt(_)) && env.drain(id) => {
                self.restart_log(shard, offer.committed, env);
                offer.committed.seq
            }
            _ => {
                copy.proven_at = None;
                return Err(SyncRefusal::Behind);
            }
        };
        let state = &mut self.shards[shard];
        (state.copy.synced, state.copy.owed) = (true, Some(offer.last()));
        if let Joining::AskedAt(_) = joining {
            (state.joining, self.joined) = (Joining::Following(offer.committed.seq), true);
        }
        if !in_sync && state.copy.whole {
            env.send(primary, Message::Ready { shard: id });
        }
        self.promise(shard, offer.ballot, keep, env);
        self.commit(shard, offer.committed.seq, env);
        if let Some(after) = self.shards[shard].copy.dropped_after.filter(|&after| after >= offer.last()) {
            env.send(primary, Message::Dropped { shard: id, after });
        }
        Ok(())
    }

    pub(crate) fn on_dropped(&mut self, id: ShardId, after: u64, env: &mut impl Environment) {
        if let Some(&shard) = self.index.get(&id).filter(|&&shard| self.shards[shard].lead.is_some()) {
            let dropped_after = &mut self.shards[shard].copy.dropped_after;
            *dropped_after = (*dropped_after).max(Some(after));
            self.pump(shard, env);
        }
    }

    pub(crate) fn on_sync_refused(
        &mut self,
        from: StoreId,
        (id, ballot): (ShardId, Ballot),
        why: SyncRefusal,
        env: &mut impl Environment,
    ) {
        let Some(&shard) = self.index.get(&id) else { return };
        let state = &mut self.shards[shard];
        if state.follower(from).is_none() {
            return;
        }
        let (promised, in_sync) = (state.copy.promised, state.members.copies.contains(&from));
        let (phase, lead) = (self.lead(shard).phase, self.lead(shard));
        match why {
            // Under any ballot, since a later one might slip past the check that this one failed.
            SyncRefusal::Ahead => self.diverge(shard),
            _ if ballot != promised || !matches!(phase, Phase::Syncing | Phase::Early) => {}
            _ if !in_sync => {
                self.dismiss(shard, from, env);
                self.advance(shard, env);
            }
            SyncRefusal::NoMap => lead.phase = Phase::Early,
            SyncRefusal::Longer => self.take_over(shard, env),
            SyncRefusal::Behind if lead.lacking.contains(&from) => {}
            SyncRefusal::Behind => {
                lead.lacking.push(from);
                self.stats.lacking_copies += 1;
            }
        }
    }
}
