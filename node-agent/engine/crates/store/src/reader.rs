//! The RAM caches of pages and blocks, and the drive reads that fill them.
//!
//! Nothing enters a cache before it has passed the checksum that its pointer carries.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;
use std::rc::Rc;

use lru::LruCache;
use orlop_base::{BlockInfo, DriveIo, HashMap, Hasher, Miss, Owner, PAGE, Place, Waiter, checksum};

use crate::blocks::Stored;
use crate::page::Page;

const MAX_READS: usize = 128;
const MAX_READ_BYTES: u64 = 128 << 10;
/// What the allocator and the cache's own entry add to a block.
const BLOCK_OVERHEAD: usize = 384;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Item {
    Block(u64),
    /// A payload in the write log, by its position.
    Logged(u64),
    Page {
        run: u64,
        page: u32,
    },
}

#[derive(Clone, Copy)]
enum Check {
    Block(BlockInfo),
    Page(u64),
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
            Check::Block(info) => usize::from(info.len),
            Check::Page(_) => PAGE,
        }
    }
}

pub(crate) struct Reader {
    sectors: Vec<u32>,
    pages: LruCache<Item, Rc<Page>, Hasher>,
    pub max_pages: usize,
    pub max_ahead: usize,
    blocks: LruCache<Item, Stored, Hasher>,
    block_room: isize,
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
            pages: LruCache::unbounded_with_hasher(Hasher::default()),
            max_pages: page_bytes / (PAGE + PAGE / 4),
            max_ahead: page_bytes.min(block_bytes) / PAGE / 16,
            blocks: LruCache::unbounded_with_hasher(Hasher::default()),
            block_room: block_bytes as isize,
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

    pub fn cached_page(&mut self, item: Item) -> Option<Rc<Page>> {
        self.pages.get(&item).cloned()
    }

    pub fn fetch_page(
        &mut self,
        item: Item,
        at: Place,
        mirror: Option<Place>,
        sum: u64,
        waiter: Waiter,
    ) -> Miss {
        if self.failed.contains_key(&(item, mirror.unwrap_or(at))) {
            return Miss::Damaged;
        }
        self.fetch(item, Fetch { at, mirror, check: Check::Page(sum), waiters: Vec::new() }, waiter)
    }

    /// Keeps a page that was just written, unless that would push out one in use.
    pub fn offer_page(&mut self, item: Item, bytes: &[u8]) {
        if self.pages.len() < self.max_pages {
            self.pages.put(item, Rc::new(Page::parse(bytes).expect("it was just built")));
        }
    }

    pub fn forget_run(&mut self, run: u64, pages: u32) {
        // The pages of a run that is larger than the cache just age out.
        for page in 0..pages.min(self.max_pages as u32) {
            self.pages.pop(&Item::Page { run, page });
        }
    }

    pub fn cached_block(&mut self, item: Item) -> Option<Stored> {
        self.blocks.get(&item).cloned()
    }

    pub fn fetch_block(&mut self, item: Item, at: Place, info: BlockInfo, waiter: Waiter) -> Miss {
        if let Some(&miss) = self.failed.get(&(item, at)) {
            return miss;
        }
        self.fetch(item, Fetch { at, mirror: None, check: Check::Block(info), waiters: Vec::new() }, waiter)
    }

    pub fn forget_block(&mut self, item: Item) {
        if let Some(old) = self.blocks.pop(&item) {
            self.block_room += (old.payload.len() + BLOCK_OVERHEAD) as isize;
        }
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

    fn span(&self, item: &Item) -> (u64, u64) {
        let fetch = &self.fetches[item];
        let sector = u64::from(self.sectors[fetch.at.drive()]);
        (fetch.at.0 / sector * sector, fetch.at.plus(fetch.len()).0.next_multiple_of(sector))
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
            if !bytes.is_some_and(|bytes| self.admit(item, fetch.check, bytes)) {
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

    fn admit(&mut self, item: Item, check: Check, bytes: &[u8]) -> bool {
        match check {
            Check::Page(sum) => {
                let Some(page) = Page::parse(bytes).filter(|_| checksum(0, bytes) == sum) else {
                    return false;
                };
                if self.pages.len() >= self.max_pages {
                    self.pages.pop_lru();
                }
                self.pages.put(item, Rc::new(page));
            }
            Check::Block(info) => {
                if !info.matches(bytes) {
                    return false;
                }
                self.block_room -= (bytes.len() + BLOCK_OVERHEAD) as isize;
                while self.block_room < 0
                    && let Some((_, old)) = self.blocks.pop_lru()
                {
                    self.block_room += (old.payload.len() + BLOCK_OVERHEAD) as isize;
                }
                self.blocks.put(item, Stored { info, payload: bytes.into() });
            }
        }
        true
    }
}
