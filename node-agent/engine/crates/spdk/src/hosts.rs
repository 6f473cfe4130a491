//! Which hosts are connected, and from where one may connect.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{CStr, c_char, c_void};
use std::net::IpAddr;

use crate::{Reactor, sys};

/// By subsystem NQN. `None` is for any address.
pub type Admissions = BTreeMap<String, Option<Vec<IpAddr>>>;

thread_local! {
    static ADMITTED: RefCell<Admissions> = const { RefCell::new(BTreeMap::new()) };
}

impl Reactor {
    /// Holds for each connection from now on. A subsystem that is not listed admits no one.
    pub fn admit_hosts_from(self, addresses: Admissions) {
        ADMITTED.set(addresses);
    }

    /// The NQNs of the subsystems whose host has an I/O queue.
    pub fn connected_subsystems(self) -> BTreeSet<String> {
        let mut found = BTreeSet::<String>::new();
        // SAFETY: this is the reactor, and `note` gets the set only during the call.
        unsafe { sys::orlop_hosts_list(Some(note), (&raw mut found).cast()) };
        found
    }
}

unsafe extern "C" fn note(subsystem: *const c_char, found: *mut c_void) {
    // SAFETY: the shim passes a live subsystem's name, and the set of `connected_subsystems`.
    unsafe { (*found.cast::<BTreeSet<String>>()).insert(CStr::from_ptr(subsystem).to_string_lossy().into()) };
}

pub(crate) unsafe extern "C" fn admits(subsystem: *const c_char, address: *const c_char) -> bool {
    // SAFETY: the shim passes two terminated strings, which outlive this call.
    let [subsystem, address] =
        [subsystem, address].map(|text| unsafe { CStr::from_ptr(text) }.to_string_lossy());
    let address = address.parse().map(|ip: IpAddr| ip.to_canonical());
    ADMITTED.with_borrow(|admitted| match admitted.get(&*subsystem) {
        Some(Some(addresses)) => address.is_ok_and(|ip| addresses.contains(&ip)),
        Some(None) => true,
        None => false,
    })
}
