//! What a node decides once, for all of its partitions: the catalog, membership, fences, tokens and
//! snapshot barriers.
//!
//! [`Control`] takes the agent's updates and its peers' news, and hands partitions an immutable
//! [`orlop_catalog::CatalogView`]. It touches no drive and no block.
#![forbid(unsafe_code)]

mod barriers;
mod control;
mod fences;
mod gossip;
mod membership;
mod tokens;
mod verdicts;

pub use control::{Control, Stats};
pub use membership::Proposal;
pub use tokens::PathState;
pub use verdicts::{Swap, Verdict};
