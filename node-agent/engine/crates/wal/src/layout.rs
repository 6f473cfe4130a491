//! Maps log positions to drive addresses, also while the log moves from one ring to another.

use orlop_types::DriveAddress;

/// One extent on each of some drives. All have the same size, and the log fills them in turn.
#[derive(Debug, Clone)]
pub struct Ring {
    pub extents: Vec<DriveAddress>,
    pub extent_bytes: u64,
}

impl Ring {
    pub(crate) fn bytes(&self) -> u64 {
        self.extent_bytes * self.extents.len() as u64
    }
}

#[derive(Debug, Clone)]
pub struct Layout {
    ring: Ring,
    /// The ring that the log is moving to.
    next: Option<Ring>,
    /// The first position in the next ring. It is set once a batch has ended the old ring.
    moved_at: Option<u64>,
    max_batch: usize,
    /// Seeds the checksums. It is secret, so that neither users' data nor an earlier store's can pass for a batch.
    salt: u64,
}

impl Layout {
    pub fn new(ring: Ring, next: Option<Ring>, max_batch: usize, salt: u64) -> Self {
        Layout { ring, next, moved_at: None, max_batch, salt }
    }

    pub fn ring(&self) -> &Ring {
        &self.ring
    }

    pub fn next_ring(&self) -> Option<&Ring> {
        self.next.as_ref()
    }

    /// Whether new batches go to the next ring, while the old one is still needed.
    pub fn has_moved(&self) -> bool {
        self.moved_at.is_some()
    }

    pub(crate) fn max_batch(&self) -> usize {
        self.max_batch
    }

    pub(crate) fn salt(&self) -> u64 {
        self.salt
    }

    pub(crate) fn set_next_ring(&mut self, ring: Ring) {
        assert!(self.next.replace(ring).is_none(), "the log makes one move at a time");
    }

    /// Puts all positions from this one on in the next ring.
    pub(crate) fn move_at(&mut self, position: u64) {
        assert!(self.is_to_move(), "a move needs a next ring, and happens once");
        self.moved_at = Some(position);
    }

    pub(crate) fn undo_move(&mut self) {
        self.moved_at = None;
    }

    /// Takes the old ring out, if everything from `position` on is in the next one.
    pub(crate) fn take_old_ring(&mut self, position: u64) -> Option<Ring> {
        self.moved_at.take_if(|at| *at <= position)?;
        Some(std::mem::replace(&mut self.ring, self.next.take()?))
    }

    pub(crate) fn ring_of(&self, position: u64) -> &Ring {
        self.next.as_ref().filter(|_| self.has_moved_by(position)).unwrap_or(&self.ring)
    }

    pub fn has_moved_by(&self, position: u64) -> bool {
        self.moved_at.is_some_and(|at| at <= position)
    }

    /// Whether there is a next ring, and the log has yet to turn to it.
    pub fn is_to_move(&self) -> bool {
        self.next.is_some() && self.moved_at.is_none()
    }

    /// The size of the ring that takes new batches.
    pub fn bytes(&self) -> u64 {
        self.ring_of(u64::MAX).bytes()
    }

    /// The size of the smaller ring in use. The old ring still has to take the batch that ends it.
    pub fn least_bytes(&self) -> u64 {
        self.ring.bytes().min(self.bytes())
    }

    pub fn address(&self, position: u64) -> DriveAddress {
        let ring = self.ring_of(position);
        let extent = position % ring.bytes() / ring.extent_bytes;
        ring.extents[extent as usize].plus((position % ring.extent_bytes) as usize)
    }

    pub(crate) fn left_in_extent(&self, position: u64) -> u64 {
        let extent_bytes = self.ring_of(position).extent_bytes;
        extent_bytes - position % extent_bytes
    }

    /// Where the batch after one that ends at `end` starts. No batch spans extents.
    pub(crate) fn next_start(&self, end: u64) -> u64 {
        let left = self.left_in_extent(end);
        if left < self.max_batch as u64 { end + left } else { end }
    }
}
