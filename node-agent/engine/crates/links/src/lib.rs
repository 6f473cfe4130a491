//! The messages that wait for each peer, and the frames in which they travel.
//!
//! A frame is a length, a checksum and some messages. One send carries all that was waiting for a peer.
//! A link delivers its messages in order, or goes down.
#![forbid(unsafe_code)]

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, VecDeque};

use orlop_types::{HashMap, Malformed, Message, Op, Record, Request, StoreId, checksum};

pub const MAX_FRAME: usize = 1 << 20;
const HEADER_BYTES: usize = 12;
/// A frame this long takes no more messages, which leaves room for the largest.
const FULL_FRAME: usize = MAX_FRAME / 4;

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum PeerError {
    #[error("the peer sent a {0}")]
    Malformed(#[from] Malformed),
    #[error("the link is not up")]
    NotServing,
}

/// The messages of the frame that `input` starts with, or `None` if it has not all come yet.
pub fn take_frame<'a>(input: &mut &'a [u8]) -> Result<Option<&'a [u8]>, Malformed> {
    let Some((header, mut rest)) = input.split_first_chunk::<HEADER_BYTES>() else { return Ok(None) };
    let len = u32::from_le_bytes([header[0], header[1], header[2], header[3]]) as usize;
    if len > MAX_FRAME - HEADER_BYTES {
        return Err(Malformed("frame length"));
    }
    let Some(body) = rest.split_off(..len) else { return Ok(None) };
    if checksum(0, body).to_le_bytes() != header[4..] {
        return Err(Malformed("frame checksum"));
    }
    *input = rest;
    Ok(Some(body))
}

#[derive(Default)]
struct Outbox {
    session: u64,
    /// The peer's, or 0 until it says.
    protocol: u32,
    bytes: Vec<u8>,
    /// Where the frame that takes messages starts.
    open: Option<usize>,
    urgent: bool,
    /// Sizes the next buffer.
    last_len: usize,
    /// The puts that the peer may yet order, each with how many of its sends are unanswered.
    puts: HashMap<u64, (Record, u32)>,
}

impl Outbox {
    fn put(&mut self, message: &Message) {
        let start = *self.open.get_or_insert_with(|| {
            self.bytes.reserve(self.last_len.clamp(1024, FULL_FRAME));
            self.bytes.extend([0; HEADER_BYTES]);
            self.bytes.len() - HEADER_BYTES
        });
        message.put(&mut self.bytes);
        if self.bytes.len() - start >= FULL_FRAME {
            self.close();
        }
    }

    fn close(&mut self) {
        let Some(start) = self.open.take() else { return };
        let (header, body) = self.bytes[start..].split_at_mut(HEADER_BYTES);
        header[..4].copy_from_slice(&(body.len() as u32).to_le_bytes());
        header[4..].copy_from_slice(&checksum(0, body).to_le_bytes());
    }
}

pub struct Links {
    me: StoreId,
    /// Messages to this node itself, which are never encoded.
    own: VecDeque<Message>,
    up: BTreeMap<StoreId, Outbox>,
    sessions: u64,
}

impl Links {
    pub fn new(me: StoreId) -> Self {
        Links { me, own: VecDeque::new(), up: BTreeMap::new(), sessions: 0 }
    }

    pub fn me(&self) -> StoreId {
        self.me
    }

    /// The next message that this node has sent to itself.
    pub fn pop_own(&mut self) -> Option<Message> {
        self.own.pop_front()
    }

    pub fn has_own(&self) -> bool {
        !self.own.is_empty()
    }

    pub fn up(&mut self, peer: StoreId) {
        self.sessions += 1;
        self.up.insert(peer, Outbox { session: self.sessions, ..Outbox::default() });
    }

    pub fn down(&mut self, peer: StoreId) {
        self.up.remove(&peer);
    }

    pub fn peers(&self) -> Vec<StoreId> {
        self.up.keys().copied().collect()
    }

    /// Differs each time that the link comes up, and is `None` while it is down.
    pub fn session(&self, store: StoreId) -> Option<u64> {
        if store == self.me { Some(0) } else { self.up.get(&store).map(|outbox| outbox.session) }
    }

    pub fn set_protocol(&mut self, peer: StoreId, protocol: u32) {
        self.up.entry(peer).and_modify(|outbox| outbox.protocol = protocol);
    }

    /// The peer's [`orlop_types::PEER_PROTOCOL`].
    pub fn protocol(&self, peer: StoreId) -> u32 {
        self.up.get(&peer).map_or(0, |outbox| outbox.protocol)
    }

    /// A message to a peer whose link is down is dropped.
    pub fn send(&mut self, to: StoreId, message: Message) {
        self.enqueue(to, message, true);
    }

    /// The message keeps its place in the link's order, but waits for one that is worth a send.
    pub fn send_lazily(&mut self, to: StoreId, message: Message) {
        self.enqueue(to, message, false);
    }

    fn enqueue(&mut self, to: StoreId, message: Message, urgent: bool) {
        if to == self.me {
            self.own.push_back(message);
        } else if let Some(outbox) = self.up.get_mut(&to) {
            outbox.put(&message);
            outbox.urgent |= urgent;
            if let Message::Request(Request { id, op: Op::Put(record), .. }) = message {
                outbox.puts.entry(id).or_insert((record, 0)).1 += 1;
            }
        }
    }

    /// The record of a put that the peer has not answered. The link keeps it, because the frontend may have
    /// given the write up or sent it elsewhere.
    pub fn put(&self, peer: StoreId, id: u64) -> Option<&Record> {
        self.up.get(&peer)?.puts.get(&id).map(|(record, _)| record)
    }

    pub fn note_reply(&mut self, peer: StoreId, id: u64) {
        if let Some(Entry::Occupied(mut put)) = self.up.get_mut(&peer).map(|outbox| outbox.puts.entry(id)) {
            put.get_mut().1 -= 1;
            if put.get().1 == 0 {
                put.remove();
            }
        }
    }

    pub fn unanswered_puts(&self) -> usize {
        self.up.values().map(|outbox| outbox.puts.len()).sum()
    }

    /// Whether a peer waits for some message here.
    pub fn has_urgent(&self) -> bool {
        self.up.values().any(|outbox| outbox.urgent)
    }

    /// One send for each peer that has something urgent, or with `all`, anything.
    pub fn flush(&mut self, all: bool, mut send: impl FnMut(StoreId, Vec<u8>)) {
        for (&peer, outbox) in &mut self.up {
            if std::mem::take(&mut outbox.urgent) || (all && !outbox.bytes.is_empty()) {
                outbox.close();
                outbox.last_len = outbox.bytes.len();
                send(peer, std::mem::take(&mut outbox.bytes));
            }
        }
    }
}
