//! The node's part of a manifest. This is drive format, so a tag never changes its meaning.

use prost::Message;

use crate::pb;
use crate::scrub::Progress;

#[derive(Message)]
pub(crate) struct NodeState {
    #[prost(message, required, tag = "1")]
    pub catalog: pb::Catalog,
    #[prost(uint64, tag = "2")]
    pub log_position: u64,
    #[prost(fixed64, tag = "3")]
    pub log_boot: u64,
    #[prost(message, repeated, tag = "4")]
    pub shards: Vec<ShardState>,
    #[prost(message, required, tag = "5")]
    pub scrub: Progress,
    /// Lineages that may have rows which no view needs.
    #[prost(fixed64, repeated, tag = "6")]
    pub uncollected: Vec<u64>,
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
