//! Goes through what the store has of a shard, a stripe at a time, for resync and scrub.

use orlop_catalog::{Catalog, CatalogView, MapId};
use orlop_store::Listing;
use orlop_types::{MAX_VOLUME_BLOCKS, Miss, Position, STRIPE_BLOCKS, ShardId, VolumeId, Waiter};

use crate::data::Data;

pub(crate) const START: Position = Position::new(VolumeId::FIRST, 0);

/// Whether a start and an end that a peer has sent are some blocks of one stripe.
pub(crate) fn is_range(from: Position, end: u64) -> bool {
    from.lineage >= VolumeId::FIRST
        && from.block < end
        && end <= MAX_VOLUME_BLOCKS
        && from.block / STRIPE_BLOCKS == (end - 1) / STRIPE_BLOCKS
}

/// `None` stands for the end of the scan.
pub(crate) fn earlier(a: Option<Position>, b: Option<Position>) -> Option<Position> {
    a.into_iter().chain(b).min()
}

/// The first position from `from` on at which the shard can have a row.
pub(crate) fn first_of(shard: ShardId, from: Option<Position>, latest: &Catalog) -> Option<Position> {
    let (mut from, map) = (from?, MapId::from(shard.map()));
    let striping = latest.striping(map)?;
    loop {
        let lineage = from.lineage;
        let counts = latest.volume(lineage).is_none_or(|first| first.map == map && latest.has_views(lineage));
        let mut stripes =
            from.block / STRIPE_BLOCKS..if counts { MAX_VOLUME_BLOCKS / STRIPE_BLOCKS } else { 0 };
        if let Some(stripe) = stripes.find(|&stripe| striping.shard(lineage, stripe) == shard) {
            return Some(from.max(Position::new(lineage, stripe * STRIPE_BLOCKS)));
        }
        from = Position::new(VolumeId(lineage.0.checked_add(1)?), 0);
    }
}

/// The start of the next lineage in the catalog.
pub(crate) fn next_lineage(lineage: VolumeId, catalog: &Catalog) -> Option<Position> {
    let firsts = catalog.volumes().filter(|volume| volume.origin.is_none());
    firsts.map(|first| first.id).filter(|&id| id > lineage).min().map(|id| Position::new(id, 0))
}

/// The store's rows from `from` up to `end` or the end of the stripe, without those that their own layer
/// has trimmed.
pub(crate) fn list(
    (shard, from, end): (ShardId, Position, u64),
    waiter: Waiter,
    data: &mut Data,
    catalog: CatalogView,
) -> Result<Listing, Miss> {
    // A peer that does not know a lineage cannot tell that it is on another map, and may ask for it.
    if catalog.latest().volume(from.lineage).is_some_and(|first| first.map != shard.map().into()) {
        let end = end.min((from.block + 1).next_multiple_of(STRIPE_BLOCKS));
        let next = from.lineage.0.checked_add(1).map(|next| Position::new(VolumeId(next), 0));
        return Ok(Listing { rows: Vec::new(), end, next });
    }
    let mut listing = data.store.maps().list(from, end, waiter)?;
    // The rows have come before the catalog that says which map they are on.
    if !listing.rows.is_empty() && catalog.stored().volume(from.lineage).is_none() {
        return Err(Miss::Busy);
    }
    listing.rows.retain(|row| !data.dirty.trims().hides(shard, row));
    Ok(listing)
}
