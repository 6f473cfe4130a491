//! When a piece is sent, and where.

use orlop_base::{BLOCK, Op, Refusal, StoreId};

use crate::{Gateway, IoError, Output, Piece};

impl Piece {
    fn is_read(&self) -> bool {
        self.request.op == Op::Read
    }

    fn lane(&self) -> usize {
        self.is_read().into()
    }

    fn weight(&self) -> u64 {
        let carries_data = matches!(self.request.op, Op::Read | Op::Write(_));
        (if carries_data { self.request.len } else { 0 }).max(BLOCK as u64)
    }
}

impl Gateway {
    pub(crate) fn enqueue(&mut self, piece: Piece) {
        self.lanes[piece.lane()].waiting.push_back(piece.request.id);
        self.pieces.insert(piece.request.id, piece);
    }

    pub(crate) fn dequeue(&mut self, id: u64) -> Piece {
        let piece = self.pieces.remove(&id).expect("a piece ends once");
        if piece.launched {
            self.lanes[piece.lane()].in_flight -= piece.weight();
        }
        piece
    }

    pub(crate) fn launch(&mut self) {
        for lane in 0..self.lanes.len() {
            while self.lanes[lane].in_flight < self.window
                && let Some(id) = self.lanes[lane].waiting.pop_front()
            {
                // It is gone if it was abandoned while it waited.
                if let Some(piece) = self.pieces.get_mut(&id) {
                    piece.launched = true;
                    self.lanes[lane].in_flight += piece.weight();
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
        piece.sent_to = choice.map(|(_, store)| *store);
        if let Some((n, &to)) = choice {
            piece.tried |= 1 << n;
            self.outputs.push_back(Output::Send { to, request: piece.request.clone() });
        }
    }

    pub fn on_reply(&mut self, from: StoreId, id: u64, result: Result<Vec<u8>, Refusal>) {
        let Some(piece) = self.pieces.get_mut(&id).filter(|piece| piece.sent_to == Some(from)) else {
            return;
        };
        let copies = &self.maps.members(piece.request.shard).expect("maps only grow").copies;
        let expected = if piece.is_read() { piece.request.len as usize } else { 0 };
        match result {
            Err(Refusal::Unsure) if piece.is_read() => return self.route(id),
            Err(Refusal::Damaged) if piece.is_read() => {
                piece.damaged |= copies.iter().position(|store| *store == from).map_or(0, |n| 1 << n);
                if (piece.damaged.count_ones() as usize) < copies.len() {
                    return self.route(id);
                }
                self.finish(id, Err(IoError::Damaged));
            }
            Ok(data) if data.len() != expected => self.finish(id, Err(IoError::Invalid)),
            result => self.finish(id, result.map_err(IoError::from)),
        }
        self.launch();
    }

    fn retry(&mut self, wanted: impl Fn(&Piece) -> bool) {
        for id in self.ids_where(|piece| piece.launched && wanted(piece)) {
            let piece = self.pieces.get_mut(&id).expect("it has not ended");
            piece.tried = piece.damaged;
            self.route(id);
        }
    }

    pub fn link_up(&mut self, peer: StoreId) {
        self.linked.insert(peer);
        self.tick();
    }

    /// Requests to the peer that [`Gateway::poll`] has not given out yet are taken back.
    pub fn link_down(&mut self, peer: StoreId) {
        self.linked.remove(&peer);
        self.outputs.retain(|output| !matches!(output, Output::Send { to, .. } if *to == peer));
        self.retry(|piece| piece.sent_to == Some(peer));
    }

    /// Tries again what no store could serve.
    pub fn tick(&mut self) {
        self.retry(|piece| piece.sent_to.is_none());
    }
}
