//! Sizes and starts the SPDK application, and gives it the callbacks of the other modules.

use std::cell::Cell;
use std::ffi::{CString, c_int, c_void};
use std::os::fd::RawFd;
use std::ptr::null_mut;
use std::time::Duration;

use crate::reactor::{HANDLER, Handler, Reactor, readable, with_handler};
use crate::{Error, command, keys, path, sys};

const BASE_POOL_BYTES: usize = 20 << 20;
/// In-capsule buffers, PDUs and bdev I/Os.
const CONNECTION_POOL_BYTES: usize = 760 << 10;

/// What SPDK takes with no connection: its pools, and its tables on the C heap.
pub const BASE_BYTES: usize = BASE_POOL_BYTES + (8 << 20);
/// What each TCP connection adds, with its requests and receive buffer on the C heap.
pub const CONNECTION_BYTES: usize = CONNECTION_POOL_BYTES + (140 << 10);

/// What the engine may use besides TCP and the kernel's drives.
#[derive(Clone, Copy, Debug, Default)]
pub struct Hardware {
    pub drives: bool,
    pub accelerators: bool,
    pub rdma: bool,
    pub hugepages: bool,
}

impl Hardware {
    /// What SPDK's pool needs for these. The operator adds the same to the container's limit.
    pub fn bytes(self) -> usize {
        (usize::from(self.drives) * 72 + usize::from(self.accelerators) * 16 + usize::from(self.rdma) * 64)
            << 20
    }
}

pub struct Settings {
    pub hardware: Hardware,
    /// The reactor moves freely among these.
    pub cpus: Vec<usize>,
    /// How many TCP connections hosts may have, admin queues included.
    pub connections: usize,
    pub tick: Duration,
    /// A turn runs whenever this is readable.
    pub events: RawFd,
}

impl Settings {
    pub fn pool_bytes(&self) -> usize {
        (BASE_POOL_BYTES + self.connections * CONNECTION_POOL_BYTES + self.hardware.bytes())
            .next_multiple_of(2 << 20)
    }
}

type Start = Box<dyn FnOnce(Reactor) -> Box<dyn Handler>>;

thread_local! {
    static START: Cell<Option<(Settings, Start)>> = const { Cell::new(None) };
}

/// Turns this thread into the reactor. It returns only if SPDK cannot start.
pub fn run(settings: Settings, start: impl FnOnce(Reactor) -> Box<dyn Handler> + 'static) -> Error {
    let cpus: Vec<_> = settings.cpus.iter().map(usize::to_string).collect();
    let lcore_map = CString::new(format!("0@({})", cpus.join(","))).expect("numbers have no NUL");
    let app = sys::orlop_app {
        lcore_map: lcore_map.as_ptr(),
        pool_mib: (settings.pool_bytes() >> 20) as u32,
        pci: settings.hardware.drives || settings.hardware.accelerators,
        hugepages: settings.hardware.hugepages,
        rdma: settings.hardware.rdma,
        connections: settings.connections as u32,
        started: Some(started),
        stopping: Some(stopping),
        submitted: Some(command::submitted),
        path_changed: Some(path::changed),
        host_key: Some(keys::host_key),
        admits: Some(crate::hosts::admits),
    };
    START.set(Some((settings, Box::new(start))));
    // SAFETY: `app` and its string outlive the call, and the callbacks run on this thread.
    unsafe { sys::orlop_app_run(&app) };
    Error("start")
}

extern "C" fn started() {
    let (settings, start) = START.take().expect("SPDK starts once");
    // SAFETY: this is an SPDK thread, the callbacks ignore their argument, and the name is copied.
    let registered = unsafe {
        !sys::spdk_poller_register(Some(ticked), null_mut(), settings.tick.as_micros() as u64).is_null()
            && !sys::spdk_interrupt_register(settings.events, Some(readable), null_mut(), c"orlop".as_ptr())
                .is_null()
    };
    assert!(registered, "SPDK could not watch the engine's events");
    HANDLER.set(Some(start(Reactor::CURRENT)));
}

extern "C" fn stopping() {
    if HANDLER.with_borrow(Option::is_none) {
        std::process::exit(0);
    }
    with_handler(|handler| handler.stop());
}

extern "C" fn ticked(argument: *mut c_void) -> c_int {
    // SAFETY: this is the reactor, and the target is running.
    unsafe { sys::orlop_target_tick() };
    command::free_quarantined();
    with_handler(|handler| handler.tick());
    readable(argument)
}
