//! The space that is kept back for the volumes that have a reserve.

use std::collections::BTreeMap;

use orlop_types::{BLOCK, Cost, HashMap, STRIPE_BLOCKS, VolumeId};

use crate::local::Local;

/// Stripes fall on shards at random, so a store may get this many standard deviations more than its share.
const DEVIATIONS: f64 = 6.0;

struct Reserve {
    /// What the volume takes here when it is full of noise.
    space: u64,
    lacks: u64,
}

#[derive(Default)]
pub(crate) struct Reserves {
    by_volume: HashMap<VolumeId, Reserve>,
    lacking: u128,
}

impl Reserves {
    /// The space that only volumes with a reserve may take, if there are any.
    pub fn kept_back(&self) -> Option<u64> {
        (!self.by_volume.is_empty()).then(|| self.lacking.min(1 << 62) as u64)
    }
}

/// The most blocks of a volume that a store may have to hold, with this share of the shards.
fn most_blocks(blocks: u64, share: f64) -> u64 {
    let mean = blocks.div_ceil(STRIPE_BLOCKS) as f64 * share;
    let stripes = (mean + DEVIATIONS * (mean * (1.0 - share)).sqrt()).ceil() as u64;
    blocks.min(stripes * STRIPE_BLOCKS)
}

impl Local {
    /// What a snapshot shares is not freed by an overwrite, so it does not count as the volume's.
    fn lacks(&self, id: VolumeId, space: u64) -> u64 {
        let used = self.catalog.volume(id).map(|volume| self.recent_usage(volume)).unwrap_or_default();
        space.saturating_sub(used.bytes + used.blocks * Cost::PER_BLOCK)
    }

    /// After a change to the catalog.
    pub fn list_reserves(&mut self) {
        let (mut reserves, mut shares) = (Reserves::default(), BTreeMap::new());
        for volume in
            self.catalog.stored.volumes.iter().filter(|one| one.reserve && self.catalog.is_live(one))
        {
            let Some(map) = self.catalog.maps.0.get(&(volume.map as u16)) else { continue };
            let share = *shares.entry(volume.map).or_insert_with(|| {
                let held =
                    map.shards.iter().filter(|members| members.stores().any(|one| one == self.links.me));
                held.count() as f64 / map.shards.len() as f64
            });
            let space =
                most_blocks(volume.size_bytes / BLOCK as u64, share) * (BLOCK as u64 + Cost::PER_BLOCK);
            if space > 0 {
                let lacks = self.lacks(VolumeId(volume.id), space);
                reserves.by_volume.insert(VolumeId(volume.id), Reserve { space, lacks });
                reserves.lacking += u128::from(lacks);
            }
        }
        self.reserves = reserves;
    }

    /// After a change to the store's rows.
    pub fn update_reserves(&mut self) {
        while let Some(id) = self.store.ledger.touched.pop() {
            if let Some(&Reserve { space, lacks: old }) = self.reserves.by_volume.get(&id) {
                let lacks = self.lacks(id, space);
                self.reserves.by_volume.insert(id, Reserve { space, lacks });
                self.reserves.lacking = self.reserves.lacking + u128::from(lacks) - u128::from(old);
            }
        }
        debug_assert!(
            self.reserves.by_volume.iter().all(|(&id, one)| one.lacks == self.lacks(id, one.space))
        );
    }
}
