//! Remembers where volumes' blocks lie, so that a read or an overwrite need not search the tree.
//!
//! A lineage's block has one slot, next to its neighbours', which holds what one view reads there. That
//! mapping is exact. A shared block may have left its place, which holds the same bytes until that segment is freed.

use orlop_types::{BlockInfo, DriveAddress, Layer, Position, ReadView, VolumeId, prefetch};

use crate::pool::segments::Segments;
use crate::rows::{Mapping, Place, Seen};

#[derive(Clone, Copy)]
struct Slot {
    view: VolumeId,
    /// Whether any layer but the base was looked at, above the block's number, above its row's generation.
    row: u64,
    /// It has its place.
    mapping: Mapping,
}

/// A payload on a drive.
#[derive(Clone, Copy)]
pub struct Extent {
    pub seen: Seen,
    pub at: DriveAddress,
    pub info: BlockInfo,
}

fn row(read_view: &ReadView, block: u64) -> u64 {
    u64::from(read_view.snapshot_tree.is_some()) << 63 | block << Layer::GENERATION_BITS
}

pub(crate) struct ExtentCache(Vec<Option<Slot>>);

impl ExtentCache {
    pub fn new(bytes: usize) -> Self {
        ExtentCache(vec![None; (bytes / size_of::<Option<Slot>>()).max(1)])
    }

    fn index(&self, lineage: VolumeId, block: u64) -> usize {
        // Volumes' ids are random.
        (lineage.0.wrapping_add(block) % self.0.len() as u64) as usize
    }

    fn slot(&mut self, lineage: VolumeId, block: u64) -> &mut Option<Slot> {
        let index = self.index(lineage, block);
        &mut self.0[index]
    }

    pub fn get(&mut self, read_view: &ReadView, block: u64, segments: &Segments) -> Option<Extent> {
        let Slot { view, row: found, mapping } = (*self.slot(read_view.lineage, block))?;
        let (Place { at, len, codec, epoch, .. }, generation) =
            (mapping.place?, found as u32 & Layer::LAST_GENERATION);
        let is_it = view == read_view.volume && found == row(read_view, block) | u64::from(generation);
        let (seen, info) = (Seen { generation, mapping }, BlockInfo { hash: mapping.hash, len, codec });
        (is_it && segments.is_unchanged(at, epoch)).then_some(Extent { seen, at, info })
    }

    /// The mapping of a row of the base layer, if a volume that has no other has it here. Its place holds only if its
    /// block is not shared.
    pub fn base_row(&mut self, Position { lineage, block, layer }: Position) -> Option<Mapping> {
        let Slot { view, row: found, mapping } = (*self.slot(lineage, block))?;
        (layer == Layer::BASE && (view, found) == (lineage, row(&ReadView::plain(lineage), block)))
            .then_some(mapping)
    }

    /// Brings a block's slot into the CPU's cache.
    pub fn anticipate(&self, lineage: VolumeId, block: u64) {
        let at = self.index(lineage, block);
        // It may end in the next one's cache line.
        prefetch(&self.0[at..self.0.len().min(at + 2)]);
    }

    pub fn insert(&mut self, read_view: &ReadView, block: u64, Seen { generation, mapping }: Seen) {
        let row = row(read_view, block) | u64::from(generation);
        *self.slot(read_view.lineage, block) = Some(Slot { view: read_view.volume, row, mapping });
    }

    pub fn forget(&mut self, lineage: VolumeId, block: u64) {
        self.slot(lineage, block).take_if(|slot| (slot.row << 1) >> (1 + Layer::GENERATION_BITS) == block);
    }
}
