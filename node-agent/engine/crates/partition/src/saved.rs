//! A partition's part of a checkpoint's manifest. This is drive format, so a tag never changes its meaning.

use orlop_store::ScrubPosition;
use orlop_types::Malformed;
use prost::Message;

#[derive(Message)]
pub struct SavedState {
    /// An embedded message, which the `catalog` crate encodes.
    #[prost(bytes = "vec", required, tag = "1")]
    pub(crate) catalog: Vec<u8>,
    #[prost(uint64, tag = "2")]
    pub(crate) log_position: u64,
    #[prost(fixed64, tag = "3")]
    pub(crate) log_boot: u64,
    #[prost(message, repeated, tag = "4")]
    pub(crate) shards: Vec<ShardState>,
    #[prost(message, required, tag = "5")]
    pub(crate) scrub: ScrubProgress,
    /// Lineages that may have rows which no view needs.
    #[prost(fixed64, repeated, tag = "6")]
    pub(crate) uncollected: Vec<u64>,
    /// For each of those, the first generation of such a row. Format 1 has none, which means 0.
    #[prost(uint32, repeated, tag = "7")]
    pub(crate) uncollected_from: Vec<u32>,
}

impl SavedState {
    /// A new store has no bytes yet, which gives the empty state.
    pub fn parse(bytes: &[u8]) -> Result<Self, Malformed> {
        SavedState::decode(bytes).map_err(|_| Malformed("checkpoint"))
    }

    pub fn catalog(&self) -> &[u8] {
        &self.catalog
    }
}

#[derive(Clone, Copy, Message)]
pub(crate) struct ScrubProgress {
    /// The number of the agent's latest order that began a scrub.
    #[prost(uint64, tag = "1")]
    pub number: u64,
    /// Until that scrub has ended, how many blocks it has checked.
    #[prost(uint64, optional, tag = "2")]
    pub checked_blocks: Option<u64>,
    /// Where it goes on from.
    #[prost(message, required, tag = "3")]
    pub position: ScrubPosition,
}

#[derive(Message)]
pub(crate) struct ShardState {
    #[prost(uint32, tag = "1")]
    pub id: u32,
    #[prost(uint32, tag = "2")]
    pub promised_epoch: u32,
    #[prost(uint32, tag = "3")]
    pub promised_term: u32,
    #[prost(uint32, tag = "4")]
    pub destaged_epoch: u32,
    #[prost(uint32, tag = "5")]
    pub destaged_term: u32,
    #[prost(uint64, tag = "6")]
    pub destaged: u64,
    #[prost(uint64, tag = "7")]
    pub committed: u64,
    #[prost(bytes = "vec", repeated, tag = "8")]
    pub carried: Vec<Vec<u8>>,
    /// Those up to `destaged` that are not wholly swept.
    #[prost(message, repeated, tag = "9")]
    pub trims: Vec<TrimState>,
    /// The copy is not whole, so nothing but its ballot counts.
    #[prost(bool, tag = "10")]
    pub partial: bool,
    #[prost(uint64, tag = "11")]
    pub restarted_at: u64,
}

#[derive(Message)]
pub(crate) struct TrimState {
    #[prost(fixed64, tag = "1")]
    pub lineage: u64,
    #[prost(uint64, tag = "2")]
    pub seq: u64,
    #[prost(uint64, tag = "3")]
    pub first: u64,
    #[prost(uint64, tag = "4")]
    pub end: u64,
    #[prost(uint32, tag = "5")]
    pub generation: u32,
    #[prost(fixed64, tag = "6")]
    pub branch: u64,
}
