//! The part of a host's I/O that goes to one shard.

use orlop_types::{BLOCK, Op, Request, StoreId};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum State {
    /// By this many earlier writes, and by its own compression.
    Blocked(usize),
    /// For room in its class's window.
    Waiting,
    Sent(StoreId),
    /// No store could serve it. It is outside the window, so that it holds nothing else back.
    Parked,
}

pub(crate) struct Piece {
    pub tag: u64,
    pub request: Request,
    pub state: State,
    /// Sets of copies, by their position in the shard's list.
    pub tried: u32,
    pub damaged: u32,
}

impl Piece {
    pub fn is_read(&self) -> bool {
        self.request.op == Op::Read
    }

    pub fn class(&self) -> usize {
        self.is_read().into()
    }

    pub fn weight(&self) -> u64 {
        let carries_data = matches!(self.request.op, Op::Read | Op::Put(_) | Op::Write(_));
        (if carries_data { self.request.len } else { 0 }).max(BLOCK as u64)
    }
}

pub(crate) fn overlap(a: &Request, b: &Request) -> bool {
    a.volume == b.volume && a.offset < b.offset + b.len && b.offset < a.offset + a.len
}
