//! Fixtures for the unit tests.

use std::collections::BTreeMap;
use std::time::Duration;

use orlop_types::{
    Ballot, Codec, DriveAddress, Head, Layer, Message, Miss, Record, RecordBuilder, Refusal, Request,
    ShardId, StoreId, Version, VolumeId,
};
use orlop_wal::{Cursor, Layout, Log, LogPosition, Ring};

use crate::copy::{Pending, ShardCopy};
use crate::credit::Supply;
use crate::environment::{Environment, Logged, Origin};

pub const A: StoreId = StoreId(1);
pub const B: StoreId = StoreId(2);
pub const C: StoreId = StoreId(3);
pub const MAP: u16 = 3;
pub const SHARD: ShardId = ShardId((MAP as u32) << 16);

pub const PLENTY: Supply = Supply {
    flow: 1 << 30,
    space: 1 << 30,
    kept: 0,
    headroom: 0,
    for_overwrites: 0,
    room: 1 << 30,
    will_free: false,
    share: 1 << 20,
    most: 1 << 14,
    settled: true,
    exhausted: false,
    stalled: false,
};

pub fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub fn ballot(term: u32) -> Ballot {
    Ballot { epoch: 1, term }
}

/// An empty record, at a hundred times its sequence in the log.
pub fn pending(term: u32, seq: u64) -> Pending {
    let version = Version { ballot: ballot(term), seq };
    let head = Head { version, ..Head::unordered(SHARD, VolumeId::FIRST, 0..0) };
    let record = RecordBuilder::default().build(head, Codec::Zero, &[]);
    let at = LogPosition { position: 100 * seq, ..LogPosition::default() };
    Pending { logged: Logged { record, at }, origin: None, payer: None }
}

/// A copy with one record of each of these terms, of which the first `committed` are committed.
pub fn copy_of(committed: u64, terms: &[u32]) -> ShardCopy {
    let mut copy = ShardCopy::default();
    terms.iter().zip(1..).for_each(|(&term, seq)| copy.push(pending(term, seq)));
    while copy.commit_next(committed).is_some() {}
    copy
}

/// Admits every write, and keeps what replication gives it. Its store holds only zeros.
pub struct TestEnvironment {
    pub log: Log,
    pub sent: Vec<(StoreId, Message)>,
    /// By the request's id.
    pub replies: BTreeMap<u64, Result<Vec<u8>, Refusal>>,
    pub applied: Vec<Record>,
}

impl Default for TestEnvironment {
    fn default() -> Self {
        let ring = Ring { extents: vec![DriveAddress::new(0, 0)], extent_bytes: 1 << 30 };
        let log = Log::new(Layout::new(ring, None, 1 << 16, 0), 0, Cursor::default(), 1);
        TestEnvironment { log, sent: Vec::new(), replies: BTreeMap::new(), applied: Vec::new() }
    }
}

impl Environment for TestEnvironment {
    fn log(&mut self) -> &mut Log {
        &mut self.log
    }

    fn send(&mut self, to: StoreId, message: Message) {
        self.sent.push((to, message));
    }

    fn send_lazily(&mut self, to: StoreId, message: Message) {
        self.send(to, message);
    }

    fn send_ordered(&mut self, to: Origin, record: &Record) {
        self.send(to.gateway, Message::Append { ballot: record.head.version.ballot, record: record.clone() });
    }

    fn reply(&mut self, to: Origin, result: Result<Vec<u8>, Refusal>) {
        assert!(self.replies.insert(to.id, result).is_none(), "a request has one reply");
    }

    fn apply(&mut self, logged: Logged) {
        self.applied.push(logged.record);
    }

    fn admit(&self, _: &Request) -> Result<(Codec, Layer), Refusal> {
        Ok((Codec::Raw, Layer::BASE))
    }

    fn has_reserve(&self, _: VolumeId) -> bool {
        false
    }

    fn freed_by(&mut self, _: ShardId, _: VolumeId, _: Layer, _: u64) -> Result<u64, Miss> {
        Ok(0)
    }

    fn sees(&self, _: VolumeId, _: Layer) -> bool {
        true
    }

    fn drain(&mut self, _: ShardId) -> bool {
        true
    }

    fn rebase(&mut self, _: ShardId, _: Version) {}

    fn read_committed(&mut self, _: ShardId, _: VolumeId, _: u64, _: &mut [u8]) -> Result<(), Miss> {
        Ok(())
    }
}
