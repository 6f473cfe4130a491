//! A node's deduplicated block store, on its capacity drives.
//!
//! - Nothing that a checkpoint needs is overwritten, but for the older root and a damaged label.
//! - Every pointer carries its target's checksum.
//! - After a crash the store is exactly its last checkpoint. The write log has the rest.
//! - A call that needs something from a drive starts the read and returns [`orlop_types::Miss::Wait`].
//!
//! Each of these uses only those above it:
//!
//! | Modules | Job |
//! |---|---|
//! | `pool` | Segments, the requests to drives, and the caches |
//! | `tree` | Sorted rows, on the pool |
//! | `space` | Who may take the free segments |
//! | `blocks` | Payloads, and the counts of those that are shared |
//! | `dedupe`, `sums`, `rules`, `maps` | Which block each layer of a volume has |
//! | `checkpoint`, `fold`, `drain`, `grow`, `cleaner`, `discard`, `scrub` | The background jobs |
//! | `store`, `load`, `import` | The owner of all of those, and how it is opened or made from format 1 |
//! | `made_up` | Rows and headers for the store's benchmark |
#![forbid(unsafe_code)]

mod blocks;
mod budget;
mod checkpoint;
mod cleaner;
mod context;
mod dedupe;
mod discard;
mod drain;
mod error;
mod extent_cache;
mod fold;
mod geometry;
mod grow;
mod holders;
mod import;
mod listing;
mod load;
pub mod made_up;
mod manifest;
mod maps;
mod page;
mod pool;
mod root;
mod rows;
mod rules;
mod scrub;
mod space;
mod store;
mod sums;
mod tree;
mod usage;
mod victims;

pub use blocks::Blocks;
pub use budget::Budget;
pub use context::Stats;
pub use dedupe::is_sample;
pub use drain::DrainError;
pub use error::StoreError;
pub use extent_cache::Extent;
pub use geometry::{DriveGeometry, Geometry};
pub use import::{Import, Origin};
pub use listing::Listing;
pub use load::Loader;
pub use manifest::ManifestReader;
pub use maps::{Damage, Maps, NewBlock};
pub use root::{FORMAT, ROOT_OFFSETS, Root, seal, unseal};
pub use rows::{MapRow, Mapping, Seen, Stored};
pub use rules::Rules;
pub use scrub::{ScrubPosition, Scrubbed};
pub use space::Space;
pub use store::Store;
pub use usage::{Ledger, Span, Usage};
