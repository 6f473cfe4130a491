//! Who is heard, and the leases that let a copy answer reads.
//!
//! A lease is a store's word that, for a while, it commits nothing without the holder. It is granted
//! only to a store with the same maps. The holder counts it from before it asked, on its own clock.
//! That clock stands still in a paused virtual machine, so some reads also wait for a lease that is newer than they are.

use std::collections::BTreeMap;
use std::time::Duration;

use orlop_types::{Message, StoreId};

use crate::Environment;

const LEASE: Duration = Duration::from_millis(1000);
/// How long the granter keeps to it, so that clocks may differ by a fifth.
const LEASE_KEPT: Duration = Duration::from_millis(1200);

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
    /// When a read last had it pinged.
    asked_at: Duration,
    granted_until: Duration,
    view: u64,
    leaving: bool,
}

#[derive(Default)]
pub struct Leases {
    pub(crate) now: Duration,
    /// How long a peer may be silent before it has failed.
    pub(crate) timeout: Duration,
    /// Stands for the versions of this store's maps.
    pub(crate) view: u64,
    /// This store asks to be evicted.
    pub(crate) leaving: bool,
    /// It asks the same, but serves on until then, and keeps its pinned volumes after that.
    pub(crate) stands_aside: bool,
    /// It held a lease from every active store, and has run without a stall ever since.
    pub(crate) witness: bool,
    peers: BTreeMap<StoreId, Peer>,
}

impl Leases {
    pub fn now(&self) -> Duration {
        self.now
    }

    pub fn is_leaving(&self) -> bool {
        self.leaving
    }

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

    /// Whether it holds a lease for which it asked no earlier than `since`. If not, it asks, once for all such reads.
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
            peer.granted_until = now + LEASE_KEPT;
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

    /// A closed link tells of a dead process sooner than silence does. Nodes that start together get longer.
    pub fn has_failed(&self, store: StoreId) -> bool {
        self.is(store, |peer| {
            let patience = if peer.ever_answered { self.timeout } else { 3 * self.timeout };
            (peer.leaving && peer.answered.is_some())
                || peer.link_lost_at.is_some_and(|at| self.now >= at + self.timeout / 6)
                || self.now >= peer.silent_since + patience
        })
    }

    /// Whether no store outside `copies` can still take itself for in sync.
    ///
    /// One that knows of this copy needs this store's lease. One that does not lost its own primary's
    /// by `proven_at`. That time also comes after whatever was granted before a restart.
    pub(crate) fn outlived(&self, copies: &[StoreId], proven_at: Duration) -> bool {
        self.peers.iter().filter(|(store, _)| !copies.contains(store)).all(|(_, peer)| {
            peer.view == self.view || self.now >= peer.granted_until.max(proven_at + LEASE_KEPT)
        })
    }
}
