//! The drive reads that fill the caches.
//!
//! Nothing enters a cache before it has passed the checksum that its pointer carries.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;
use std::rc::Rc;

use orlop_base::{BlockInfo, DriveIo, HashMap, Miss, Owner, PAGE, Place, Waiter, checksum};

use crate::blocks::Stored;
use crate::cache::{BlockCache, BlockKey, PageCache, PageId};
use crate::page::Page;

const MAX_READS: usize = 128;
const MAX_READ_BYTES: u64 = 128 << 10;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum Item {
    Block(BlockKey),
    Page(PageId),
}

#[derive(Clone, Copy)]
enum Check {
    Block(BlockKey, BlockInfo),
    Page(PageId, u64),
}

struct Fetch {
    at: Place,
    mirror: Option<Place>,
    check: Check,
    waiters: Vec<Waiter>,
}

impl Fetch {
    fn len(&self) -> usize {
        match self.check {
            Check::Block(_, info) => usize::from(info.len),
            Check::Page(..) => PAGE,
        }
    }
}

pub(crate) struct Reader {
    sectors: Vec<u32>,
    pub pages: PageCache,
    pub blocks: BlockCache,
    pub max_ahead: usize,
    fetches: HashMap<Item, Fetch>,
    queue: VecDeque<Item>,
    reads: HashMap<u64, (Place, Vec<Item>)>,
    next_read: u64,
    /// With the place, since a read can also fail because the cleaner has moved its block.
    failed: HashMap<(Item, Place), Miss>,
    waits: HashMap<Waiter, u32>,
    pub woken: Vec<Waiter>,
}

impl Reader {
    pub fn new(sectors: Vec<u32>, page_bytes: usize, block_bytes: usize) -> Self {
        Reader {
            sectors,
            pages: PageCache::new(page_bytes),
            blocks: BlockCache::new(block_bytes),
            max_ahead: page_bytes.min(block_bytes) / PAGE / 16,
            fetches: HashMap::default(),
            queue: VecDeque::new(),
            reads: HashMap::default(),
            next_read: 0,
            failed: HashMap::default(),
            waits: HashMap::default(),
            woken: Vec::new(),
        }
    }

    pub fn is_waiting(&self, waiter: Waiter) -> bool {
        self.waits.contains_key(&waiter)
    }

    /// Whether a job may look further ahead. Past this, its reads would push each other out of the caches.
    pub fn may_wait_more(&self, waiter: Waiter) -> bool {
        self.waits.get(&waiter).is_none_or(|&waits| (waits as usize) < self.max_ahead)
    }

    /// `places` is asked only on a miss, for the page and its mirror.
    pub fn page(
        &mut self,
        (id, sum): (PageId, u64),
        places: impl FnOnce() -> (Option<Place>, Option<Place>),
        waiter: Waiter,
    ) -> Result<Rc<Page>, Miss> {
        self.pages.get(id).ok_or_else(|| match places() {
            (Some(at), mirror) if !self.failed.contains_key(&(Item::Page(id), mirror.unwrap_or(at))) => self
                .fetch(
                    Item::Page(id),
                    Fetch { at, mirror, check: Check::Page(id, sum), waiters: Vec::new() },
                    waiter,
                ),
            _ => Miss::Damaged,
        })
    }

    pub fn block(
        &mut self,
        key: BlockKey,
        at: Place,
        info: BlockInfo,
        waiter: Waiter,
    ) -> Result<Stored, Miss> {
        self.blocks.get(key).ok_or_else(|| {
            let fetch = Fetch { at, mirror: None, check: Check::Block(key, info), waiters: Vec::new() };
            self.failed
                .get(&(Item::Block(key), at))
                .copied()
                .unwrap_or_else(|| self.fetch(Item::Block(key), fetch, waiter))
        })
    }

    /// Lets failed reads be tried again, since a drive's error may pass.
    pub fn forget_failures(&mut self) {
        self.failed.clear();
    }

    fn fetch(&mut self, item: Item, new: Fetch, waiter: Waiter) -> Miss {
        let fetch = self.fetches.entry(item).or_insert_with(|| {
            self.queue.push_back(item);
            new
        });
        if waiter != Waiter::Nobody {
            fetch.waiters.push(waiter);
            *self.waits.entry(waiter).or_default() += 1;
        }
        Miss::Wait
    }

    /// The start and the end of the sectors that hold these bytes.
    pub fn sectors_of(&self, at: Place, len: usize) -> (Place, Place) {
        let sector = u64::from(self.sectors[at.drive()]);
        (Place(at.0 / sector * sector), Place(at.plus(len).0.next_multiple_of(sector)))
    }

    fn span(&self, item: &Item) -> (u64, u64) {
        let fetch = &self.fetches[item];
        let (start, end) = self.sectors_of(fetch.at, fetch.len());
        (start.0, end.0)
    }

    /// The next drive read. Neighbours that were asked for in order share one.
    pub fn poll(&mut self) -> Option<DriveIo> {
        if self.reads.len() == MAX_READS {
            return None;
        }
        let mut items = vec![self.queue.pop_front()?];
        let (start, mut end) = self.span(&items[0]);
        while let Some((next_start, next_end)) = self.queue.front().map(|item| self.span(item)) {
            if !(start..=end).contains(&next_start) || next_end - start > MAX_READ_BYTES {
                break;
            }
            end = end.max(next_end);
            items.extend(self.queue.pop_front());
        }
        self.next_read += 1;
        let tag = Owner::Reader.tag(self.next_read);
        self.reads.insert(tag, (Place(start), items));
        Some(DriveIo::read(tag, Place(start), (end - start) as usize))
    }

    pub fn done(&mut self, io: DriveIo, ok: bool) {
        let (start, items) = self.reads.remove(&io.tag).expect("each read ends once");
        let data = io.into_data(ok);
        for item in items {
            let mut fetch = self.fetches.remove(&item).expect("it was being read");
            let bytes = data.as_ref().map(|data| &data[(fetch.at.0 - start.0) as usize..][..fetch.len()]);
            if !bytes.is_some_and(|bytes| self.admit(fetch.check, bytes)) {
                if let Some(mirror) = fetch.mirror.take() {
                    self.fetches.insert(item, Fetch { at: mirror, ..fetch });
                    self.queue.push_back(item);
                    continue;
                }
                self.failed.insert((item, fetch.at), if ok { Miss::Damaged } else { Miss::Unreadable });
            }
            fetch.waiters.into_iter().for_each(|waiter| self.count_down(waiter));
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
            Check::Page(id, sum) => {
                let page = Page::parse(bytes).filter(|_| checksum(0, bytes) == sum);
                page.map(|page| self.pages.insert(id, page)).is_some()
            }
            Check::Block(key, info) => info
                .matches(bytes)
                .then(|| self.blocks.insert(key, Stored { info, payload: bytes.into() }))
                .is_some(),
        }
    }
}
