//! Reads that this node's copy answers, while they wait for its drives.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

use orlop_replication::{Environment, Origin, Replicator};
use orlop_types::{BLOCK, DriveIo, HashMap, Miss, Op, Refusal, Request, Waiter};

use crate::direct::DirectReads;
use crate::local::Local;
use crate::lookup::{Found, Wanted};

struct Read {
    origin: Origin,
    request: Request,
    /// Whole blocks. It is empty until the first has come, so that reads which wait take no cache lines.
    data: Vec<u8>,
    missing: Vec<(u64, Found)>,
    /// It may have lacked only the pages that say where its blocks are.
    may_go_direct: bool,
}

#[derive(Default)]
pub(crate) struct Reads {
    waiting: HashMap<u64, Read>,
    /// Behind as many as the page cache can serve at once.
    queued: VecDeque<Read>,
    /// Behind as many drive reads as may be under way.
    behind_direct: VecDeque<(Origin, Request)>,
    /// Those that wait for the other copies' word, each with when it came.
    unconfirmed: Vec<(Duration, Origin, Request)>,
    next: u64,
    pub direct: DirectReads,
}

/// Refuses a read whose volume was deleted or whose shard moved while it waited, since that may read as zeros.
fn still_admitted(origin: Origin, request: &Request, local: &mut Local) -> bool {
    let in_sync = local
        .catalog
        .maps
        .members(request.shard)
        .is_some_and(|members| members.copies.contains(&local.links.me));
    let verdict = local.admit(request).and(if in_sync { Ok(()) } else { Err(Refusal::Unsure) });
    verdict.inspect_err(|refusal| local.reply(origin, Err(*refusal))).is_ok()
}

pub(crate) fn cut_to_request(mut blocks: Vec<u8>, request: &Request) -> Vec<u8> {
    blocks.drain(..request.offset as usize % BLOCK);
    blocks.truncate(request.len as usize);
    blocks
}

impl Reads {
    /// For a read that this copy's leases allow.
    ///
    /// A paused virtual machine takes those for valid when it goes on. A host's own writes are safe from that, since
    /// their answers follow the new map on its gateway's links. Another host's are not, so the other copies are asked.
    pub fn serve(
        &mut self,
        origin: Origin,
        request: Request,
        replicator: &mut Replicator,
        local: &mut Local,
    ) {
        let now = replicator.leases().now();
        if local.latest().may_have_other_writers(request.volume, request.attach_epoch)
            && !replicator.confirm(request.shard, now, local)
        {
            self.unconfirmed.push((now, origin, request));
        } else {
            self.start(origin, request, local);
        }
    }

    pub fn review_unconfirmed(&mut self, replicator: &mut Replicator, local: &mut Local) {
        for (since, origin, request) in std::mem::take(&mut self.unconfirmed) {
            if !replicator.can_read(&request) {
                local.reply(origin, Err(Refusal::Unsure));
            } else if !replicator.confirm(request.shard, since, local) {
                self.unconfirmed.push((since, origin, request));
            } else if still_admitted(origin, &request, local) {
                self.start(origin, request, local);
            }
        }
    }

    fn start(&mut self, origin: Origin, request: Request, local: &mut Local) {
        if !self.direct.has_room() {
            self.behind_direct.push_back((origin, request));
        } else if let Some(request) = self.direct.start(origin, request, false, local) {
            self.start_through_cache(origin, request, true, local);
        }
    }

    pub fn direct_done(&mut self, io: DriveIo, ok: bool, local: &mut Local) {
        if let Some((origin, request)) = self.direct.done(io, ok, local)
            && still_admitted(origin, &request, local)
        {
            self.start_through_cache(origin, request, false, local);
        }
        while self.direct.has_room()
            && let Some((origin, request)) = self.behind_direct.pop_front()
        {
            if still_admitted(origin, &request, local) {
                self.start(origin, request, local);
            }
        }
    }

    fn start_through_cache(
        &mut self,
        origin: Origin,
        request: Request,
        may_go_direct: bool,
        local: &mut Local,
    ) {
        let read = Read { origin, request, data: Vec::new(), missing: Vec::new(), may_go_direct };
        if self.has_room(local) {
            self.begin(read, local);
        } else {
            self.queued.push_back(read);
        }
    }

    fn has_room(&self, local: &Local) -> bool {
        self.waiting.len() < local.store.max_lookups()
    }

    fn begin(&mut self, read: Read, local: &mut Local) {
        let blocks = read.request.blocks();
        self.next += 1;
        self.attempt(self.next, read, blocks.map(|block| (block, Found::default())), local);
    }

    pub fn resume(&mut self, number: u64, local: &mut Local) {
        // It is gone if another of its blocks was damaged.
        if let Some(mut read) = self.waiting.remove(&number)
            && still_admitted(read.origin, &read.request, local)
            && !self.goes_direct(&read, local)
        {
            let missing = std::mem::take(&mut read.missing);
            self.attempt(number, read, missing.into_iter(), local);
        }
        while self.has_room(local)
            && let Some(read) = self.queued.pop_front()
        {
            if still_admitted(read.origin, &read.request, local) {
                self.begin(read, local);
            }
        }
    }

    fn goes_direct(&mut self, read: &Read, local: &mut Local) -> bool {
        read.may_go_direct
            && read.data.is_empty()
            && self.direct.start(read.origin, read.request.clone(), true, local).is_none()
    }

    fn attempt(
        &mut self,
        number: u64,
        mut read: Read,
        blocks: impl Iterator<Item = (u64, Found)>,
        local: &mut Local,
    ) {
        let Request { shard, lineage, volume, .. } = read.request;
        let wanted = match read.request.op {
            Op::Fetch(hash) => Wanted::Hashed(lineage, hash),
            _ => Wanted::Seen(local.latest().read_view(volume)),
        };
        let Range { start, end } = read.request.blocks();
        for (block, mut found) in blocks {
            let (at, waiter) = ((shard, &wanted, block), Waiter::Read(number));
            let outcome = local.with_block(at, &mut found, waiter, |coder, info, payload| {
                if read.request.op != Op::Read {
                    read.data = payload.to_vec();
                    return Ok(());
                }
                read.data.resize((end - start) as usize * BLOCK, 0);
                let out = &mut read.data[(block - start) as usize * BLOCK..][..BLOCK];
                coder.decode(info, payload, out).map_err(|_| Miss::Damaged)
            });
            match outcome {
                Ok(()) => {}
                Err(Miss::Damaged | Miss::Unreadable) => {
                    local.damaged_blocks += 1;
                    if read.request.op == Op::Read {
                        local.repairs.want(((shard, lineage, block), found.hash));
                    }
                    return local.reply(read.origin, Err(Refusal::Damaged));
                }
                Err(_) => read.missing.push((block, found)),
            }
        }
        if !read.missing.is_empty() {
            self.waiting.insert(number, read);
            return;
        }
        local.reply(read.origin, Ok(cut_to_request(read.data, &read.request)));
    }
}
