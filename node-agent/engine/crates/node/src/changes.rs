//! Lists the blocks in which two snapshots differ, or that one has, for the shards that are current here.

use orlop_store::MapRow;
use orlop_types::{BLOCK, Miss, Position, ReadView, STRIPE_BLOCKS, ShardId, VolumeId, Waiter, shard_index};

use crate::node::Node;
use crate::pb;

/// Each has up to a stripe's rows, so a call holds hosts up for about a millisecond.
const LISTINGS_IN_A_CALL: usize = 32;

/// The stored block that a view reads, or `None` for zeros.
fn block_of(read_view: &ReadView, rows: &[MapRow]) -> Option<u64> {
    let mapping = rows.iter().rfind(|row| read_view.sees(row.at.layer))?.mapping;
    mapping.has_data().then_some(mapping.id)
}

impl Node {
    /// `None` unless it is a snapshot whose generations this store writes no more.
    fn ended(&self, id: u64) -> Option<(&pb::Volume, ReadView)> {
        let catalog = self.local.latest();
        let volume = catalog.volume(VolumeId(id)).filter(|volume| volume.snapshot && !volume.deleted)?;
        let origin = volume.origin?;
        // No write to a deleted volume is ordered.
        let has_ended = self.has_ended(origin) || catalog.is_deleted(VolumeId(origin.volume));
        (has_ended && !catalog.stored.late.contains(&id)).then(|| (volume, catalog.read_view(VolumeId(id))))
    }

    pub fn changes(&mut self, query: pb::GetChanges) -> Result<pb::Changes, &'static str> {
        const UNKNOWN: &str = "The engine does not hold that snapshot.";
        let (volume, target) = self.ended(query.snapshot).ok_or(UNKNOWN)?;
        let (map, size, lineage) = (volume.map as u16, volume.size_bytes, target.lineage);
        let base = (query.base != 0)
            .then(|| self.ended(query.base).map(|(_, read_view)| read_view).ok_or(UNKNOWN))
            .transpose()?;
        if base.as_ref().is_some_and(|base| base.lineage != lineage) {
            return Err("The two snapshots do not descend from one volume.");
        }
        let count = self.local.catalog.maps.shard_count(map).ok_or(UNKNOWN)?;
        let current: Vec<bool> =
            (0..count).map(|n| self.replicator.is_current(ShardId::new(map, n as u16))).collect();
        let mut changes = pb::Changes { end: query.offset, current, ranges: Vec::new() };

        // Once destage has caught up with the snapshots, the store's rows are the whole truth.
        let backlog = &mut self.local.backlog;
        let is_seen =
            |of, layer| of == lineage && base.iter().chain([&target]).any(|read_view| read_view.sees(layer));
        let queued = backlog.queue.iter().map(|queued| queued.head);
        let waiting = queued.chain(self.replicator.uncommitted().map(|logged| logged.record.head));
        let waiting = waiting.filter(|head| self.replicator.is_current(head.shard));
        let shards = (0..count).filter(|&n| changes.current[n]).map(|n| ShardId::new(map, n as u16));
        let trims = shards.flat_map(|shard| backlog.trims.of(shard)).map(|trim| (trim.lineage, trim.layer));
        if waiting.map(|head| (head.lineage, head.layer)).chain(trims).any(|(of, layer)| is_seen(of, layer)) {
            backlog.hurry();
            return Ok(changes);
        }

        for _ in 0..LISTINGS_IN_A_CALL {
            if changes.end >= size {
                break;
            }
            let from = Position::new(lineage, changes.end / BLOCK as u64);
            let listing = match self.local.store.list(from, size / BLOCK as u64, Waiter::Nobody) {
                Err(Miss::Damaged) => return Err("The store's metadata is damaged."),
                Err(_) => break,
                Ok(listing) => listing,
            };
            let is_current =
                changes.current[usize::from(shard_index(lineage, from.block / STRIPE_BLOCKS, count))];
            let differs = |rows: &&[MapRow]| {
                block_of(&target, rows) != base.as_ref().and_then(|base| block_of(base, rows))
            };
            for offset in listing
                .blocks()
                .filter(|_| is_current)
                .filter(differs)
                .map(|rows| rows[0].at.block * BLOCK as u64)
            {
                match changes.ranges.last_mut().filter(|last| last.offset + last.length == offset) {
                    Some(last) => last.length += BLOCK as u64,
                    None => changes.ranges.push(pb::Range { offset, length: BLOCK as u64 }),
                }
            }
            let next = listing.next.filter(|next| next.lineage == lineage);
            changes.end = next.map_or(size, |next| size.min(next.block.max(listing.end) * BLOCK as u64));
        }
        Ok(changes)
    }
}
