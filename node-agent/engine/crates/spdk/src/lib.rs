//! SPDK as the engine uses it: one reactor, an NVMe-oF target, the commands that hosts send, and devices.
//!
//! SPDK's callbacks only queue what happened and ask for a [`Handler::turn`], so no call into SPDK
//! ever re-enters the handler. Only devices are `Send`, and all else needs a [`Reactor`] to be made:
//! that is what keeps its calls on SPDK's thread.

mod accelerator;
mod app;
mod command;
mod export;
mod hosts;
mod keys;
mod nvme;
mod path;
mod reactor;

#[allow(dead_code, nonstandard_style, clippy::all, clippy::undocumented_unsafe_blocks)]
mod sys {
    include!(concat!(env!("OUT_DIR"), "/sys.rs"));
}

pub use accelerator::{ACCELERATOR_SLOTS, Accelerator, AcceleratorKind, MAX_ACCELERATORS};
pub use app::{BASE_BYTES, CONNECTION_BYTES, Hardware, Settings, run};
pub use command::{Arrival, Command, Failure, Kind, Loan, Owner};
pub use export::{Export, ExportSpec, ExportState};
pub use hosts::Admissions;
pub use keys::{HostKey, KeySource};
pub use nvme::{NVME_SLOT_BYTES, NVME_SLOTS, Nvme, NvmeOp};
pub use path::PathChange;
pub use reactor::{Handler, Reactor};

/// SPDK logs the details itself.
#[derive(Debug, thiserror::Error)]
#[error("SPDK could not {0}")]
pub struct Error(&'static str);

fn check(code: std::ffi::c_int, what: &'static str) -> Result<(), Error> {
    if code == 0 { Ok(()) } else { Err(Error(what)) }
}

/// SPDK attaches or detaches one device at a time.
static BUS: std::sync::Mutex<()> = std::sync::Mutex::new(());

/// Runs a call of the shim's that gives a device, or else null and a static text.
fn attach<T>(call: impl FnOnce(*mut *const std::ffi::c_char) -> *mut T) -> Result<*mut T, String> {
    let (_alone, mut why) = (BUS.lock(), c"".as_ptr());
    match call(&raw mut why) {
        // SAFETY: it is a string literal.
        device if device.is_null() => Err(unsafe { std::ffi::CStr::from_ptr(why) }.to_string_lossy().into()),
        device => Ok(device),
    }
}

fn c_text(text: &str) -> Result<std::ffi::CString, String> {
    std::ffi::CString::new(text).map_err(|_| "its name holds a NUL".into())
}
