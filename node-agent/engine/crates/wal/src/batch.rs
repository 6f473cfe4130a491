//! How a batch is laid out on the drive: a header, entries, and padding up to a whole page.

use bytes::BufMut;
use orlop_types::{
    Ballot, IoBuf, Malformed, PAGE, Record, ShardId, checksum, is_intact, take_fixed, take_sized,
};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::position::Cursor;

pub(crate) const HEADER_BYTES: usize = size_of::<HeaderBytes>();
/// A record's bytes follow its entry's kind and length.
pub(crate) const RECORD_OFFSET: usize = 5;
/// The kind of a batch's last entry, when the next batch is in the next ring.
pub(crate) const MOVE: u8 = 5;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Entry {
    Record(Record),
    /// The shard's records up to `seq` are on every copy.
    Commit {
        shard: ShardId,
        seq: u64,
    },
    /// The shard refuses lower ballots from here on, and drops its records after `keep`.
    Promise {
        shard: ShardId,
        ballot: Ballot,
        keep: u64,
    },
    /// The shard's copy is incomplete from here on, because resync is filling it or it is being freed.
    Restart {
        shard: ShardId,
    },
}

impl Entry {
    pub fn shard(&self) -> ShardId {
        match self {
            Entry::Record(record) => record.head.shard,
            Entry::Commit { shard, .. } | Entry::Promise { shard, .. } | Entry::Restart { shard } => *shard,
        }
    }

    pub(crate) fn len(&self) -> usize {
        match self {
            Entry::Record(record) => RECORD_OFFSET + record.size(),
            Entry::Commit { .. } => 13,
            Entry::Promise { .. } => 21,
            Entry::Restart { .. } => 5,
        }
    }

    fn put(&self, out: &mut Vec<u8>) {
        match self {
            Entry::Record(record) => {
                out.put_u8(1);
                record.put_sized(out);
            }
            Entry::Commit { shard, seq } => {
                out.put_u8(2);
                out.put_u32_le(shard.0);
                out.put_u64_le(*seq);
            }
            Entry::Promise { shard, ballot, keep } => {
                out.put_u8(3);
                out.put_u32_le(shard.0);
                out.put_slice(ballot.as_bytes());
                out.put_u64_le(*keep);
            }
            Entry::Restart { shard } => {
                out.put_u8(4);
                out.put_u32_le(shard.0);
            }
        }
    }

    pub(crate) fn take(input: &mut &[u8]) -> Result<Entry, Malformed> {
        Ok(match take_fixed::<u8>(input)? {
            1 => Entry::Record(Record::parse(take_sized(input)?)?),
            2 => Entry::Commit { shard: take_fixed(input)?, seq: take_fixed(input)? },
            3 => Entry::Promise {
                shard: take_fixed(input)?,
                ballot: take_fixed(input)?,
                keep: take_fixed(input)?,
            },
            4 => Entry::Restart { shard: take_fixed(input)? },
            _ => return Err(Malformed("log entry")),
        })
    }
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Header {
    /// A crash can tear one batch and leave later ones intact. The next run overwrites the torn one, and the boot
    /// in here keeps a replay from going on into those leftovers.
    pub start: Cursor,
    pub boot: u64,
    /// The durable position when this batch was written. A broken batch before that is damaged, not merely torn.
    pub durable: u64,
    /// With the header, and without the padding.
    pub len: usize,
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C, packed)]
struct HeaderBytes {
    /// Of the rest of the batch, without its padding.
    sum: u64,
    position: u64,
    previous_boot: u64,
    boot: u64,
    durable: u64,
    len: u32,
}

impl Header {
    pub fn padded_len(&self) -> u64 {
        self.len.next_multiple_of(PAGE) as u64
    }

    /// With `moves`, the batch is the last in its ring.
    pub fn encode(&self, entries: &[Entry], moves: bool, salt: u64) -> IoBuf {
        let Header { start: Cursor { position, boot: previous_boot }, boot, durable, len } = *self;
        let header = HeaderBytes { sum: 0, position, previous_boot, boot, durable, len: len as u32 };
        let mut buf = IoBuf::with_capacity(self.padded_len() as usize);
        buf.append(|out| {
            out.put_slice(header.as_bytes());
            entries.iter().for_each(|entry| entry.put(out));
            out.extend(moves.then_some(MOVE));
        });
        buf.pad();
        let sum = checksum(salt, &buf[8..self.len]);
        buf[..8].copy_from_slice(&sum.to_le_bytes());
        buf
    }

    /// The header that `bytes` starts with, if its batch is intact and its position is `wanted`.
    pub fn decode(bytes: &[u8], salt: u64, wanted: impl Fn(u64) -> bool) -> Option<Header> {
        let (HeaderBytes { sum, position, previous_boot, boot, durable, len }, _) =
            HeaderBytes::read_from_prefix(bytes).ok()?;
        let header =
            Header { start: Cursor { position, boot: previous_boot }, boot, durable, len: len as usize };
        let plausible = header.len >= HEADER_BYTES && wanted(header.start.position);
        (plausible && is_intact(salt, bytes.get(8..header.len)?, sum)).then_some(header)
    }
}

#[cfg(test)]
mod tests {
    use orlop_types::{Codec, Head, RecordBuilder, VolumeId};

    use super::*;

    /// Drives hold batches from earlier releases.
    #[test]
    fn a_batch_keeps_its_bytes() {
        let (shard, ballot) = (ShardId(7), Ballot { epoch: 8, term: 9 });
        let record =
            RecordBuilder::default().build(Head::unordered(shard, VolumeId::FIRST, 0..0), Codec::Raw, &[]);
        let entries = [
            Entry::Commit { shard, seq: 10 },
            Entry::Promise { shard, ballot, keep: 11 },
            Entry::Restart { shard },
            Entry::Record(record),
        ];
        let len = HEADER_BYTES + entries.iter().map(Entry::len).sum::<usize>() + 1;
        let header = Header { start: Cursor { position: 1, boot: 2 }, boot: 3, durable: 4, len };
        let bytes = header.encode(&entries, true, 99);
        let hex: String = bytes[..len].iter().map(|byte| format!("{byte:02x}")).collect();
        let fields = [
            "e8407572bcbdc4b1 0100000000000000 0200000000000000 0300000000000000 0400000000000000 92000000",
            "02 07000000 0a00000000000000",
            "03 07000000 08000000 09000000 0b00000000000000",
            "04 07000000",
            "01 39000000 01 07000000 00000000 00000000 0000000000000000 0001000000000000",
            "00000000 0000000000000000 0000000000000000 0000000000000000",
            "05",
        ];
        assert_eq!(hex, fields.concat().replace(' ', ""));
    }
}
