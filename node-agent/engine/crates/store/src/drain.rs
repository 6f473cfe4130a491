//! Empties a capacity drive onto the others, and then gives it up.
//!
//! The cleaner moves its blocks, and merges rewrite its runs. Its free segments are withdrawn only as
//! fast as the cleaner makes up for them, so no floor of free segments is ever broken. Nothing of a drain is
//! stored before its end: after a restart it is ordered again.

use orlop_types::DriveAddress;

use crate::Store;
use crate::segments::State;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum DrainError {
    #[error(
        "it holds the write log. Fit and select a blank cache drive for that to move to, or drain the whole node"
    )]
    HasLog,
    #[error("it is the node's last capacity drive. Add another, or drain the whole node")]
    Last,
    #[error(
        "the node's other drives lack {} MiB for its data. Add a drive, delete volumes, or drain the whole node",
        .0.div_ceil(1 << 20)
    )]
    NoRoom(u64),
}

impl Store {
    /// `promised` is the room that must be left.
    pub fn begin_drain(&mut self, drive: usize, promised: u64) -> Result<(), DrainError> {
        self.cancel_drain();
        let geometry = self.pool.segments.geometry.drives[drive];
        if geometry.lost {
            return Ok(());
        }
        if geometry.has_log {
            return Err(DrainError::HasLog);
        }
        if self.capacity_drives == 1 {
            return Err(DrainError::Last);
        }
        self.total_segments -= geometry.segments as usize;
        let lack = (promised + self.room_for_runs()) as i64 - self.room();
        if lack > 0 {
            self.total_segments += geometry.segments as usize;
            return Err(DrainError::NoRoom(lack as u64));
        }
        self.pool.segments.draining = Some(drive);
        Ok(())
    }

    pub fn cancel_drain(&mut self) {
        if let Some(drive) = self.pool.segments.draining.take() {
            self.pool.segments.restore(drive);
            self.total_segments = self.pool.segments.geometry.segments();
            self.mirrors_in_doubt = true;
        }
    }

    /// While a drive is draining, the bytes of blocks that it still holds.
    pub fn left_to_drain(&self, drive: usize) -> Option<u64> {
        let segments = &self.pool.segments;
        let is_ending = segments.geometry.drives[drive].lost && !self.has_given_up(drive);
        (is_ending || segments.draining == Some(drive))
            .then(|| segments.of(drive).iter().map(|segment| u64::from(segment.live)).sum())
    }

    /// Whether the store would open without the drive.
    pub fn has_given_up(&self, drive: usize) -> bool {
        self.root.drives.get(drive).is_some_and(|drive| drive.lost)
    }

    /// Hosts come first, so a drain takes only what destage can spare.
    fn spare_for_drain(&self) -> Option<usize> {
        let segments = &self.pool.segments;
        segments.draining.filter(|_| !self.wants_cleaning() && segments.free_count > self.destage_floor())
    }

    pub(crate) fn withdraw(&mut self) -> bool {
        let mut any = false;
        while let Some(drive) = self.spare_for_drain()
            && self.pool.segments.allocate(drive, State::Withdrawn).is_some()
        {
            any = true;
        }
        any
    }

    /// The next segment for the cleaner to empty. The drive is gone through once in a tick.
    pub(crate) fn next_to_drain(&mut self) -> Option<DriveAddress> {
        let (drive, segments) = (self.spare_for_drain()?, &self.pool.segments);
        while let Some(segment) = segments.of(drive).get(self.drained_to) {
            let at = segments.geometry.start(drive, self.drained_to);
            self.drained_to += 1;
            if segment.state == State::Sealed && !self.pool.writer.is_writing_to(at..at.plus(segments.size()))
            {
                return Some(at);
            }
        }
        None
    }

    pub(crate) fn tick_drain(&mut self) {
        let Some(drive) = self.pool.segments.draining else { return };
        let is_on_it = |at: DriveAddress| at.drive() == drive;
        self.drained_to = 0;
        // Otherwise they would open new ones there, and waste two in each tick.
        if self.spare_for_drain().is_some() && self.pool.segments.emptiest_drive(None) != Some(drive) {
            for packer in [&mut self.fresh, &mut self.moved] {
                packer.close(drive, &mut self.pool.segments, &mut self.pool.writer);
            }
        }
        for run in self.tree.runs.iter().filter(|run| run.addresses().any(is_on_it)) {
            self.runs_changed |= self.unsound.insert(run.id);
        }
        if self.is_checkpointing() {
            return;
        }
        let segments = &mut self.pool.segments;
        let mut states = segments.of(drive).iter().map(|segment| segment.state);
        if states.clone().all(|state| state == State::Withdrawn) {
            // With one drive left, runs have no mirror, and a merge cannot change to that halfway.
            if self.capacity_drives > 2 || self.merges.is_empty() {
                (segments.geometry.drives[drive].lost, segments.draining) = (true, None);
                self.capacity_drives -= 1;
                self.stats.drained_drives += 1;
                self.ask_for_checkpoint();
            }
        } else if self.root.addresses().any(is_on_it)
            || (!self.cleaner.is_active() && states.any(|state| state == State::GivenUp))
        {
            self.ask_for_checkpoint();
        }
    }
}
