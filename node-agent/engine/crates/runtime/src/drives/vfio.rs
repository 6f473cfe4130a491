//! I/O to a drive under SPDK's NVMe driver. A request is cut into commands of one slot each.

use std::collections::VecDeque;

use orlop_node::{DriveIo, DriveOp};
use orlop_spdk::{NVME_SLOT_BYTES, NVME_SLOTS, Nvme, NvmeOp};
use slab::Slab;

/// Writes that no host waits for leave the other slots free.
const BACKGROUND_SLOTS: usize = NVME_SLOTS / 2;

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
    /// The urgent ones, and the others.
    queues: [VecDeque<usize>; 2],
    /// Each slot's request, and where in that it starts.
    slots: [(usize, usize); NVME_SLOTS],
}

impl Controller {
    pub fn new(nvme: Nvme) -> Controller {
        Controller {
            nvme: Some(nvme),
            requests: Slab::new(),
            queues: Default::default(),
            slots: [(0, 0); NVME_SLOTS],
        }
    }

    pub fn queue(&mut self, io: DriveIo) {
        let queue = &mut self.queues[usize::from(!io.op.is_urgent())];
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
        for (queue, most) in self.queues.iter_mut().zip([NVME_SLOTS, BACKGROUND_SLOTS]) {
            while nvme.under_way() < most
                && let Some(&key) = queue.front()
            {
                let request = &mut self.requests[key];
                let (at, size) = (request.started, request.io.op.size());
                let len = (size - at).min(NVME_SLOT_BYTES);
                let slot = nvme.submit(match &request.io.op {
                    DriveOp::Read { offset, .. } => NvmeOp::Read { offset: offset + at as u64, len },
                    DriveOp::Write { offset, buf, durable } => NvmeOp::Write {
                        offset: offset + at as u64,
                        data: &buf[at..][..len],
                        durable: *durable,
                    },
                    DriveOp::Flush => NvmeOp::Flush,
                    &DriveOp::Discard { offset, len } => NvmeOp::Discard { offset, len },
                });
                self.slots[slot] = (key, at);
                (request.started, request.under_way, request.is_queued) =
                    (at + len, request.under_way + 1, at + len < size);
                queue.pop_front_if(|_| !request.is_queued);
            }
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
