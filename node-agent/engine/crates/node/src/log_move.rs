//! Moves the write log to a cache drive that is added while the store serves.
//!
//! 1. The drive gets its labels, and a checkpoint lists it.
//! 2. A batch ends the old ring. Later ones go to the new.
//! 3. Records are destaged without delay, until none needs the old ring.
//! 4. The next checkpoint starts the log in the new ring, and gives up the old cache drives.

use crate::{Engine, Node, pb};

impl Node {
    /// Step 2.
    pub fn move_log(&mut self) {
        self.local.log.move_on();
        self.set_pace();
        self.reserve_for_checkpoints();
    }
}

impl Engine {
    pub(crate) fn is_log_moving(&self) -> bool {
        self.additions.iter().any(|addition| addition.label.own_ring)
            || self.node().is_some_and(|node| node.local.log.layout().next_ring().is_some())
    }

    /// Whether this is a cache drive that will be given up when the log has moved.
    pub(crate) fn log_is_leaving(&self, index: usize) -> bool {
        let holds_it = |node: &Node| {
            node.local.log.layout().ring().extents.iter().any(|at| self.order[at.drive()] == Some(index))
        };
        self.config.drives[index].role == pb::Role::Cache
            && self.is_log_moving()
            && self.node().is_some_and(holds_it)
    }
}
