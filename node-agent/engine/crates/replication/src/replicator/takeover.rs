//! After a start, a lost link or a new map, a primary makes every copy's log equal its own, under a new ballot.
//!
//! | A copy's log | Its answer |
//! |---|---|
//! | Has the primary's committed records, and the primary has its own | It drops what differs, and takes the rest |
//! | Is longer than that of a primary which no copy has checked yet | Those records, and `Longer` |
//! | Lacks a committed record | `Behind`, or a new log if it is joining |
//! | Has a committed record or a ballot that the primary lacks | `Ahead` |

use orlop_types::{Ballot, Message, ShardId, StoreId, SyncRefusal};
use orlop_wal::Entry;

use super::Replicator;
use super::shard::{Joining, Phase};
use crate::environment::Environment;
use crate::offer::Offer;

const RETRY_TICKS: u64 = 5;

impl Replicator {
    pub(super) fn take_over(&mut self, shard: usize, env: &mut impl Environment) {
        let state = &self.shards[shard];
        let ballot = Ballot { epoch: state.members.epoch, term: state.copy.promised().term + 1 };
        self.promise(shard, ballot, state.copy.last(), env);
        let lead = self.lead(shard);
        lead.phase = Phase::Promising;
        lead.followers.iter_mut().for_each(|follower| follower.ack = None);
    }

    /// Logs that the copy takes nothing under a lower ballot, and drops its records after `keep`.
    pub(super) fn promise(&mut self, shard: usize, ballot: Ballot, keep: u64, env: &mut impl Environment) {
        let dropped = self.drop_after(shard, keep);
        let state = &mut self.shards[shard];
        let position = env.log().append(Entry::Promise { shard: state.id, ballot, keep }).position;
        state.copy.promise(ballot, position);
        self.unsynced.push_back((position, shard));
        self.dropping.extend(dropped.into_iter().map(|logged| (position, logged)));
    }

    /// This primary lacks something that was committed, so it serves nothing and asks to be dropped.
    pub(super) fn diverge(&mut self, shard: usize) {
        self.shards[shard].copy.forget_proof();
        let (me, lead) = (self.me, self.lead(shard));
        (lead.phase, lead.sure, lead.lacking) = (Phase::Diverged, false, vec![me]);
        self.stats.lacking_primaries += 1;
    }

    pub fn link_up(&mut self, peer: StoreId, env: &mut impl Environment) {
        self.credit.set_linked(peer, true);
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
        self.credit.set_linked(peer, false);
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
        if cfg!(debug_assertions) {
            self.assert_invariants();
        }
        (self.ticks, self.logged_by_tick) = (self.ticks + 1, self.stats.logged_records);
        self.leases.ping(env);
        let active = || self.maps.shared().flat_map(|(_, map)| &map.active);
        if active().next().is_some() && active().all(|&store| store == self.me || self.leases.holds(store)) {
            self.leases.become_witness();
        }
        let has_failure = active().any(|&store| self.leases.has_failed(store));
        self.failure_seen_at = self.failure_seen_at.or(Some(self.leases.now())).filter(|_| has_failure);
        for (&id, map) in &self.maps.0 {
            if !self.confirmed.contains(&id)
                && map.stores().into_iter().all(|store| store == self.me || self.leases.holds(store))
            {
                self.confirmed.insert(id);
            }
        }
        // A shard may be waiting for a grant from a copy that has since been dropped.
        self.wake_starved(env);
        self.retry(self.ticks.is_multiple_of(RETRY_TICKS), env);
    }

    /// Goes on with the shards that wait for a lease, for a joining copy or, with `early`, for a copy's map.
    pub(super) fn retry(&mut self, early: bool, env: &mut impl Environment) {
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

    pub(super) fn send_syncs(&mut self, shard: usize, env: &mut impl Environment) {
        self.lead(shard).phase = Phase::Syncing;
        let state = &self.shards[shard];
        let (ballot, committed, proven) =
            (state.copy.promised(), state.copy.committed(), state.copy.proven_at().is_some());
        let is_durable = state.copy.durable(env.log().durable().position).is_some();
        assert!(is_durable, "a ballot is durable before anything is sent under it");
        let records = || state.copy.records();
        for store in state.followers().filter(|&store| self.credit.is_linked(store)) {
            let tail = records().map(|record| record.head.version.ballot).collect();
            env.send(store, Message::Sync { shard: state.id, ballot, committed, tail, proven });
            records().for_each(|record| env.send(store, Message::Append { ballot, record: record.clone() }));
            self.stats.resent_records += state.copy.pending().len() as u64;
        }
    }

    pub(super) fn on_sync(&mut self, from: StoreId, id: ShardId, offer: Offer, env: &mut impl Environment) {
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
        copy.unsync();
        let has_log = copy.is_whole() || matches!(joining, Joining::Following(_));
        let keep = offer.common_prefix(copy).filter(|_| has_log);
        // A primary stores each ballot before it uses it, so an old one means that it has lost its log.
        if offer.ballot <= copy.promised()
            || (has_log && keep.is_none() && copy.committed().seq >= offer.committed.seq)
        {
            return Err(SyncRefusal::Ahead);
        }
        let keep = match keep {
            Some(keep) if in_sync && !offer.proven && keep == offer.last() && keep < copy.last() => {
                for record in copy.records().filter(|record| record.head.version.seq > keep) {
                    env.send(primary, Message::Append { ballot: offer.ballot, record: record.clone() });
                }
                return Err(SyncRefusal::Longer);
            }
            Some(keep) if in_sync || joining.is_under_way() => keep,
            None if matches!(joining, Joining::AskedAt(_)) && env.drain(id) => {
                self.restart_log(shard, offer.committed, env);
                offer.committed.seq
            }
            _ => {
                copy.forget_proof();
                return Err(SyncRefusal::Behind);
            }
        };
        let state = &mut self.shards[shard];
        state.copy.accept_sync(offer.last());
        if let Joining::AskedAt(_) = joining {
            (state.joining, self.joined) = (Joining::Following(offer.committed.seq), true);
        }
        if !in_sync && state.copy.is_whole() {
            env.send(primary, Message::Ready { shard: id });
        }
        self.promise(shard, offer.ballot, keep, env);
        self.commit(shard, offer.committed.seq, env);
        if let Some(after) = self.shards[shard].copy.dropped_after().filter(|&after| after >= offer.last()) {
            env.send(primary, Message::Dropped { shard: id, after });
        }
        Ok(())
    }

    pub(super) fn on_dropped(&mut self, id: ShardId, after: u64, env: &mut impl Environment) {
        if let Some(&shard) = self.index.get(&id).filter(|&&shard| self.shards[shard].lead.is_some()) {
            self.shards[shard].copy.note_dropped(after);
            self.pump(shard, env);
        }
    }

    pub(super) fn on_sync_refused(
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
        let (promised, in_sync) = (state.copy.promised(), state.members.copies.contains(&from));
        let (phase, lead) = (self.lead(shard).phase, self.lead(shard));
        match why {
            // This counts even for an earlier ballot, since a later one might pass the check that this one failed.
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
