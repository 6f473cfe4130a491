//! Takes hosts' I/O, and decides when each piece is sent, and where.

use std::collections::{BTreeSet, VecDeque};
use std::ops::Range;
use std::rc::Rc;

use bytes::Bytes;
use orlop_types::{
    BLOCK, Codec, HashMap, Head, Op, Pack, RecordBuilder, Refusal, Request, ShardId, ShardMaps, StoreId,
    VolumeId,
};

use crate::io::{HostIo, HostOp, IoError, Output};
use crate::piece::{Piece, State, overlap};
use crate::split::{Part, Splitter};

/// A host's I/O, until all of its pieces have ended.
struct Whole {
    offset: u64,
    len: usize,
    left: usize,
    result: Result<Vec<u8>, IoError>,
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
    builder: RecordBuilder,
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
            builder: RecordBuilder::default(),
        }
    }

    /// The I/O must be within its volume and not empty, and `map` must be set.
    pub fn submit(&mut self, io: HostIo, (map, lineage, codec): (u16, VolumeId, Codec), token: u64) {
        let (volume, bytes) = (VolumeId(io.volume), io.offset..io.offset + io.op.bytes());
        let striping = self.maps.striping(map).expect("a volume's map is in the catalog");
        let splitter = Splitter { lineage, striping, piece: self.piece_bytes };
        let (len, first_id) = (io.op.bytes() as usize, self.next_id);
        let add = |gateway: &mut Frontend, part: Part, op, is_packing| {
            let (shard, offset, len) = (part.shard, part.bytes.start, part.bytes.end - part.bytes.start);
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
                let (all, first) = (Bytes::from(data), bytes.start);
                for part in splitter.pieces(bytes) {
                    let Range { start, end } = part.bytes;
                    let within = (start - first) as usize..(end - first) as usize;
                    let head = Head::unordered(part.shard, lineage, start / BLOCK as u64..end / BLOCK as u64);
                    let is_whole = (start | end).is_multiple_of(BLOCK as u64);
                    if is_whole && !self.packs_apart(codec) {
                        let record = self.builder.build(head, codec, &all[within]);
                        add(self, part, Op::Put(record), false);
                    } else {
                        let data = all.slice(within);
                        let pack = is_whole.then(|| Pack::new(self.next_id, head, codec, data.clone()));
                        add(self, part, Op::Write(data), is_whole);
                        self.outputs.extend(pack.map(Output::Pack));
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

    fn packs_apart(&self, codec: Codec) -> bool {
        self.pieces.len() >= self.pack_apart_from || (self.has_accelerator && codec.is_dense())
    }

    pub fn packed(&mut self, pack: Pack) {
        let id = pack.id;
        // It is gone if it was abandoned meanwhile.
        let Some(piece) = self.pieces.get_mut(&id) else { return };
        piece.request.op = Op::Put(pack.finish(&mut self.builder.coder));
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

    fn piece(&mut self, id: u64) -> &mut Piece {
        self.pieces.get_mut(&id).expect("it has not ended")
    }

    fn enqueue(&mut self, tag: u64, request: Request, is_packing: bool) {
        let (id, mut blockers) = (request.id, usize::from(is_packing));
        if request.op != Op::Read {
            let writes = self.writes.entry(request.shard).or_default();
            blockers +=
                writes.iter().filter(|earlier| overlap(&self.pieces[earlier].request, &request)).count();
            writes.push(id);
        }
        self.pieces.insert(id, Piece { tag, request, state: State::Blocked(blockers), tried: 0, damaged: 0 });
        if blockers == 0 {
            self.set_state(id, State::Waiting);
        }
    }

    fn dequeue(&mut self, id: u64) -> Piece {
        self.set_state(id, State::Blocked(0));
        let piece = self.pieces.remove(&id).expect("a piece ends once");
        let Some(writes) = self.writes.get_mut(&piece.request.shard).filter(|_| !piece.is_read()) else {
            return piece;
        };
        writes.retain(|&other| other != id);
        let held_up = |later: &&u64| **later > id && overlap(&self.pieces[later].request, &piece.request);
        for later in writes.iter().filter(held_up).copied().collect::<Vec<_>>() {
            self.unblock(later);
        }
        piece
    }

    fn unblock(&mut self, id: u64) {
        let State::Blocked(blockers) = self.piece(id).state else { unreachable!("it waited for this") };
        self.set_state(id, if blockers == 1 { State::Waiting } else { State::Blocked(blockers - 1) });
    }

    fn set_state(&mut self, id: u64, state: State) {
        let piece = self.pieces.get_mut(&id).expect("it has not ended");
        let class = &mut self.classes[piece.class()];
        if matches!(std::mem::replace(&mut piece.state, state), State::Sent(_)) {
            class.in_flight -= piece.weight();
        }
        match state {
            State::Blocked(_) => {}
            State::Waiting => class.waiting.push_back(id),
            State::Sent(_) => class.in_flight += piece.weight(),
            State::Parked => class.parked.push_back(id),
        }
    }

    fn launch(&mut self) {
        for class in 0..self.classes.len() {
            while self.classes[class].in_flight < self.window
                && let Some(id) = self.classes[class].waiting.pop_front()
            {
                // It is gone if it was abandoned while it waited.
                if self.pieces.contains_key(&id) {
                    self.route(id);
                }
            }
        }
    }

    /// A write goes to the primary. A read tries this node's copy, the primary, and then the rest.
    fn route(&mut self, id: u64) {
        let piece = self.pieces.get_mut(&id).expect("it has not ended");
        let members = self.maps.members(piece.request.shard).expect("maps only grow");
        let choice = (members.copies.iter().enumerate())
            .filter(|(_, store)| piece.is_read() || **store == members.primary)
            .filter(|(n, store)| piece.tried & 1 << n == 0 && self.linked.contains(store))
            .min_by_key(|(_, store)| (**store != self.me, **store != members.primary));
        let Some((n, &to)) = choice else {
            piece.tried = piece.damaged;
            return self.set_state(id, State::Parked);
        };
        piece.tried |= 1 << n;
        piece.request.epoch = members.epoch;
        self.outputs.push_back(Output::Send { to, request: piece.request.clone() });
        self.set_state(id, State::Sent(to));
    }

    pub fn on_reply(&mut self, from: StoreId, id: u64, result: Result<Vec<u8>, Refusal>) {
        let Some(piece) = self.pieces.get_mut(&id).filter(|piece| piece.state == State::Sent(from)) else {
            return;
        };
        let copies = &self.maps.members(piece.request.shard).expect("maps only grow").copies;
        let expected = if piece.is_read() { piece.request.len as usize } else { 0 };
        match result {
            Err(Refusal::Unsure) => self.route(id),
            Err(Refusal::Damaged) if piece.is_read() => {
                piece.damaged |= copies.iter().position(|store| *store == from).map_or(0, |n| 1 << n);
                if (piece.damaged.count_ones() as usize) < copies.len() {
                    self.route(id);
                } else {
                    self.finish(id, Err(IoError::Damaged));
                }
            }
            Ok(data) if data.len() != expected => self.finish(id, Err(IoError::Invalid)),
            result => self.finish(id, result.map_err(IoError::from)),
        }
        self.launch();
    }

    /// Tries again up to `bytes` of each class's parked pieces.
    fn unpark(&mut self, bytes: u64) {
        for class in 0..self.classes.len() {
            let mut taken = 0;
            while taken < bytes
                && let Some(id) = self.classes[class].parked.pop_front()
            {
                if let Some(piece) = self.pieces.get(&id) {
                    taken += piece.weight();
                    self.set_state(id, State::Waiting);
                }
            }
        }
        self.launch();
    }

    pub fn link_up(&mut self, peer: StoreId) {
        self.linked.insert(peer);
        self.retry();
    }

    pub fn retry(&mut self) {
        self.unpark(u64::MAX);
    }

    /// A store that has lost its part may be frozen, so what it was sent goes elsewhere at once.
    pub fn set_maps(&mut self, maps: Rc<ShardMaps>) {
        let old = std::mem::replace(&mut self.maps, maps.clone());
        for id in
            self.ids_where(|piece| old.members(piece.request.shard) != maps.members(piece.request.shard))
        {
            let piece = self.piece(id);
            let members = maps.members(piece.request.shard).expect("maps only grow");
            (piece.tried, piece.damaged) = (0, 0);
            if let State::Sent(to) = piece.state
                && to != members.primary
                && !(piece.is_read() && members.copies.contains(&to))
            {
                self.route(id);
            }
        }
        self.retry();
    }

    /// Requests to the peer that [`Frontend::poll`] has not given out yet are taken back.
    pub fn link_down(&mut self, peer: StoreId) {
        self.linked.remove(&peer);
        self.outputs.retain(|output| !matches!(output, Output::Send { to, .. } if *to == peer));
        self.ids_where(|piece| piece.state == State::Sent(peer)).into_iter().for_each(|id| self.route(id));
        self.launch();
    }

    /// One window at a time, so that a store which goes on refusing is not flooded.
    pub fn tick(&mut self) {
        self.unpark(self.window);
    }
}
