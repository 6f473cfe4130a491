//! Which shard holds a stripe, and which stores hold a shard.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::{ShardId, StoreId, VolumeId};

/// A stripe is 1 MiB.
pub const STRIPE_BLOCKS: u64 = 256;

/// Each store has a map of its own with this id, which no other hears of.
pub const PINNED_MAP: u16 = u16::MAX;

/// Part of the drive format: data is found again by it.
pub fn shard_index(lineage: VolumeId, stripe: u64, shards: usize) -> u16 {
    let mut key = [0; 16];
    key[..8].copy_from_slice(&lineage.0.to_le_bytes());
    key[8..].copy_from_slice(&stripe.to_le_bytes());
    (crate::checksum(0, &key) % shards as u64) as u16
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Members {
    pub epoch: u32,
    pub primary: StoreId,
    /// The in-sync copies, the primary among them.
    pub copies: Vec<StoreId>,
    /// Where the plan wants the copies, and first the primary.
    pub placement: Vec<StoreId>,
}

impl Members {
    /// Some come twice.
    pub fn stores(&self) -> impl Iterator<Item = StoreId> {
        self.copies.iter().chain(&self.placement).copied()
    }
}

/// A map with its plan.
#[derive(Debug, Clone)]
pub struct ShardMap {
    pub version: u64,
    /// Tells apart two maps of one version.
    pub stamp: u64,
    /// The stores that are not evicted.
    pub active: Vec<StoreId>,
    /// An administrator has ordered that these are not waited for.
    pub abandoned: Vec<StoreId>,
    /// An order to roll back: each shard's epoch in which it holds, or 0, and the stores that compare their copies.
    pub lost_epochs: Vec<u32>,
    pub survivors: Vec<StoreId>,
    pub min_copies: usize,
    pub failure_timeout: Duration,
    pub shards: Vec<Members>,
}

impl ShardMap {
    pub fn stores(&self) -> BTreeSet<StoreId> {
        self.shards.iter().flat_map(Members::stores).chain(self.active.iter().copied()).collect()
    }

    /// With any shard.
    pub fn is_in_sync(&self, store: StoreId) -> bool {
        self.shards.iter().any(|shard| shard.copies.contains(&store))
    }

    /// Whether the others take a store's word for which volumes there are.
    pub fn counts(&self, store: StoreId) -> bool {
        self.active.contains(&store) || self.survivors.contains(&store) || self.is_in_sync(store)
    }
}

#[derive(Debug, Clone, Default)]
pub struct ShardMaps(pub BTreeMap<u16, ShardMap>);

impl ShardMaps {
    pub fn shard_count(&self, map: u16) -> Option<usize> {
        self.0.get(&map).map(|map| map.shards.len())
    }

    pub fn members(&self, shard: ShardId) -> Option<&Members> {
        self.0.get(&shard.map())?.shards.get(usize::from(shard.index()))
    }

    pub fn iter(&self) -> impl Iterator<Item = (ShardId, &Members)> {
        self.0
            .iter()
            .flat_map(|(&id, map)| (0..).zip(&map.shards).map(move |(n, m)| (ShardId::new(id, n), m)))
    }

    pub fn shared(&self) -> impl Iterator<Item = (&u16, &ShardMap)> {
        self.0.range(..PINNED_MAP)
    }

    /// Two stores have the same view when they have the same versions. It is 0 with no map.
    pub fn view(&self) -> u64 {
        let words = self.shared().flat_map(|(&id, map)| [id.into(), map.version, map.stamp]);
        words.fold(0, |view, word| crate::checksum(view, &word.to_le_bytes()))
    }

    pub fn failure_timeout(&self) -> Duration {
        self.0.values().map(|map| map.failure_timeout).max().unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stripes_spread_evenly() {
        let mut counts = [0; 256];
        for stripe in 0..256_000 {
            counts[usize::from(shard_index(VolumeId(300), stripe, 256))] += 1;
        }
        assert!(counts.iter().all(|count| (850..1150).contains(count)), "{counts:?}");
    }

    #[test]
    fn placement_never_changes() {
        let shards: Vec<u16> = (0..4).map(|stripe| shard_index(VolumeId(300), stripe, 256)).collect();
        assert_eq!(shards, [215, 232, 50, 155]);
    }
}
