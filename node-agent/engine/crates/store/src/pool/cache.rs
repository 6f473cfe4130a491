//! The RAM caches of pages and of blocks.

use std::cell::Cell;
use std::hash::BuildHasher;
use std::rc::Rc;

use lru::LruCache;
use orlop_types::{DriveAddress, Hasher, PAGE};

use crate::page::Page;
use crate::rows::Stored;

/// What the allocator and the cache's own entry add to a block.
const BLOCK_OVERHEAD: usize = 384;

/// A page's address and checksum.
pub(crate) type PageId = (DriveAddress, u64);

/// The most pages that one insert passes over because they were used.
const SECOND_CHANCES: usize = 16;

/// Drops the oldest page, but gives one that was used a second chance. To move a page at each use would cost
/// three more misses of the CPU's cache.
pub(crate) struct PageCache {
    /// With whether it was used.
    pages: LruCache<PageId, (Rc<Page>, Cell<bool>), Hasher>,
    bytes: usize,
    room: isize,
}

impl PageCache {
    pub fn new(bytes: usize) -> Self {
        PageCache { pages: LruCache::unbounded_with_hasher(Hasher::default()), bytes, room: bytes as isize }
    }

    /// In pages of the usual size.
    pub fn capacity(&self) -> usize {
        self.bytes / (PAGE + PAGE / 2)
    }

    pub fn get(&mut self, id: PageId) -> Option<Rc<Page>> {
        let (page, was_used) = self.pages.peek(&id)?;
        was_used.set(true);
        Some(page.clone())
    }

    /// It does not count as a use.
    pub fn peek(&self, id: PageId) -> Option<&Page> {
        self.pages.peek(&id).map(|(page, _)| &**page)
    }

    pub fn insert(&mut self, id: PageId, page: Page) -> Rc<Page> {
        self.forget(id);
        self.room -= page_weight(&page);
        let mut chances = SECOND_CHANCES;
        while self.room < 0
            && let Some((&oldest, (_, was_used))) = self.pages.peek_lru()
        {
            if chances > 0 && was_used.take() {
                self.pages.promote(&oldest);
                chances -= 1;
            } else {
                self.forget(oldest);
            }
        }
        self.pages.get_or_insert(id, || (Rc::new(page), Cell::new(false))).0.clone()
    }

    pub fn forget(&mut self, id: PageId) {
        self.room += self.pages.pop(&id).map_or(0, |(old, _)| page_weight(&old));
    }
}

/// With what the allocator and the cache's own entry add.
fn page_weight(page: &Page) -> isize {
    (page.ram_bytes() / 8 * 9 + 96) as isize
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum BlockKey {
    Id(u64),
    /// A payload in the write log, by its position.
    Logged(u64),
    /// A block that is read to see whether its place holds it. It does not stay.
    Placed(u64, DriveAddress),
}

/// Keeps a block only when it is read a second time, so that a scan pushes nothing out.
pub(crate) struct BlockCache {
    /// With whether it stays after its first use.
    blocks: LruCache<BlockKey, (Stored, bool), Hasher>,
    room: isize,
    /// Parts of the hashes of blocks that were read lately.
    seen: Vec<u16>,
}

impl BlockCache {
    pub fn new(bytes: usize) -> Self {
        let blocks = LruCache::unbounded_with_hasher(Hasher::default());
        BlockCache { blocks, room: bytes as isize, seen: vec![0; bytes / PAGE + 1] }
    }

    pub fn get(&mut self, key: BlockKey) -> Option<Stored> {
        match self.blocks.get(&key)? {
            (stored, true) => Some(stored.clone()),
            (_, false) => self.remove(key),
        }
    }

    fn mark(&self, key: BlockKey) -> (usize, u16) {
        let hash = Hasher::default().hash_one(key);
        (hash as usize % self.seen.len(), (hash >> 48) as u16)
    }

    /// Notes a read from the drives, and returns whether there was another lately.
    pub fn see(&mut self, key: BlockKey) -> bool {
        let (slot, tag) = self.mark(key);
        std::mem::replace(&mut self.seen[slot], tag) == tag
    }

    pub fn has(&self, key: BlockKey) -> bool {
        self.blocks.contains(&key)
    }

    pub fn wants(&self, key: BlockKey) -> bool {
        let (slot, tag) = self.mark(key);
        self.seen[slot] == tag
    }

    pub fn insert(&mut self, key: BlockKey, stored: Stored) {
        let stays = !matches!(key, BlockKey::Placed(..)) && self.see(key);
        self.room -= weight(&stored);
        while self.room < 0
            && let Some((_, (old, _))) = self.blocks.pop_lru()
        {
            self.room += weight(&old);
        }
        self.room += self.blocks.put(key, (stored, stays)).map_or(0, |(old, _)| weight(&old));
    }

    fn remove(&mut self, key: BlockKey) -> Option<Stored> {
        let (stored, _) = self.blocks.pop(&key)?;
        self.room += weight(&stored);
        Some(stored)
    }
}

fn weight(stored: &Stored) -> isize {
    (stored.payload.len() + BLOCK_OVERHEAD) as isize
}
