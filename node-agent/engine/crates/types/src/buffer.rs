//! Buffers that are aligned for direct I/O.

use std::ops::{Deref, DerefMut};

/// The size and alignment of every write, so that none shares a physical sector with another.
pub const PAGE: usize = 4096;

pub struct IoBuf {
    /// It never grows past its first capacity, which would move it.
    bytes: Vec<u8>,
    start: usize,
    /// Zeros that are added at the first change, so that a read's memory is first touched by the core that fills it.
    owed: usize,
}

impl IoBuf {
    pub fn with_capacity(len: usize) -> Self {
        let mut bytes = Vec::<u8>::with_capacity(len + PAGE - 1);
        let start = bytes.as_ptr().addr().wrapping_neg() % PAGE;
        bytes.resize(start, 0);
        IoBuf { bytes, start, owed: 0 }
    }

    pub fn zeroed(len: usize) -> Self {
        let mut buf = IoBuf::with_capacity(len);
        buf.bytes.resize(buf.start + len, 0);
        buf
    }

    /// It has its length, but no bytes to look at before they are written.
    pub(crate) fn for_read(len: usize) -> Self {
        let bytes = Vec::<u8>::with_capacity(len + PAGE - 1);
        IoBuf { start: bytes.as_ptr().addr().wrapping_neg() % PAGE, bytes, owed: len }
    }

    /// Copies `bytes`, with zeros up to a whole page.
    pub fn padded(bytes: &[u8]) -> Self {
        let mut buf = IoBuf::with_capacity(bytes.len().next_multiple_of(PAGE));
        buf.append(|out| out.extend_from_slice(bytes));
        buf.pad();
        buf
    }

    pub fn size(&self) -> usize {
        self.owed + self.bytes.len().saturating_sub(self.start)
    }

    /// `add` may only add to the end, and no more than there is capacity for.
    pub fn append(&mut self, add: impl FnOnce(&mut Vec<u8>)) {
        let capacity = self.bytes.capacity();
        add(&mut self.bytes);
        assert_eq!(self.bytes.capacity(), capacity, "the buffer has moved");
    }

    /// Adds zeros up to a whole page.
    pub fn pad(&mut self) {
        let end = self.start + self.size().next_multiple_of(PAGE);
        self.append(|out| out.resize(end, 0));
    }
}

impl Deref for IoBuf {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        assert_eq!(self.owed, 0, "nothing has been read into the buffer");
        &self.bytes[self.start..]
    }
}

impl DerefMut for IoBuf {
    fn deref_mut(&mut self) -> &mut [u8] {
        if self.owed > 0 {
            self.bytes.resize(self.start + std::mem::take(&mut self.owed), 0);
        }
        &mut self.bytes[self.start..]
    }
}

impl std::fmt::Debug for IoBuf {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} bytes", self.size())
    }
}
