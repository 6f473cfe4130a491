//! Counts of what a scrub has found, for each volume.

use std::collections::BTreeMap;

use orlop_types::{BLOCK, VolumeId};

/// Some blocks or stripes of one volume.
#[derive(Clone, Copy)]
pub struct Flaw {
    pub count: u64,
    /// Of the first of them, in bytes.
    pub first_offset: u64,
}

#[derive(Default)]
pub(super) struct Flaws(BTreeMap<VolumeId, Flaw>);

impl Flaws {
    pub fn add(&mut self, volume: VolumeId, block: u64) {
        let first_offset = block * BLOCK as u64;
        let flaw = self.0.entry(volume).or_insert(Flaw { count: 0, first_offset });
        (flaw.count, flaw.first_offset) = (flaw.count + 1, flaw.first_offset.min(first_offset));
    }

    pub fn of(&self, volume: VolumeId) -> Option<Flaw> {
        self.0.get(&volume).copied()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
