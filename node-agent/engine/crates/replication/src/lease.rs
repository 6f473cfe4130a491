//! Tracks which peers answer, and the leases that let a copy serve reads.
//!
//! A lease is a peer's promise to commit nothing without this store for a while. Each ping asks for one, and a peer
//! grants it only if both have the same maps. The holder counts the lease from when it sent the ping, on its own clock.
//! That clock stands still in a paused virtual machine, so some reads also wait for a lease that is newer than the read.

use std::collections::BTreeMap;
use std::time::Duration;

use orlop_types::{Message, StoreId};

use crate::environment::Environment;

/// Writes pause for a little longer than this when an engine is killed.
const LEASE: Duration = Duration::from_millis(600);
/// What an engine that has yet to convert its drives counts on. Any peer may be one, until it has said otherwise.
const LONG_LEASE: Duration = Duration::from_millis(1000);

#[derive(Default)]
struct Peer {
    /// When the last ping that it answered on this link was sent.
    answered: Option<Duration>,
    ever_answered: bool,
    /// These two leave out this engine's own stalls, which say nothing about the peer.
    silent_since: Duration,
    link_lost_at: Option<Duration>,
    heard_since: Duration,
    held_until: Duration,
    /// When it was last pinged for the sake of a read.
    asked_at: Duration,
    granted_at: Duration,
    is_converted: bool,
    view: u64,
    leaving: bool,
}

#[derive(Default)]
pub struct Leases {
    now: Duration,
    /// How long a peer may be silent before it has failed.
    timeout: Duration,
    /// A digest of the versions of this store's maps.
    view: u64,
    /// This store asks to be evicted.
    leaving: bool,
    /// It asks to be evicted too, but serves until it is, and its pinned volumes even after that.
    stands_aside: bool,
    /// It once held a lease from every active store, and has not stalled since. So if it now hears no one, that is
    /// not because its map is out of date.
    witness: bool,
    peers: BTreeMap<StoreId, Peer>,
}

impl Leases {
    pub fn now(&self) -> Duration {
        self.now
    }

    pub fn is_leaving(&self) -> bool {
        self.leaving
    }

    pub(crate) fn set_leaving(&mut self, leaving: bool) {
        self.leaving = leaving;
    }

    pub(crate) fn set_stands_aside(&mut self, stands_aside: bool) {
        self.stands_aside = stands_aside;
    }

    pub(crate) fn timeout(&self) -> Duration {
        self.timeout
    }

    /// Returns whether the maps' versions have changed.
    pub(crate) fn set_maps(&mut self, view: u64, timeout: Duration) -> bool {
        self.timeout = timeout;
        std::mem::replace(&mut self.view, view) != view
    }

    pub(crate) fn is_witness(&self) -> bool {
        self.witness
    }

    pub(crate) fn become_witness(&mut self) {
        self.witness = true;
    }

    /// A long gap means that this process was stopped, so it does not count as the peers' silence.
    pub(crate) fn advance(&mut self, now: Duration) {
        let gap = now - std::mem::replace(&mut self.now, now);
        if gap > self.timeout / 3 {
            for peer in self.peers.values_mut() {
                peer.silent_since += gap;
                peer.link_lost_at = peer.link_lost_at.map(|at| at + gap);
            }
            self.witness &= gap < self.timeout;
        }
    }

    pub(crate) fn watch(&mut self, store: StoreId) {
        self.peer(store);
    }

    pub(crate) fn note_converted(&mut self, store: StoreId) {
        self.peer(store).is_converted = true;
    }

    fn peer(&mut self, store: StoreId) -> &mut Peer {
        self.peers.entry(store).or_insert(Peer { silent_since: self.now, ..Peer::default() })
    }

    fn is(&self, store: StoreId, holds: impl FnOnce(&Peer) -> bool) -> bool {
        self.peers.get(&store).is_some_and(holds)
    }

    pub(crate) fn link_down(&mut self, store: StoreId) {
        let (now, peer) = (self.now, self.peer(store));
        if peer.answered.take().is_some() {
            peer.link_lost_at = Some(now);
        }
    }

    pub(crate) fn wants_out(&self) -> bool {
        self.leaving || self.stands_aside
    }

    fn next_ping(&self) -> Message {
        Message::Ping { at: self.now.as_micros() as u64, view: self.view, leaving: self.wants_out() }
    }

    pub fn ping(&self, env: &mut impl Environment) {
        self.peers.keys().for_each(|&store| env.send(store, self.next_ping()));
    }

    /// Whether this store holds a lease that it asked for at `since` or later. If not, it pings, unless it has already.
    pub(crate) fn renew(&mut self, store: StoreId, since: Duration, env: &mut impl Environment) -> bool {
        let (now, ping, peer) = (self.now, self.next_ping(), self.peer(store));
        let is_renewed = peer.held_until.as_micros() >= (since + LEASE).as_micros();
        if !is_renewed && peer.asked_at < since {
            peer.asked_at = now;
            env.send(store, ping);
        }
        is_renewed
    }

    /// Returns whether the peer has other maps than before.
    pub(crate) fn on_ping(
        &mut self,
        from: StoreId,
        (at, view, leaving): (u64, u64, bool),
        env: &mut impl Environment,
    ) -> bool {
        let (now, granted, peer) = (self.now, view == self.view, self.peer(from));
        if granted {
            peer.granted_at = now;
        }
        peer.leaving = leaving;
        env.send(from, Message::Pong { at, granted });
        std::mem::replace(&mut peer.view, view) != view
    }

    pub(crate) fn on_pong(&mut self, from: StoreId, at: u64, granted: bool) {
        let (now, was_heard, peer) = (self.now, self.hears(from), self.peer(from));
        let at = Duration::from_micros(at).min(now);
        if !was_heard {
            peer.heard_since = now;
        }
        (peer.answered, peer.ever_answered, peer.silent_since, peer.link_lost_at) =
            (Some(at), true, now, None);
        if granted {
            peer.held_until = at + LEASE;
        }
    }

    /// Messages have lately got through both ways.
    pub fn hears(&self, store: StoreId) -> bool {
        self.is(store, |peer| peer.answered.is_some_and(|at| self.now < at + self.timeout / 3))
    }

    /// It is heard, and means to stay.
    pub fn is_fit(&self, store: StoreId) -> bool {
        self.hears(store) && self.is(store, |peer| !peer.leaving)
    }

    pub(crate) fn has_heard_for(&self, store: StoreId, time: Duration) -> bool {
        self.hears(store) && self.is(store, |peer| self.now >= peer.heard_since + time)
    }

    pub(crate) fn shares_view(&self, store: StoreId) -> bool {
        self.is(store, |peer| peer.view == self.view)
    }

    pub(crate) fn holds(&self, store: StoreId) -> bool {
        self.is(store, |peer| self.now < peer.held_until)
    }

    /// Whether a peer should be evicted. A closed link counts sooner than silence. A peer that has never answered gets
    /// longer, since it may still be starting.
    pub fn has_failed(&self, store: StoreId) -> bool {
        self.is(store, |peer| {
            let patience = if peer.ever_answered { self.timeout } else { 3 * self.timeout };
            (peer.leaving && peer.answered.is_some())
                || peer.link_lost_at.is_some_and(|at| self.now >= at + self.timeout / 6)
                || self.now >= peer.silent_since + patience
        })
    }

    /// Whether every store outside `copies` has stopped serving reads: it has this store's maps, or its leases are over.
    ///
    /// A store whose map lists this copy needs a lease from here. One with an even older map needs leases from other
    /// stores, which stopped granting them before `proven_at`. So did this store's previous run.
    pub(crate) fn outlived(&self, copies: &[StoreId], proven_at: Duration) -> bool {
        self.peers.iter().filter(|(store, _)| !copies.contains(store)).all(|(_, peer)| {
            // The two clocks' rates may differ by a fifth.
            let kept = if peer.is_converted { LEASE } else { LONG_LEASE } * 6 / 5;
            peer.view == self.view || self.now >= peer.granted_at.max(proven_at) + kept
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{A, B, TestEnvironment, ms};

    const VIEW: u64 = 5;

    fn leases() -> Leases {
        let mut leases = Leases::default();
        leases.set_maps(VIEW, ms(3000));
        leases.watch(B);
        leases
    }

    /// In steps that are too short to count as a stall.
    fn run_to(leases: &mut Leases, millis: u64) {
        while leases.now() < ms(millis) {
            leases.advance(ms(millis).min(leases.now() + ms(100)));
        }
    }

    #[test]
    fn a_lease_counts_from_the_ping_and_not_from_its_answer() {
        let mut leases = leases();
        run_to(&mut leases, 500);
        leases.on_pong(B, 100_000, false);
        assert!(leases.hears(B) && !leases.holds(B));
        leases.on_pong(B, 100_000, true);
        run_to(&mut leases, 699);
        assert!(leases.holds(B));
        run_to(&mut leases, 700);
        assert!(!leases.holds(B));
    }

    #[test]
    fn only_a_store_with_the_same_maps_is_granted_one() {
        let (mut leases, mut env) = (leases(), TestEnvironment::default());
        leases.on_ping(B, (1, VIEW, false), &mut env);
        leases.on_ping(B, (2, VIEW + 1, false), &mut env);
        assert_eq!(
            env.sent,
            [(B, Message::Pong { at: 1, granted: true }), (B, Message::Pong { at: 2, granted: false })]
        );
    }

    #[test]
    fn a_dropped_copy_is_waited_for_until_its_lease_ends_or_it_has_the_new_map() {
        for (is_converted, end, tells_new_map) in
            [(false, 6200, false), (true, 5720, false), (true, 5720, true)]
        {
            let (mut leases, mut env) = (leases(), TestEnvironment::default());
            if is_converted {
                leases.note_converted(B);
            }
            run_to(&mut leases, 5000);
            leases.on_ping(B, (0, VIEW, false), &mut env);
            leases.set_maps(VIEW + 1, ms(3000));
            run_to(&mut leases, end - 1);
            assert!(!leases.outlived(&[A], Duration::ZERO));
            if tells_new_map {
                leases.on_ping(B, (0, VIEW + 1, false), &mut env);
            } else {
                run_to(&mut leases, end);
            }
            assert!(leases.outlived(&[A], Duration::ZERO));
        }
    }

    #[test]
    fn reads_that_need_a_fresh_lease_share_one_ping() {
        let (mut leases, mut env) = (leases(), TestEnvironment::default());
        leases.on_pong(B, 0, true);
        run_to(&mut leases, 10);
        assert!(!leases.renew(B, ms(10), &mut env) && !leases.renew(B, ms(10), &mut env));
        assert_eq!(env.sent.len(), 1);
        leases.on_pong(B, 10_000, true);
        assert!(leases.renew(B, ms(10), &mut env));
    }

    #[test]
    fn a_peer_fails_soonest_by_a_closed_link_and_last_if_it_never_answered() {
        for (answers, closes, millis) in [(true, true, 500), (true, false, 3000), (false, false, 9000)] {
            let mut leases = leases();
            if answers {
                leases.on_pong(B, 0, true);
            }
            if closes {
                leases.link_down(B);
            }
            run_to(&mut leases, millis - 1);
            assert!(!leases.has_failed(B));
            run_to(&mut leases, millis);
            assert!(leases.has_failed(B));
        }
    }

    #[test]
    fn a_stall_of_this_store_ends_its_leases_and_fails_no_peer() {
        let mut leases = leases();
        leases.on_pong(B, 0, true);
        leases.become_witness();
        leases.advance(ms(60_000));
        assert!(!leases.holds(B) && !leases.has_failed(B) && !leases.is_witness());
    }
}
