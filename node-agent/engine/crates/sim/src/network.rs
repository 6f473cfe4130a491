//! Connections like TCP's: bytes come in order, in any pieces, until a cut loses the rest.
//!
//! A packet that is lost or meets a partition is sent again, ever more slowly, until its sender
//! gives the connection up. Each end learns of a cut in its own time.

use std::collections::BTreeMap;

use orlop_node::StoreId;
use rand::Rng as _;

use crate::coverage::Coverage;
use crate::event::Event;
use crate::random::{Rng, delay};
use crate::time::{MS, SECOND, Time};

const FIRST_RESEND: Time = 200 * MS;
pub(crate) const GIVE_UP: Time = 10 * SECOND;

#[derive(Default)]
struct Connection {
    cut_at: Option<Time>,
    /// When the last bytes towards each end arrive, the lower node's first.
    last_arrival: [Time; 2],
}

/// One node's end of a connection.
pub(crate) struct End {
    pub connection: usize,
    pub peer: StoreId,
    pub unread: Vec<u8>,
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
    /// How many more bytes get from one node to another. The rest vanish, as when the sender is about to die.
    pub bytes_left: BTreeMap<(usize, usize), usize>,
}

impl Network {
    /// The connection that `node` has to `peer`, unless it has been cut.
    pub(crate) fn whole(&self, node: usize, peer: usize) -> Option<usize> {
        let connection = self.ends.get(&(node, peer))?.connection;
        self.connections[connection].cut_at.is_none().then_some(connection)
    }

    pub(crate) fn is_blocked(&self, pair: (usize, usize), at: Time) -> bool {
        self.blocked.get(&pair).is_some_and(|&until| at < until)
    }

    /// The first node's end, until it notices that its connection to the second is gone.
    pub(crate) fn end(&mut self, pair: (usize, usize)) -> Option<&mut End> {
        self.ends.get_mut(&pair)
    }

    pub(crate) fn add_connection(&mut self) -> usize {
        self.connections.push(Connection::default());
        self.connections.len() - 1
    }

    pub(crate) fn add_end(&mut self, pair: (usize, usize), connection: usize, peer: StoreId) {
        self.ends.insert(pair, End { connection, peer, unread: Vec::new() });
    }

    pub(crate) fn remove_end(&mut self, pair: (usize, usize)) -> Option<End> {
        self.ends.remove(&pair)
    }

    /// Bytes that would arrive after `at` are lost.
    pub(crate) fn cut(&mut self, connection: usize, at: Time) {
        self.connections[connection].cut_at = Some(at);
    }

    /// The node that has this store, if `from` has a whole connection to it.
    pub(crate) fn route(&self, from: usize, peer: StoreId) -> Option<usize> {
        let mut ends = self.ends.range((from, 0)..(from + 1, 0));
        let (&(_, to), _) = ends.find(|(_, end)| end.peer == peer)?;
        self.whole(from, to).map(|_| to)
    }

    /// When a packet that is first sent now gets through, or `None` if its sender gives up.
    pub(crate) fn departure(
        &self,
        pair: (usize, usize),
        now: Time,
        rng: &mut Rng,
        coverage: &mut Coverage,
    ) -> Option<Time> {
        let (mut wait, (loss, lossy_until)) = (0, self.loss);
        while self.is_blocked(pair, now + wait) || (now + wait < lossy_until && rng.random_bool(loss)) {
            wait = 2 * wait + FIRST_RESEND;
            coverage.add("packets lost", 1);
            if wait > GIVE_UP {
                return None;
            }
        }
        Some(now + wait)
    }

    /// The pieces in which bytes reach the other end of a whole connection, each with its time.
    pub(crate) fn carry(
        &mut self,
        (from, to): (usize, usize),
        mut bytes: Vec<u8>,
        (departure, link_delay): (Time, Time),
        rng: &mut Rng,
    ) -> Vec<(Time, Event)> {
        let connection = self.whole(from, to).expect("it has a route");
        if let Some(left) = self.bytes_left.get_mut(&(from, to)) {
            bytes.truncate(*left);
            *left -= bytes.len();
            if bytes.is_empty() {
                return Vec::new();
            }
        }
        let last = &mut self.connections[connection].last_arrival[usize::from(to > from)];
        let rest = rng.random_ratio(1, 10).then(|| bytes.split_off(rng.random_range(0..bytes.len())));
        let arrival = |bytes| {
            *last = (departure + delay(rng, link_delay)).max(*last);
            (*last, Event::Bytes { from, connection, bytes })
        };
        std::iter::once(bytes).chain(rest).map(arrival).collect()
    }

    /// Whether bytes that are due now are lost. Those that wait in a frozen process's socket are not.
    pub(crate) fn is_lost(&self, event: &Event, now: Time) -> bool {
        matches!(event, Event::Bytes { connection, .. }
            if self.connections[*connection].cut_at.is_some_and(|cut| cut < now))
    }
}
