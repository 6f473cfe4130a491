//! Keeps one authenticated TCP link to each other store of the catalog. The lower store id dials.

mod handshake;
mod stream;
mod tls;

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::rc::Rc;
use std::time::{Duration, Instant};

use orlop_node::{Engine, StoreId};
use orlop_proto as pb;
use slab::Slab;

use crate::poller::{Poller, Source};
use handshake::Handshake;
pub use handshake::Identity;
use stream::Stream;
pub use tls::{Security, Tls, TlsError};

const HANDSHAKE_TIME: Duration = Duration::from_secs(5);
/// Accepted connections that have proven nothing yet. One more pushes the oldest out.
const MAX_STRANGERS: usize = 64;

/// The engine, as links see it.
pub trait Listener {
    fn link_up(&mut self, peer: StoreId);
    fn link_down(&mut self, peer: StoreId);
    fn receive(&mut self, peer: StoreId, bytes: &[u8]) -> io::Result<usize>;
}

impl Listener for Engine {
    fn link_up(&mut self, peer: StoreId) {
        Engine::link_up(self, peer);
    }

    fn link_down(&mut self, peer: StoreId) {
        Engine::link_down(self, peer);
    }

    fn receive(&mut self, peer: StoreId, bytes: &[u8]) -> io::Result<usize> {
        self.advance(crate::now());
        Engine::receive(self, peer, bytes).map_err(|error| io::Error::other(error.to_string()))
    }
}

#[derive(Default)]
struct Peer {
    node: String,
    address: String,
    /// Our attempt to dial, or the link.
    connection: Option<usize>,
    error: String,
}

impl Peer {
    fn note(&mut self, error: &io::Error) {
        let cause = match error.kind() {
            ErrorKind::Other => error.to_string(),
            ErrorKind::UnexpectedEof => {
                "it closed the connection. Check its engine's log, and that its agent runs".into()
            }
            _ => format!("{error}. Check that its engine runs, and that the network lets this port through"),
        };
        let error = format!("No link to node {:?} at {}: {cause}.", self.node, self.address);
        if error != self.error {
            log!("{error}");
            self.error = error;
        }
    }
}

struct Connection {
    stream: Stream,
    /// None for a stranger.
    peer: Option<StoreId>,
    /// With its deadline. None for a link.
    handshake: Option<(Handshake, Instant)>,
}

pub struct Peers {
    identity: Identity,
    security: Security,
    listener: TcpListener,
    poller: Rc<Poller>,
    peers: BTreeMap<u64, Peer>,
    connections: Slab<Connection>,
}

impl Peers {
    pub fn new(
        identity: Identity,
        security: Security,
        listener: TcpListener,
        poller: Rc<Poller>,
    ) -> io::Result<Peers> {
        listener.set_nonblocking(true)?;
        poller.add(&listener, Source::PeerListener)?;
        Ok(Peers { identity, security, listener, poller, peers: BTreeMap::new(), connections: Slab::new() })
    }

    pub fn follow(&mut self, catalog: &[pb::Peer], engine: &mut impl Listener, now: Instant) {
        let gone = self.peers.extract_if(.., |store, _| catalog.iter().all(|peer| peer.store != *store));
        for (store, peer) in gone {
            if peer.connection.is_some_and(|key| self.connections.remove(key).handshake.is_none()) {
                engine.link_down(StoreId(store));
            }
        }
        for listed in catalog.iter().filter(|peer| peer.store != self.identity.store.0) {
            let peer = self.peers.entry(listed.store).or_default();
            peer.node.clone_from(&listed.node);
            peer.address.clone_from(&listed.address);
        }
        self.tick(now);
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
        self.tick(now);
    }

    pub fn explain(&self, statuses: &mut [pb::PeerStatus]) {
        for status in statuses {
            if let Some(peer) = self.peers.get(&status.store) {
                status.error.clone_from(&peer.error);
            }
        }
    }

    /// Ends late handshakes, and dials whoever is missing.
    pub fn tick(&mut self, now: Instant) {
        let late: Vec<usize> =
            self.handshakes().filter(|(_, by, _)| *by <= now).map(|(key, ..)| key).collect();
        for key in late {
            self.remove(key, &ErrorKind::TimedOut.into());
        }
        let missing = self.peers.range(self.identity.store.0..).filter(|(_, peer)| peer.connection.is_none());
        for store in missing.map(|(store, _)| *store).collect::<Vec<_>>() {
            let dialed = (self.peers[&store].address.parse::<SocketAddr>())
                .map_err(|_| io::Error::other("that is not IP:port. Correct the node's address"))
                .and_then(stream::dial)
                .and_then(|socket| self.begin(socket, Some(StoreId(store)), now));
            let peer = self.peers.get_mut(&store).expect("it was just listed");
            peer.connection = dialed.inspect_err(|error| peer.note(error)).ok();
        }
    }

    /// Each with its deadline, and whether it is a stranger's.
    fn handshakes(&self) -> impl Iterator<Item = (usize, Instant, bool)> {
        (self.connections.iter())
            .filter_map(|(key, one)| Some((key, one.handshake.as_ref()?.1, one.peer.is_none())))
    }

    /// Takes one connection, so that a flood of them leaves room for I/O.
    pub fn accept(&mut self, now: Instant) {
        let Ok((socket, _)) = self.listener.accept() else { return };
        let strangers = || self.handshakes().filter(|(.., stranger)| *stranger);
        if strangers().count() >= MAX_STRANGERS
            && let Some((oldest, ..)) = strangers().min_by_key(|(_, deadline, _)| *deadline)
        {
            self.connections.remove(oldest);
        }
        // A dialer whose connection is dropped tries again.
        let _ = self.begin(socket, None, now);
    }

    fn begin(&mut self, socket: TcpStream, peer: Option<StoreId>, now: Instant) -> io::Result<usize> {
        let mut stream = Stream::new(socket, Source::Peer(self.connections.vacant_key()), &self.poller)?;
        if peer.is_some() && self.security.required {
            let lacking =
                || io::Error::other("this node has no certificate. Check the Secret orlop-peer-tls");
            stream.start_tls(self.security.tls.as_ref().ok_or_else(lacking)?.dial()?)?;
        }
        let mut handshake = Handshake::new(&self.identity, peer.is_some(), crate::random());
        stream.queue(std::mem::take(&mut handshake.output));
        stream.send(&self.poller)?;
        Ok(self.connections.insert(Connection {
            stream,
            peer,
            handshake: Some((handshake, now + HANDSHAKE_TIME)),
        }))
    }

    pub fn ready(&mut self, key: usize, engine: &mut impl Listener) {
        // An earlier event of the same batch may have closed it.
        while let Some(connection) = self.connections.get_mut(key) {
            let result = match connection {
                Connection { stream, peer: Some(peer), handshake: None } => stream
                    .receive(|bytes| engine.receive(*peer, bytes))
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
        let Connection { stream, peer: dialed, handshake: Some((handshake, _)) } = &mut self.connections[key]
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
        let Some(store) = outcome.map_err(io::Error::other)? else { return Ok(()) };

        // A peer dials again only after it has lost the old link.
        if let Some(old) = self.peers[&store.0].connection.filter(|old| *old != key) {
            self.close(old, &ErrorKind::ConnectionReset.into(), engine);
        }
        self.connections[key].peer = Some(store);
        self.connections[key].handshake = None;
        let peer = self.peers.get_mut(&store.0).expect("only listed stores are expected");
        peer.connection = Some(key);
        peer.error.clear();
        log!("Linked to node {:?}", peer.node);
        engine.link_up(store);
        Ok(())
    }

    fn close(&mut self, key: usize, error: &io::Error, engine: &mut impl Listener) {
        if let Connection { peer: Some(peer), handshake: None, .. } = self.remove(key, error) {
            engine.link_down(peer);
        }
    }

    fn remove(&mut self, key: usize, error: &io::Error) -> Connection {
        let connection = self.connections.remove(key);
        let store = connection.peer.or_else(|| connection.handshake.as_ref()?.0.claimed());
        // A stranger's claim may explain a missing link, but never touches a live one.
        if let Some(peer) = store.and_then(|store| self.peers.get_mut(&store.0))
            && peer.connection.is_none_or(|own| own == key)
        {
            peer.connection = None;
            peer.note(error);
        }
        connection
    }

    /// Bytes for a peer without a link are dropped, as they would be if it broke a moment later.
    pub fn queue(&mut self, peer: StoreId, bytes: Vec<u8>) {
        if let Some(key) = self.peers.get(&peer.0).and_then(|peer| peer.connection)
            && self.connections[key].handshake.is_none()
        {
            self.connections[key].stream.queue(bytes);
        }
    }

    /// Sends each link's queue in one call. Returns whether a link went down.
    pub fn send(&mut self, engine: &mut impl Listener) -> bool {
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
