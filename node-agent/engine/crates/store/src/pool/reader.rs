//! The drive reads that fill the caches.
//!
//! Nothing enters a cache before it has passed the checksum that its pointer carries.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;
use std::rc::Rc;

use orlop_types::{DriveAddress, DriveIo, HashMap, Miss, Owner, PAGE, Waiter, is_intact};

use super::cache::{BlockCache, BlockKey, PageCache, PageId};
use super::read_cache::{Copy, ReadCache};
use super::segments::Copies;
use crate::page::Page;
use crate::rows::{Brief, Stored};

const MAX_READS: usize = 128;
const MAX_READ_BYTES: u64 = 128 << 10;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum Item {
    Block(BlockKey),
    Page(PageId),
}

#[derive(Clone, Copy)]
enum Check {
    Block(BlockKey, Brief),
    Page(PageId, u16),
}

impl Check {
    fn len(self) -> usize {
        match self {
            Check::Block(_, info) => usize::from(info.len),
            Check::Page(_, len) => usize::from(len),
        }
    }

    /// What the read cache knows it by. Ids are never used twice, and a page is named by its content.
    fn cache_key(self) -> Option<u64> {
        match self {
            Check::Block(BlockKey::Id(key), _) | Check::Page((_, key), _) => Some(key),
            Check::Block(..) => None,
        }
    }
}

struct Fetch {
    /// In the read cache, and tried first.
    cached: Option<DriveAddress>,
    at: DriveAddress,
    mirror: Option<DriveAddress>,
    check: Check,
    waiters: Vec<Waiter>,
}

impl Fetch {
    fn address(&self) -> DriveAddress {
        self.cached.unwrap_or(self.at)
    }
}

pub(crate) struct Reader {
    sectors: Vec<u32>,
    pages: PageCache,
    blocks: BlockCache,
    cache: Option<ReadCache>,
    hits: u64,
    max_ahead: usize,
    fetches: HashMap<Item, Fetch>,
    queue: VecDeque<Item>,
    reads: HashMap<u64, (DriveAddress, Vec<Item>)>,
    next_read: u64,
    /// With the place, since a read can also fail because the cleaner has moved its block.
    failed: HashMap<(Item, DriveAddress), Miss>,
    waits: HashMap<Waiter, u32>,
    woken: Vec<Waiter>,
}

impl Reader {
    /// Its caches have no room yet.
    pub fn new(sectors: Vec<u32>) -> Self {
        Reader {
            sectors,
            pages: PageCache::new(0),
            blocks: BlockCache::new(0),
            cache: None,
            hits: 0,
            max_ahead: 0,
            fetches: HashMap::default(),
            queue: VecDeque::new(),
            reads: HashMap::default(),
            next_read: 0,
            failed: HashMap::default(),
            waits: HashMap::default(),
            woken: Vec::new(),
        }
    }

    /// Empties them.
    pub fn resize_caches(&mut self, page_bytes: usize, block_bytes: usize) {
        (self.pages, self.blocks) = (PageCache::new(page_bytes), BlockCache::new(block_bytes));
        self.max_ahead = page_bytes.min(block_bytes) / PAGE / 16;
    }

    pub fn add_drive(&mut self, sector: u32) {
        self.sectors.push(sector);
    }

    pub fn page_capacity(&self) -> usize {
        self.pages.capacity()
    }

    pub fn pages(&mut self) -> &mut PageCache {
        &mut self.pages
    }

    pub fn blocks(&mut self) -> &mut BlockCache {
        &mut self.blocks
    }

    pub fn read_cache(&mut self) -> Option<&mut ReadCache> {
        self.cache.as_mut()
    }

    /// Replaces the read cache by an empty one, unless these extents are too small for any.
    pub fn start_read_cache(&mut self, extents: &[(DriveAddress, u64)], index_bytes: usize) {
        // The memory allows only one at a time.
        self.cache = None;
        self.cache = ReadCache::new(extents, index_bytes);
    }

    /// Blocks and pages that came from the read cache.
    pub fn hits(&self) -> u64 {
        self.hits
    }

    /// How many reads a job may wait for at once.
    pub fn max_ahead(&self) -> usize {
        self.max_ahead
    }

    /// A waiter whose reads have all ended.
    pub fn next_woken(&mut self) -> Option<Waiter> {
        self.woken.pop()
    }

    pub fn is_waiting(&self, waiter: Waiter) -> bool {
        self.waits.contains_key(&waiter)
    }

    /// Whether a job may look further ahead. Past this, its reads would push each other out of the caches.
    pub fn may_wait_more(&self, waiter: Waiter) -> bool {
        self.waits.get(&waiter).is_none_or(|&waits| (waits as usize) < self.max_ahead)
    }

    /// For a page that is not in RAM.
    pub fn fetch_page(
        &mut self,
        id: PageId,
        copies: Copies,
        len: u16,
        waiter: Waiter,
    ) -> Result<Rc<Page>, Miss> {
        let (at, mirror) = (copies.first(), copies.mirror());
        if self.failed.contains_key(&(Item::Page(id), mirror.unwrap_or(at))) {
            return Err(Miss::Damaged);
        }
        self.fetch(Item::Page(id), (at, mirror), Check::Page(id, len), waiter)?;
        Ok(self.pages.get(id).expect("it was just admitted"))
    }

    pub fn block(
        &mut self,
        key: BlockKey,
        at: DriveAddress,
        info: Brief,
        waiter: Waiter,
    ) -> Result<Stored, Miss> {
        if let Some(stored) = self.blocks.get(key) {
            return Ok(stored);
        }
        if let Some(&miss) = self.failed.get(&(Item::Block(key), at)) {
            return Err(miss);
        }
        self.fetch(Item::Block(key), (at, None), Check::Block(key, info), waiter)?;
        Ok(self.blocks.get(key).expect("it was just admitted"))
    }

    /// A block that is in RAM or in the read cache.
    pub fn cached_block(
        &mut self,
        id: u64,
        at: DriveAddress,
        info: Brief,
        waiter: Waiter,
    ) -> Result<Option<Stored>, Miss> {
        if self.cache.as_ref().is_none_or(|cache| cache.find(id, info.len.into()).is_none()) {
            return Ok(self.blocks.get(BlockKey::Id(id)));
        }
        match self.block(BlockKey::Id(id), at, info, waiter) {
            Err(Miss::Damaged | Miss::Unreadable) => Ok(None),
            found => found.map(Some),
        }
    }

    /// Lets failed reads be tried again, since a drive's error may pass.
    pub fn forget_failures(&mut self) {
        self.failed.clear();
    }

    /// Succeeds at once only with what the read cache has yet to write.
    fn fetch(
        &mut self,
        item: Item,
        (at, mirror): (DriveAddress, Option<DriveAddress>),
        check: Check,
        waiter: Waiter,
    ) -> Result<(), Miss> {
        let copy =
            self.cache.as_ref().zip(check.cache_key()).and_then(|(cache, key)| cache.find(key, check.len()));
        let (cached, unwritten) = match copy {
            Some(Copy::At(cached)) => (Some(cached), None),
            Some(Copy::Unwritten(bytes)) => (None, Some(bytes.to_vec())),
            None => (None, None),
        };
        if unwritten.is_some_and(|bytes| self.admit(check, &bytes)) {
            self.hits += 1;
            return Ok(());
        }
        let fetch = self.fetches.entry(item).or_insert_with(|| {
            self.queue.push_back(item);
            Fetch { cached, at, mirror, check, waiters: Vec::new() }
        });
        if waiter != Waiter::Nobody {
            fetch.waiters.push(waiter);
            *self.waits.entry(waiter).or_default() += 1;
        }
        Err(Miss::Wait)
    }

    /// The start and the end of the sectors that hold these bytes.
    pub fn sectors_of(&self, at: DriveAddress, len: usize) -> (DriveAddress, DriveAddress) {
        let sector = u64::from(self.sectors[at.drive()]);
        (DriveAddress(at.0 / sector * sector), DriveAddress(at.plus(len).0.next_multiple_of(sector)))
    }

    fn span(&self, item: &Item) -> (u64, u64) {
        let fetch = &self.fetches[item];
        let (start, end) = self.sectors_of(fetch.address(), fetch.check.len());
        (start.0, end.0)
    }

    /// The next drive read. Neighbours that were asked for in order share one.
    pub fn poll(&mut self) -> Option<DriveIo> {
        if self.reads.len() == MAX_READS {
            return None;
        }
        let first = self.queue.pop_front()?;
        let ((start, mut end), mut items) = (self.span(&first), vec![first]);
        while let Some((next_start, next_end)) = self.queue.front().map(|item| self.span(item)) {
            if !(start..=end).contains(&next_start) || next_end - start > MAX_READ_BYTES {
                break;
            }
            end = end.max(next_end);
            items.extend(self.queue.pop_front());
        }
        self.next_read += 1;
        let tag = Owner::Reader.tag(self.next_read);
        self.reads.insert(tag, (DriveAddress(start), items));
        Some(DriveIo::read(tag, DriveAddress(start), (end - start) as usize))
    }

    pub fn done(&mut self, io: DriveIo, ok: bool) {
        let (start, items) = self.reads.remove(&io.tag).expect("each read ends once");
        let data = io.into_data(ok);
        for item in items {
            let mut fetch = self.fetches.remove(&item).expect("it was being read");
            let bytes = data
                .as_ref()
                .map(|data| &data[(fetch.address().0 - start.0) as usize..][..fetch.check.len()]);
            let whole = bytes.filter(|bytes| self.admit(fetch.check, bytes));
            self.tell_cache(&fetch, whole);
            if whole.is_none() {
                if let Some(at) = fetch.cached.take().map(|_| fetch.at).or_else(|| fetch.mirror.take()) {
                    self.fetches.insert(item, Fetch { at, ..fetch });
                    self.queue.push_back(item);
                    continue;
                }
                self.failed.insert((item, fetch.at), if ok { Miss::Damaged } else { Miss::Unreadable });
            }
            fetch.waiters.into_iter().for_each(|waiter| self.count_down(waiter));
        }
    }

    /// Jobs that go through everything once would push out what hosts use.
    fn tell_cache(&mut self, fetch: &Fetch, whole: Option<&[u8]>) {
        let Some((cache, key)) = self.cache.as_mut().zip(fetch.check.cache_key()) else { return };
        let serves_hosts = |waiter: &Waiter| match waiter {
            Waiter::Read(_) | Waiter::Shard(_) | Waiter::Destage | Waiter::Scout => true,
            // Writes wait for the cleaner, which comes back to the same pages.
            Waiter::Cleaner => matches!(fetch.check, Check::Page(..)),
            _ => false,
        };
        self.hits += u64::from(whole.is_some() && fetch.cached.is_some());
        match whole {
            Some(bytes) if fetch.waiters.iter().any(serves_hosts) => cache.keep(key, bytes),
            None if fetch.cached.is_some() => cache.forget(key),
            _ => {}
        }
    }

    fn count_down(&mut self, waiter: Waiter) {
        let Entry::Occupied(mut waits) = self.waits.entry(waiter) else { unreachable!("it was counted") };
        *waits.get_mut() -= 1;
        if *waits.get() == 0 {
            waits.remove();
            self.woken.push(waiter);
        }
    }

    fn admit(&mut self, check: Check, bytes: &[u8]) -> bool {
        match check {
            Check::Page(id @ (_, sum), _) => {
                let page = is_intact(0, bytes, sum).then(|| Page::parse(bytes)).flatten();
                page.map(|page| self.pages.insert(id, page)).is_some()
            }
            Check::Block(key, info) => info
                .complete(bytes)
                .map(|info| self.blocks.insert(key, Stored { info, payload: bytes.into() }))
                .is_some(),
        }
    }
}
