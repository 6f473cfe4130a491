//! SPDK as the engine uses it: one reactor, an NVMe/TCP target, and the commands that hosts send.
//!
//! SPDK's callbacks only queue what happened and ask for a [`Handler::turn`], so no call into SPDK
//! ever re-enters the handler. No type here is `Send`, and each needs a [`Reactor`] to be made:
//! that is what keeps every call on SPDK's thread.

mod command;
mod export;
mod keys;
mod path;
mod reactor;

#[allow(dead_code, nonstandard_style, clippy::all, clippy::undocumented_unsafe_blocks)]
mod sys {
    include!(concat!(env!("OUT_DIR"), "/sys.rs"));
}

pub use command::{Arrival, Command, Failure, Kind, Loan, Owner};
pub use export::{Export, ExportSpec, ExportState};
pub use keys::{HostKey, KeySource};
pub use path::PathChange;
pub use reactor::{BASE_BYTES, CONNECTION_BYTES, Handler, Reactor, Settings, run};

/// SPDK logs the details itself.
#[derive(Debug, thiserror::Error)]
#[error("SPDK could not {0}")]
pub struct Error(&'static str);

fn check(code: std::ffi::c_int, what: &'static str) -> Result<(), Error> {
    if code == 0 { Ok(()) } else { Err(Error(what)) }
}
