//! Pins the bytes of peer messages and records. Engines of two releases link during an upgrade, and records are on drives.

use std::collections::BTreeSet;

use orlop_types::*;

const SHARD: ShardId = ShardId(0x0003_0002);
const BALLOT: Ballot = Ballot { epoch: 0x11, term: 0x12 };
const VERSION: Version = Version { ballot: BALLOT, seq: 0x13 };
const LINEAGE: VolumeId = VolumeId(0x0121);
const LAYER: Layer = Layer { generation: 0x31, branch: 0x32 };
const ROW: Position = Position { lineage: LINEAGE, block: 0x41, layer: LAYER };
const BASE_ROW: Position = Position::new(LINEAGE, 0x42);
const TOTAL: Cost = Cost { flow: 0x51, space: 0x52 };

fn unordered_write() -> Record {
    let info = BlockInfo { hash: 0x0807_0605_0403_0201, len: 3, codec: Codec::Lz4 };
    RecordBuilder::default().wrap(Head::unordered(SHARD, LINEAGE, 2..3), info, b"abc")
}

fn record(kind: Kind, data: &[u8]) -> Record {
    let head = Head { kind, version: VERSION, layer: LAYER, ..Head::unordered(SHARD, LINEAGE, 5..7) };
    RecordBuilder::default().build(head, Codec::Raw, data)
}

fn request(len: u64, op: Op) -> Message {
    let (shard, lineage, volume) = (SHARD, LINEAGE, VolumeId(0x0122));
    let offset = 2 * BLOCK as u64;
    Message::Request(Request {
        id: 1,
        shard,
        epoch: 2,
        lineage,
        volume,
        attach_epoch: 3,
        token: 4,
        offset,
        len,
        op,
    })
}

fn messages() -> Vec<Message> {
    let (shard, ballot, write) = (SHARD, BALLOT, unordered_write().ordered(VERSION, LAYER));
    let grant = |level, kept, headroom| Message::Grant(Grant { total: TOTAL, level, kept, headroom });
    let resync = |blocks| {
        let request = ResyncRequest { base: 1, from: ROW, end: 2, has_room: true, digest: 3, blocks };
        Message::ResyncRequest { shard, ballot, request }
    };
    let patched = |[wants_blocks, skipped, busy]: [bool; 3], next, patches| {
        let reply = ResyncReply { committed: 1, wants_blocks, skipped, busy, next, patches };
        Message::ResyncReply { shard, ballot, reply }
    };
    let digest = |blocks, next| Message::Digest {
        shard,
        from: ROW,
        end: 1,
        digest: Digest { committed: 2, views: 3, blocks, next },
    };
    let mut messages = vec![
        request(512, Op::Read),
        request(2, Op::Write(b"hi"[..].into())),
        request(512, Op::Zero),
        request(1 << 30, Op::Trim),
        request(4096, Op::Fetch(5)),
        request(4096, Op::Put(unordered_write())),
        Message::Reply { id: 1, result: Ok(b"data".to_vec()) },
        Message::Append { ballot, record: write.clone() },
        Message::Append { ballot, record: record(Kind::Write, &[0; 2 * BLOCK]) },
        Message::Append { ballot, record: record(Kind::Trim, &[]) },
        grant(Level::Open, None, 0),
        grant(Level::Full, Some(Level::Exhausted), 0),
        grant(Level::Stalled, Some(Level::Open), 1 << 30),
        Message::Sync {
            shard,
            ballot,
            committed: VERSION,
            tail: vec![Ballot::default(), ballot],
            proven: true,
        },
        Message::Ack { shard, ballot, seq: 1 },
        Message::Commit { shard, ballot, seq: 1 },
        Message::Ping { at: 1, view: 2, leaving: true },
        Message::Pong { at: 1, granted: false },
        Message::Catalog { stored: true, bytes: b"catalog".to_vec() },
        Message::Join { shard, epoch: 1 },
        Message::Ready { shard },
        Message::Part { shard },
        resync(None),
        resync(Some(vec![(4, Layer::BASE, 5), (6, LAYER, 7)])),
        patched([true, false, false], None, vec![]),
        patched([false, true, false], Some(BASE_ROW), vec![write]),
        Message::Check { shard, from: BASE_ROW, end: 1 },
        digest(Some(4), None),
        digest(None, Some(ROW)),
        Message::BarrierPhase(BarrierPhase { map: 1, maps: 2, views: 3, stored: 4, halted: 5, open: true }),
        Message::Dropped { shard, after: 1 },
        Message::Ordered { id: 1, version: VERSION, layer: LAYER },
    ];
    let refusals = [Refusal::Full, Refusal::Damaged, Refusal::Fenced, Refusal::Invalid, Refusal::Unsure];
    messages.extend(refusals.map(|why| Message::Reply { id: 1, result: Err(why) }));
    let refusals = [SyncRefusal::NoMap, SyncRefusal::Behind, SyncRefusal::Ahead, SyncRefusal::Longer];
    messages.extend(refusals.map(|why| Message::SyncRefused { shard, ballot, why }));
    let (from, end) = (Region { lineage: LINEAGE, number: 1 }, Region::END);
    messages.push(Message::Sums { shard, ballot, base: 2, sums: Sums { from, end, sums: vec![(from, 3)] } });
    messages.push(Message::Differences { shard, ballot, regions: vec![from], end, busy: true });
    messages.push(Message::Samples(vec![7, u64::MAX]));
    messages
}

fn encode(message: &Message) -> Vec<u8> {
    let mut bytes = Vec::new();
    message.put(&mut bytes);
    bytes
}

#[test]
fn messages_keep_their_bytes() {
    let (messages, mut lines) = (messages(), include_str!("wire.hex").lines());
    for message in &messages {
        let bytes = encode(message);
        let hex: String = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
        assert_eq!(Some(hex.as_str()), lines.next(), "{message:?}");
        let mut input = &bytes[..];
        assert_eq!(Message::take(&mut input).as_ref(), Ok(message));
        assert!(input.is_empty(), "{message:?} leaves bytes unread");
    }
    assert_eq!(lines.next(), None);
}

#[test]
fn every_kind_of_message_is_pinned() {
    let pinned: BTreeSet<u8> = messages().iter().map(|message| encode(message)[0]).collect();
    let known = (0..=u8::MAX).filter(|&kind| Message::take(&mut &[kind][..]) != Err(Malformed("Message")));
    assert_eq!(pinned, known.collect());
}

#[test]
fn what_is_cut_short_is_refused() {
    for message in messages() {
        let bytes = encode(&message);
        for len in 0..bytes.len() {
            assert!(Message::take(&mut &bytes[..len]).is_err(), "{len} bytes of {message:?}");
        }
    }
    let record = unordered_write();
    for len in 0..record.size() {
        assert!(Record::parse(&record.to_vec()[..len]).is_err(), "{len} bytes of a record");
    }
}
