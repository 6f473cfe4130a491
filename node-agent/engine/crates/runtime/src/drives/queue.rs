//! What every way to reach drives offers.

use orlop_node::DriveIo;

/// Some of an engine's drives. The poller reports `Source::Drives` while there is something to reap.
pub trait Drives {
    fn queue(&mut self, io: DriveIo);
    /// Starts what is queued, in one batch. Returns whether it is worth reaping at once.
    fn submit(&mut self) -> bool;
    /// Appends what has completed, each with whether it succeeded.
    fn reap(&mut self, done: &mut Vec<(DriveIo, bool)>);
    /// The same, but with no system call where it can. The poller may then report what is gone.
    fn peek(&mut self, done: &mut Vec<(DriveIo, bool)>) {
        self.reap(done);
    }
    fn idle(&self) -> bool;
}
