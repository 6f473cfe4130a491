//! What engines say to each other. A link delivers messages in order, or goes down.

use std::ops::Range;

use bytes::{Buf, BufMut, Bytes};

use crate::{
    BLOCK, Ballot, Cost, MAX_PIECE, MAX_VOLUME_BYTES, Malformed, Record, ShardId, Version, VolumeId,
    take_sized,
};

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Op {
    Read,
    Write(Bytes),
    /// Like a write of zeros, within one piece.
    Zero,
    /// Whole blocks of any number of stripes. Each shard zeroes its own.
    Trim,
}

/// One shard's part of a host's I/O.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Request {
    pub id: u64,
    pub shard: ShardId,
    pub volume: VolumeId,
    pub attach_epoch: u64,
    pub offset: u64,
    pub len: u64,
    pub op: Op,
}

impl Request {
    /// The blocks that it touches, whole or in part.
    pub fn blocks(&self) -> Range<u64> {
        self.offset / BLOCK as u64..(self.offset + self.len).div_ceil(BLOCK as u64)
    }

    fn is_well_formed(&self) -> bool {
        let Some(end) =
            self.offset.checked_add(self.len).filter(|&end| self.len > 0 && end <= MAX_VOLUME_BYTES)
        else {
            return false;
        };
        let one_piece = self.offset / MAX_PIECE as u64 == (end - 1) / MAX_PIECE as u64;
        match &self.op {
            Op::Read | Op::Zero => one_piece,
            Op::Write(data) => one_piece && data.len() as u64 == self.len,
            Op::Trim => (self.offset | self.len).is_multiple_of(BLOCK as u64),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Refusal {
    Full = 1,
    Damaged = 2,
    Fenced = 3,
    Invalid = 4,
    /// The store does not know the attachment yet, or cannot tell whether what it has is the latest.
    Unsure = 5,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    /// More space may be granted, so a write that lacks it waits.
    #[default]
    Open = 0,
    /// No more will be until something is freed. Trims of part of a block may still overdraw.
    Full = 1,
    Exhausted = 2,
}

/// What a copy lets a primary send. The amounts are totals since the link came up.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Grant {
    pub total: Cost,
    pub level: Level,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SyncRefusal {
    /// The copy has not stored a shard map with this epoch and primary yet.
    NoMap = 1,
    /// One of the two lacks something that it had acknowledged.
    Diverged = 2,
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
}

fn put_sized(out: &mut Vec<u8>, bytes: &[u8]) {
    out.put_u32_le(bytes.len() as u32);
    out.extend_from_slice(bytes);
}

fn put_start(out: &mut Vec<u8>, kind: u8, shard: ShardId, ballot: Ballot) {
    out.put_u8(kind);
    out.put_u32_le(shard.0);
    ballot.put(out);
}

impl Message {
    pub fn put(&self, out: &mut Vec<u8>) {
        match self {
            Message::Request(request) => put_request(request, out),
            Message::Reply { id, result } => {
                out.put_u8(2);
                out.put_u64_le(*id);
                out.put_u8(result.as_ref().map_or_else(|refusal| *refusal as u8, |_| 0));
                if let Ok(data) = result {
                    put_sized(out, data);
                }
            }
            Message::Append { ballot, record } => {
                out.put_u8(3);
                ballot.put(out);
                put_sized(out, record.bytes());
            }
            Message::Grant(grant) => {
                out.put_u8(4);
                out.put_u64_le(grant.total.flow);
                out.put_u64_le(grant.total.space);
                out.put_u8(grant.level as u8);
            }
            Message::Sync { shard, ballot, committed, tail } => {
                put_start(out, 5, *shard, *ballot);
                committed.put(out);
                out.put_u16_le(tail.len() as u16);
                tail.iter().for_each(|ballot| ballot.put(out));
            }
            Message::SyncRefused { shard, ballot, why } => {
                put_start(out, 6, *shard, *ballot);
                out.put_u8(*why as u8);
            }
            Message::Ack { shard, ballot, seq } => {
                put_start(out, 7, *shard, *ballot);
                out.put_u64_le(*seq);
            }
            Message::Commit { shard, ballot, seq } => {
                put_start(out, 8, *shard, *ballot);
                out.put_u64_le(*seq);
            }
        }
    }

    pub fn take(input: &mut &[u8]) -> Result<Message, Malformed> {
        Ok(match input.try_get_u8()? {
            1 => Message::Request(take_request(input)?),
            2 => Message::Reply { id: input.try_get_u64_le()?, result: take_result(input)? },
            3 => Message::Append { ballot: Ballot::take(input)?, record: Record::parse(take_sized(input)?)? },
            4 => Message::Grant(Grant {
                total: Cost { flow: input.try_get_u64_le()?, space: input.try_get_u64_le()? },
                level: pick(&[Level::Open, Level::Full, Level::Exhausted], input.try_get_u8()?)?,
            }),
            kind @ 5..=8 => take_about_shard(kind, input)?,
            _ => return Err(Malformed("message kind")),
        })
    }
}

fn pick<T: Copy>(choices: &[T], index: u8) -> Result<T, Malformed> {
    choices.get(usize::from(index)).copied().ok_or(Malformed("choice"))
}

fn take_about_shard(kind: u8, input: &mut &[u8]) -> Result<Message, Malformed> {
    let (shard, ballot) = (ShardId(input.try_get_u32_le()?), Ballot::take(input)?);
    Ok(match kind {
        5 => {
            let committed = Version::take(input)?;
            let tail = (0..input.try_get_u16_le()?).map(|_| Ballot::take(input)).collect::<Result<_, _>>()?;
            Message::Sync { shard, ballot, committed, tail }
        }
        6 => {
            let why =
                pick(&[SyncRefusal::NoMap, SyncRefusal::Diverged], input.try_get_u8()?.wrapping_sub(1))?;
            Message::SyncRefused { shard, ballot, why }
        }
        7 => Message::Ack { shard, ballot, seq: input.try_get_u64_le()? },
        _ => Message::Commit { shard, ballot, seq: input.try_get_u64_le()? },
    })
}

fn take_result(input: &mut &[u8]) -> Result<Result<Vec<u8>, Refusal>, Malformed> {
    use Refusal::{Damaged, Fenced, Full, Invalid, Unsure};
    Ok(match input.try_get_u8()? {
        0 => Ok(take_sized(input)?.to_vec()),
        code => Err(pick(&[Full, Damaged, Fenced, Invalid, Unsure], code - 1)?),
    })
}

fn put_request(request: &Request, out: &mut Vec<u8>) {
    out.put_u8(1);
    out.put_u32_le(request.shard.0);
    for word in [request.id, request.volume.0, request.attach_epoch, request.offset, request.len] {
        out.put_u64_le(word);
    }
    match &request.op {
        Op::Read => out.put_u8(1),
        Op::Write(data) => {
            out.put_u8(2);
            put_sized(out, data);
        }
        Op::Zero => out.put_u8(3),
        Op::Trim => out.put_u8(4),
    }
}

fn take_request(input: &mut &[u8]) -> Result<Request, Malformed> {
    let request = Request {
        shard: ShardId(input.try_get_u32_le()?),
        id: input.try_get_u64_le()?,
        volume: VolumeId(input.try_get_u64_le()?),
        attach_epoch: input.try_get_u64_le()?,
        offset: input.try_get_u64_le()?,
        len: input.try_get_u64_le()?,
        op: match input.try_get_u8()? {
            1 => Op::Read,
            2 => Op::Write(Bytes::copy_from_slice(take_sized(input)?)),
            3 => Op::Zero,
            4 => Op::Trim,
            _ => return Err(Malformed("request kind")),
        },
    };
    if request.is_well_formed() { Ok(request) } else { Err(Malformed("request range")) }
}
