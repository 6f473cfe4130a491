//! The drives of a store, and where their segments lie.

use std::sync::Arc;

use orlop_types::{DriveAddress, IoBuf};

#[derive(Debug, Clone)]
pub struct Geometry {
    pub segment_bytes: u32,
    pub drives: Vec<DriveGeometry>,
    /// Seeds the checksum of roots.
    pub salt: u64,
    /// Pages that never change, for scrub to compare.
    pub labels: Vec<(DriveAddress, Arc<IoBuf>)>,
    /// The extents for a read cache, each with its length.
    pub read_cache: Vec<(DriveAddress, u64)>,
}

/// Roots store these, so that a store knows what a missing drive was.
#[derive(Clone, Copy, PartialEq, prost::Message)]
pub struct DriveGeometry {
    /// As in its label.
    #[prost(fixed64, tag = "1")]
    pub id: u64,
    #[prost(uint64, tag = "2")]
    pub first_segment: u64,
    /// 0 for a cache drive.
    #[prost(uint32, tag = "3")]
    pub segments: u32,
    /// What a read must be aligned to.
    #[prost(uint32, tag = "4")]
    pub sector: u32,
    #[prost(bool, tag = "5")]
    pub has_log: bool,
    /// It has been given up, for good.
    #[prost(bool, tag = "6")]
    pub lost: bool,
}

impl Geometry {
    pub fn segments(&self) -> usize {
        self.capacity_drives().map(|drive| self.drives[drive].segments as usize).sum()
    }

    pub fn bytes(&self) -> u64 {
        self.segments() as u64 * u64::from(self.segment_bytes)
    }

    pub(crate) fn capacity_drives(&self) -> impl Iterator<Item = usize> {
        (0..self.drives.len()).filter(|&drive| self.drives[drive].segments > 0 && !self.drives[drive].lost)
    }

    /// The copies of a drive's label, in order.
    pub(crate) fn labels_of(&self, drive: usize) -> impl Iterator<Item = &(DriveAddress, Arc<IoBuf>)> {
        self.labels.iter().filter(move |(at, _)| at.drive() == drive)
    }

    pub(crate) fn is_lost(&self, at: DriveAddress) -> bool {
        self.drives[at.drive()].lost
    }

    pub fn start(&self, drive: usize, number: usize) -> DriveAddress {
        DriveAddress::new(
            drive,
            self.drives[drive].first_segment + number as u64 * u64::from(self.segment_bytes),
        )
    }

    pub(crate) fn number(&self, at: DriveAddress) -> Option<usize> {
        let drive = self.drives.get(at.drive())?;
        let number = at.offset().checked_sub(drive.first_segment)? / u64::from(self.segment_bytes);
        (number < u64::from(drive.segments)).then_some(number as usize)
    }

    pub fn is_segment(&self, at: DriveAddress) -> bool {
        self.number(at).is_some_and(|number| self.start(at.drive(), number) == at)
    }
}
