//! Finds a block's bytes, in the dirty data or in the store.

use orlop_store::{Mapping, Seen, Store};
use orlop_types::{BlockInfo, Coder, Cost, Layer, Miss, ReadView, ShardId, VolumeId, Waiter};

use crate::backlog::Slot;
use crate::local::Local;

pub(crate) enum Wanted {
    Seen(ReadView),
    /// In a lineage.
    Hashed(VolumeId, u64),
}

#[derive(Default, Clone, Copy)]
pub(crate) struct Found {
    mapping: Option<Mapping>,
    /// What a repair should ask for.
    pub hash: u64,
}

enum Source {
    Logged(Slot),
    Stored(Mapping),
}

impl Local {
    /// Finds the last committed version of a block that a view has, with the generation that wrote it.
    /// `None` stands for zeros.
    fn find(
        &mut self,
        shard: ShardId,
        read_view: &ReadView,
        block: u64,
        waiter: Waiter,
    ) -> Result<Option<(u32, Source)>, Miss> {
        let horizon =
            self.backlog.trims.horizon((shard, read_view.lineage, block), |layer| read_view.sees(layer));
        let writes =
            self.backlog.writes(read_view.lineage, block).filter(|(_, layer, _)| read_view.sees(*layer));
        let logged =
            writes.map(|(slot, layer, seq)| ((layer.generation, seq), slot)).max_by_key(|(age, _)| *age);
        // Layers are not destaged in order.
        if logged.is_none_or(|((generation, _), _)| generation < read_view.generation)
            && let Some(Seen { generation, mapping }) = self.store.seen(read_view, block, waiter)?
            && logged.is_none_or(|((logged, _), _)| logged < generation)
        {
            let has_data = mapping.has_data() && (generation, mapping.seq) > horizon;
            return Ok(has_data.then_some((generation, Source::Stored(mapping))));
        }
        let live = logged.filter(|(age, _)| *age > horizon);
        Ok(live.map(|((generation, _), slot)| (generation, Source::Logged(slot))))
    }

    /// The space of a view's block, if `layer` wrote it and nothing shares it.
    pub fn own_space(
        &mut self,
        shard: ShardId,
        read_view: &ReadView,
        layer: Layer,
        block: u64,
    ) -> Result<u64, Miss> {
        let waiter = Waiter::Shard(shard);
        let len = match self.find(shard, read_view, block, waiter)? {
            Some((generation, Source::Logged(slot))) if generation == layer.generation => slot.info.len,
            Some((generation, Source::Stored(mapping))) if generation == layer.generation => {
                self.store.unshared_len(mapping, waiter)?
            }
            _ => 0,
        };
        Ok(if len > 0 { u64::from(len) + Cost::PER_BLOCK } else { 0 })
    }

    /// Finds any layer's version of a block that has this hash.
    fn find_by_hash(
        &mut self,
        lineage: VolumeId,
        block: u64,
        hash: u64,
        waiter: Waiter,
    ) -> Result<Option<Source>, Miss> {
        if let Some(&slot) = self.backlog.slots(lineage, block).iter().find(|slot| slot.info.hash == hash) {
            return Ok(Some(Source::Logged(slot)));
        }
        let mut mappings = self.store.rows(lineage, block, waiter)?.into_iter().map(|row| row.mapping);
        Ok(mappings.find(|mapping| mapping.has_data() && mapping.hash == hash).map(Source::Stored))
    }

    /// Calls `take` with a block's payload. `found` saves a second look-up after a miss.
    pub fn with_block(
        &mut self,
        (shard, wanted, block): (ShardId, &Wanted, u64),
        found: &mut Found,
        waiter: Waiter,
        take: impl FnOnce(&mut Coder, BlockInfo, &[u8]) -> Result<(), Miss>,
    ) -> Result<(), Miss> {
        if let Some(stored) =
            found.mapping.map(|mapping| self.store.load(mapping, waiter)).transpose()?.flatten()
        {
            return take(&mut self.coder, stored.info, &stored.payload);
        }
        *found = Found::default();
        let source = match *wanted {
            Wanted::Seen(ref read_view) => {
                self.find(shard, read_view, block, waiter)?.map(|(_, source)| source)
            }
            Wanted::Hashed(lineage, hash) => self.find_by_hash(lineage, block, hash, waiter)?,
        };
        match source {
            None => take(&mut self.coder, BlockInfo::ZERO, &[]),
            Some(Source::Logged(slot)) => {
                found.hash = slot.info.hash;
                let take = |_: &mut Store, payload: &[u8]| take(&mut self.coder, slot.info, payload);
                self.backlog.with_payload(slot, (&mut self.store, self.log.layout()), waiter, take)?
            }
            Some(Source::Stored(mapping)) => {
                *found = Found { mapping: Some(mapping), hash: mapping.hash };
                let stored = self.store.load(mapping, waiter)?.ok_or(Miss::Damaged)?;
                take(&mut self.coder, stored.info, &stored.payload)
            }
        }
    }
}
