//! Goes through what the store has of a shard, a stripe at a time, for resync and scrub.

use orlop_store::{Listing, StoreError};
use orlop_types::{MAX_VOLUME_BLOCKS, Miss, Position, STRIPE_BLOCKS, ShardId, VolumeId, Waiter, shard_index};

use crate::local::Local;

pub(crate) const START: Position = Position::new(VolumeId::FIRST, 0);

/// For a start and an end that a peer has sent.
pub(crate) fn is_range(from: Position, end: u64) -> bool {
    from.lineage >= VolumeId::FIRST
        && from.block < end
        && end <= MAX_VOLUME_BLOCKS
        && from.block / STRIPE_BLOCKS == (end - 1) / STRIPE_BLOCKS
}

/// `None` stands for the end.
pub(crate) fn earlier(a: Option<Position>, b: Option<Position>) -> Option<Position> {
    a.into_iter().chain(b).min()
}

impl Local {
    /// The shard's first row from a position on, in a lineage that may have any.
    pub fn first_of(&self, shard: ShardId, from: Option<Position>) -> Option<Position> {
        let (mut from, catalog) = (from?, self.latest());
        let shards = catalog.maps.shard_count(shard.map())?;
        loop {
            let lineage = from.lineage;
            let counts = catalog.volume(lineage).is_none_or(|first| {
                first.map == u32::from(shard.map()) && catalog.has_views(lineage) == Some(true)
            });
            let mut stripes =
                from.block / STRIPE_BLOCKS..if counts { MAX_VOLUME_BLOCKS / STRIPE_BLOCKS } else { 0 };
            if let Some(stripe) =
                stripes.find(|&stripe| shard_index(lineage, stripe, shards) == shard.index())
            {
                return Some(from.max(Position::new(lineage, stripe * STRIPE_BLOCKS)));
            }
            from = Position::new(VolumeId(lineage.0.checked_add(1)?), 0);
        }
    }

    /// The start of the next lineage in the catalog.
    pub fn after(&self, lineage: VolumeId) -> Option<Position> {
        let firsts = self.catalog.stored.volumes.iter().filter(|known| known.origin.is_none());
        firsts.map(|first| VolumeId(first.id)).filter(|&id| id > lineage).min().map(|id| Position::new(id, 0))
    }

    /// What the store has of a stripe, without the rows that their own layer has trimmed.
    pub fn list(
        &mut self,
        shard: ShardId,
        from: Position,
        end: u64,
        waiter: Waiter,
    ) -> Result<Listing, Miss> {
        // A peer cannot tell that a lineage which it does not know is on another map.
        if self.latest().volume(from.lineage).is_some_and(|first| first.map != u32::from(shard.map())) {
            let end = end.min((from.block + 1).next_multiple_of(STRIPE_BLOCKS));
            let next = from.lineage.0.checked_add(1).map(|next| Position::new(VolumeId(next), 0));
            return Ok(Listing { rows: Vec::new(), end, next });
        }
        let mut listing = self.store.list(from, end, waiter)?;
        // Which map it belongs to shows when a peer's catalog has been stored.
        if !listing.rows.is_empty() && self.catalog.volume(from.lineage).is_none() {
            return Err(Miss::Busy);
        }
        listing.rows.retain(|row| !self.backlog.trims.hides(shard, row));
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
