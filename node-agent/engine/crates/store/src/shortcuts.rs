//! Remembers where volumes' blocks lie, so that a read or an overwrite need not search the tree.
//!
//! A block has one slot, next to its neighbours'. Its mapping there is exact. Its place may be one that
//! the cleaner has left, which holds the same bytes until that segment is reused.

use orlop_base::{BlockInfo, Codec, Place, VolumeId, Waiter};

use crate::Store;
use crate::cache::BlockKey;
use crate::tables::{BlockRow, Mapping};

#[derive(Clone, Copy)]
struct Slot {
    volume: VolumeId,
    block: u64,
    mapping: Mapping,
    at: Place,
    /// How often the place's segment had been reused.
    reuses: u32,
    len: u16,
    codec: Codec,
}

pub(crate) struct Shortcuts(Vec<Option<Slot>>);

/// A payload on a drive.
#[derive(Clone, Copy)]
pub struct Extent {
    pub mapping: Mapping,
    pub at: Place,
    pub info: BlockInfo,
}

impl Shortcuts {
    pub fn new(bytes: usize) -> Self {
        Shortcuts(vec![None; (bytes / size_of::<Option<Slot>>()).max(1)])
    }

    fn slot(&mut self, volume: VolumeId, block: u64) -> &mut Option<Slot> {
        // Volumes' ids are random.
        let index = volume.0.wrapping_add(block) % self.0.len() as u64;
        &mut self.0[index as usize]
    }

    fn get(&mut self, volume: VolumeId, block: u64) -> Option<Slot> {
        self.slot(volume, block).filter(|slot| (slot.volume, slot.block) == (volume, block))
    }

    pub fn mapping(&mut self, volume: VolumeId, block: u64) -> Option<Mapping> {
        self.get(volume, block).map(|slot| slot.mapping)
    }
}

impl Store {
    pub(crate) fn note_shortcut(&mut self, volume: VolumeId, block: u64, mapping: Mapping, row: BlockRow) {
        let (BlockRow { at, info, .. }, reuses) = (row, self.pool.segments.get(row.at).reuses);
        let slot = Slot { volume, block, mapping, at, reuses, len: info.len, codec: info.codec };
        *self.shortcuts.slot(volume, block) = Some(slot);
    }

    pub fn forget_shortcut(&mut self, volume: VolumeId, block: u64) {
        *self.shortcuts.slot(volume, block) = None;
    }

    /// Where to read a block from, if that is known at once and the cache has no part in it.
    pub fn uncached_extent(&mut self, volume: VolumeId, block: u64) -> Option<Extent> {
        let is_current = |slot: &Slot| self.pool.segments.get(slot.at).reuses == slot.reuses;
        if !self.shortcuts.get(volume, block).is_some_and(|slot| is_current(&slot)) {
            let mapping = self.mapping(volume, block, Waiter::Nobody).ok()??;
            let row = self.block_row(mapping.id, Waiter::Nobody).ok()??;
            self.note_shortcut(volume, block, mapping, row);
        }
        let Slot { mapping, at, len, codec, .. } = self.shortcuts.get(volume, block)?;
        let is_in_ram = self.pool.reader.blocks.has_or_wants(BlockKey::Id(mapping.id))
            || self.unwritten(at, len.into()).is_some();
        (!is_in_ram).then_some(Extent { mapping, at, info: BlockInfo { hash: mapping.hash, len, codec } })
    }

    /// Returns the whole sectors that hold it. The cache takes it if it is read again soon.
    pub fn read_past_cache(&mut self, extent: Extent) -> (Place, Place) {
        self.pool.reader.blocks.see(BlockKey::Id(extent.mapping.id));
        self.pool.reader.sectors_of(extent.at, extent.info.len.into())
    }
}
