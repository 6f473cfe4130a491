//! Lists the blocks in which two snapshots differ, or that one has, for the shards that are current here.

use std::ops::Range;

use orlop_catalog::{Catalog, CatalogView, Volume};
use orlop_replication::Replicator;
use orlop_store::MapRow;
use orlop_types::{BLOCK, Miss, Position, ReadView, ShardId, VolumeId, Waiter};

use crate::data::Data;

/// Each has up to a stripe's rows, so a call holds hosts up for about a millisecond.
const LISTINGS_IN_A_CALL: usize = 32;
const UNKNOWN: &str = "The engine does not hold that snapshot.";

pub struct Changes {
    /// In bytes, and in order.
    pub ranges: Vec<Range<u64>>,
    /// The offset to ask from next. It stays the same while the engine waits for its drives.
    pub end: u64,
    /// For each shard of the snapshot's map, whether the ranges cover it.
    pub current: Vec<bool>,
}

/// The id of the stored block that a view reads, or `None` for zeros.
fn block_of(view: &ReadView, rows: &[MapRow]) -> Option<u64> {
    let mapping = rows.iter().rfind(|row| view.sees(row.at.layer))?.mapping;
    mapping.has_data().then_some(mapping.id)
}

/// `None` unless it is a snapshot whose generations get no more writes.
fn ended_snapshot(id: VolumeId, latest: &Catalog) -> Option<(&Volume, ReadView)> {
    let volume = latest.volume(id).filter(|volume| volume.snapshot && !volume.deleted)?;
    let origin = volume.origin?;
    // No write to a deleted volume is ordered.
    let has_ended = latest.has_ended(origin) || latest.is_deleted(origin.volume);
    (has_ended && !latest.is_late(id)).then(|| (volume, latest.read_view(id)))
}

/// Compares `snapshot` with `base`, or else with zeros, from `offset` on. An error is a sentence for users.
pub(crate) fn changes(
    (snapshot, base, offset): (VolumeId, Option<VolumeId>, u64),
    data: &mut Data,
    catalog: CatalogView,
    replicator: &Replicator,
) -> Result<Changes, &'static str> {
    let (volume, target) = ended_snapshot(snapshot, catalog.latest()).ok_or(UNKNOWN)?;
    let (map, size, lineage) = (volume.map, volume.size_bytes, target.lineage);
    let base = base.map(|id| ended_snapshot(id, catalog.latest()).map(|(_, view)| view).ok_or(UNKNOWN));
    let base = base.transpose()?;
    if base.as_ref().is_some_and(|base| base.lineage != lineage) {
        return Err("The two snapshots do not descend from one volume.");
    }
    let striping = catalog.stored().striping(map).ok_or(UNKNOWN)?;
    let shards = || (0..striping.shards).map(|n| ShardId::new(map.short(), n as u16));
    let current = shards().map(|shard| replicator.is_current(shard)).collect();
    let mut changes = Changes { end: offset, current, ranges: Vec::new() };

    // The store's rows are the whole truth only once destage has caught up with both snapshots.
    let is_seen = |of, layer| of == lineage && base.iter().chain([&target]).any(|view| view.sees(layer));
    let unstored = data.dirty.unstored(replicator).filter(|head| replicator.is_current(head.shard));
    let trims =
        shards().filter(|&shard| replicator.is_current(shard)).flat_map(|shard| data.dirty.trims().of(shard));
    if (unstored.map(|head| (head.lineage, head.layer)))
        .chain(trims.map(|trim| (trim.lineage, trim.layer)))
        .any(|(of, layer)| is_seen(of, layer))
    {
        data.dirty.hurry();
        return Ok(changes);
    }

    let apart = base.as_ref().zip(target.snapshot_tree.as_ref());
    let generation = apart.map_or(0, |(base, tree)| tree.first_generation_apart(snapshot, base.volume));
    for _ in 0..LISTINGS_IN_A_CALL {
        if changes.end >= size {
            break;
        }
        let mut left = changes.end / BLOCK as u64..size / BLOCK as u64;
        let mut maps = data.store.maps();
        let found = maps.skip_unchanged((lineage, &mut left), generation, Waiter::Nobody);
        changes.end = changes.end.max(if left.is_empty() { size } else { left.start * BLOCK as u64 });
        let from = Position::new(lineage, left.start);
        let list = |found: bool| found.then(|| maps.list(from, left.end, Waiter::Nobody)).transpose();
        let listing = match found.and_then(list) {
            Err(Miss::Damaged) => return Err("The store's metadata is damaged."),
            Err(_) => break,
            Ok(None) => continue,
            Ok(Some(listing)) => listing,
        };
        let is_current = changes.current[usize::from(striping.shard_of_block(lineage, from.block).index())];
        let differs =
            |rows: &&[MapRow]| block_of(&target, rows) != base.as_ref().and_then(|base| block_of(base, rows));
        for rows in listing.blocks().filter(|_| is_current).filter(differs) {
            let offset = rows[0].at.block * BLOCK as u64;
            match changes.ranges.last_mut().filter(|last| last.end == offset) {
                Some(last) => last.end += BLOCK as u64,
                None => changes.ranges.push(offset..offset + BLOCK as u64),
            }
        }
        let next = listing.next.filter(|next| next.lineage == lineage);
        changes.end = next.map_or(size, |next| size.min(next.block.max(listing.end) * BLOCK as u64));
    }
    Ok(changes)
}
