//! Connections like TCP's: bytes come in order, in any pieces, until a cut loses the rest.
//!
//! A packet that is lost or meets a partition is sent again, ever more slowly, until its sender
//! gives the connection up. Each end learns of a cut in its own time.

use std::collections::BTreeMap;

use orlop_node::{StoreId, pb};
use rand::Rng as _;

use crate::event::Event;
use crate::{Cluster, MS, SECOND, Time};

const FIRST_RESEND: Time = 200 * MS;
const GIVE_UP: Time = 10 * SECOND;

#[derive(Default)]
struct Connection {
    cut_at: Option<Time>,
    /// When the last bytes towards each end arrive, the lower node's first.
    last_arrival: [Time; 2],
}

/// One node's end of a connection.
struct End {
    connection: usize,
    peer: StoreId,
    unread: Vec<u8>,
}

#[derive(Default)]
pub struct Network {
    connections: Vec<Connection>,
    /// By the node and its peer.
    ends: BTreeMap<(usize, usize), End>,
    /// Until when nothing gets from one node to another.
    pub blocked: BTreeMap<(usize, usize), Time>,
    /// The share of packets that is lost, and until when.
    pub loss: (f64, Time),
}

impl Network {
    /// The connection that `node` has to `peer`, unless it has been cut.
    fn whole(&self, node: usize, peer: usize) -> Option<usize> {
        let connection = self.ends.get(&(node, peer))?.connection;
        self.connections[connection].cut_at.is_none().then_some(connection)
    }

    fn is_blocked(&self, pair: (usize, usize), at: Time) -> bool {
        self.blocked.get(&pair).is_some_and(|&until| at < until)
    }
}

impl Cluster {
    /// Links the pairs that serve, know each other and get through.
    pub(crate) fn connect(&mut self, a: usize) {
        for b in (0..self.machines.len()).filter(|&b| b != a) {
            let is_ready = |(node, peer): (usize, usize)| {
                self.machines[node].knows(&self.machines[peer])
                    && !self.network.is_blocked((node, peer), self.now)
            };
            // One end at least has noticed that the last connection is gone.
            let is_free = |pair| !self.network.ends.contains_key(&pair);
            if (is_free((a, b)) || is_free((b, a))) && is_ready((a, b)) && is_ready((b, a)) {
                let connection = self.network.connections.len();
                self.network.connections.push(Connection::default());
                for (node, other) in [(a, b), (b, a)] {
                    if let Some(old) = self.network.ends.get(&(node, other)) {
                        self.close(node, other, old.connection);
                    }
                    let peer = self.machines[other].store.expect("it is known");
                    self.network.ends.insert((node, other), End { connection, peer, unread: Vec::new() });
                    self.engine(node).expect("it serves").link_up(peer);
                }
            }
        }
    }

    /// To every other node.
    pub(crate) fn is_linked(&self, node: usize) -> bool {
        (0..self.machines.len()).all(|peer| peer == node || self.network.whole(node, peer).is_some())
    }

    /// Each end notices within about `notice`.
    pub fn cut(&mut self, a: usize, b: usize, notice: Time) {
        let Some(connection) = self.network.whole(a, b) else { return };
        self.network.connections[connection].cut_at = Some(self.now + self.delay(self.shape.link_delay));
        for (node, peer) in [(a, b), (b, a)] {
            let at = self.now + self.rng.random_range(notice / 20..=notice);
            self.schedule(at, node, Event::LinkDown { peer, connection });
        }
    }

    pub(crate) fn unplug(&mut self, node: usize, notice: Time) {
        for peer in 0..self.machines.len() {
            self.cut(node, peer, notice);
            self.network.ends.remove(&(node, peer));
        }
    }

    pub(crate) fn close(&mut self, node: usize, peer: usize, connection: usize) {
        if self.network.ends.get(&(node, peer)).is_some_and(|end| end.connection == connection)
            && let Some(end) = self.network.ends.remove(&(node, peer))
            && let Some(engine) = self.engine(node)
        {
            engine.link_down(end.peer);
        }
    }

    pub(crate) fn forget_replaced_peers(&mut self, node: usize) {
        for other in 0..self.machines.len() {
            if let Some(&End { connection, peer, .. }) = self.network.ends.get(&(node, other))
                && self.machines[node].catalog.peers.iter().all(|known| known.store != peer.0)
            {
                self.cut(node, other, MS);
                self.close(node, other, connection);
            }
        }
    }

    pub(crate) fn send(&mut self, from: usize, peer: StoreId, mut bytes: Vec<u8>) {
        let mut ends = self.network.ends.range((from, 0)..(from + 1, 0));
        let Some(to) = ends.find(|(_, end)| end.peer == peer).map(|((_, to), _)| *to) else { return };
        let Some(connection) = self.network.whole(from, to) else { return };
        let (mut wait, (loss, lossy_until)) = (0, self.network.loss);
        while self.network.is_blocked((from, to), self.now + wait)
            || (self.now + wait < lossy_until && self.rng.random_bool(loss))
        {
            wait = 2 * wait + FIRST_RESEND;
            self.coverage.add("packets lost", 1);
            if wait > GIVE_UP {
                return self.cut(from, to, GIVE_UP);
            }
        }
        let rest =
            self.rng.random_ratio(1, 10).then(|| bytes.split_off(self.rng.random_range(0..bytes.len())));
        for bytes in std::iter::once(bytes).chain(rest) {
            let earliest = self.now + wait + self.delay(self.shape.link_delay);
            let last = &mut self.network.connections[connection].last_arrival[usize::from(to > from)];
            *last = earliest.max(*last);
            let at = *last;
            self.schedule(at, to, Event::Bytes { from, connection, bytes });
        }
    }

    /// Whether bytes that are due now are lost. Those that wait in a frozen process's socket are not.
    pub(crate) fn is_lost(&self, event: &Event) -> bool {
        matches!(event, Event::Bytes { connection, .. }
            if self.network.connections[*connection].cut_at.is_some_and(|cut| cut < self.now))
    }

    pub(crate) fn deliver(&mut self, (from, to): (usize, usize), connection: usize, bytes: Vec<u8>) {
        if let Some(end) = self.network.ends.get_mut(&(to, from)).filter(|end| end.connection == connection) {
            end.unread.extend_from_slice(&bytes);
            let engine = self.machines[to].running(self.now).expect("it handles an event");
            let used = engine.receive(end.peer, &end.unread);
            assert!(used.is_ok() || engine.state() == pb::State::Failed, "{used:?}");
            end.unread.drain(..used.unwrap_or(0));
        }
    }
}
