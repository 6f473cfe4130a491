//! Keeps one authenticated link to each other store of the catalog, on one TCP connection or two. The lower store id dials.

mod bond;
mod handshake;
mod listener;
mod nonblocking;
mod peer;
mod stream;
mod tls;

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::rc::Rc;
use std::time::{Duration, Instant};

use orlop_node::StoreId;
use orlop_proto as pb;
use slab::Slab;

use crate::poller::{Poller, Source};
use crate::system;
use bond::{Bond, LANES};
use handshake::Handshake;
pub use handshake::Identity;
pub use listener::Listener;
use peer::{Link, Peer};
use stream::Stream;
pub use tls::{Security, Tls, TlsError};

const HANDSHAKE_TIME: Duration = Duration::from_secs(5);
/// Accepted connections that have proven nothing yet. One more pushes the oldest out.
const MAX_STRANGERS: usize = 64;

struct Connection {
    stream: Stream,
    /// None for a stranger.
    peer: Option<StoreId>,
    lane: usize,
    /// With its deadline. None for a part of a link.
    handshake: Option<(Handshake, Instant)>,
}

pub struct Peers {
    identity: Identity,
    security: Security,
    listeners: Vec<TcpListener>,
    poller: Rc<Poller>,
    peers: BTreeMap<u64, Peer>,
    connections: Slab<Connection>,
}

impl Peers {
    pub fn new(identity: Identity, security: Security, poller: Rc<Poller>) -> Peers {
        Peers {
            identity,
            security,
            listeners: Vec::new(),
            poller,
            peers: BTreeMap::new(),
            connections: Slab::new(),
        }
    }

    pub fn listen(&mut self, listener: TcpListener) -> io::Result<()> {
        listener.set_nonblocking(true)?;
        self.poller.add(&listener, Source::PeerListener)?;
        self.listeners.push(listener);
        Ok(())
    }

    pub fn follow(&mut self, catalog: &[pb::Peer], engine: &mut impl Listener, now: Instant) {
        for store in self.peers.keys().copied().collect::<Vec<_>>() {
            if catalog.iter().all(|peer| peer.store != store) {
                self.unlink(StoreId(store), engine);
                self.peers.remove(&store);
            }
        }
        for listed in catalog {
            let addresses = [listed.address.clone(), listed.second_address.clone()];
            if listed.store == self.identity.store.0 {
                continue;
            }
            let peer = self.peers.entry(listed.store).or_default();
            peer.node.clone_from(&listed.node);
            // The dialer decides which addresses a link uses.
            if std::mem::replace(&mut peer.addresses, addresses) != peer.addresses
                && listed.store > self.identity.store.0
            {
                self.unlink(StoreId(listed.store), engine);
            }
        }
        self.dial(now);
    }

    /// Links that were made in another way than is now asked for are made again.
    pub fn secure(&mut self, security: Security, engine: &mut impl Listener, now: Instant) {
        let has_changed = self.security.required != security.required;
        self.security = security;
        let is_unfit = |one: &Connection| has_changed && one.stream.tls.is_some() != self.security.required;
        let unfit: Vec<usize> =
            self.connections.iter().filter(|(_, one)| is_unfit(one)).map(|(key, _)| key).collect();
        for key in unfit {
            self.close(key, &io::Error::other("the cluster's peerTLS has changed"), engine);
        }
        self.dial(now);
    }

    pub fn explain(&self, statuses: &mut [pb::PeerStatus]) {
        for status in statuses {
            if let Some(peer) = self.peers.get(&status.store) {
                peer.explain(status, Instant::now());
            }
        }
    }

    /// Ends late handshakes and silent lanes, and dials what is missing.
    pub fn tick(&mut self, engine: &mut impl Listener, now: Instant) {
        let mut late: Vec<usize> =
            self.handshakes().filter(|(_, by, _)| *by <= now).map(|(key, ..)| key).collect();
        for peer in self.peers.values_mut() {
            if let Link::Bonded(bond) = &mut peer.link {
                late.extend(bond.tick().and_then(|lane| peer.connections[lane]));
            }
        }
        for key in late {
            self.close(key, &ErrorKind::TimedOut.into(), engine);
        }
        self.dial(now);
    }

    fn dial(&mut self, now: Instant) {
        let lanes = self.peers.range(self.identity.store.0..).flat_map(|(&store, peer)| {
            let count = if peer.addresses[1].is_empty() { 1 } else { LANES };
            (0..count).filter(move |&lane| peer.wants_dial(lane, now)).map(move |lane| (store, lane, count))
        });
        for (store, lane, count) in lanes.collect::<Vec<_>>() {
            let number = if count == 1 { 0 } else { lane as u16 + 1 };
            let dialed = (self.peers[&store].addresses[lane].parse::<SocketAddr>())
                .map_err(|_| io::Error::other("that is not IP:port. Correct the node's address"))
                .and_then(stream::dial)
                .and_then(|socket| self.begin(socket, Some((StoreId(store), number)), now));
            let peer = self.peers.get_mut(&store).expect("it was just listed");
            peer.connections[lane] = dialed.inspect_err(|error| peer.note(lane, error)).ok();
        }
    }

    /// Each with its deadline, and whether it is a stranger's.
    fn handshakes(&self) -> impl Iterator<Item = (usize, Instant, bool)> {
        (self.connections.iter())
            .filter_map(|(key, one)| Some((key, one.handshake.as_ref()?.1, one.peer.is_none())))
    }

    /// Takes one connection, so that a flood of them leaves room for I/O.
    pub fn accept(&mut self, now: Instant) {
        let Some((socket, _)) = self.listeners.iter().find_map(|listener| listener.accept().ok()) else {
            return;
        };
        self.listeners.rotate_left(1);
        let strangers = || self.handshakes().filter(|(.., stranger)| *stranger);
        if strangers().count() >= MAX_STRANGERS
            && let Some((oldest, ..)) = strangers().min_by_key(|(_, deadline, _)| *deadline)
        {
            self.connections.remove(oldest);
        }
        // A dialer whose connection is dropped tries again.
        let _ = self.begin(socket, None, now);
    }

    /// `dialed` has the store, and the lane as a handshake numbers it.
    fn begin(
        &mut self,
        socket: TcpStream,
        dialed: Option<(StoreId, u16)>,
        now: Instant,
    ) -> io::Result<usize> {
        let (peer, number) = dialed.unzip();
        let mut stream = Stream::new(socket, Source::Peer(self.connections.vacant_key()), &self.poller)?;
        if peer.is_some() && self.security.required {
            let lacking =
                || io::Error::other("this node has no certificate. Check the Secret orlop-peer-tls");
            stream.start_tls(self.security.tls.as_ref().ok_or_else(lacking)?.dial()?)?;
        }
        let mut handshake = Handshake::new(&self.identity, number, system::random());
        stream.queue(std::mem::take(&mut handshake.output));
        stream.send(&self.poller)?;
        Ok(self.connections.insert(Connection {
            stream,
            peer,
            lane: handshake.lane().saturating_sub(1).into(),
            handshake: Some((handshake, now + HANDSHAKE_TIME)),
        }))
    }

    pub fn ready(&mut self, key: usize, engine: &mut impl Listener) {
        // An earlier event of the same batch may have closed it.
        while let Some(connection) = self.connections.get_mut(key) {
            let result = match connection {
                Connection { stream, peer: Some(store), lane, handshake: None } => stream
                    .receive(|bytes| match self.peers.get_mut(&store.0).map(|peer| &mut peer.link) {
                        Some(Link::Bonded(bond)) => bond.receive(*lane, bytes, *store, engine),
                        _ => engine.receive(*store, bytes),
                    })
                    .and_then(|()| stream.send(&self.poller)),
                _ => self.shake(key, engine),
            };
            if let Err(error) = result {
                // TLS may have an alert to send, which says why.
                let _ = self.connections[key].stream.send(&self.poller);
                return self.close(key, &error, engine);
            }
            if !self.connections[key].stream.tls.as_ref().is_some_and(|tls| tls.has_more()) {
                return;
            }
        }
    }

    fn shake(&mut self, key: usize, engine: &mut impl Listener) -> io::Result<()> {
        let Connection { stream, peer: dialed, handshake: Some((handshake, _)), .. } =
            &mut self.connections[key]
        else {
            unreachable!("a connection without a handshake is a link");
        };
        if dialed.is_none() && stream.tls.is_none() && handshake.has_heard_nothing() {
            match (stream.first_byte()?, &self.security.tls) {
                (None, _) => return Ok(()),
                (Some(tls::FIRST_BYTE), Some(tls)) => stream.start_tls(tls.accept()?)?,
                _ if self.security.required => return Err(io::Error::other("it does not use TLS")),
                _ => {}
            }
        }
        let mut bytes = vec![0; handshake.wanted()];
        let len =
            stream.read(&mut bytes).map_err(|error| handshake.hung_up().map_or(error, io::Error::other))?;
        stream.tls.iter().filter(|_| len > 0).try_for_each(|tls| tls.check_name())?;
        let outcome = match len {
            0 => Ok(None),
            len => handshake.receive(&self.identity, &bytes[..len], |store| match *dialed {
                Some(dialed) => store == dialed,
                None => store.0 < self.identity.store.0 && self.peers.contains_key(&store.0),
            }),
        };
        stream.queue(std::mem::take(&mut handshake.output));
        stream.send(&self.poller)?;
        if let Some(store) = outcome.map_err(io::Error::other)? {
            let number = handshake.lane();
            self.link(key, store, number, engine);
        }
        Ok(())
    }

    fn link(&mut self, key: usize, store: StoreId, number: u16, engine: &mut impl Listener) {
        let (lane, peer) = (usize::from(number.saturating_sub(1)), &self.peers[&store.0]);
        // A peer dials again only after it has lost what this replaces.
        let replaces = |other: usize| other == lane || number == 0 || matches!(peer.link, Link::Plain);
        let old: Vec<usize> =
            (0..LANES).filter(|&other| replaces(other)).filter_map(|other| peer.connections[other]).collect();
        for old in old.into_iter().filter(|old| *old != key) {
            self.close(old, &ErrorKind::ConnectionReset.into(), engine);
        }
        let connection = &mut self.connections[key];
        (connection.peer, connection.lane, connection.handshake) = (Some(store), lane, None);
        let peer = self.peers.get_mut(&store.0).expect("only listed stores are expected");
        peer.connections[lane] = Some(key);
        if number == 0 {
            peer.link = Link::Plain;
            engine.link_up(store);
        } else if let Link::None = peer.link {
            peer.link = Link::Bonded(Box::new(Bond::new(u64::from_le_bytes(system::random()))));
        }
        if let Link::Bonded(bond) = &mut peer.link {
            bond.open(lane);
        }
        peer.note_linked(lane);
    }

    /// It may be gone already, with the other lane of its link.
    fn close(&mut self, key: usize, error: &io::Error, engine: &mut impl Listener) {
        let Some(Connection { peer, lane, handshake, .. }) = self.connections.try_remove(key) else { return };
        let store = peer.or_else(|| handshake.as_ref()?.0.claimed());
        let Some((store, known)) = store.and_then(|store| Some((store, self.peers.get_mut(&store.0)?)))
        else {
            return;
        };
        // A stranger's claim may explain a missing link, but never touches a live one.
        if peer.is_none() && known.connections.iter().any(Option::is_some) {
            return;
        }
        known.connections[lane] = None;
        known.note(lane, error);
        let is_over = match &mut known.link {
            _ if handshake.is_some() => false,
            Link::Bonded(bond) => {
                bond.close(lane);
                bond.is_over()
            }
            _ => true,
        };
        if is_over {
            self.unlink(store, engine);
        } else if handshake.is_none() {
            known.note_lost(lane);
        }
    }

    fn unlink(&mut self, store: StoreId, engine: &mut impl Listener) {
        let peer = self.peers.get_mut(&store.0).expect("the caller has found it");
        for key in peer.connections.iter_mut().filter_map(Option::take) {
            self.connections.remove(key);
        }
        if peer.is_up() {
            engine.link_down(store);
        }
        (peer.link, peer.rests) = (Link::None, Default::default());
    }

    /// Bytes for a peer without a link are dropped, as they would be if it broke a moment later.
    pub fn queue(&mut self, store: StoreId, bytes: Vec<u8>) {
        match self.peers.get_mut(&store.0) {
            Some(Peer { link: Link::Plain, connections: [Some(key), _], .. }) => {
                self.connections[*key].stream.queue(bytes)
            }
            Some(Peer { link: Link::Bonded(bond), .. }) if bond.is_up() => bond.queue(bytes),
            _ => {}
        }
    }

    /// Sends each connection's queue in one call. Returns whether one broke.
    pub fn send(&mut self, engine: &mut impl Listener) -> bool {
        for peer in self.peers.values_mut() {
            if let Link::Bonded(bond) = &mut peer.link {
                bond.flush(|lane, bytes| {
                    self.connections[peer.connections[lane].expect("it is open")].stream.queue(bytes)
                });
            }
        }
        let broken: Vec<_> = (self.connections.iter_mut())
            .filter(|(_, connection)| !connection.stream.is_blocked())
            .filter_map(|(key, connection)| Some((key, connection.stream.send(&self.poller).err()?)))
            .collect();
        for (key, error) in &broken {
            self.close(*key, error, engine);
        }
        !broken.is_empty()
    }
}

#[cfg(test)]
mod tests;
