//! The short way of a read whose blocks are all on the capacity drives and in no cache: from the drive's
//! buffer straight into the answer. Any other read, and one that fails here, is left to [`crate::reads`].

use orlop_base::{BLOCK, DriveIo, HashMap, Op, Owner, Place, Request};
use orlop_replication::{Host, Origin};
use orlop_store::Extent;

use crate::local::Local;
use crate::reads::cut_to_request;

/// Keeps room in the drives' queues for the write log.
const MAX_DRIVE_READS: usize = 96;

struct Read {
    origin: Origin,
    request: Request,
    /// Each block, with the number and the start of the drive read that brings it.
    extents: Vec<(Extent, u8, Place)>,
    data: Vec<u8>,
    drive_reads: u8,
    failed: bool,
}

#[derive(Default)]
pub(crate) struct DirectReads {
    reads: HashMap<u64, Read>,
    next: u64,
    drive_reads: usize,
    pub ready: Vec<DriveIo>,
    pub failures: u64,
}

impl DirectReads {
    /// Gives the request back if it cannot go this way.
    pub fn start(&mut self, origin: Origin, request: Request, local: &mut Local) -> Option<Request> {
        let Request { shard, lineage, volume, .. } = request;
        if request.op != Op::Read || self.drive_reads >= MAX_DRIVE_READS {
            return Some(request);
        }
        let mut extents = Vec::with_capacity(request.blocks().count());
        let sight = local.latest().sight(volume);
        for block in request.blocks() {
            let extent = match local.backlog.slots(lineage, block) {
                [] => local.store.uncached_extent(&sight, block),
                _ => None,
            };
            let horizon = local.backlog.trims.horizon((shard, lineage, block), |layer| sight.sees(layer));
            match extent.filter(|Extent { seen, .. }| (seen.generation, seen.mapping.seq) > horizon) {
                Some(extent) => extents.push((extent, 0, extent.at)),
                None => return Some(request),
            }
        }
        self.next += 1;
        let tag = |number: u8| Owner::Direct.tag(self.next << 8 | u64::from(number));
        let read = |number, (start, end): (Place, Place)| {
            DriveIo::read(tag(number), start, (end.0 - start.0) as usize)
        };
        // Neighbours on a drive share a read.
        let (mut number, mut span) = (0, None::<(Place, Place)>);
        for (extent, brought_by, start) in &mut extents {
            let own = local.store.read_past_cache(*extent);
            if let Some(last) = span.take_if(|(start, end)| !(*start..=*end).contains(&own.0)) {
                self.ready.push(read(number, last));
                number += 1;
            }
            let span = span.get_or_insert(own);
            span.1 = span.1.max(own.1);
            (*brought_by, *start) = (number, span.0);
        }
        self.ready.extend(span.map(|span| read(number, span)));
        self.drive_reads += usize::from(number) + 1;
        let read =
            Read { origin, request, extents, data: Vec::new(), drive_reads: number + 1, failed: false };
        self.reads.insert(self.next, read);
        None
    }

    /// Gives back a request that has failed.
    pub fn done(&mut self, io: DriveIo, ok: bool, local: &mut Local) -> Option<(Origin, Request)> {
        let (id, number) = ((io.tag - Owner::Direct.tag(0)) >> 8, io.tag as u8);
        let (read, bytes) = (self.reads.get_mut(&id).expect("it waits for this"), io.into_data(ok));
        read.data.resize(read.extents.len() * BLOCK, 0);
        for (&(Extent { at, info, .. }, brought_by, start), out) in
            read.extents.iter().zip(read.data.chunks_mut(BLOCK))
        {
            if brought_by == number {
                let payload =
                    bytes.as_ref().map(|bytes| &bytes[(at.0 - start.0) as usize..][..info.len.into()]);
                read.failed |= payload.is_none_or(|payload| local.coder.decode(info, payload, out).is_err());
            }
        }
        self.drive_reads -= 1;
        read.drive_reads -= 1;
        if read.drive_reads > 0 {
            return None;
        }
        let Read { origin, request, data, failed, .. } = self.reads.remove(&id)?;
        if failed {
            self.failures += 1;
            request.blocks().for_each(|block| local.store.forget_shortcut(request.lineage, block));
            return Some((origin, request));
        }
        local.reply(origin, Ok(cut_to_request(data, &request)));
        None
    }
}
