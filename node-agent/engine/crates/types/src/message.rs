//! What engines say to each other. A link delivers messages in order, or goes down.

use std::ops::Range;

use bytes::Bytes;

use crate::{
    BLOCK, Ballot, Cost, Head, Layer, MAX_PIECE, MAX_VOLUME_BYTES, Position, Record, Region, ShardId, Sums,
    Version, VolumeId,
};

/// A link's greeting names it, and a message is sent only to a peer that knows it. Release 0.1.0 has 0, and 1 adds
/// [`Message::Sums`] and [`Message::Samples`].
pub const PEER_PROTOCOL: u32 = 1;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Op {
    Read,
    /// Whole blocks, which the gateway has encoded.
    Put(Record),
    /// Has a part of a block, which the primary merges.
    Write(Bytes),
    /// Like a write of zeros, within one piece.
    Zero,
    /// Whole blocks of any number of stripes. Each shard zeroes its own.
    Trim,
    /// The stored payload with this hash, from any of one block's layers, for a copy whose own is damaged.
    Fetch(u64),
}

/// One shard's part of a host's I/O.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Request {
    pub id: u64,
    pub shard: ShardId,
    /// The shard's, by the gateway's map.
    pub epoch: u32,
    pub lineage: VolumeId,
    pub volume: VolumeId,
    pub attach_epoch: u64,
    pub token: u64,
    pub offset: u64,
    pub len: u64,
    pub op: Op,
}

impl Request {
    /// The blocks that it touches, whole or in part.
    pub fn blocks(&self) -> Range<u64> {
        self.offset / BLOCK as u64..(self.offset + self.len).div_ceil(BLOCK as u64)
    }

    pub fn is_whole_blocks(&self) -> bool {
        (self.offset | self.len).is_multiple_of(BLOCK as u64)
    }

    pub(crate) fn is_well_formed(&self) -> bool {
        let Some(end) =
            self.offset.checked_add(self.len).filter(|&end| self.len > 0 && end <= MAX_VOLUME_BYTES)
        else {
            return false;
        };
        let one_piece = self.offset / MAX_PIECE as u64 == (end - 1) / MAX_PIECE as u64;
        match &self.op {
            Op::Read | Op::Zero => one_piece,
            Op::Write(data) => one_piece && data.len() as u64 == self.len,
            Op::Put(record) => {
                let head = Head::unordered(self.shard, self.lineage, self.blocks());
                one_piece && self.is_whole_blocks() && record.head == head
            }
            Op::Fetch(_) => self.len == BLOCK as u64 && self.offset.is_multiple_of(self.len),
            Op::Trim => self.is_whole_blocks(),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Refusal {
    Full,
    Damaged,
    Fenced,
    Invalid,
    /// Another store may serve it, or this one later.
    Unsure,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    /// More space may be granted, so a write that lacks it waits.
    #[default]
    Open,
    /// No more will be until something is freed. Trims of part of a block may still overdraw.
    Full,
    Exhausted,
    /// Nor will the log drain, so whatever lacks a grant fails.
    Stalled,
}

/// What a copy lets a primary send. The amounts are totals since the link came up.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Grant {
    pub total: Cost,
    pub level: Level,
    /// The space is kept back. For a write that has no claim on it there is none, at this level.
    pub kept: Option<Level>,
    /// How far a volume may grow into what is kept, as a power of two. With 0, it is for reserves alone.
    pub headroom: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SyncRefusal {
    /// The copy has not stored a shard map with this epoch and primary yet.
    NoMap,
    /// The copy lacks something that is committed.
    Behind,
    /// The primary does.
    Ahead,
    /// The copy has sent records that the primary should add to its log first.
    Longer,
}

/// What a joining copy stores from one position on, within a stripe.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ResyncRequest {
    /// It has every record after this one.
    pub base: u64,
    pub from: Position,
    /// The block after the last.
    pub end: u64,
    /// Otherwise it takes only the patches that free blocks.
    pub has_room: bool,
    /// Of all the blocks.
    pub digest: u64,
    /// Each row's place in the stripe, its layer and its digest, once the primary has asked for them.
    pub blocks: Option<Vec<(u8, Layer, u64)>>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ResyncReply {
    /// The patches are the blocks as of this sequence.
    pub committed: u64,
    pub wants_blocks: bool,
    /// Some were left out for lack of room.
    pub skipped: bool,
    /// The primary has hosts to serve.
    pub busy: bool,
    /// The primary has nothing more to send before this.
    pub next: Option<Position>,
    /// A block each, under the sequence of its last write.
    pub patches: Vec<Record>,
}

/// What a primary's copy holds of some blocks of one stripe.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Digest {
    /// It is as of this sequence.
    pub committed: u64,
    /// Stands for the lineage's views. Digests are comparable only under the same.
    pub views: u64,
    /// `None` for a lineage that is deleted or not known.
    pub blocks: Option<u64>,
    /// Its store has nothing more before this.
    pub next: Option<Position>,
}

/// How far a store has come with the snapshot barriers of one shard map. Stores only compare these digests.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct BarrierPhase {
    pub map: u32,
    /// A digest of the shard maps on its drives.
    pub maps: u64,
    /// A digest of the map's live volumes and snapshots on its drives.
    pub views: u64,
    /// A digest of their raised generations on its drives.
    pub stored: u64,
    /// The last value of `stored` that it has halted for. It orders no writes under earlier generations.
    pub halted: u64,
    /// It orders writes under the generations that `halted` stands for.
    pub open: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Message {
    Request(Request),
    Reply {
        id: u64,
        result: Result<Vec<u8>, Refusal>,
    },
    /// Opens a ballot. `tail` has the ballot of each record that the primary holds after `committed`.
    Sync {
        shard: ShardId,
        ballot: Ballot,
        committed: Version,
        tail: Vec<Ballot>,
        /// Since its start, another copy has agreed with the primary's log.
        proven: bool,
    },
    SyncRefused {
        shard: ShardId,
        ballot: Ballot,
        why: SyncRefusal,
    },
    Append {
        ballot: Ballot,
        record: Record,
    },
    /// Stands for an append to the copy that sent this [`Op::Put`], and so has its blocks.
    Ordered {
        id: u64,
        version: Version,
        layer: Layer,
    },
    /// The copy has the ballot, and every record up to `seq`, on its drive.
    Ack {
        shard: ShardId,
        ballot: Ballot,
        seq: u64,
    },
    Commit {
        shard: ShardId,
        ballot: Ballot,
        seq: u64,
    },
    Grant(Grant),
    /// Asks for a lease. `at` is the sender's time, and `view` stands for its maps.
    Ping {
        at: u64,
        view: u64,
        leaving: bool,
    },
    Pong {
        at: u64,
        granted: bool,
    },
    /// Part of the sender's catalog, and whether that is on its drives yet.
    Catalog {
        stored: bool,
        bytes: Vec<u8>,
    },
    /// The sender would follow the shard's primary.
    Join {
        shard: ShardId,
        epoch: u32,
    },
    /// It is whole, and may be swapped in.
    Ready {
        shard: ShardId,
    },
    /// It follows no more. Either side may say so.
    Part {
        shard: ShardId,
    },
    ResyncRequest {
        shard: ShardId,
        ballot: Ballot,
        request: ResyncRequest,
    },
    ResyncReply {
        shard: ShardId,
        ballot: Ballot,
        reply: ResyncReply,
    },
    /// A joining copy asks where it differs. It has every record after `base`.
    Sums {
        shard: ShardId,
        ballot: Ballot,
        base: u64,
        sums: Sums,
    },
    /// The regions before `end` that may differ, in order.
    Differences {
        shard: ShardId,
        ballot: Ballot,
        regions: Vec<Region>,
        end: Region,
        /// The primary has hosts to serve.
        busy: bool,
    },
    /// Some hashes of the stripe whose patches come next, by which the joining copy finds the blocks that it has already.
    Samples(Vec<u64>),
    /// A copy that scrubs asks for a digest.
    Check {
        shard: ShardId,
        from: Position,
        end: u64,
    },
    Digest {
        shard: ShardId,
        from: Position,
        end: u64,
        digest: Digest,
    },
    BarrierPhase(BarrierPhase),
    /// The copy has dropped records after this one, and nothing has taken their place.
    Dropped {
        shard: ShardId,
        after: u64,
    },
}
