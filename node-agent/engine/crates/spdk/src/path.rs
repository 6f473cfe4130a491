//! The one controller that an export with tokens may have.

use std::cell::RefCell;
use std::collections::VecDeque;

use crate::{Owner, Reactor, sys};

thread_local! {
    static CHANGES: RefCell<VecDeque<PathChange>> = const { RefCell::new(VecDeque::new()) };
}

#[derive(Clone, Copy, Debug)]
pub struct PathChange {
    pub owner: Owner,
    /// A new controller has taken the place of any earlier one. Otherwise there is none any more.
    pub connected: bool,
}

impl Reactor {
    /// Once this has returned, the commands of every replaced controller are abandoned.
    pub fn next_path_change(self) -> Option<PathChange> {
        // SAFETY: this is the reactor, outside SPDK's callbacks for connections.
        unsafe { sys::orlop_paths_review() };
        CHANGES.with_borrow_mut(VecDeque::pop_front)
    }

    /// Tells the host, if it is still there, whether the path is ANA-optimized or inaccessible.
    pub fn decide_path(self, owner: Owner, optimized: bool) {
        // SAFETY: this is the reactor, and an owner without a controller is ignored.
        unsafe { sys::orlop_path_decide(owner.into(), optimized) }
    }

    /// Closes the controller's connections, which makes no [`PathChange`].
    pub fn destroy_path(self, owner: Owner) {
        // SAFETY: as for both calls above.
        unsafe { sys::orlop_path_destroy(owner.into()) }
    }
}

pub(crate) extern "C" fn changed(owner: sys::orlop_owner, connected: bool) {
    CHANGES.with_borrow_mut(|changes| changes.push_back(PathChange { owner: owner.into(), connected }));
    Reactor::CURRENT.wake();
}
