//! When a piece is sent, and where.

use std::rc::Rc;

use orlop_types::{BLOCK, Op, Refusal, Request, ShardMaps, StoreId};

use crate::{Frontend, IoError, Output, Piece, State};

impl Piece {
    fn is_read(&self) -> bool {
        self.request.op == Op::Read
    }

    fn class(&self) -> usize {
        self.is_read().into()
    }

    fn weight(&self) -> u64 {
        let carries_data = matches!(self.request.op, Op::Read | Op::Put(_) | Op::Write(_));
        (if carries_data { self.request.len } else { 0 }).max(BLOCK as u64)
    }
}

fn overlap(a: &Request, b: &Request) -> bool {
    a.volume == b.volume && a.offset < b.offset + b.len && b.offset < a.offset + a.len
}

impl Frontend {
    fn piece(&mut self, id: u64) -> &mut Piece {
        self.pieces.get_mut(&id).expect("it has not ended")
    }

    pub(crate) fn enqueue(&mut self, tag: u64, request: Request, is_packing: bool) {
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

    pub(crate) fn dequeue(&mut self, id: u64) -> Piece {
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

    pub(crate) fn unblock(&mut self, id: u64) {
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

    pub(crate) fn launch(&mut self) {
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
