//! The SPDK application and its one thread.

use std::cell::{Cell, RefCell};
use std::ffi::{CString, c_int, c_void};
use std::marker::PhantomData;
use std::net::SocketAddr;
use std::ops::Range;
use std::os::fd::RawFd;
use std::ptr::null_mut;
use std::time::{Duration, Instant};

use crate::{Arrival, Error, check, command, keys, path, sys};

/// How long turns may follow each other before SPDK gets to its messages and timers.
const STRETCH: Duration = Duration::from_micros(250);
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

pub trait Handler {
    /// Something happened, or [`Reactor::wake`] was called.
    fn turn(&mut self);
    /// A turn follows.
    fn tick(&mut self);
    /// SIGTERM or SIGINT arrived. The handler ends the process.
    fn stop(&mut self);
}

type Start = Box<dyn FnOnce(Reactor) -> Box<dyn Handler>>;

thread_local! {
    static START: Cell<Option<(Settings, Start)>> = const { Cell::new(None) };
    static HANDLER: RefCell<Option<Box<dyn Handler>>> = const { RefCell::new(None) };
    /// A turn is on its way or under way, so a wake needs no message.
    static WAKING: Cell<bool> = const { Cell::new(false) };
    static WANTED: Cell<bool> = const { Cell::new(false) };
}

/// Proof that the caller is on SPDK's thread, and that the target is running.
#[derive(Clone, Copy)]
pub struct Reactor(PhantomData<*const ()>);

impl Reactor {
    /// Only for SPDK's callbacks.
    pub(crate) const CURRENT: Reactor = Reactor(PhantomData);

    /// Asks for a turn, after SPDK has looked at its own sockets.
    pub fn wake(self) {
        WANTED.set(true);
        if !WAKING.replace(true) {
            // SAFETY: this is an SPDK thread, and the message ignores its argument.
            unsafe { sys::spdk_thread_send_msg(sys::spdk_get_thread(), Some(woken), null_mut()) };
        }
    }

    /// Takes hosts' connections at one more address, and returns whether also by RDMA. Exports need one.
    pub fn listen(self, address: SocketAddr, tls_port: u16) -> Result<bool, Error> {
        let (ip, mut rdma) = (CString::new(address.ip().to_string()).expect("an address has no NUL"), false);
        // SAFETY: the target is running, and it copies the string.
        let code = unsafe {
            sys::orlop_target_listen(ip.as_ptr(), address.port(), tls_port, address.is_ipv6(), &raw mut rdma)
        };
        check(code, "listen").map(|()| rdma)
    }

    /// The addresses of the memory that SPDK's pools and connections come from.
    pub fn pool(self) -> Range<usize> {
        // SAFETY: SPDK has started.
        let pool = unsafe { sys::orlop_app_pool() };
        pool.iov_base.addr()..pool.iov_base.addr() + pool.iov_len
    }

    /// The next thing that a host sent.
    pub fn next_arrival(self) -> Option<Arrival> {
        command::next_arrival()
    }

    /// How many connections hosts have made so far.
    pub fn accepted(self) -> u64 {
        // SAFETY: it reads a counter that only this thread writes.
        unsafe { sys::orlop_target_accepted() }
    }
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

fn with_handler(call: impl FnOnce(&mut dyn Handler)) {
    HANDLER.with_borrow_mut(|handler| call(handler.as_deref_mut().expect("the handler has started")));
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

/// Going back through SPDK's loop would cost each turn three more system calls.
fn take_turns() {
    let until = Instant::now() + STRETCH;
    WAKING.set(true);
    loop {
        WANTED.set(false);
        with_handler(|handler| handler.turn());
        // SAFETY: this is the reactor, the target is running, and no call of the transport's is on the stack.
        unsafe { sys::orlop_target_poll() };
        if !WANTED.get() || Instant::now() >= until {
            break;
        }
    }
    WAKING.set(false);
    if WANTED.get() {
        Reactor::CURRENT.wake();
    }
}

extern "C" fn woken(_: *mut c_void) {
    take_turns();
}

extern "C" fn readable(_: *mut c_void) -> c_int {
    // A turn that is already on its way will see these events too, in a larger batch.
    if !WAKING.get() {
        take_turns();
    }
    1
}

extern "C" fn ticked(argument: *mut c_void) -> c_int {
    // SAFETY: this is the reactor, and the target is running.
    unsafe { sys::orlop_target_tick() };
    command::free_quarantined();
    with_handler(|handler| handler.tick());
    readable(argument)
}
