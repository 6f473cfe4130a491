//! Finds a block that may have a given hash. It lives in RAM alone and forgets when it is full:
//! a wrong or missing answer costs only a duplicate.

use orlop_types::{Miss, Waiter};

use crate::context::Context;
use crate::error::StoreError;
use crate::page::Key;
use crate::rows::{BLOCKS, key};

const WAYS: usize = 8;
const ID_BITS: u32 = 48;
const ID_MASK: u64 = (1 << ID_BITS) - 1;

pub(crate) struct Index {
    /// A slot has 16 bits of the hash above a block id, or is 0.
    buckets: Vec<[u64; WAYS]>,
    /// After a restart, the part of the block table that is still to be indexed.
    unscanned: Option<Key>,
}

impl Index {
    /// Only the newest blocks before `next_block` are indexed again, so a restart does not follow the capacity.
    pub fn new(bytes: usize, next_block: u64, stored_blocks: u64) -> Self {
        let buckets = vec![[0; WAYS]; (bytes / (8 * WAYS)).max(1)];
        let slots = (buckets.len() * WAYS) as u64;
        // Ids are spread thin by overwrites.
        let span = u128::from(next_block) * u128::from(slots) / u128::from(stored_blocks.max(slots));
        Index { buckets, unscanned: Some(key(BLOCKS, next_block - span as u64)) }
    }

    fn bucket(&mut self, sum: u32) -> &mut [u64; WAYS] {
        let index = (u64::from(sum) * self.buckets.len() as u64) >> 32;
        &mut self.buckets[index as usize]
    }

    pub fn touch(&mut self, sum: u32) -> u64 {
        let bucket = self.bucket(sum);
        bucket[0] ^ bucket[WAYS - 1]
    }

    pub fn candidate(&mut self, sum: u32) -> Option<u64> {
        let slot =
            self.bucket(sum).iter().find(|&&slot| slot != 0 && slot >> ID_BITS == (sum & 0xffff).into());
        slot.map(|slot| slot & ID_MASK)
    }

    pub fn insert(&mut self, sum: u32, id: u64) {
        let rank =
            |slot: u64| if slot >> ID_BITS == (sum & 0xffff).into() { 0 } else { 1 + (slot & ID_MASK) };
        // A slot with the same tag first, then an empty one, then the oldest block's.
        let slot = self.bucket(sum).iter_mut().min_by_key(|slot| rank(**slot)).expect("a bucket has slots");
        *slot = u64::from(sum) << ID_BITS | id & ID_MASK;
    }

    pub fn remove(&mut self, sum: u32, id: u64) {
        self.bucket(sum)
            .iter_mut()
            .filter(|slot| **slot & ID_MASK == id & ID_MASK)
            .for_each(|slot| *slot = 0);
    }

    /// Whether duplicates of what was stored before the restart are found yet.
    pub fn is_warm(&self) -> bool {
        self.unscanned.is_none()
    }

    /// Indexes some more of those, and returns whether it got on.
    pub fn warm(&mut self, cx: &mut Context) -> Result<bool, StoreError> {
        let Some(from) = self.unscanned.filter(|_| !cx.pool.reader.is_waiting(Waiter::Scan)) else {
            return Ok(false);
        };
        let end = key(BLOCKS + 1, 0);
        let slice = match cx.scan(from, end, Waiter::Scan) {
            Ok(slice) => slice,
            Err(Miss::Damaged) => return Err(StoreError::DamagedMetadata),
            Err(_) => return Ok(false),
        };
        for (id, [_, sum, _]) in slice.rows {
            self.insert(sum as u32, id.within);
        }
        self.unscanned = slice.next.filter(|&next| next < end);
        Ok(true)
    }
}
