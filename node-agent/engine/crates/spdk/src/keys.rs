//! The keys that hosts prove.

use std::cell::RefCell;
use std::ffi::{CStr, c_char};

use crate::{Reactor, sys};

pub type HostKey = [u8; sys::ORLOP_KEY_BYTES as usize];
/// Takes a subsystem's NQN.
pub type KeySource = Box<dyn Fn(&[u8]) -> HostKey>;

thread_local! {
    static SOURCE: RefCell<Option<KeySource>> = const { RefCell::new(None) };
}

impl Reactor {
    /// Holds for each authentication from now on. With none, they all fail.
    pub fn use_host_keys(self, source: Option<KeySource>) {
        SOURCE.set(source);
    }
}

pub(crate) unsafe extern "C" fn host_key(subsystem: *const c_char, out: *mut u8) -> bool {
    // SAFETY: the shim passes a key's name, which outlives this call.
    let nqn = unsafe { CStr::from_ptr(subsystem) }.to_bytes();
    let Some(key) = SOURCE.with_borrow(|source| source.as_ref().map(|derive| derive(nqn))) else {
        return false;
    };
    // SAFETY: the shim has room for a key there, and bytes need no alignment.
    unsafe { out.cast::<HostKey>().write(key) };
    true
}
