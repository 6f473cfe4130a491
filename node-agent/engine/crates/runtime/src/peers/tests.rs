use std::io::{Read, Write};

use super::*;

const KEY: &[u8] = b"the cluster's key";

/// Takes frames of the largest size, and checks the rules for link events.
#[derive(Default)]
struct Recorder {
    up: bool,
    links: usize,
    received: Vec<u8>,
}

impl Listener for Recorder {
    fn link_up(&mut self, _: StoreId) {
        assert!(!std::mem::replace(&mut self.up, true), "two links at once");
        self.links += 1;
    }

    fn link_down(&mut self, _: StoreId) {
        assert!(std::mem::take(&mut self.up), "no link to take down");
    }

    fn receive(&mut self, _: StoreId, bytes: &[u8]) -> io::Result<usize> {
        assert!(self.up);
        let whole = bytes.len() - bytes.len() % orlop_node::MAX_FRAME;
        self.received.extend_from_slice(&bytes[..whole]);
        Ok(whole)
    }
}

struct Node {
    peers: Peers,
    engine: Recorder,
    listed: pb::Peer,
}

fn listen(peers: &mut Peers) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    peers.listen(listener).unwrap();
    address
}

impl Node {
    fn new(store: u64, key: &[u8]) -> Node {
        let identity = Identity::new("cluster", key, StoreId(store));
        let mut peers = Peers::new(identity, Security::default(), Rc::new(Poller::new().unwrap()));
        let listed =
            pb::Peer { store, node: format!("n{store}"), address: listen(&mut peers), ..Default::default() };
        Node { peers, engine: Recorder::default(), listed }
    }

    fn learn(&mut self, other: &Node) {
        self.peers.follow(&[self.listed.clone(), other.listed.clone()], &mut self.engine, Instant::now());
    }

    fn turn(&mut self) {
        for source in self.peers.poller.ready() {
            match source {
                Source::Peer(key) => self.peers.ready(key, &mut self.engine),
                _ => self.peers.accept(Instant::now()),
            }
        }
        self.peers.send(&mut self.engine);
    }

    fn error(&self, store: u64) -> String {
        let mut status = pb::PeerStatus::default();
        self.peers.peers[&store].explain(&mut status, Instant::now() + Duration::from_secs(60));
        status.error + &status.lane_error
    }
}

fn until(low: &mut Node, high: &mut Node, done: impl Fn(&Node, &Node) -> bool) {
    let deadline = Instant::now() + Duration::from_secs(30);
    while !done(low, high) {
        assert!(Instant::now() < deadline, "it never happened");
        low.turn();
        high.turn();
    }
}

fn linked() -> (Node, Node) {
    let (mut low, mut high) = (Node::new(1, KEY), Node::new(2, KEY));
    high.learn(&low);
    low.learn(&high);
    until(&mut low, &mut high, |low, high| low.engine.up && high.engine.up);
    (low, high)
}

#[test]
fn more_than_the_sockets_hold_arrives_in_order() {
    let (mut low, mut high) = linked();
    let bytes: Vec<u8> = (0..16 * orlop_node::MAX_FRAME).map(|at| (at % 251) as u8).collect();
    bytes.chunks(7001).for_each(|chunk| low.peers.queue(StoreId(2), chunk.to_vec()));
    until(&mut low, &mut high, |_, high| high.engine.received.len() == bytes.len());
    assert!(high.engine.received == bytes);
    assert_eq!(low.peers.poller.ready().count(), 0, "an idle link must let the reactor sleep");
}

#[test]
fn a_new_link_replaces_the_old_one_and_its_bytes() {
    let (mut low, mut high) = linked();
    low.peers.queue(StoreId(2), vec![1; 100]);
    low.turn();
    high.turn();

    let mut reborn = Node::new(1, KEY);
    reborn.learn(&high);
    until(&mut reborn, &mut high, |reborn, high| reborn.engine.up && high.engine.links == 2);
    reborn.peers.queue(StoreId(2), vec![2; orlop_node::MAX_FRAME]);
    until(&mut reborn, &mut high, |_, high| !high.engine.received.is_empty());
    assert!(high.engine.received.iter().all(|byte| *byte == 2));
}

#[test]
fn a_wrong_key_is_explained_and_leaves_a_live_link_alone() {
    let (low, mut high) = linked();
    let mut other = Node::new(1, b"some other key");
    other.learn(&high);
    until(&mut other, &mut high, |other, _| other.error(2).contains("cluster key"));
    assert!(high.engine.up && high.engine.links == 1 && high.error(1).is_empty());

    drop(low);
    until(&mut other, &mut high, |_, high| !high.engine.up);
    other.peers.tick(&mut other.engine, Instant::now());
    until(&mut other, &mut high, |_, high| high.error(1).contains("another cluster key"));
    assert_eq!(other.engine.links, 0);
}

#[test]
fn only_stores_in_the_catalog_are_linked() {
    let (mut low, mut high) = linked();
    high.peers.follow(&[], &mut high.engine, Instant::now());
    until(&mut low, &mut high, |low, high| !low.engine.up && !high.engine.up);
    low.peers.tick(&mut low.engine, Instant::now());
    until(&mut low, &mut high, |low, _| low.peers.connections.is_empty());
    assert_eq!((low.engine.links, high.engine.links), (1, 1));
}

#[test]
fn strangers_are_bounded_in_number_and_time() {
    let (mut low, mut high) = linked();
    let address = high.listed.address.clone();
    let mut connect = || {
        let socket = TcpStream::connect(&address).unwrap();
        until(&mut low, &mut high, |_, high| high.peers.poller.ready().count() == 0);
        socket
    };
    let mut sockets: Vec<TcpStream> = (0..2 * MAX_STRANGERS).map(|_| connect()).collect();
    until(&mut low, &mut high, |_, high| high.peers.connections.len() == MAX_STRANGERS + 1);
    assert_eq!(sockets[0].read(&mut [0]).unwrap(), 0);

    sockets.last_mut().unwrap().write_all(b"GET / HTTP/1.1\r\n").unwrap();
    until(&mut low, &mut high, |_, high| high.peers.connections.len() == MAX_STRANGERS);
    high.peers.tick(&mut high.engine, Instant::now() + HANDSHAKE_TIME);
    assert!(high.peers.connections.len() == 1 && high.engine.up);
}

#[test]
fn a_link_on_two_networks_outlasts_either_lane() {
    let (mut low, mut high) = linked();
    high.listed.second_address = listen(&mut high.peers);
    low.learn(&high);
    let has_both = |node: &Node| {
        node.engine.up
            && node.peers.connections.iter().filter(|(_, one)| one.handshake.is_none()).count() == 2
    };
    let bytes: Vec<u8> = (0..16 * orlop_node::MAX_FRAME).map(|at| (at % 251) as u8).collect();
    for lane in 0..LANES {
        until(&mut low, &mut high, |low, high| has_both(low) && has_both(high));
        assert_eq!(low.error(2), "");
        low.peers.queue(StoreId(2), bytes.clone());
        low.turn();
        let key = high.peers.peers[&1].connections[lane].unwrap();
        high.peers.close(key, &ErrorKind::TimedOut.into(), &mut high.engine);
        until(&mut low, &mut high, |_, high| high.engine.received.len() == bytes.len());
        assert!(std::mem::take(&mut high.engine.received) == bytes);
        assert!(low.error(2).contains(&low.peers.peers[&2].addresses[lane]));
        low.peers.tick(&mut low.engine, Instant::now());
        assert_eq!(low.peers.connections.len(), 1, "a lane that fails at once rests");
        low.peers.tick(&mut low.engine, Instant::now() + peer::LANE_REST);
    }
    assert_eq!((low.engine.links, high.engine.links), (2, 2), "only the change of addresses made a new link");
}
