//! Reads a root's manifest, which is the first step in opening a store.

use orlop_types::{DriveAddress, DriveIo, Owner, PAGE, is_intact};

use crate::error::StoreError;
use crate::geometry::Geometry;
use crate::root::Root;

const MAX_READ: usize = 1 << 20;

/// Makes one request at a time.
pub struct ManifestReader {
    root: Root,
    segment_bytes: usize,
    from_mirror: bool,
    bytes: Vec<u8>,
}

impl ManifestReader {
    pub fn new(geometry: &Geometry, mut root: Root) -> Result<Self, StoreError> {
        let segments = root.manifest_len.div_ceil(geometry.segment_bytes.into()) as usize;
        let whole = root.segments.len() == segments && [0, segments].contains(&root.mirrors.len());
        if !whole || !root.addresses().all(|at| geometry.is_segment(at)) {
            return Err(StoreError::DamagedMetadata);
        }
        for (first, mirror) in root.segments.iter_mut().zip(&mut root.mirrors) {
            if geometry.is_lost(DriveAddress(*first)) {
                std::mem::swap(first, mirror);
            }
        }
        Ok(ManifestReader {
            root,
            segment_bytes: geometry.segment_bytes as usize,
            from_mirror: false,
            bytes: Vec::new(),
        })
    }

    /// `None` when it has all.
    pub fn next_read(&self) -> Option<DriveIo> {
        let (done, size) = (self.bytes.len(), self.segment_bytes);
        let len = (self.root.manifest_len as usize - done).min(size - done % size).min(MAX_READ);
        let segments = if self.from_mirror { &self.root.mirrors } else { &self.root.segments };
        (len > 0).then(|| {
            DriveIo::read(
                Owner::Opener.tag(0),
                DriveAddress(segments[done / size]).plus(done % size),
                len.next_multiple_of(PAGE),
            )
        })
    }

    /// Takes the bytes of the last read, or `None` if it failed.
    pub fn feed(&mut self, bytes: Option<&[u8]>) -> Result<(), StoreError> {
        let len = self.root.manifest_len as usize;
        if let Some(bytes) = bytes {
            self.bytes.extend(bytes.iter().take(len - self.bytes.len()));
            if self.bytes.len() < len || is_intact(0, &self.bytes, self.root.manifest_sum) {
                return Ok(());
            }
        }
        self.bytes.clear();
        if self.root.mirrors.is_empty() || std::mem::replace(&mut self.from_mirror, true) {
            return Err(StoreError::DamagedMetadata);
        }
        Ok(())
    }

    pub fn into_bytes(self) -> Vec<u8> {
        self.bytes
    }
}
