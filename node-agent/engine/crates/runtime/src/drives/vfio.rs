//! I/O to a drive under SPDK's NVMe driver. A request is cut into commands of one slot each.

use std::collections::VecDeque;

use orlop_node::{DriveIo, DriveOp};
use orlop_spdk::{NVME_SLOT_BYTES, NVME_SLOTS, Nvme, NvmeOp};
use slab::Slab;

/// Writes that no host waits for leave the other slots free.
const BACKGROUND_SLOTS: usize = NVME_SLOTS / 2;
/// They get this many before any other request, or steady reads would keep checkpoints from ending.
const LEAST_BACKGROUND_SLOTS: usize = NVME_SLOTS / 8;
const URGENT: usize = 0;
const BACKGROUND: usize = 1;

/// The queue whose command starts next, given whether each has one and how many slots each holds.
fn next_queue(is_waiting: [bool; 2], held: [usize; 2]) -> Option<usize> {
    let busy = held[URGENT] + held[BACKGROUND];
    let turns = [
        (BACKGROUND, held[BACKGROUND] < LEAST_BACKGROUND_SLOTS),
        (URGENT, true),
        (BACKGROUND, busy < BACKGROUND_SLOTS),
    ];
    let turn = turns.into_iter().find(|&(queue, may_start)| may_start && is_waiting[queue]);
    turn.map(|(queue, _)| queue).filter(|_| busy < NVME_SLOTS)
}

fn queue_of(io: &DriveIo) -> usize {
    if io.op.is_urgent() { URGENT } else { BACKGROUND }
}

struct Request {
    io: DriveIo,
    /// In bytes.
    started: usize,
    under_way: usize,
    is_queued: bool,
    ok: bool,
}

pub struct Controller {
    /// None once it has failed or is released. All requests then fail.
    pub nvme: Option<Nvme>,
    requests: Slab<Request>,
    queues: [VecDeque<usize>; 2],
    /// The slots of each queue's commands.
    held: [usize; 2],
    /// Each slot's request, and where in that it starts.
    slots: [(usize, usize); NVME_SLOTS],
}

impl Controller {
    pub fn new(nvme: Nvme) -> Controller {
        Controller {
            nvme: Some(nvme),
            requests: Slab::new(),
            queues: Default::default(),
            held: [0; 2],
            slots: [(0, 0); NVME_SLOTS],
        }
    }

    pub fn queue(&mut self, io: DriveIo) {
        let queue = &mut self.queues[queue_of(&io)];
        queue.push_back(self.requests.insert(Request {
            io,
            started: 0,
            under_way: 0,
            is_queued: true,
            ok: true,
        }));
    }

    pub fn submit(&mut self) {
        let Some(nvme) = &mut self.nvme else { return };
        while let Some(queue) = next_queue(self.queues.each_ref().map(|queue| !queue.is_empty()), self.held) {
            let key = self.queues[queue][0];
            let request = &mut self.requests[key];
            let (at, size) = (request.started, request.io.op.size());
            let len = (size - at).min(NVME_SLOT_BYTES);
            let slot = nvme.submit(match &request.io.op {
                DriveOp::Read { offset, .. } => NvmeOp::Read { offset: offset + at as u64, len },
                DriveOp::Write { offset, buf, durable } => {
                    NvmeOp::Write { offset: offset + at as u64, data: &buf[at..][..len], durable: *durable }
                }
                DriveOp::Flush => NvmeOp::Flush,
                &DriveOp::Discard { offset, len } => NvmeOp::Discard { offset, len },
            });
            self.slots[slot] = (key, at);
            (request.started, request.under_way, request.is_queued) =
                (at + len, request.under_way + 1, at + len < size);
            self.held[queue] += 1;
            self.queues[queue].pop_front_if(|_| !request.is_queued);
        }
    }

    pub fn reap(&mut self, done: &mut Vec<(DriveIo, bool)>) {
        let Some(nvme) = &mut self.nvme else {
            self.queues.iter_mut().for_each(VecDeque::clear);
            return done.extend(self.requests.drain().map(|request| (request.io, false)));
        };
        nvme.reap(|slot, bytes| {
            let (key, at) = self.slots[slot];
            let request = &mut self.requests[key];
            self.held[queue_of(&request.io)] -= 1;
            if let (DriveOp::Read { buf, .. }, Some(bytes)) = (&mut request.io.op, bytes) {
                let len = (buf.size() - at).min(NVME_SLOT_BYTES);
                buf[at..][..len].copy_from_slice(&bytes[..len]);
            }
            (request.ok, request.under_way) = (request.ok && bytes.is_some(), request.under_way - 1);
            if request.under_way == 0 && !request.is_queued {
                let Request { io, ok, .. } = self.requests.remove(key);
                done.push((io, ok));
            }
        });
    }

    pub fn idle(&self) -> bool {
        self.requests.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neither_queue_keeps_the_other_from_the_drive() {
        let fill = |is_waiting, mut held: [usize; 2]| {
            while let Some(queue) = next_queue(is_waiting, held) {
                held[queue] += 1;
            }
            held
        };
        assert_eq!(fill([true, false], [0, 0]), [64, 0]);
        assert_eq!(fill([true, true], [63, 0]), [63, 1]);
        assert_eq!(fill([true, true], [0, 0]), [56, 8]);
        assert_eq!(fill([false, true], [0, 0]), [0, 32]);
        assert_eq!(fill([true, true], [0, 32]), [32, 32]);
    }
}
