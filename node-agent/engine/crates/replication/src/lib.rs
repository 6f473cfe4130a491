//! Primary-backup replication of shards.
//!
//! A shard map names each shard's *primary* and its *in-sync copies*. The primary turns writes into numbered
//! *records*, and every copy appends them to its log. The map changes only by compare-and-swap in the Kubernetes API,
//! so stores hold no elections. [`Replicator`] is one store's part in all shards. It does no I/O: events come in as
//! calls, and its effects go out through an [`Environment`].
//!
//! # Invariants
//!
//! 1. A copy's records have consecutive sequence numbers, and commit in that order.
//! 2. A record commits only when every in-sync copy has it durably. Only then is its write acknowledged.
//! 3. A primary sends nothing under a *ballot* until that ballot is durable in its own log, and a copy's ballot never falls.
//! 4. A copy drops only uncommitted records.
//! 5. A copy that has restarted, or is new, answers no read until another copy has agreed with its log. A shard's only
//!    copy waits until its map is known to be the latest.
//! 6. A copy answers reads only while it holds a lease from every other in-sync copy. A primary commits nothing without
//!    a dropped copy until that copy's leases have run out.
//! 7. A copy that is not in sync replaces those that are only on an order to roll back.
//!
//! The code asserts what must hold whatever peers send and drives contain. Bad input from those is refused, or ignored.
#![forbid(unsafe_code)]

mod copy;
mod credit;
mod environment;
mod era;
mod lease;
mod offer;
mod probation;
mod replicator;
mod stalls;
#[cfg(test)]
mod testing;
#[cfg(test)]
mod tests;

pub use credit::Supply;
pub use environment::{Environment, Logged, Origin};
pub use lease::Leases;
pub use replicator::join::Following;
pub use replicator::propose::Proposal;
pub use replicator::recovery::{ReplayError, SavedShard};
pub use replicator::{Counts, Replicator, Stats};
