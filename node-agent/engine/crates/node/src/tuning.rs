use orlop_partition::Limits;
pub use orlop_store::Budget;
use orlop_types::MAX_PIECE;

/// Every size that bounds an engine. The simulator shrinks them, so that short runs reach each bound.
#[derive(Debug, Clone, Copy)]
pub struct Tuning {
    /// What the sizes below are shares of. With 0, the store's map takes nothing from the others.
    pub heap: usize,
    pub store: Budget,
    /// Payloads past this are destaged from the log's drive, not from RAM.
    pub dirty_ram: usize,
    /// Blocks and records that may wait for destage.
    pub dirty_entries: usize,
    /// Bytes of records that may be uncommitted.
    pub uncommitted: usize,
    pub gateway_window: usize,
    /// With this many pieces of hosts' I/O under way, compression is left to the runtime.
    pub pack_apart_from: usize,
    /// Must be the same on every node.
    pub piece: usize,
    /// This and the next are used when drives are formatted, and are read from their labels afterwards.
    pub max_batch: usize,
    pub least_segment: usize,
    pub least_drive: u64,
}

/// However large the map, the caches and queues keep this much of the heap, and a ninth.
const LEAST_HEAP: usize = 56 << 20;

impl Tuning {
    /// With a map of up to this size, which the caches and queues pay for. It comes first, since it cannot be paged out.
    pub(crate) fn with_map(self, wanted: usize) -> Self {
        let map = wanted.min((self.heap / 9 * 8).saturating_sub(LEAST_HEAP));
        if map <= self.store.map {
            return self;
        }
        let (left, before) = ((self.heap - map) as u128, (self.heap - self.store.map) as u128);
        let less = |share: usize| (share as u128 * left / before) as usize;
        Tuning {
            store: Budget {
                block_cache: less(self.store.block_cache),
                extent_cache: less(self.store.extent_cache),
                page_cache: less(self.store.page_cache),
                index: less(self.store.index),
                map,
            },
            dirty_ram: less(self.dirty_ram),
            dirty_entries: less(self.dirty_entries),
            uncommitted: less(self.uncommitted),
            gateway_window: less(self.gateway_window),
            ..self
        }
    }

    /// The shares leave about a fifth of the heap for buffers in flight and the allocator's waste.
    pub fn for_memory(heap_bytes: usize) -> Self {
        let percent = |share: usize| heap_bytes / 100 * share;
        Tuning {
            heap: heap_bytes,
            store: Budget {
                block_cache: percent(7),
                extent_cache: percent(10),
                // A page finds hundreds of blocks, and hosts have caches of their own for data.
                page_cache: percent(14),
                index: percent(8),
                map: percent(12),
            },
            dirty_ram: percent(12),
            dirty_entries: percent(8) / 200,
            uncommitted: percent(3),
            gateway_window: percent(1),
            pack_apart_from: usize::MAX,
            piece: MAX_PIECE,
            max_batch: 1 << 20,
            least_segment: 256 << 10,
            least_drive: 128 << 20,
        }
    }

    pub(crate) fn limits(&self) -> Limits {
        let Tuning { dirty_ram, dirty_entries, uncommitted, piece, .. } = *self;
        Limits { dirty_ram, dirty_entries, uncommitted, piece }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn large_drives_take_memory_from_the_caches_but_never_all() {
        let (heap, terabyte) = (600 << 20, 1 << 40);
        let budget = |capacity| Tuning::for_memory(heap).with_map(Budget::map_for(capacity)).store;
        assert_eq!(budget(terabyte / 4).map, Tuning::for_memory(heap).store.map);
        assert_eq!(budget(2 * terabyte).map, 264 << 20);
        let most = budget(1000 * terabyte);
        assert!(most.map > heap / 4 * 3 && most.map < heap / 8 * 7 && most.page_cache > 8 << 20);
    }
}
