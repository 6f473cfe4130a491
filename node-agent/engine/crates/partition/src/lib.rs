//! The shards of one core: their replication, write log, dirty data and store, and the jobs that work on them.
//!
//! A [`Partition`] shares no state with anything else. Each call gets the peer links to send on, and an
//! immutable view of the catalog.
//!
//! Nothing here blocks. A call that needs a page from a drive starts the read, changes nothing and returns
//! [`orlop_types::Miss::Wait`], and its job tries again when the read has ended.
#![forbid(unsafe_code)]

mod census;
mod changes;
mod checkpoint;
mod collector;
mod context;
mod data;
mod destage;
mod dirty;
mod limits;
mod outcome;
mod pace;
mod partition;
mod read;
mod recovery;
mod repair;
mod reserves;
mod resync;
mod saved;
mod scan;
mod scrub;
mod throttle;
mod trims;

pub use census::Content;
pub use changes::Changes;
pub use limits::Limits;
pub use partition::{Partition, PoolReport, Stats, VolumeReport};
pub use recovery::{Recovery, RecoveryError};
pub use saved::SavedState;
pub use scrub::{Flaw, ScrubStatus};
