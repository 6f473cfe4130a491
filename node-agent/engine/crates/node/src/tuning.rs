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

impl Tuning {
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
