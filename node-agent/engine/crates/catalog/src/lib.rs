//! What a node knows of its cluster: peers, shard maps, volumes, snapshots, attachments and tokens.
//!
//! A [`Catalog`] is one immutable value. [`Catalogs`] owns the one on the drives and the one on its way
//! there, and is the only way to change either. Updates come from the agent and from peers, in any order.
//!
//! - An update only adds. Nothing is forgotten or freed because an update leaves it out (P6).
//! - A change that forbids something applies as soon as it is staged. One that allows something applies
//!   only once it is stored.
//! - A shard map is replaced only by one that descends from it.
#![forbid(unsafe_code)]

mod ancestry;
mod catalog;
mod catalogs;
mod merge;
mod model;
mod pinned;
mod view;
mod wire;

pub use ancestry::{follows, has_ancestor, next_version};
pub use catalog::Catalog;
pub use catalogs::{BarrierOutcome, BarrierProgress, Catalogs, Staged};
pub use merge::{CatalogError, limit_volumes};
pub use model::{
    Attachment, AttachmentId, Compression, Generation, MapId, MapVersion, Notice, OlderCopy, Origin, Peer,
    Plan, Revocation, Rollback, ShardCopies, Token, Update, Volume,
};
pub use pinned::add_pinned_map;
pub use view::{CatalogView, Halted};
pub use wire::Gossip;
