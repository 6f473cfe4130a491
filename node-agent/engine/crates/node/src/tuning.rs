use orlop_partition::Limits;
pub use orlop_store::Budget;
use orlop_types::MAX_PIECE;

/// Every size that bounds an engine. The simulator shrinks them, so that short runs reach each bound.
#[derive(Debug, Clone, Copy)]
pub struct Tuning {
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

/// With this much RAM for each MiB of data, a random write costs under 2 KiB of metadata.
const MAP_BYTES_FOR_A_MIB: u64 = 132;
/// However large the drives, the caches and queues keep this much of the heap, and an eighth.
const LEAST_HEAP: usize = 64 << 20;

impl Tuning {
    /// For capacity drives of this size. The store's directory comes first, since it cannot be paged out.
    pub fn for_node(heap_bytes: usize, capacity_bytes: u64) -> Self {
        let wanted = ((capacity_bytes >> 20) * MAP_BYTES_FOR_A_MIB) as usize;
        let spare = (heap_bytes / 8 * 7).saturating_sub(LEAST_HEAP);
        let more = wanted.saturating_sub(Tuning::for_memory(heap_bytes).store.map).min(spare);
        let mut tuning = Tuning::for_memory(heap_bytes - more);
        tuning.store.map += more;
        tuning
    }

    /// The shares leave about a fifth of the heap for buffers in flight and the allocator's waste.
    pub fn for_memory(heap_bytes: usize) -> Self {
        let percent = |share: usize| heap_bytes / 100 * share;
        Tuning {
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
        let budget = |capacity| Tuning::for_node(heap, capacity).store;
        assert_eq!(budget(terabyte / 4).map, Tuning::for_memory(heap).store.map);
        assert!((240 << 20..300 << 20).contains(&budget(2 * terabyte).map));
        let most = budget(1000 * terabyte);
        assert!(most.map > heap / 4 * 3 && most.map < heap / 8 * 7 && most.page_cache > 8 << 20);
    }
}
