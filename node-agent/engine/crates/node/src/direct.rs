//! The short way of a read whose blocks are all on the capacity drives and in no cache: from the drive's
//! buffer straight into the answer. Any other read, and one that fails here, is left to [`crate::reads`].

use orlop_base::{BLOCK, DriveIo, HashMap, Op, Owner, Place, Request, Unpack};
use orlop_replication::{Host, Origin};
use orlop_store::Extent;

use crate::local::Local;
use crate::reads::cut_to_request;

/// Keeps room in the drives' queues for the write log.
const MAX_DRIVE_READS: usize = 96;

struct Read {
    origin: Origin,
    request: Request,
    data: Vec<u8>,
    drive_reads: u8,
    failed: bool,
}

#[derive(Default)]
pub(crate) struct DirectReads {
    reads: HashMap<u64, Read>,
    next: u64,
    drive_reads: usize,
    /// Of the read that is starting.
    extents: Vec<Extent>,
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
        self.extents.clear();
        let sight = local.latest().sight(volume);
        for block in request.blocks() {
            let extent = match local.backlog.slots(lineage, block) {
                [] => local.store.uncached_extent(&sight, block),
                _ => None,
            };
            let horizon = local.backlog.trims.horizon((shard, lineage, block), |layer| sight.sees(layer));
            match extent.filter(|Extent { seen, .. }| (seen.generation, seen.mapping.seq) > horizon) {
                Some(extent) => self.extents.push(extent),
                None => return Some(request),
            }
        }
        self.next += 1;
        let (mut drive_reads, mut first, mut span) = (0, 0, None::<(Place, Place)>);
        // Neighbours on a drive share a read, whose tag says which block is its first.
        for n in 0..=self.extents.len() {
            let own = self.extents.get(n).map(|extent| local.store.read_past_cache(*extent));
            let ends = |(start, end): &mut _| own.is_none_or(|own| !(*start..=*end).contains(&own.0));
            if let Some((start, end)) = span.take_if(ends) {
                let blocks =
                    self.extents[first..n].iter().map(|one| ((one.at.0 - start.0) as usize, one.info));
                let tag = Owner::Direct.tag(self.next << 8 | first as u64);
                let read = DriveIo::read(tag, start, (end.0 - start.0) as usize);
                self.ready.push(DriveIo { unpack: Some(Unpack::new(blocks.collect())), ..read });
                (drive_reads, first) = (drive_reads + 1, n);
            }
            span = own.map(|own| span.map_or(own, |(start, end)| (start, end.max(own.1))));
        }
        self.drive_reads += usize::from(drive_reads);
        self.reads.insert(self.next, Read { origin, request, data: Vec::new(), drive_reads, failed: false });
        None
    }

    /// Gives back a request that has failed.
    pub fn done(&mut self, io: DriveIo, ok: bool, local: &mut Local) -> Option<(Origin, Request)> {
        let (id, first) = ((io.tag - Owner::Direct.tag(0)) >> 8, usize::from(io.tag as u8));
        let read = self.reads.get_mut(&id).expect("it waits for this");
        let len = read.request.blocks().count() * BLOCK;
        match io.into_blocks(ok, &mut local.coder) {
            None => read.failed = true,
            Some(blocks) if blocks.len() == len => read.data = blocks,
            Some(blocks) if read.data.len() == first * BLOCK => {
                read.data.reserve_exact(len - read.data.len());
                read.data.extend_from_slice(&blocks);
            }
            Some(blocks) => {
                read.data.resize(len, 0);
                read.data[first * BLOCK..][..blocks.len()].copy_from_slice(&blocks);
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
