//! The messages of a frame, with the catalogs, records and blocks in them.

use orlop_node::pb;
use orlop_types::{BLOCK, BlockInfo, Coder, Message, Record};
use prost::Message as _;

/// Returns how many messages came before the first that is malformed.
pub fn parse(mut input: &[u8]) -> usize {
    let mut count = 0;
    while let Ok(message) = Message::take(&mut input) {
        let mut again = Vec::new();
        message.put(&mut again);
        assert_eq!(Message::take(&mut &again[..]).as_ref(), Ok(&message));
        match message {
            Message::Append { record, .. } => unpack(&record),
            Message::Catalog { bytes, .. } => drop(pb::Catalog::decode(&bytes[..])),
            _ => {}
        }
        count += 1;
    }
    count
}

fn unpack(record: &Record) {
    let mut coder = Coder::default();
    for (info, range) in record.blocks() {
        let payload = record.payload(range);
        // With the right hash, the payload reaches its decompressor.
        let _ = coder.decode(BlockInfo::of(info.codec, payload), payload, &mut [0; BLOCK]);
    }
}

#[cfg(test)]
mod tests {
    use orlop_types::{Ballot, Codec, Head, RecordBuilder, ShardId, VolumeId};

    use super::*;

    #[test]
    fn a_message_counts_only_when_whole() {
        let head = Head::unordered(ShardId(1), VolumeId::FIRST, 0..1);
        let (record, mut bytes) = (RecordBuilder::default().build(head, Codec::Lz4, &[7; BLOCK]), Vec::new());
        Message::Append { ballot: Ballot::default(), record }.put(&mut bytes);
        assert_eq!(parse(&bytes), 1);
        assert!((0..bytes.len()).all(|len| parse(&bytes[..len]) == 0));
    }
}
