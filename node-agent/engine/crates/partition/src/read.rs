//! Answers reads from this partition's copies.
//!
//! Every read enters through [`Reads::serve`], and then:
//!
//! 1. If another host may write to its volume, it waits until the other copies have confirmed this one.
//! 2. If each of its blocks is in RAM or at a known address, it is *direct*: it goes from the drives' buffers
//!    straight into the answer.
//! 3. Otherwise, or if that fails, it goes through the store's caches, and waits for each page that is missing.
//!
//! A read that has waited is admitted again before it looks up a block. Its volume may have been deleted or
//! its shard moved meanwhile, and it would then read zeros (P2).

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

use orlop_replication::{Environment, Origin, Replicator};
use orlop_store::Extent;
use orlop_types::{
    BLOCK, DriveAddress, DriveIo, HashMap, Miss, Op, Owner, ReadView, Refusal, Request, Unpack, Waiter,
};

use crate::context::Context;
use crate::data::{Data, Found};

/// Leaves room in the drives' queues for the write log.
const MAX_DRIVE_READS: usize = 96;
/// A longer read brings nothing into the RAM cache, since waiting for one block would hold up many others.
const MOST_CACHED: u64 = 32 << 10;

struct Read {
    origin: Origin,
    request: Request,
    /// Whole blocks. It is empty until the first has come, so that reads which wait take no cache lines.
    data: Vec<u8>,
}

struct DirectRead {
    read: Read,
    drive_reads: u8,
    failed: bool,
}

struct CachedRead {
    read: Read,
    missing: Vec<(u64, Found)>,
    /// It may have lacked only the pages that say where its blocks are.
    may_go_direct: bool,
}

#[derive(Default)]
pub(crate) struct Reads {
    /// Those in step 1, each with when it came.
    unconfirmed: Vec<(Duration, Read)>,

    /// Those in step 2, by number, and those that wait because too many drive reads are under way.
    direct: HashMap<u64, DirectRead>,
    behind_direct: VecDeque<Read>,
    last_direct: u64,
    drive_reads: usize,
    direct_failures: u64,
    /// For each block of the direct read that is starting.
    extents: Vec<Option<Extent>>,
    ready: Vec<DriveIo>,

    /// Those in step 3, by number, and those that wait because the page cache cannot serve more at once.
    cached: HashMap<u64, CachedRead>,
    behind_cached: VecDeque<CachedRead>,
    last_cached: u64,
}

impl Read {
    /// Refuses the read if it may not be served here any more.
    fn is_still_admitted(&self, cx: &mut Context) -> bool {
        let members = cx.catalog.stored().shard_maps().members(self.request.shard);
        let in_sync = members.is_some_and(|members| members.copies.contains(&cx.links.me()));
        let verdict = cx.admit(&self.request).and(if in_sync { Ok(()) } else { Err(Refusal::Unsure) });
        verdict.inspect_err(|refusal| cx.reply(self.origin, Err(*refusal))).is_ok()
    }

    fn answer(self, cx: &mut Context) {
        let Read { origin, request, mut data } = self;
        data.drain(..request.offset as usize % BLOCK);
        data.truncate(request.len as usize);
        cx.reply(origin, Ok(data));
    }
}

impl Reads {
    /// For a read that is admitted, and that this copy's leases allow.
    ///
    /// A virtual machine that was paused takes its old leases for valid when it resumes. That cannot hide a
    /// host's own writes, whose answers follow the new map on its gateway's links. It can hide another host's,
    /// so in that case the other copies are asked first.
    pub fn serve(&mut self, origin: Origin, request: Request, replicator: &mut Replicator, cx: &mut Context) {
        let (now, read) = (replicator.leases().now(), Read { origin, request, data: Vec::new() });
        if cx.catalog.latest().may_have_other_writers((read.request.volume, read.request.attach_epoch))
            && !replicator.confirm(read.request.shard, now, cx)
        {
            self.unconfirmed.push((now, read));
        } else {
            self.start(read, cx);
        }
    }

    pub fn review_unconfirmed(&mut self, replicator: &mut Replicator, cx: &mut Context) {
        for (since, read) in std::mem::take(&mut self.unconfirmed) {
            if !replicator.can_read(&read.request) {
                cx.reply(read.origin, Err(Refusal::Unsure));
            } else if !replicator.confirm(read.request.shard, since, cx) {
                self.unconfirmed.push((since, read));
            } else if read.is_still_admitted(cx) {
                self.start(read, cx);
            }
        }
    }

    pub fn has_io(&self) -> bool {
        !self.ready.is_empty()
    }

    /// The drive requests that it has made since the last call.
    pub fn drain_io(&mut self) -> impl Iterator<Item = DriveIo> {
        self.ready.drain(..)
    }

    pub fn direct_failures(&self) -> u64 {
        self.direct_failures
    }

    fn start(&mut self, read: Read, cx: &mut Context) {
        if !self.has_room_for_direct() {
            self.behind_direct.push_back(read);
        } else if let Some(read) = self.try_direct(read, true, cx) {
            self.start_cached(read, true, cx);
        }
    }

    fn has_room_for_direct(&self) -> bool {
        self.drive_reads < MAX_DRIVE_READS
    }

    /// Gives the read back if it cannot be direct. Only the first try `may_use_ram`, since RAM may keep a
    /// block for just one use.
    fn try_direct(&mut self, mut read: Read, may_use_ram: bool, cx: &mut Context) -> Option<Read> {
        let Request { shard, volume, len, .. } = read.request;
        if read.request.op != Op::Read || !self.has_room_for_direct() {
            return Some(read);
        }
        let view = cx.catalog.latest().read_view(volume);
        self.extents.clear();
        self.extents.extend(
            read.request.blocks().map(|block| cx.data.extent(shard, &view, block, len <= MOST_CACHED)),
        );
        let data = match self.extents.iter().filter(|extent| extent.is_none()).count() {
            0 => Some(Vec::new()),
            count if !may_use_ram || count == self.extents.len() => None,
            _ => self.fill_from_ram(&read.request, &view, cx.data),
        };
        let Some(data) = data else { return Some(read) };
        read.data = data;
        self.last_direct += 1;
        let drive_reads = self.ask_drives(cx.data);
        self.drive_reads += usize::from(drive_reads);
        self.direct.insert(self.last_direct, DirectRead { read, drive_reads, failed: false });
        None
    }

    /// An answer that has the blocks without an extent, if all of those are in RAM.
    fn fill_from_ram(&self, request: &Request, view: &ReadView, data: &mut Data) -> Option<Vec<u8>> {
        let mut answer = vec![0; self.extents.len() * BLOCK];
        let blocks = request.blocks().zip(answer.chunks_mut(BLOCK)).zip(&self.extents);
        for ((block, out), _) in blocks.filter(|(_, extent)| extent.is_none()) {
            data.read_block((request.shard, view, block), &mut Found::default(), Waiter::Nobody, || out)
                .ok()?;
        }
        Some(answer)
    }

    /// Reads the extents, and returns in how many requests. Neighbours on a drive share one, whose tag has
    /// the read's number and the index of its first block.
    fn ask_drives(&mut self, data: &mut Data) -> u8 {
        let (mut count, mut span) = (0, None::<(usize, DriveAddress, DriveAddress)>);
        for (n, extent) in self.extents.iter().chain([&None]).enumerate() {
            let own = extent.map(|extent| data.store.maps().read_past_cache(extent));
            let ends = |(_, start, end): &mut _| own.is_none_or(|own| !(*start..=*end).contains(&own.0));
            if let Some((first, start, end)) = span.take_if(ends) {
                let extents = self.extents[first..n].iter().flatten();
                let blocks = extents.map(|one| ((one.at.0 - start.0) as usize, one.info));
                let tag = Owner::Direct.tag(self.last_direct << 8 | first as u64);
                let read = DriveIo::read(tag, start, (end.0 - start.0) as usize);
                self.ready.push(DriveIo { unpack: Some(Unpack::new(blocks)), ..read });
                count += 1;
            }
            span = own.map(|own| {
                span.map_or((n, own.0, own.1), |(first, start, end)| (first, start, end.max(own.1)))
            });
        }
        count
    }

    /// Takes a drive request from [`Reads::drain_io`] that has ended.
    pub fn drive_done(&mut self, io: DriveIo, ok: bool, cx: &mut Context) {
        let (number, first) = ((io.tag - Owner::Direct.tag(0)) >> 8, usize::from(io.tag as u8));
        let direct = self.direct.get_mut(&number).expect("it waits for this");
        let answer = (&mut direct.read.data, first * BLOCK, direct.read.request.blocks().count() * BLOCK);
        direct.failed |= !(ok && cx.data.unpack(io, answer));
        self.drive_reads -= 1;
        direct.drive_reads -= 1;
        if direct.drive_reads == 0 {
            self.end_direct(number, cx);
        }
        while self.has_room_for_direct()
            && let Some(read) = self.behind_direct.pop_front()
        {
            if read.is_still_admitted(cx) {
                self.start(read, cx);
            }
        }
    }

    fn end_direct(&mut self, number: u64, cx: &mut Context) {
        let DirectRead { read, failed, .. } = self.direct.remove(&number).expect("it was under way");
        if !failed {
            return read.answer(cx);
        }
        // The cleaner may have moved a block. If it is really damaged, the way through the caches will tell.
        self.direct_failures += 1;
        read.request
            .blocks()
            .for_each(|block| cx.data.store.maps().forget_extent(read.request.lineage, block));
        if read.is_still_admitted(cx) {
            self.start_cached(Read { data: Vec::new(), ..read }, false, cx);
        }
    }

    fn has_room_for_cached(&self, data: &Data) -> bool {
        self.cached.len() < data.store.max_lookups()
    }

    fn start_cached(&mut self, read: Read, may_go_direct: bool, cx: &mut Context) {
        let cached = CachedRead { read, missing: Vec::new(), may_go_direct };
        if self.has_room_for_cached(cx.data) {
            self.first_attempt(cached, cx);
        } else {
            self.behind_cached.push_back(cached);
        }
    }

    fn first_attempt(&mut self, cached: CachedRead, cx: &mut Context) {
        let blocks = cached.read.request.blocks();
        self.last_cached += 1;
        self.attempt(self.last_cached, cached, blocks.map(|block| (block, Found::default())), cx);
    }

    /// The pages that a read waited for have come.
    pub fn resume(&mut self, number: u64, cx: &mut Context) {
        // It is gone if another of its blocks was damaged.
        if let Some(CachedRead { read, missing, may_go_direct }) = self.cached.remove(&number)
            && read.is_still_admitted(cx)
            && let Some(read) = if may_go_direct && read.data.is_empty() {
                self.try_direct(read, false, cx)
            } else {
                Some(read)
            }
        {
            self.attempt(
                number,
                CachedRead { read, missing: Vec::new(), may_go_direct },
                missing.into_iter(),
                cx,
            );
        }
        while self.has_room_for_cached(cx.data)
            && let Some(cached) = self.behind_cached.pop_front()
        {
            if cached.read.is_still_admitted(cx) {
                self.first_attempt(cached, cx);
            }
        }
    }

    fn attempt(
        &mut self,
        number: u64,
        mut cached: CachedRead,
        blocks: impl Iterator<Item = (u64, Found)>,
        cx: &mut Context,
    ) {
        let Read { origin, ref request, ref mut data } = cached.read;
        let (Request { shard, lineage, volume, .. }, Range { start, end }) = (request, request.blocks());
        let (view, waiter) = (cx.catalog.latest().read_view(*volume), Waiter::Read(number));
        for (block, mut found) in blocks {
            let outcome = if let Op::Fetch(hash) = request.op {
                cx.data
                    .read_payload((*lineage, block, hash), &mut found, waiter)
                    .map(|payload| *data = payload)
            } else {
                cx.data.read_block((*shard, &view, block), &mut found, waiter, || {
                    data.resize((end - start) as usize * BLOCK, 0);
                    &mut data[(block - start) as usize * BLOCK..][..BLOCK]
                })
            };
            match outcome {
                Ok(()) => {}
                Err(Miss::Damaged | Miss::Unreadable) => {
                    cx.data.count_damage(1);
                    if request.op == Op::Read {
                        cx.repairs.want(((*shard, *lineage, block), found.hash));
                    }
                    return cx.reply(origin, Err(Refusal::Damaged));
                }
                Err(_) => cached.missing.push((block, found)),
            }
        }
        if cached.missing.is_empty() {
            cached.read.answer(cx);
        } else {
            self.cached.insert(number, cached);
        }
    }
}
