//! Format 1's manifest, without the fields that a conversion has no use for.

use orlop_store::Span;
use orlop_types::{DriveAddress, PAGE};

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct Manifest {
    /// Newest first.
    #[prost(message, repeated, tag = "1")]
    pub runs: Vec<Run>,
    #[prost(uint64, tag = "3")]
    pub next_block: u64,
    #[prost(uint64, tag = "4")]
    pub stored_blocks: u64,
    #[prost(message, repeated, tag = "5")]
    pub usage: Vec<Span>,
    /// The partition's saved state, which is the same in both formats.
    #[prost(bytes = "vec", tag = "6")]
    pub host: Vec<u8>,
}

/// A B+tree, whose pages are numbered through its segments.
#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct Run {
    /// The last one is the root.
    #[prost(uint32, tag = "3")]
    pub pages: u32,
    #[prost(fixed64, tag = "4")]
    pub root_sum: u64,
    #[prost(uint32, tag = "5")]
    pub pages_per_segment: u32,
    #[prost(fixed64, repeated, tag = "6")]
    pub segments: Vec<u64>,
    /// The same pages again, or nothing on a node with one capacity drive.
    #[prost(fixed64, repeated, tag = "7")]
    pub mirrors: Vec<u64>,
    /// Its rows below this do not count: a merge has put them in another run.
    #[prost(message, required, tag = "8")]
    pub from: SavedKey,
    /// How many segments it once had before these.
    #[prost(uint32, tag = "9")]
    pub dropped: u32,
}

#[derive(Clone, Copy, PartialEq, prost::Message)]
pub(crate) struct SavedKey {
    #[prost(uint64, tag = "1")]
    pub table: u64,
    #[prost(uint64, tag = "2")]
    pub within: u64,
    #[prost(uint64, tag = "3")]
    pub branch: u64,
}

impl Run {
    pub fn addresses(&self) -> impl Iterator<Item = DriveAddress> {
        self.segments.iter().chain(&self.mirrors).copied().map(DriveAddress)
    }

    /// `None` if the page is in none of its segments.
    pub fn address(&self, page: u32, from_mirror: bool) -> Option<DriveAddress> {
        let segments = if from_mirror && !self.mirrors.is_empty() { &self.mirrors } else { &self.segments };
        let start =
            segments.get(page.checked_div(self.pages_per_segment)?.checked_sub(self.dropped)? as usize)?;
        Some(DriveAddress(*start).plus((page % self.pages_per_segment) as usize * PAGE))
    }
}
