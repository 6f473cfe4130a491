//! What each volume and snapshot uses.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use orlop_store::{Ledger, Usage};
use orlop_types::VolumeId;

use crate::local::Local;
use crate::pb;

/// The generations that end a snapshot, or that a live volume starts from, by the volume that had them.
#[derive(Default)]
pub(crate) struct Ends(BTreeSet<(u64, u32)>);

impl Ends {
    pub fn new(volumes: &[pb::Volume]) -> Ends {
        // A deleted clone may still have views of its own.
        let origins: BTreeSet<u64> = volumes.iter().filter_map(|one| Some(one.origin?.volume)).collect();
        let needed = volumes.iter().filter(|one| !one.deleted || origins.contains(&one.id));
        Ends(needed.filter_map(|one| one.origin).map(|origin| (origin.volume, origin.generation)).collect())
    }

    pub fn any(&self, volume: VolumeId, generations: RangeInclusive<u32>) -> bool {
        self.0.range((volume.0, *generations.start())..=(volume.0, *generations.end())).next().is_some()
    }

    /// The generations up to `last` since the end before it.
    fn span(&self, volume: u64, last: u32) -> RangeInclusive<u32> {
        let before = self.0.range((volume, 0)..(volume, last)).next_back();
        before.map_or(0, |(_, end)| end + 1)..=last
    }
}

impl Local {
    pub fn mapped_blocks(&self, volume: VolumeId) -> u64 {
        self.store.ledger.of(volume, Ledger::ALL).blocks
    }

    /// What a volume wrote since it was last cut, or what a snapshot's volume did between the cut before and it.
    pub fn recent_usage(&self, view: &pb::Volume) -> Usage {
        let (volume, last) = match view.origin.filter(|_| view.snapshot) {
            Some(origin) => (origin.volume, origin.generation),
            None => (view.id, *Ledger::ALL.end()),
        };
        self.store.ledger.of(VolumeId(volume), self.catalog.ends.span(volume, last))
    }
}
