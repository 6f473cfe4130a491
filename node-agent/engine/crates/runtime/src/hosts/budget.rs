//! Bounds the bytes that hosts' commands hold, in all and for each attachment.

use std::cell::Cell;
use std::rc::Rc;

/// A command is admitted while there is any room, so that small ones cannot starve a large one.
pub struct Budget {
    used: Cell<usize>,
    limit: usize,
    parent: Option<Rc<Budget>>,
}

/// Gives its bytes back when it is dropped.
pub struct Permit {
    budget: Rc<Budget>,
    bytes: usize,
}

impl Budget {
    pub fn new(limit: usize) -> Rc<Budget> {
        Rc::new(Budget { used: Cell::new(0), limit, parent: None })
    }

    /// A quarter, so that a stuck attachment leaves room for the others.
    pub fn share(self: &Rc<Self>) -> Rc<Budget> {
        Rc::new(Budget { used: Cell::new(0), limit: self.limit / 4, parent: Some(self.clone()) })
    }

    pub fn has_room(&self) -> bool {
        self.chain().all(|budget| budget.used.get() < budget.limit)
    }

    pub fn is_unused(&self) -> bool {
        self.used.get() == 0
    }

    pub fn take(self: &Rc<Self>, bytes: usize) -> Permit {
        self.chain().for_each(|budget| budget.used.set(budget.used.get() + bytes));
        Permit { budget: self.clone(), bytes }
    }

    fn chain(&self) -> impl Iterator<Item = &Budget> {
        std::iter::successors(Some(self), |budget| budget.parent.as_deref())
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.budget.chain().for_each(|budget| budget.used.set(budget.used.get() - self.bytes));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_share_is_bounded_by_itself_and_by_the_whole() {
        let whole = Budget::new(400);
        let shares: Vec<_> = (0..5).map(|_| whole.share()).collect();
        let mut permits = vec![shares[0].take(100)];
        assert!(!shares[0].has_room() && shares[1].has_room());
        permits.extend(shares[1..4].iter().map(|share| share.take(100)));
        assert!(!shares[4].has_room());
        permits.remove(0);
        assert!(shares[4].has_room() && shares[0].is_unused());
    }
}
