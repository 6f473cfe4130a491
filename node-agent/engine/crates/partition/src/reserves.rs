//! The space that is kept back so that each volume with a reserve can be filled.

use std::collections::BTreeMap;

use orlop_catalog::Catalog;
use orlop_types::{BLOCK, Cost, HashMap, STRIPE_BLOCKS, StoreId, VolumeId};

use crate::data::Data;

/// Stripes fall on shards at random, so a store may get this many standard deviations more than its share.
const DEVIATIONS: f64 = 6.0;

struct Reserve {
    /// What the volume takes here when it is full of data that does not compress.
    space: u64,
    /// The part of that which it has not taken yet.
    lacks: u64,
}

#[derive(Default)]
pub(crate) struct Reserves {
    by_volume: HashMap<VolumeId, Reserve>,
    lacking: u128,
}

/// The most blocks of a volume that a store may have to hold, with this share of the shards.
fn most_blocks(blocks: u64, share: f64) -> u64 {
    let mean = blocks.div_ceil(STRIPE_BLOCKS) as f64 * share;
    let stripes = (mean + DEVIATIONS * (mean * (1.0 - share)).sqrt()).ceil() as u64;
    blocks.min(stripes * STRIPE_BLOCKS)
}

/// An overwrite does not free a block that a snapshot shares, so such a block does not count as taken.
fn lacks(id: VolumeId, space: u64, data: &Data, catalog: &Catalog) -> u64 {
    let used = catalog.volume(id).map(|volume| data.recent_usage(volume, catalog)).unwrap_or_default();
    space.saturating_sub(used.bytes + used.blocks * Cost::PER_BLOCK)
}

impl Reserves {
    pub fn new(me: StoreId, data: &Data, catalog: &Catalog) -> Self {
        let (mut reserves, mut shares) = (Reserves::default(), BTreeMap::new());
        for volume in catalog.live_volumes().filter(|volume| volume.reserve) {
            let Some(map) = catalog.shard_map(volume.map) else { continue };
            let share = *shares.entry(volume.map).or_insert_with(|| {
                let held = map.shards.iter().filter(|members| members.stores().any(|store| store == me));
                held.count() as f64 / map.shards.len() as f64
            });
            let space =
                most_blocks(volume.size_bytes / BLOCK as u64, share) * (BLOCK as u64 + Cost::PER_BLOCK);
            if space > 0 {
                let lacks = lacks(volume.id, space, data, catalog);
                reserves.by_volume.insert(volume.id, Reserve { space, lacks });
                reserves.lacking += u128::from(lacks);
            }
        }
        reserves
    }

    /// Follows the changes to the store's rows since the last call.
    pub fn update(&mut self, data: &mut Data, catalog: &Catalog) {
        while let Some(id) = data.store.ledger_mut().next_touched() {
            if let Some(reserve) = self.by_volume.get_mut(&id) {
                let lacks = lacks(id, reserve.space, data, catalog);
                self.lacking = self.lacking + u128::from(lacks) - u128::from(reserve.lacks);
                reserve.lacks = lacks;
            }
        }
        debug_assert!(
            self.by_volume.iter().all(|(&id, one)| one.lacks == lacks(id, one.space, data, catalog))
        );
    }

    /// The space that only volumes with a reserve may take, if there are any.
    pub fn kept_back(&self) -> Option<u64> {
        (!self.by_volume.is_empty()).then(|| self.lacking.min(1 << 62) as u64)
    }
}
