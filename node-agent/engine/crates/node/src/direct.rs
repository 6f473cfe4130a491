//! The short way of a read: from the drives' buffers straight into the answer, past the caches.
//! A read with a block that is neither at a known place nor in RAM is left to [`crate::reads`], as is one that fails here.

use orlop_replication::{Environment, Origin};
use orlop_store::Extent;
use orlop_types::{
    BLOCK, DriveAddress, DriveIo, HashMap, Miss, Op, Owner, ReadView, Request, Unpack, Waiter,
};

use crate::local::Local;
use crate::lookup::{Found, Wanted};
use crate::reads::cut_to_request;

/// Keeps room in the drives' queues for the write log.
const MAX_DRIVE_READS: usize = 96;
/// A longer read brings nothing into the RAM cache. One block would hold up many others.
const MOST_CACHED: u64 = 32 << 10;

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
    /// For each block of the read that is starting.
    extents: Vec<Option<Extent>>,
    pub ready: Vec<DriveIo>,
    pub failures: u64,
}

fn extent(request: &Request, read_view: &ReadView, block: u64, local: &mut Local) -> Option<Extent> {
    let Request { shard, lineage, len, .. } = *request;
    if !local.backlog.slots(lineage, block).is_empty() {
        return None;
    }
    let horizon = local.backlog.trims.horizon((shard, lineage, block), |layer| read_view.sees(layer));
    let extent = local.store.uncached_extent(read_view, block, len <= MOST_CACHED);
    extent.filter(|Extent { seen, .. }| (seen.generation, seen.mapping.seq) > horizon)
}

impl DirectReads {
    pub fn has_room(&self) -> bool {
        self.drive_reads < MAX_DRIVE_READS
    }

    /// Gives the request back if it cannot go this way. A retry takes nothing from RAM, where a block may be kept for one use.
    pub fn start(
        &mut self,
        origin: Origin,
        request: Request,
        is_retry: bool,
        local: &mut Local,
    ) -> Option<Request> {
        if request.op != Op::Read || !self.has_room() {
            return Some(request);
        }
        let read_view = local.latest().read_view(request.volume);
        self.extents.clear();
        self.extents.extend(request.blocks().map(|block| extent(&request, &read_view, block, local)));
        let data = match self.extents.iter().filter(|extent| extent.is_none()).count() {
            0 => Some(Vec::new()),
            count if is_retry || count == self.extents.len() => None,
            _ => self.fill_from_ram(&request, &Wanted::Seen(read_view), local),
        };
        let Some(data) = data else { return Some(request) };
        self.next += 1;
        let drive_reads = self.ask_drives(local);
        self.drive_reads += usize::from(drive_reads);
        self.reads.insert(self.next, Read { origin, request, data, drive_reads, failed: false });
        None
    }

    /// The answer, with the blocks that have no extent.
    fn fill_from_ram(&self, request: &Request, wanted: &Wanted, local: &mut Local) -> Option<Vec<u8>> {
        let mut data = vec![0; self.extents.len() * BLOCK];
        let blocks = request.blocks().zip(data.chunks_mut(BLOCK)).zip(&self.extents);
        for ((block, out), _) in blocks.filter(|(_, extent)| extent.is_none()) {
            let (at, found) = ((request.shard, wanted, block), &mut Found::default());
            let outcome = local.with_block(at, found, Waiter::Nobody, |coder, info, payload| {
                coder.decode(info, payload, out).map_err(|_| Miss::Damaged)
            });
            outcome.ok()?;
        }
        Some(data)
    }

    /// Neighbours on a drive share a read, whose tag says which block is its first. Returns how many there are.
    fn ask_drives(&mut self, local: &mut Local) -> u8 {
        let (mut count, mut span) = (0, None::<(usize, DriveAddress, DriveAddress)>);
        for (n, extent) in self.extents.iter().chain([&None]).enumerate() {
            let own = extent.map(|extent| local.store.read_past_cache(extent));
            let ends = |(_, start, end): &mut _| own.is_none_or(|own| !(*start..=*end).contains(&own.0));
            if let Some((first, start, end)) = span.take_if(ends) {
                let extents = self.extents[first..n].iter().flatten();
                let blocks = extents.map(|one| ((one.at.0 - start.0) as usize, one.info));
                let tag = Owner::Direct.tag(self.next << 8 | first as u64);
                let read = DriveIo::read(tag, start, (end.0 - start.0) as usize);
                self.ready.push(DriveIo { unpack: Some(Unpack::new(blocks.collect())), ..read });
                count += 1;
            }
            span = own.map(|own| {
                span.map_or((n, own.0, own.1), |(first, start, end)| (first, start, end.max(own.1)))
            });
        }
        count
    }

    /// Gives back a request that has failed.
    pub fn done(&mut self, io: DriveIo, ok: bool, local: &mut Local) -> Option<(Origin, Request)> {
        let (id, first) = ((io.tag - Owner::Direct.tag(0)) >> 8, usize::from(io.tag as u8));
        let read = self.reads.get_mut(&id).expect("it waits for this");
        let answer = (&mut read.data, first * BLOCK, read.request.blocks().count() * BLOCK);
        read.failed |= !(ok && io.unpack_into(&mut local.coder, answer));
        self.drive_reads -= 1;
        read.drive_reads -= 1;
        if read.drive_reads > 0 {
            return None;
        }
        let Read { origin, request, data, failed, .. } = self.reads.remove(&id)?;
        if failed {
            self.failures += 1;
            request.blocks().for_each(|block| local.store.forget_extent(request.lineage, block));
            return Some((origin, request));
        }
        local.reply(origin, Ok(cut_to_request(data, &request)));
        None
    }
}
