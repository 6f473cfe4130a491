//! Which shard holds a stripe, and which stores hold a shard.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::Duration;

use crate::{ShardId, StoreId, VolumeId, checksum};

/// A stripe is 1 MiB.
pub const STRIPE_BLOCKS: u64 = 256;

/// Each store has a map of its own with this id, which no other hears of.
pub const PINNED_MAP: u16 = u16::MAX;

/// How a map spreads stripes over its shards. It is part of the drive format: data is found again by it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Striping {
    pub map: u16,
    pub shards: usize,
    /// All volumes have the same shard at the same offset, so that equal images meet on the same nodes and dedupe.
    pub is_aligned: bool,
}

impl Striping {
    pub fn shard(self, lineage: VolumeId, stripe: u64) -> ShardId {
        let shards = self.shards as u64;
        let hash = |seed: u64, n: u64| checksum(0, [seed, n].map(u64::to_le_bytes).as_flattened()) % shards;
        // Chance does not even out what all volumes share, so each run of stripes goes once round the shards.
        let index = if self.is_aligned {
            (stripe + hash(0, stripe / shards)) % shards
        } else {
            hash(lineage.0, stripe)
        };
        ShardId::new(self.map, index as u16)
    }

    pub fn shard_of_block(self, lineage: VolumeId, block: u64) -> ShardId {
        self.shard(lineage, block / STRIPE_BLOCKS)
    }

    /// Whether some of the blocks are the shard's. That is assumed of a range with many stripes for each shard.
    pub fn has_some(self, shard: ShardId, lineage: VolumeId, blocks: Range<u64>) -> bool {
        let mut stripes =
            blocks.start / STRIPE_BLOCKS..blocks.end.max(blocks.start + 1).div_ceil(STRIPE_BLOCKS);
        stripes.end - stripes.start > 16 * self.shards as u64
            || stripes.any(|stripe| self.shard(lineage, stripe) == shard)
    }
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
    /// See [`Striping`].
    pub is_aligned: bool,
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
    pub fn striping(&self, map: u16) -> Option<Striping> {
        self.0.get(&map).map(|one| Striping { map, shards: one.shards.len(), is_aligned: one.is_aligned })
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

    /// Two stores have the same view when they have the same versions and striping. It is 0 with no map.
    pub fn view(&self) -> u64 {
        let name = |id: u16, map: &ShardMap| u64::from(map.is_aligned) << u16::BITS | u64::from(id);
        let words = self.shared().flat_map(|(&id, map)| [name(id, map), map.version, map.stamp]);
        words.fold(0, |view, word| checksum(view, &word.to_le_bytes()))
    }

    pub fn failure_timeout(&self) -> Duration {
        self.0.values().map(|map| map.failure_timeout).max().unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn index(is_aligned: bool, lineage: u64, stripe: u64) -> usize {
        Striping { map: 3, shards: 256, is_aligned }.shard(VolumeId(lineage), stripe).index().into()
    }

    #[test]
    fn stripes_spread_evenly_also_at_a_filesystems_strides() {
        for (is_aligned, stride) in [(false, 1), (true, 128), (true, 2048)] {
            let mut counts = [0; 256];
            (0..256_000).for_each(|n| counts[index(is_aligned, 300, n * stride)] += 1);
            assert!(counts.iter().all(|count| (850..1150).contains(count)), "{counts:?}");
        }
    }

    #[test]
    fn aligned_volumes_share_their_shards_and_use_each_once_in_a_run() {
        let run = |lineage| (512..768).map(move |stripe| index(true, lineage, stripe));
        assert!(run(300).eq(run(301)));
        assert_eq!(run(300).collect::<BTreeSet<_>>().len(), 256);
    }

    #[test]
    fn a_shard_has_some_of_a_range_only_where_a_stripe_is_its_own() {
        let striping = Striping { map: 3, shards: 256, is_aligned: true };
        let has = |index, blocks| striping.has_some(ShardId::new(3, index), VolumeId(300), blocks);
        assert!(has(104, 0..0) && has(104, 255..257) && has(105, 255..257) && has(0, 0..1 << 40));
        assert!(!has(105, 0..256) && !has(104, 256..1024));
    }

    #[test]
    fn placement_never_changes() {
        assert_eq!([0, 1, 2, 3].map(|stripe| index(false, 300, stripe)), [215, 232, 50, 155]);
        assert_eq!([0, 1, 256, 512].map(|stripe| index(true, 300, stripe)), [104, 105, 229, 194]);
    }
}
