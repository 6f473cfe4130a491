//! What each volume and snapshot uses, and what is kept back for the volumes that have a reserve.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use orlop_base::{BLOCK, Cost, STRIPE_BLOCKS, StoreId, VolumeId};
use orlop_store::{Ledger, Usage};

use crate::catalog::Catalog;
use crate::local::Local;
use crate::pb;

/// Stripes fall on shards at random, so a store may get this many standard deviations more than its share.
const DEVIATIONS: f64 = 6.0;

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

/// The most blocks of a volume that a store may have to hold.
fn most_blocks(catalog: &Catalog, volume: &pb::Volume, store: StoreId) -> u64 {
    let Some(map) = catalog.maps.0.get(&(volume.map as u16)) else { return 0 };
    let held = map.shards.iter().filter(|members| members.stores().any(|one| one == store)).count();
    let (share, blocks) = (held as f64 / map.shards.len() as f64, volume.size_bytes / BLOCK as u64);
    let mean = blocks.div_ceil(STRIPE_BLOCKS) as f64 * share;
    let stripes = (mean + DEVIATIONS * (mean * (1.0 - share)).sqrt()).ceil() as u64;
    blocks.min(stripes * STRIPE_BLOCKS)
}

/// Each volume with a reserve, and the space that it takes here when it is full of noise.
pub(crate) fn reserves(catalog: &Catalog, store: StoreId) -> Vec<(VolumeId, u64)> {
    let reserved = catalog.stored.volumes.iter().filter(|volume| volume.reserve);
    let space = |volume| most_blocks(catalog, volume, store) * (BLOCK as u64 + Cost::PER_BLOCK);
    reserved.map(|volume| (VolumeId(volume.id), space(volume))).filter(|(_, space)| *space > 0).collect()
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

    /// The space that only volumes with a reserve may take. What a snapshot shares is not freed by an
    /// overwrite, so it does not count as theirs.
    pub fn kept_back(&self) -> u64 {
        let lacks = |&(id, space): &(VolumeId, u64)| {
            let used = self.catalog.volume(id).map(|volume| self.recent_usage(volume)).unwrap_or_default();
            space.saturating_sub(used.bytes + used.blocks * Cost::PER_BLOCK)
        };
        self.reserves.iter().map(lacks).fold(0, u64::saturating_add)
    }
}
