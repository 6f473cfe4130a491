//! The three places that hold a partition's blocks, and the rule for which version of a block a view reads.
//!
//! Every read finds its blocks here: a host's, a peer's repair, and a primary's merge of a partial block.

use orlop_catalog::{Catalog, Volume};
use orlop_store::{Extent, Ledger, Mapping, Seen, Store, Usage};
use orlop_types::{BlockInfo, Coder, Cost, DriveIo, Layer, Miss, ReadView, ShardId, VolumeId, Waiter};
use orlop_wal::Log;

use crate::dirty::{DirtyData, Slot};

/// What the jobs work on. Each of the three parts guards its own state.
pub(crate) struct Data {
    pub log: Log,
    pub dirty: DirtyData,
    pub store: Store,
    coder: Coder,
    damaged_blocks: u64,
}

/// What a look-up has learnt of a block. Passing it in again after a miss saves a second look-up.
#[derive(Default, Clone, Copy)]
pub(crate) struct Found {
    mapping: Option<Mapping>,
    /// What a repair should ask for, if the block turns out to be damaged.
    pub hash: u64,
}

enum Source {
    Zeros,
    Dirty(Slot),
    Stored(Mapping),
}

impl Data {
    pub fn new(log: Log, dirty: DirtyData, store: Store) -> Self {
        Data { log, dirty, store, coder: Coder::default(), damaged_blocks: 0 }
    }

    /// How many blocks have failed their checksum since the start.
    pub fn damaged_blocks(&self) -> u64 {
        self.damaged_blocks
    }

    pub fn count_damage(&mut self, blocks: u64) {
        self.damaged_blocks += blocks;
    }

    /// Checkpoints keep room for this many trims that are being swept.
    pub fn max_sweeping(&self) -> usize {
        (self.store.space().capacity_bytes() >> 19).clamp(1, 4096) as usize
    }

    /// The blocks that a volume wrote and that are still mapped, for it or for its snapshots and clones.
    pub fn mapped_blocks(&self, volume: VolumeId) -> u64 {
        self.store.ledger().of(volume, Ledger::ALL).blocks
    }

    /// What is mapped of [`Catalog::recent_generations`].
    pub fn recent_usage(&self, view: &Volume, catalog: &Catalog) -> Usage {
        let (volume, generations) = catalog.recent_generations(view);
        self.store.ledger().of(volume, generations)
    }

    fn trim_horizon(&self, shard: ShardId, view: &ReadView, block: u64) -> (u32, u64) {
        self.dirty.trims().horizon((shard, view.lineage, block), |layer| view.sees(layer))
    }

    /// Finds the last committed version of a block that a view reads, and the generation that wrote it.
    fn find(
        &mut self,
        shard: ShardId,
        view: &ReadView,
        block: u64,
        waiter: Waiter,
    ) -> Result<(Source, u32), Miss> {
        const ZEROS: (Source, u32) = (Source::Zeros, 0);
        let horizon = self.trim_horizon(shard, view, block);
        let writes = self.dirty.writes(view.lineage, block).filter(|(_, layer, _)| view.sees(*layer));
        let dirty =
            writes.map(|(slot, layer, seq)| ((layer.generation, seq), slot)).max_by_key(|(age, _)| *age);
        // Layers are not destaged in order, so the store may have a later one than the dirty data.
        if dirty.is_none_or(|((generation, _), _)| generation < view.generation)
            && let Some(Seen { generation, mapping }) = self.store.maps().seen(view, block, waiter)?
            && dirty.is_none_or(|((dirty, _), _)| dirty < generation)
        {
            let has_data = mapping.has_data() && (generation, mapping.seq) > horizon;
            return Ok(if has_data { (Source::Stored(mapping), generation) } else { ZEROS });
        }
        let live = dirty.filter(|(age, _)| *age > horizon);
        Ok(live.map_or(ZEROS, |((generation, _), slot)| (Source::Dirty(slot), generation)))
    }

    /// A faster [`Data::find`] for the usual case: where on a drive a view's block is, if RAM knows that and the block
    /// is neither dirty, trimmed nor cached. With `may_cache`, a block that is worth caching has none either.
    pub fn extent(&mut self, shard: ShardId, view: &ReadView, block: u64, may_cache: bool) -> Option<Extent> {
        if !self.dirty.slots(view.lineage, block).is_empty() {
            return None;
        }
        let horizon = self.trim_horizon(shard, view, block);
        let extent = self.store.maps().uncached_extent(view, block, may_cache);
        extent.filter(|Extent { seen, .. }| (seen.generation, seen.mapping.seq) > horizon)
    }

    /// Checks and decodes the blocks that a read of some extents has brought. See [`DriveIo::unpack_into`].
    pub fn unpack(&mut self, io: DriveIo, answer: (&mut Vec<u8>, usize, usize)) -> bool {
        io.unpack_into(&mut self.coder, answer)
    }

    /// Finds any layer's version of a block that has this hash.
    fn find_by_hash(
        &mut self,
        lineage: VolumeId,
        block: u64,
        hash: u64,
        waiter: Waiter,
    ) -> Result<Source, Miss> {
        if let Some(&slot) = self.dirty.slots(lineage, block).iter().find(|slot| slot.info.hash == hash) {
            return Ok(Source::Dirty(slot));
        }
        let mut mappings = self.store.maps().rows(lineage, block, waiter)?.into_iter().map(|row| row.mapping);
        Ok(mappings
            .find(|mapping| mapping.has_data() && mapping.hash == hash)
            .map_or(Source::Zeros, Source::Stored))
    }

    /// The space that a write under `layer` would give back: that of the view's block, if the same layer
    /// wrote it and nothing shares it.
    pub fn freed_by(
        &mut self,
        shard: ShardId,
        view: &ReadView,
        layer: Layer,
        block: u64,
    ) -> Result<u64, Miss> {
        let waiter = Waiter::Shard(shard);
        let len = match self.find(shard, view, block, waiter)? {
            (_, generation) if generation != layer.generation => 0,
            (Source::Zeros, _) => 0,
            (Source::Dirty(slot), _) => slot.info.len,
            (Source::Stored(mapping), _) => self.store.blocks().unshared_len(mapping, waiter)?,
        };
        Ok(if len > 0 { u64::from(len) + Cost::PER_BLOCK } else { 0 })
    }

    /// Checks and decodes a view's block. It asks `out` for the buffer only once it has the payload.
    pub fn read_block<'a>(
        &mut self,
        (shard, view, block): (ShardId, &ReadView, u64),
        found: &mut Found,
        waiter: Waiter,
        out: impl FnOnce() -> &'a mut [u8],
    ) -> Result<(), Miss> {
        let find = |data: &mut Data| Ok(data.find(shard, view, block, waiter)?.0);
        self.with_payload(find, found, waiter, |coder, info, payload| {
            coder.decode(info, payload, out()).map_err(|_| Miss::Damaged)
        })
    }

    /// The stored bytes of the version of a block that has this hash, or none if there is no such version.
    pub fn read_payload(
        &mut self,
        (lineage, block, hash): (VolumeId, u64, u64),
        found: &mut Found,
        waiter: Waiter,
    ) -> Result<Vec<u8>, Miss> {
        let find = |data: &mut Data| data.find_by_hash(lineage, block, hash, waiter);
        self.with_payload(find, found, waiter, |_, _, payload| Ok(payload.to_vec()))
    }

    fn with_payload<T>(
        &mut self,
        find: impl FnOnce(&mut Data) -> Result<Source, Miss>,
        found: &mut Found,
        waiter: Waiter,
        take: impl FnOnce(&mut Coder, BlockInfo, &[u8]) -> Result<T, Miss>,
    ) -> Result<T, Miss> {
        match found.mapping.map(|mapping| self.store.blocks().load(mapping, waiter)) {
            Some(Ok(Some(stored))) => return take(&mut self.coder, stored.info, &stored.payload),
            Some(Err(Miss::Wait)) => return Err(Miss::Wait),
            // The block may have been moved or repaired since.
            _ => {}
        }
        *found = Found::default();
        match find(self)? {
            Source::Zeros => take(&mut self.coder, BlockInfo::ZERO, &[]),
            Source::Dirty(slot) => {
                found.hash = slot.info.hash;
                let take = |_: &mut Store, payload: &[u8]| take(&mut self.coder, slot.info, payload);
                self.dirty.with_payload(slot, (&mut self.store, self.log.layout()), waiter, take)?
            }
            Source::Stored(mapping) => {
                *found = Found { mapping: Some(mapping), hash: mapping.hash };
                let stored = self.store.blocks().load(mapping, waiter)?.ok_or(Miss::Damaged)?;
                take(&mut self.coder, stored.info, &stored.payload)
            }
        }
    }
}
