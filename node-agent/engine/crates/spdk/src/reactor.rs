//! SPDK's one thread, and the turns that the handler gets on it.

use std::cell::{Cell, RefCell};
use std::ffi::{CString, c_int, c_void};
use std::marker::PhantomData;
use std::net::SocketAddr;
use std::ops::Range;
use std::ptr::null_mut;
use std::time::{Duration, Instant};

use crate::{Error, check, sys};

/// How long turns may follow each other before SPDK gets to its messages and timers.
const STRETCH: Duration = Duration::from_micros(250);

pub trait Handler {
    /// Something happened, or [`Reactor::wake`] was called.
    fn turn(&mut self);
    /// A turn follows.
    fn tick(&mut self);
    /// SIGTERM or SIGINT arrived. The handler ends the process.
    fn stop(&mut self);
}

thread_local! {
    pub(crate) static HANDLER: RefCell<Option<Box<dyn Handler>>> = const { RefCell::new(None) };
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

    /// How many connections hosts have made so far.
    pub fn accepted(self) -> u64 {
        // SAFETY: it reads a counter that only this thread writes.
        unsafe { sys::orlop_target_accepted() }
    }
}

pub(crate) fn with_handler(call: impl FnOnce(&mut dyn Handler)) {
    HANDLER.with_borrow_mut(|handler| call(handler.as_deref_mut().expect("the handler has started")));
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

pub(crate) extern "C" fn readable(_: *mut c_void) -> c_int {
    // A turn that is already on its way will see these events too, in a larger batch.
    if !WAKING.get() {
        take_turns();
    }
    1
}
