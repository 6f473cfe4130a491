//! Remembers where volumes' blocks lie, so that a read or an overwrite need not search the tree.
//!
//! A lineage's block has one slot, next to its neighbours', which holds what one view reads there. That
//! mapping is exact. Its place may be one that the cleaner has left, which holds the same bytes until
//! that segment is reused.

use orlop_types::{BlockInfo, Codec, DriveAddress, Layer, ReadView, VolumeId, Waiter};

use crate::cache::BlockKey;
use crate::tables::{BlockRow, Mapping};
use crate::{Seen, Store};

#[derive(Clone, Copy)]
struct Slot {
    view: VolumeId,
    /// The block's number above its row's generation.
    row: u64,
    mapping: Mapping,
    at: DriveAddress,
    /// How often the place's segment had been reused.
    reuses: u32,
    len: u16,
    codec: Codec,
    /// Otherwise only the base layer was looked at.
    has_snapshot_tree: bool,
}

impl Slot {
    fn seen(self) -> Seen {
        Seen { generation: self.row as u32 & Layer::LAST_GENERATION, mapping: self.mapping }
    }
}

pub(crate) struct ExtentCache(Vec<Option<Slot>>);

/// A payload on a drive.
#[derive(Clone, Copy)]
pub struct Extent {
    pub seen: Seen,
    pub at: DriveAddress,
    pub info: BlockInfo,
}

impl ExtentCache {
    pub fn new(bytes: usize) -> Self {
        ExtentCache(vec![None; (bytes / size_of::<Option<Slot>>()).max(1)])
    }

    fn slot(&mut self, lineage: VolumeId, block: u64) -> &mut Option<Slot> {
        // Volumes' ids are random.
        let index = lineage.0.wrapping_add(block) % self.0.len() as u64;
        &mut self.0[index as usize]
    }

    fn get(&mut self, read_view: &ReadView, block: u64) -> Option<Slot> {
        let wanted = (read_view.volume, block, read_view.snapshot_tree.is_some());
        let slot = self.slot(read_view.lineage, block);
        slot.filter(|slot| (slot.view, slot.row >> Layer::GENERATION_BITS, slot.has_snapshot_tree) == wanted)
    }

    pub fn seen(&mut self, read_view: &ReadView, block: u64) -> Option<Seen> {
        self.get(read_view, block).map(Slot::seen)
    }
}

impl Store {
    pub(crate) fn cache_extent(&mut self, read_view: &ReadView, block: u64, seen: Seen, row: BlockRow) {
        let BlockRow { at, info, .. } = row;
        *self.extent_cache.slot(read_view.lineage, block) = Some(Slot {
            view: read_view.volume,
            row: block << Layer::GENERATION_BITS | u64::from(seen.generation),
            mapping: seen.mapping,
            at,
            reuses: self.pool.segments.get(at).reuses,
            len: info.len,
            codec: info.codec,
            has_snapshot_tree: read_view.snapshot_tree.is_some(),
        });
    }

    /// Touches the memory that putting these blocks, with these hashes, will need. Its cache misses then overlap.
    pub fn anticipate(&mut self, blocks: &[(VolumeId, u64, u64)]) {
        let old = |&(lineage, block, _): &_| {
            self.extent_cache.slot(lineage, block).map_or(0, |slot| slot.mapping.hash)
        };
        let old: Vec<u64> = blocks.iter().map(old).collect();
        let hashes = blocks.iter().map(|(.., hash)| hash).chain(&old);
        std::hint::black_box(hashes.fold(0, |bits, &hash| bits ^ self.index.touch(hash as u32)));
    }

    pub fn forget_extent(&mut self, lineage: VolumeId, block: u64) {
        *self.extent_cache.slot(lineage, block) = None;
    }

    /// Where to read a block from, if that is known at once and no cache has a part in it.
    pub fn uncached_extent(&mut self, read_view: &ReadView, block: u64, may_cache: bool) -> Option<Extent> {
        if self.pool.reader.cache.is_some() {
            return None;
        }
        let is_current = |slot: &Slot| self.pool.segments.get(slot.at).reuses == slot.reuses;
        if !self.extent_cache.get(read_view, block).is_some_and(|slot| is_current(&slot)) {
            let seen =
                self.seen(read_view, block, Waiter::Nobody).ok()?.filter(|seen| seen.mapping.has_data())?;
            let row = self.block_row(seen.mapping.id, Waiter::Nobody).ok()??;
            self.cache_extent(read_view, block, seen, row);
        }
        let slot @ Slot { mapping, at, len, codec, .. } = self.extent_cache.get(read_view, block)?;
        let (cache, key) = (&self.pool.reader.blocks, BlockKey::Id(mapping.id));
        let is_in_ram =
            (may_cache && cache.wants(key)) || cache.has(key) || self.unwritten(at, len.into()).is_some();
        let info = BlockInfo { hash: mapping.hash, len, codec };
        (!is_in_ram).then_some(Extent { seen: slot.seen(), at, info })
    }

    /// Returns the whole sectors that hold it. The cache takes it if it is read again soon.
    pub fn read_past_cache(&mut self, extent: Extent) -> (DriveAddress, DriveAddress) {
        self.pool.reader.blocks.see(BlockKey::Id(extent.seen.mapping.id));
        self.pool.reader.sectors_of(extent.at, extent.info.len.into())
    }
}
