//! The RAM caches of pages and of blocks.

use std::collections::VecDeque;
use std::hash::BuildHasher;
use std::rc::Rc;

use lru::LruCache;
use orlop_types::{DriveAddress, HashMap, Hasher, PAGE};

use crate::page::Page;
use crate::rows::Stored;

/// What the allocator and the cache's own entry add to a block.
const BLOCK_OVERHEAD: usize = 384;

/// A run's id, and a page's number in it.
pub(crate) type PageId = (u64, u32);

/// Evicts by second chance, so that a hit touches nothing but the page.
pub(crate) struct PageCache {
    pages: HashMap<PageId, Rc<Page>>,
    hand: VecDeque<PageId>,
    capacity: usize,
}

impl PageCache {
    pub fn new(bytes: usize) -> Self {
        PageCache { pages: HashMap::default(), hand: VecDeque::new(), capacity: bytes / (PAGE + PAGE / 8) }
    }

    pub fn capacity(&self) -> usize {
        self.capacity
    }

    pub fn has_room(&self) -> bool {
        self.pages.len() < self.capacity
    }

    pub fn get(&self, id: PageId) -> Option<Rc<Page>> {
        self.pages.get(&id).inspect(|page| page.used.set(true)).cloned()
    }

    pub fn insert(&mut self, id: PageId, page: Page) {
        while !self.has_room()
            && let Some(oldest) = self.hand.pop_front()
        {
            if self.pages[&oldest].used.replace(false) {
                self.hand.push_back(oldest);
            } else {
                self.pages.remove(&oldest);
            }
        }
        if self.pages.insert(id, Rc::new(page)).is_none() {
            self.hand.push_back(id);
        }
    }

    pub fn forget(&mut self, run: u64, before: u32) {
        self.hand.retain(|id| id.0 != run || id.1 >= before || self.pages.remove(id).is_none());
    }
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
