//! The bytes of peer messages: a kind, and then its fields in order.

use bytes::{Buf, BufMut, Bytes};
use zerocopy::IntoBytes;

use crate::{
    Ballot, BarrierPhase, Cost, Digest, Grant, Layer, Level, Malformed, Message, Op, Position, Record,
    Refusal, Region, Request, ResyncReply, ResyncRequest, ShardId, Sums, SyncRefusal, Version, VolumeId,
    take_fixed, take_sized,
};

trait Wire: Sized {
    fn put(&self, out: &mut Vec<u8>);
    fn take(input: &mut &[u8]) -> Result<Self, Malformed>;
}

/// For types that are sent as they lie in memory.
macro_rules! fixed {
    ($($name:ty),*) => {$(
        impl Wire for $name {
            fn put(&self, out: &mut Vec<u8>) {
                out.extend_from_slice(self.as_bytes());
            }

            fn take(input: &mut &[u8]) -> Result<Self, Malformed> {
                take_fixed(input)
            }
        }
    )*};
}
fixed!(u8, u32, u64, ShardId, VolumeId, Ballot, Version, Cost);

macro_rules! structs {
    ($($name:ident { $($field:tt),* })*) => {$(
        impl Wire for $name {
            fn put(&self, out: &mut Vec<u8>) {
                $(Wire::put(&self.$field, out);)*
            }

            fn take(input: &mut &[u8]) -> Result<Self, Malformed> {
                Ok($name { $($field: Wire::take(input)?),* })
            }
        }
    )*};
}
structs! {
    Request { id, shard, epoch, lineage, volume, attach_epoch, token, offset, len, op }
    Position { lineage, block, layer }
    BarrierPhase { map, maps, views, stored, halted, open }
    ResyncRequest { base, from, end, has_room, digest, blocks }
    ResyncReply { committed, wants_blocks, skipped, busy, next, patches }
    Region { lineage, number }
    Sums { from, end, sums }
    Digest { committed, views, blocks, next }
}

macro_rules! choices {
    ($name:ident { $($kind:literal => $variant:ident { $($field:tt: $value:ident),* },)* }) => {
        impl Wire for $name {
            fn put(&self, out: &mut Vec<u8>) {
                match self {$(
                    $name::$variant { $($field: $value),* } => {
                        out.put_u8($kind);
                        $(Wire::put($value, out);)*
                    }
                )*}
            }

            fn take(input: &mut &[u8]) -> Result<Self, Malformed> {
                match input.try_get_u8()? {
                    $($kind => Ok($name::$variant { $($field: Wire::take(input)?),* }),)*
                    _ => Err(Malformed(stringify!($name))),
                }
            }
        }
    };
}
choices!(Level { 0 => Open {}, 1 => Full {}, 2 => Exhausted {}, 3 => Stalled {}, });
choices!(Refusal { 1 => Full {}, 2 => Damaged {}, 3 => Fenced {}, 4 => Invalid {}, 5 => Unsure {}, });
choices!(SyncRefusal { 1 => NoMap {}, 2 => Behind {}, 3 => Ahead {}, 4 => Longer {}, });
choices!(Op {
    1 => Read {},
    2 => Write { 0: data },
    3 => Zero {},
    4 => Trim {},
    5 => Fetch { 0: hash },
    6 => Put { 0: record },
});
choices!(Message {
    1 => Request { 0: a },
    2 => Reply { id: a, result: b },
    3 => Append { ballot: a, record: b },
    4 => Grant { 0: a },
    5 => Sync { shard: a, ballot: b, committed: c, tail: d, proven: e },
    6 => SyncRefused { shard: a, ballot: b, why: c },
    7 => Ack { shard: a, ballot: b, seq: c },
    8 => Commit { shard: a, ballot: b, seq: c },
    9 => Ping { at: a, view: b, leaving: c },
    10 => Pong { at: a, granted: b },
    11 => Catalog { stored: a, bytes: b },
    12 => Join { shard: a, epoch: b },
    13 => Ready { shard: a },
    14 => Part { shard: a },
    15 => ResyncRequest { shard: a, ballot: b, request: c },
    16 => ResyncReply { shard: a, ballot: b, reply: c },
    17 => Check { shard: a, from: b, end: c },
    18 => Digest { shard: a, from: b, end: c, digest: d },
    19 => BarrierPhase { 0: a },
    20 => Dropped { shard: a, after: b },
    21 => Ordered { id: a, version: b, layer: c },
    22 => Sums { shard: a, ballot: b, base: c, sums: d },
    23 => Differences { shard: a, ballot: b, regions: c, end: d, busy: e },
    24 => Samples { 0: a },
});

impl Message {
    pub fn put(&self, out: &mut Vec<u8>) {
        Wire::put(self, out);
    }

    pub fn take(input: &mut &[u8]) -> Result<Message, Malformed> {
        match Wire::take(input)? {
            Message::Request(request) if !request.is_well_formed() => Err(Malformed("request range")),
            message => Ok(message),
        }
    }
}

impl Wire for bool {
    fn put(&self, out: &mut Vec<u8>) {
        out.put_u8((*self).into());
    }

    fn take(input: &mut &[u8]) -> Result<Self, Malformed> {
        Ok(input.try_get_u8()? != 0)
    }
}

/// One byte says whether space is kept back, and how many bits the headroom has.
impl Wire for Grant {
    fn put(&self, out: &mut Vec<u8>) {
        let bits = (u64::BITS - self.headroom.leading_zeros()) as u8;
        (self.total, self.level, self.kept.map_or(0, |_| 1 + bits)).put(out);
        self.kept.iter().for_each(|level| level.put(out));
    }

    fn take(input: &mut &[u8]) -> Result<Self, Malformed> {
        let (total, level, tag): (Cost, Level, u8) = Wire::take(input)?;
        let kept = (tag > 0).then(|| Level::take(input)).transpose()?;
        match tag {
            0 | 1 => Ok(Grant { total, level, kept, headroom: 0 }),
            2..=64 => Ok(Grant { total, level, kept, headroom: 1 << (tag - 2) }),
            _ => Err(Malformed("headroom")),
        }
    }
}

/// The base layer, which most rows have, takes one byte.
impl Wire for Layer {
    fn put(&self, out: &mut Vec<u8>) {
        (*self != Layer::BASE).put(out);
        if *self != Layer::BASE {
            self.generation.put(out);
            self.branch.put(out);
        }
    }

    fn take(input: &mut &[u8]) -> Result<Self, Malformed> {
        if !bool::take(input)? {
            return Ok(Layer::BASE);
        }
        let layer = Layer { generation: Wire::take(input)?, branch: Wire::take(input)? };
        if layer.generation <= Layer::LAST_GENERATION { Ok(layer) } else { Err(Malformed("generation")) }
    }
}

impl<A: Wire, B: Wire> Wire for (A, B) {
    fn put(&self, out: &mut Vec<u8>) {
        self.0.put(out);
        self.1.put(out);
    }

    fn take(input: &mut &[u8]) -> Result<Self, Malformed> {
        Ok((A::take(input)?, B::take(input)?))
    }
}

impl<A: Wire, B: Wire, C: Wire> Wire for (A, B, C) {
    fn put(&self, out: &mut Vec<u8>) {
        self.0.put(out);
        self.1.put(out);
        self.2.put(out);
    }

    fn take(input: &mut &[u8]) -> Result<Self, Malformed> {
        Ok((A::take(input)?, B::take(input)?, C::take(input)?))
    }
}

impl<T: Wire> Wire for Option<T> {
    fn put(&self, out: &mut Vec<u8>) {
        self.is_some().put(out);
        self.iter().for_each(|value| value.put(out));
    }

    fn take(input: &mut &[u8]) -> Result<Self, Malformed> {
        bool::take(input)?.then(|| T::take(input)).transpose()
    }
}

impl<T: Wire, E: Wire> Wire for Result<T, E> {
    fn put(&self, out: &mut Vec<u8>) {
        self.is_err().put(out);
        match self {
            Ok(value) => value.put(out),
            Err(error) => error.put(out),
        }
    }

    fn take(input: &mut &[u8]) -> Result<Self, Malformed> {
        Ok(if bool::take(input)? { Err(E::take(input)?) } else { Ok(T::take(input)?) })
    }
}

/// What is listed one by one. Bytes are copied at once.
trait Item: Wire {}
impl Item for u64 {}
impl Item for Ballot {}
impl Item for Record {}
impl Item for Region {}
impl Item for (Region, u64) {}
impl Item for (u8, Layer, u64) {}

impl<T: Item> Wire for Vec<T> {
    fn put(&self, out: &mut Vec<u8>) {
        out.put_u16_le(self.len() as u16);
        self.iter().for_each(|item| Wire::put(item, out));
    }

    fn take(input: &mut &[u8]) -> Result<Self, Malformed> {
        (0..input.try_get_u16_le()?).map(|_| Wire::take(input)).collect()
    }
}

macro_rules! sized {
    ($($name:ty: $bytes:expr, $parse:expr;)*) => {$(
        impl Wire for $name {
            fn put(&self, out: &mut Vec<u8>) {
                let bytes: &[u8] = $bytes(self);
                out.put_u32_le(bytes.len() as u32);
                out.extend_from_slice(bytes);
            }

            fn take(input: &mut &[u8]) -> Result<Self, Malformed> {
                take_sized(input).and_then($parse)
            }
        }
    )*};
}
sized! {
    Vec<u8>: Vec::as_slice, |bytes| Ok(bytes.to_vec());
    Bytes: Bytes::as_ref, |bytes| Ok(Bytes::copy_from_slice(bytes));
}

impl Wire for Record {
    fn put(&self, out: &mut Vec<u8>) {
        self.put_sized(out);
    }

    fn take(input: &mut &[u8]) -> Result<Self, Malformed> {
        take_sized(input).and_then(Record::parse)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_headroom_reads_as_kept_space_to_one_who_knows_of_none() {
        for (kept, headroom) in
            [(None, 0), (Some(Level::Open), 0), (Some(Level::Full), 1), (Some(Level::Open), 1 << 40)]
        {
            let (grant, mut bytes) = (Grant { kept, headroom, ..Grant::default() }, Vec::new());
            grant.put(&mut bytes);
            assert_eq!(Grant::take(&mut &bytes[..]).ok(), Some(grant));
            assert_eq!(Wire::take(&mut &bytes[..]).ok(), Some((grant.total, grant.level, kept)));
        }
    }
}
