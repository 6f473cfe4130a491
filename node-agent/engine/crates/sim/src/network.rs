//! Connections like TCP's: bytes come in order, in any pieces, until a cut loses the rest.
//! Each end learns of a cut in its own time.

use std::collections::BTreeMap;

use crate::Time;

#[derive(Default)]
pub(crate) struct Connection {
    pub cut_at: Option<Time>,
    /// When the last bytes towards each end arrive, the lower node's first.
    last_arrival: [Time; 2],
}

/// One node's end of a connection.
pub(crate) struct End {
    pub connection: usize,
    pub unread: Vec<u8>,
}

#[derive(Default)]
pub(crate) struct Network {
    pub connections: Vec<Connection>,
    /// By the node and its peer.
    pub ends: BTreeMap<(usize, usize), End>,
}

impl Network {
    pub fn connect(&mut self, a: usize, b: usize) {
        for pair in [(a, b), (b, a)] {
            self.ends.insert(pair, End { connection: self.connections.len(), unread: Vec::new() });
        }
        self.connections.push(Connection::default());
    }

    /// The connection that `node` has to `peer`, unless it has been cut.
    pub fn whole(&self, node: usize, peer: usize) -> Option<usize> {
        let connection = self.ends.get(&(node, peer))?.connection;
        self.connections[connection].cut_at.is_none().then_some(connection)
    }

    /// When bytes arrive that would take until `earliest` on an empty connection.
    pub fn arrival(&mut self, connection: usize, (from, to): (usize, usize), earliest: Time) -> Time {
        let last = &mut self.connections[connection].last_arrival[usize::from(to > from)];
        *last = earliest.max(*last);
        *last
    }

    /// The end that takes bytes which arrive `now`, if they are not lost.
    pub fn receiver(&mut self, connection: usize, (from, to): (usize, usize), now: Time) -> Option<&mut End> {
        let lost = self.connections[connection].cut_at.is_some_and(|cut| cut < now);
        self.ends.get_mut(&(to, from)).filter(|end| end.connection == connection && !lost)
    }
}
