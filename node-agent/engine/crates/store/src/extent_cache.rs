//! Remembers where volumes' blocks lie, so that a read or an overwrite need not search the tree.
//!
//! A lineage's block has one slot, next to its neighbours', which holds what one view reads there. That
//! mapping is exact. Its place may be one that the cleaner has left, which holds the same bytes until
//! that segment is reused.

use orlop_types::{BlockInfo, Codec, DriveAddress, Layer, ReadView, VolumeId};

use crate::pool::segments::Segments;
use crate::rows::{BlockRow, Mapping, Seen};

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

    /// `None` too if the segment has been reused since.
    pub fn extent(&mut self, read_view: &ReadView, block: u64, segments: &Segments) -> Option<Extent> {
        let slot @ Slot { mapping, at, len, codec, reuses, .. } = self.get(read_view, block)?;
        let info = BlockInfo { hash: mapping.hash, len, codec };
        (segments.get(at).reuses == reuses).then_some(Extent { seen: slot.seen(), at, info })
    }

    pub fn insert(
        &mut self,
        (read_view, block): (&ReadView, u64),
        seen: Seen,
        row: BlockRow,
        segments: &Segments,
    ) {
        let BlockRow { at, info, .. } = row;
        *self.slot(read_view.lineage, block) = Some(Slot {
            view: read_view.volume,
            row: block << Layer::GENERATION_BITS | u64::from(seen.generation),
            mapping: seen.mapping,
            at,
            reuses: segments.get(at).reuses,
            len: info.len,
            codec: info.codec,
            has_snapshot_tree: read_view.snapshot_tree.is_some(),
        });
    }

    pub fn forget(&mut self, lineage: VolumeId, block: u64) {
        *self.slot(lineage, block) = None;
    }

    /// The hash in a block's slot, which may be another block's.
    pub fn likely_hash(&mut self, lineage: VolumeId, block: u64) -> u64 {
        self.slot(lineage, block).map_or(0, |slot| slot.mapping.hash)
    }
}
