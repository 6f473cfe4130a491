//! Goes through what the store has of a shard, a stripe at a time, for resync and scrub.

use orlop_base::{
    BLOCK, MAX_VOLUME_BYTES, Miss, Position, STRIPE_BLOCKS, ShardId, VolumeId, Waiter, shard_index,
};
use orlop_store::{Listing, StoreError};

use crate::local::Local;

pub(crate) const START: Position = (VolumeId::FIRST, 0);

/// For one that a peer has sent.
pub(crate) fn is_position((volume, block): Position) -> bool {
    volume >= VolumeId::FIRST && block < MAX_VOLUME_BYTES / BLOCK as u64
}

/// `None` stands for the end.
pub(crate) fn earlier(a: Option<Position>, b: Option<Position>) -> Option<Position> {
    a.into_iter().chain(b).min()
}

impl Local {
    /// The shard's first block from a position on, in a volume that may have any.
    pub fn first_of(&self, shard: ShardId, from: Option<Position>) -> Option<Position> {
        let (mut volume, mut block) = from?;
        let shards = self.catalog.maps.shard_count(shard.map())?;
        loop {
            let counts = self
                .catalog
                .volume(volume)
                .is_none_or(|known| !known.deleted && known.map == u32::from(shard.map()));
            let mut stripes = block / STRIPE_BLOCKS..if counts {
                MAX_VOLUME_BYTES / BLOCK as u64 / STRIPE_BLOCKS
            } else {
                0
            };
            if let Some(stripe) = stripes.find(|&stripe| shard_index(volume, stripe, shards) == shard.index())
            {
                return Some((volume, block.max(stripe * STRIPE_BLOCKS)));
            }
            (volume, block) = (VolumeId(volume.0.checked_add(1)?), 0);
        }
    }

    /// The start of the next volume in the catalog.
    pub fn after(&self, volume: VolumeId) -> Option<Position> {
        let ids = self.catalog.stored.volumes.iter().map(|known| VolumeId(known.id));
        ids.filter(|&id| id > volume).min().map(|id| (id, 0))
    }

    /// What the store has of a stripe, without what has been trimmed.
    pub fn list(&mut self, shard: ShardId, from: Position, waiter: Waiter) -> Result<Listing, Miss> {
        let (mut listing, volume) = (self.store.list(from, waiter)?, from.0);
        // Which map it belongs to shows when a peer's catalog has been stored.
        if !listing.blocks.is_empty() && self.catalog.volume(volume).is_none() {
            return Err(Miss::Busy);
        }
        listing
            .blocks
            .retain(|(block, mapping)| mapping.seq > self.backlog.trims.horizon(shard, volume, *block));
        Ok(listing)
    }
}

/// `None` while it has to wait.
pub(crate) fn ready<T>(outcome: Result<T, Miss>) -> Result<Option<T>, StoreError> {
    match outcome {
        Err(Miss::Damaged) => Err(StoreError::DamagedMetadata),
        other => Ok(other.ok()),
    }
}
