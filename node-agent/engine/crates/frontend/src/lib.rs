//! Sends each part of a host's I/O to a store that can serve it, and holds it while none can.
//!
//! A write is sent only when the earlier ones that it overlaps have ended. So one that is sent again,
//! or that its host gave up on, cannot land over a later one through the same gateway.
#![forbid(unsafe_code)]

mod route;
mod split;

use std::collections::{BTreeSet, VecDeque};
use std::ops::Range;
use std::rc::Rc;

use bytes::Bytes;
use orlop_types::{
    BLOCK, Codec, Coder, HashMap, Head, Op, Pack, Refusal, Request, ShardId, ShardMaps, StoreId, VolumeId,
};

use split::{Part, Splitter};

#[derive(Debug)]
pub struct HostIo {
    pub tag: u64,
    pub volume: u64,
    pub attach_epoch: u64,
    pub offset: u64,
    pub op: HostOp,
}

#[derive(Debug)]
pub enum HostOp {
    Read {
        len: u32,
    },
    Write {
        data: Vec<u8>,
    },
    /// Trims and write-zeroes alike.
    Zero {
        len: u64,
    },
}

impl HostOp {
    pub fn bytes(&self) -> u64 {
        match self {
            HostOp::Read { len } => (*len).into(),
            HostOp::Write { data } => data.len() as u64,
            HostOp::Zero { len } => *len,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum IoError {
    /// A copy's pool has no room.
    Full,
    /// No copy has the block whole.
    Damaged,
    /// This path serves the host no more.
    Fenced,
    /// The range is not within the volume, the host may not write, or it was attached before a rollback.
    Invalid,
}

impl From<Refusal> for IoError {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::Full => IoError::Full,
            Refusal::Damaged => IoError::Damaged,
            Refusal::Fenced => IoError::Fenced,
            Refusal::Invalid | Refusal::Unsure => IoError::Invalid,
        }
    }
}

#[derive(Debug)]
pub enum Output {
    Send {
        to: StoreId,
        request: Request,
    },
    /// It comes back through [`Frontend::packed`].
    Pack(Pack),
    Done {
        tag: u64,
        volume: VolumeId,
        result: Result<Vec<u8>, IoError>,
    },
}

/// A host's I/O, until all of its pieces have ended.
struct Whole {
    offset: u64,
    len: usize,
    left: usize,
    result: Result<Vec<u8>, IoError>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    /// By this many earlier writes, and by its own [`Pack`].
    Blocked(usize),
    /// For room in its class's window.
    Waiting,
    Sent(StoreId),
    /// No store could serve it. It is outside the window, so that it holds nothing else back.
    Parked,
}

struct Piece {
    tag: u64,
    request: Request,
    state: State,
    /// Sets of copies, by their position in the shard's list.
    tried: u32,
    damaged: u32,
}

/// Reads and writes each have one, so that writes which wait for a node do not hold reads back.
#[derive(Default)]
struct Class {
    waiting: VecDeque<u64>,
    parked: VecDeque<u64>,
    in_flight: u64,
}

pub struct Frontend {
    me: StoreId,
    piece_bytes: u64,
    window: u64,
    maps: Rc<ShardMaps>,
    linked: BTreeSet<StoreId>,
    wholes: HashMap<u64, Whole>,
    pieces: HashMap<u64, Piece>,
    /// Each shard's writes that have not ended, oldest first.
    writes: HashMap<ShardId, Vec<u64>>,
    next_id: u64,
    classes: [Class; 2],
    outputs: VecDeque<Output>,
    coder: Coder,
    pack_apart_from: usize,
    /// Dense compression is always left to the host.
    pub has_accelerator: bool,
}

impl Frontend {
    /// `window` bounds the bytes of reads, and of writes, that other stores hold for this gateway.
    /// While it has `pack_apart_from` pieces or more, it leaves compression to its host.
    pub fn new(me: StoreId, piece_bytes: usize, window: usize, pack_apart_from: usize) -> Self {
        Frontend {
            pack_apart_from,
            has_accelerator: false,
            me,
            piece_bytes: piece_bytes as u64,
            window: window as u64,
            maps: Rc::default(),
            linked: BTreeSet::from([me]),
            wholes: HashMap::default(),
            pieces: HashMap::default(),
            writes: HashMap::default(),
            next_id: 0,
            classes: Default::default(),
            outputs: VecDeque::new(),
            coder: Coder::default(),
        }
    }

    /// The I/O must be within its volume and not empty, and `map` must be set.
    pub fn submit(&mut self, io: HostIo, (map, lineage, codec): (u16, VolumeId, Codec), token: u64) {
        let (volume, bytes) = (VolumeId(io.volume), io.offset..io.offset + io.op.bytes());
        let shards = self.maps.shard_count(map).expect("a volume's map is in the catalog");
        let splitter = Splitter { lineage, shards, piece: self.piece_bytes };
        let (len, first_id) = (io.op.bytes() as usize, self.next_id);
        let add = |gateway: &mut Frontend, part: Part, op, is_packing| {
            let (shard, offset, len) =
                (ShardId::new(map, part.shard), part.bytes.start, part.bytes.end - part.bytes.start);
            let request = Request {
                id: gateway.next_id,
                shard,
                epoch: 0,
                lineage,
                volume,
                attach_epoch: io.attach_epoch,
                token,
                offset,
                len,
                op,
            };
            gateway.next_id += 1;
            gateway.enqueue(io.tag, request, is_packing);
        };
        match io.op {
            HostOp::Read { .. } => splitter.pieces(bytes).for_each(|part| add(self, part, Op::Read, false)),
            HostOp::Write { data } => {
                let mut rest = Bytes::from(data);
                for part in splitter.pieces(bytes) {
                    let Range { start, end } = part.bytes;
                    let data = rest.split_to((end - start) as usize);
                    let blocks = start / BLOCK as u64..end / BLOCK as u64;
                    let head = Head::unordered(ShardId::new(map, part.shard), lineage, blocks);
                    let is_whole = (start | end).is_multiple_of(BLOCK as u64);
                    match is_whole.then(|| Pack::new(self.next_id, head, codec, data.clone())) {
                        Some(pack)
                            if self.pieces.len() < self.pack_apart_from
                                && !(self.has_accelerator && pack.is_dense()) =>
                        {
                            let record = pack.finish(&mut self.coder);
                            add(self, part, Op::Put(record), false);
                        }
                        pack => {
                            add(self, part, Op::Write(data), is_whole);
                            self.outputs.extend(pack.map(Output::Pack));
                        }
                    }
                }
            }
            HostOp::Zero { .. } => {
                for part in splitter.zeros(bytes) {
                    let op = if part.is_trim { Op::Trim } else { Op::Zero };
                    add(self, part, op, false);
                }
            }
        }
        let left = (self.next_id - first_id) as usize;
        self.wholes.insert(io.tag, Whole { offset: io.offset, len, left, result: Ok(Vec::new()) });
        self.launch();
    }

    pub fn packed(&mut self, pack: Pack) {
        let id = pack.id;
        // It is gone if it was abandoned meanwhile.
        let Some(piece) = self.pieces.get_mut(&id) else { return };
        piece.request.op = Op::Put(pack.finish(&mut self.coder));
        self.unblock(id);
        self.launch();
    }

    fn finish(&mut self, id: u64, result: Result<Vec<u8>, IoError>) {
        let piece = self.dequeue(id);
        let whole = self.wholes.get_mut(&piece.tag).expect("a piece has its whole");
        match (result, &mut whole.result) {
            (Err(error), result) => *result = Err(error),
            (Ok(data), Ok(all)) if data.len() == whole.len => *all = data,
            (Ok(data), Ok(all)) if !data.is_empty() => {
                all.resize(whole.len, 0);
                all[(piece.request.offset - whole.offset) as usize..][..data.len()].copy_from_slice(&data);
            }
            _ => {}
        }
        whole.left -= 1;
        if whole.left == 0 {
            let result = self.wholes.remove(&piece.tag).expect("it is there").result;
            self.outputs.push_back(Output::Done { tag: piece.tag, volume: piece.request.volume, result });
        }
    }

    /// Fails the I/O that `fenced` picks, without waiting for stores that may be down.
    pub fn abandon(&mut self, fenced: impl Fn(&Request) -> bool) {
        for id in self.ids_where(|piece| fenced(&piece.request)) {
            self.finish(id, Err(IoError::Fenced));
        }
        self.launch();
    }

    /// Oldest first.
    fn ids_where(&self, wanted: impl Fn(&Piece) -> bool) -> Vec<u64> {
        let mut ids: Vec<u64> =
            self.pieces.iter().filter(|(_, piece)| wanted(piece)).map(|(&id, _)| id).collect();
        ids.sort_unstable();
        ids
    }

    pub fn poll(&mut self) -> Option<Output> {
        self.outputs.pop_front()
    }
}
