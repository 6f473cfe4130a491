//! The volumes' maps: for each block of a lineage, a row for each layer that has written it.
//!
//! A change to a row looks up all that it needs first, so reference counts match the maps between any
//! two calls. A call that changes several rows may stop between them, and is simply made again.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use orlop_types::{
    BlockInfo, Codec, DriveAddress, Layer, Miss, Position, ReadView, Region, STRIPE_BLOCKS, ShardId, Sums,
    VolumeId, Waiter,
};

use crate::blocks::Blocks;
use crate::dedupe::Index;
use crate::extent_cache::{Extent, ExtentCache};
use crate::listing::Listing;
use crate::page::{DELETED, Key};
use crate::pool::Pool;
use crate::pool::cache::BlockKey;
use crate::rows::{Block, MapRow, Mapping, SHARED, Seen, key, map_key, position};
use crate::rules::{Rules, frees_data, has_data_beneath};
use crate::sums::{Additions, row_digest};
use crate::tree::Tree;
use crate::usage::Ledger;

/// A payload, and whether it may be shared with an equal one.
pub type NewBlock<'a> = (BlockInfo, &'a [u8], bool);

/// Damage beyond this many blocks is not reported, and is found again by a read or a scrub.
const MAX_DAMAGE: usize = 256;

/// A stored block that fails its checksum.
pub struct Damage {
    pub id: u64,
    /// `None` for a shared block, whose rows must be searched for.
    pub row: Option<MapRow>,
    /// The block number of the row that last came to share it, which may have changed since.
    pub shared_at: Option<u64>,
}

/// What RAM holds of the maps. [`Maps`] works on it.
pub(crate) struct MapState {
    extent_cache: ExtentCache,
    index: Index,
    damage: Vec<Damage>,
    ledger: Ledger,
    additions: Additions,
    /// Lineages with rows that could not be judged yet, and so may have garbage, each with those rows' first generation.
    unsettled: BTreeMap<VolumeId, u32>,
    /// The lineages with several views whose rows have changed, among others.
    revised: BTreeSet<VolumeId>,
}

impl MapState {
    pub fn new(ledger: Ledger, segment_bytes: usize) -> Self {
        MapState {
            extent_cache: ExtentCache::new(0),
            index: Index::new(0),
            damage: Vec::new(),
            ledger,
            additions: Additions::new(segment_bytes),
            unsettled: BTreeMap::new(),
            revised: BTreeSet::new(),
        }
    }

    fn unsettle(&mut self, lineage: VolumeId, Layer { generation, .. }: Layer) {
        let first = self.unsettled.entry(lineage).or_insert(generation);
        *first = generation.min(*first);
    }

    /// Empties it.
    pub fn resize_extent_cache(&mut self, bytes: usize) {
        self.extent_cache = ExtentCache::new(bytes);
    }

    /// Empties it.
    pub fn resize_index(&mut self, bytes: usize) {
        // The memory allows only one at a time.
        self.index = Index::new(0);
        self.index = Index::new(bytes);
    }

    /// Gives the tree all that a checkpoint must save.
    pub fn flush(&mut self, tree: &mut Tree) {
        self.additions.flush(tree);
    }

    pub fn index(&self) -> &Index {
        &self.index
    }

    pub fn index_mut(&mut self) -> &mut Index {
        &mut self.index
    }

    pub fn ledger(&self) -> &Ledger {
        &self.ledger
    }

    pub fn ledger_mut(&mut self) -> &mut Ledger {
        &mut self.ledger
    }
}

/// Reads and changes the volumes' maps.
pub struct Maps<'a> {
    state: &'a mut MapState,
    pub(crate) blocks: Blocks<'a>,
}

impl<'a> Maps<'a> {
    pub(crate) fn new(state: &'a mut MapState, blocks: Blocks<'a>) -> Self {
        Maps { state, blocks }
    }

    /// The lineages with rows that could not be judged yet, and so may have garbage, each with those rows' first generation.
    pub fn unsettled(&self) -> impl Iterator<Item = (VolumeId, u32)> {
        self.state.unsettled.iter().map(|(&lineage, &generation)| (lineage, generation))
    }

    pub fn take_unsettled(&mut self) -> BTreeMap<VolumeId, u32> {
        std::mem::take(&mut self.state.unsettled)
    }

    /// The lineages with several views whose rows have changed since the last call, among others.
    pub fn take_revised(&mut self) -> BTreeSet<VolumeId> {
        std::mem::take(&mut self.state.revised)
    }

    /// Stops at the block `end`, at the stripe's end, or between two blocks once it has a stripe's worth of rows.
    pub fn list(&mut self, from: Position, end: u64, waiter: Waiter) -> Result<Listing, Miss> {
        Listing::read(from, end, self.blocks.cx, waiter)
    }

    /// Takes blocks off the range's front that have no row of this generation or a later one. Returns false if its
    /// turn has ended before it came to one that may have.
    pub fn skip_unchanged(
        &mut self,
        (lineage, blocks): (VolumeId, &mut Range<u64>),
        generation: u32,
        waiter: Waiter,
    ) -> Result<bool, Miss> {
        let (mut from, cx) = (map_key(Position::new(lineage, blocks.start)), &mut *self.blocks.cx);
        if generation == 0 {
            return Ok(!blocks.is_empty());
        }
        loop {
            let (next, is_found) = cx.tree.find_generation(generation, from, &mut cx.pool, waiter)?;
            let block =
                if next.table == lineage.0 { position(next).block.min(blocks.end) } else { blocks.end };
            // One block's rows may go on in the next leaf.
            if is_found || block > blocks.start || blocks.is_empty() {
                blocks.start = block;
                return Ok(is_found && !blocks.is_empty());
            }
            from = next;
        }
    }

    /// The first of a shard's sums from one region on.
    pub fn sums(&mut self, shard: ShardId, from: Region, waiter: Waiter) -> Result<Sums, Miss> {
        self.state.additions.read(shard, from, self.blocks.cx, waiter)
    }

    /// Every layer's row of one block, in order.
    pub fn rows(&mut self, lineage: VolumeId, block: u64, waiter: Waiter) -> Result<Vec<MapRow>, Miss> {
        let ([first, end], cx) =
            ([block, block + 1].map(|n| map_key(Position::new(lineage, n))), &mut *self.blocks.cx);
        let rows = cx.tree.all(first..end, &mut cx.pool, waiter)?;
        rows.into_iter().map(|row| MapRow::parse(row, cx.pool.segments.epoch())).collect()
    }

    fn row(&mut self, at: Position, waiter: Waiter) -> Result<Option<Mapping>, Miss> {
        if let Some(mapping) = self.state.extent_cache.base_row(at) {
            return Ok(Some(mapping));
        }
        let (key, cx) = (map_key(at), &mut *self.blocks.cx);
        cx.get(key, waiter)?.map(|value| Mapping::parse((key, value), cx.pool.segments.epoch())).transpose()
    }

    /// `None` means zeros, as a hole does.
    pub fn seen(&mut self, read_view: &ReadView, block: u64, waiter: Waiter) -> Result<Option<Seen>, Miss> {
        if let Some(extent) = self.state.extent_cache.get(read_view, block, &self.blocks.cx.pool.segments) {
            return Ok(Some(extent.seen));
        }
        if read_view.snapshot_tree.is_none() {
            let mapping = self.row(Position::new(read_view.lineage, block), waiter)?;
            return Ok(mapping.map(|mapping| Seen { generation: 0, mapping }));
        }
        let row = self
            .rows(read_view.lineage, block, waiter)?
            .into_iter()
            .rfind(|row| read_view.sees(row.at.layer));
        Ok(row.map(|MapRow { at, mapping }| Seen { generation: at.layer.generation, mapping }))
    }

    /// Where to read a block from, if that is known at once and no cache has a part in it.
    pub fn uncached_extent(&mut self, read_view: &ReadView, block: u64, may_cache: bool) -> Option<Extent> {
        if self.blocks.cx.pool.reader.read_cache().is_some() {
            return None;
        }
        let known = self.state.extent_cache.get(read_view, block, &self.blocks.cx.pool.segments);
        let extent = known.or_else(|| self.find_extent(read_view, block))?;
        let (cache, key) = (self.blocks.cx.pool.reader.blocks(), BlockKey::Id(extent.seen.mapping.id));
        let is_in_ram = (may_cache && cache.wants(key))
            || cache.has(key)
            || self.blocks.unwritten(extent.at, extent.info.len.into()).is_some();
        (!is_in_ram).then_some(extent)
    }

    fn find_extent(&mut self, read_view: &ReadView, block: u64) -> Option<Extent> {
        let seen =
            self.seen(read_view, block, Waiter::Nobody).ok()?.filter(|seen| seen.mapping.has_data())?;
        let mapping =
            Mapping { place: self.blocks.place(seen.mapping, Waiter::Nobody).ok()?, ..seen.mapping };
        self.state.extent_cache.insert(read_view, block, Seen { mapping, ..seen });
        self.state.extent_cache.get(read_view, block, &self.blocks.cx.pool.segments)
    }

    /// Returns the whole sectors that hold it. The cache takes it if it is read again soon.
    pub fn read_past_cache(&mut self, extent: Extent) -> (DriveAddress, DriveAddress) {
        let Pool { reader, .. } = &mut self.blocks.cx.pool;
        reader.blocks().see(BlockKey::Id(extent.seen.mapping.id));
        reader.sectors_of(extent.at, extent.info.len.into())
    }

    pub fn forget_extent(&mut self, lineage: VolumeId, block: u64) {
        self.state.extent_cache.forget(lineage, block);
    }

    /// Brings into the CPU's cache what it takes to put these blocks of lineages, with these hashes.
    pub fn anticipate(&mut self, blocks: &[(VolumeId, u64, u64)]) {
        let (MapState { index, extent_cache, .. }, cx) = (&mut *self.state, &mut *self.blocks.cx);
        for &(lineage, block, hash) in blocks {
            index.anticipate(hash);
            extent_cache.anticipate(lineage, block);
        }
        let mut keys = Vec::with_capacity(2 * blocks.len());
        for (n, &(lineage, block, _)) in blocks.iter().enumerate() {
            let at = Position::new(lineage, block);
            let old = extent_cache.base_row(at);
            // Its neighbour has brought its leaf.
            if n == 0 || (blocks[n - 1].0, blocks[n - 1].1 + 1) != (lineage, block) {
                keys.push((map_key(at), old.is_none()));
            }
            keys.extend(old.filter(|old| old.is_shared()).map(|old| (key(SHARED, old.id), true)));
        }
        cx.tree.anticipate(&keys, &mut cx.pool);
    }

    /// The same for looking up the blocks that have these holders.
    pub(crate) fn anticipate_holders(&mut self, holders: impl Iterator<Item = Key>) {
        let (extent_cache, cx) = (&mut self.state.extent_cache, &mut *self.blocks.cx);
        let mut keys: Vec<_> = holders.map(|holder| (holder, true)).collect();
        let rows = || keys.iter().map(|(holder, _)| position(*holder));
        rows().for_each(|at| extent_cache.anticipate(at.lineage, at.block));
        keys.retain(|(holder, _)| extent_cache.base_row(position(*holder)).is_none());
        cx.tree.anticipate(&keys, &mut cx.pool);
    }

    /// The live block whose payload is at this address, where its header names this holder.
    pub(crate) fn block_at(
        &mut self,
        at: DriveAddress,
        holder: Key,
        waiter: Waiter,
    ) -> Result<Option<Block>, Miss> {
        let is_there = |block: &Block| block.at == at;
        if holder.table == SHARED {
            return Ok(self.blocks.held_by(holder, waiter)?.filter(is_there));
        }
        let row = self.row(position(holder), waiter)?;
        let own = row.map_or(Ok(None), |mapping| self.blocks.cx.block((holder, mapping.value())))?;
        Ok(match own.filter(is_there) {
            None => self.blocks.forwarded_from(at, waiter)?.filter(is_there),
            own => own,
        })
    }

    /// For a block that is some way ahead of those being put. If it is part of a run of duplicates, the whole run is
    /// then found. Returns whether that took much work.
    pub fn scout(&mut self, hash: u64, waiter: Waiter) -> Result<bool, Miss> {
        self.state.index.scout(hash, self.blocks.cx, waiter)
    }

    /// Sets a layer's block, and frees what that hides from every view. `seq` is the write's version.
    pub fn put(
        &mut self,
        (at, seq): (Position, u64),
        new @ (info, ..): NewBlock,
        rules: Rules,
        waiter: Waiter,
    ) -> Result<(), Miss> {
        let is_zero = info.codec == Codec::Zero;
        if at.layer == Layer::BASE && rules.snapshot_tree.is_none() {
            let old = self.row(at, waiter)?;
            if is_zero {
                return self.clear_row((rules.shard, at), old, None, waiter);
            }
            let mapping = self.fill_row((rules.shard, at, seq), old, new, waiter)?;
            self.state.extent_cache.insert(
                &ReadView::plain(at.lineage),
                at.block,
                Seen { generation: 0, mapping },
            );
            return Ok(());
        }
        // Data in the place of the layer's own hides nothing new. The other rows, one for each clone, are not read then.
        let is_replaced =
            |old: &Mapping| !is_zero && old.has_data() && (old.seq, old.hash) != (seq, info.hash);
        if let old @ Some(_) = self.row(at, waiter)?.filter(is_replaced) {
            self.state.revised.insert(at.lineage);
            return self.fill_row((rules.shard, at, seq), old, new, waiter).map(drop);
        }
        let rows = self.rows(at.lineage, at.block, waiter)?;
        let old = rows.iter().find(|row| row.at == at).map(|row| row.mapping);
        if is_zero {
            let hides = at.layer.generation > 0 && (rules.keep_holes || has_data_beneath(&rows, at.layer));
            self.clear_row((rules.shard, at), old, hides.then_some(seq), waiter)?;
        } else if !self.holds(old, (seq, info), waiter)? {
            self.fill_row((rules.shard, at, seq), old, new, waiter)?;
        }
        self.prune_anew(at, rules, waiter)
    }

    /// So that a call which is made again stores nothing twice.
    fn holds(
        &mut self,
        old: Option<Mapping>,
        (seq, info): (u64, BlockInfo),
        waiter: Waiter,
    ) -> Result<bool, Miss> {
        let Some(same) = old.filter(|old| old.has_data() && (old.seq, old.hash) == (seq, info.hash)) else {
            return Ok(false);
        };
        Ok(!self.blocks.has_lost(same, waiter)?)
    }

    /// The block of a row that is about to change, with its whole hash.
    fn old_block(
        &mut self,
        at: Position,
        old: Option<Mapping>,
        waiter: Waiter,
    ) -> Result<Option<(Block, u64)>, Miss> {
        self.blocks.cx.space().check_room_for_rows()?;
        let Some(mapping) = old else { return Ok(None) };
        Ok(self.blocks.of(MapRow { at, mapping }, waiter)?.map(|block| (block, mapping.hash)))
    }

    fn release(&mut self, (block, hash): (Block, u64)) {
        if self.blocks.release(block) {
            self.state.index.remove(hash, self.blocks.cx);
        }
    }

    /// A stored block with exactly these bytes. A hash only suggests one.
    fn duplicate(&mut self, info: BlockInfo, payload: &[u8], waiter: Waiter) -> Result<Option<Block>, Miss> {
        let block = match self.state.index.candidate(info.hash) {
            None => None,
            Some(holder @ Key { table: SHARED, .. }) => self.blocks.held_by(holder, waiter)?,
            Some(first) => {
                let (at, has_hash) = (position(first), |row: &MapRow| row.mapping.hash == info.hash);
                let cached = self.state.extent_cache.base_row(at).map(|mapping| MapRow { at, mapping });
                let row = match cached.filter(has_hash) {
                    None => self.rows(at.lineage, at.block, waiter)?.into_iter().rfind(has_hash),
                    row => row,
                };
                row.map_or(Ok(None), |row| self.blocks.of(row, waiter))?
            }
        };
        let may_be_it = |block: &Block| {
            block.info == info.into() && !block.is_private && !self.blocks.cx.pool.segments.is_lost(block.at)
        };
        let Some(block) = block.filter(may_be_it) else { return Ok(None) };
        match self.blocks.read(block.id, block.at, block.info, waiter) {
            Ok(stored) => Ok((*stored.payload == *payload).then_some(block)),
            Err(Miss::Damaged | Miss::Unreadable) => Ok(None),
            Err(miss) => Err(miss),
        }
    }

    fn fill_row(
        &mut self,
        (shard, at, seq): (ShardId, Position, u64),
        old_mapping: Option<Mapping>,
        (info, payload, dedupe): NewBlock,
        waiter: Waiter,
    ) -> Result<Mapping, Miss> {
        let mut old = self.old_block(at, old_mapping, waiter)?;
        let twin = if dedupe { self.duplicate(info, payload, waiter)? } else { None };
        let old_len = old.map(|(old, _)| old.info.len);
        let block = match twin {
            None => self.blocks.add(map_key(at), info, payload, !dedupe)?,
            Some(twin) if old.take_if(|(old, _)| old.holder == twin.holder).is_some() => twin,
            Some(twin) => {
                self.forget_extent_of(twin);
                self.blocks.share(twin, at.block)
            }
        };
        let mapping = Mapping::new(block, info.hash, seq, self.blocks.cx.pool.segments.epoch());
        self.set_row((shard, at), old_mapping, Some(mapping));
        self.state.ledger.change(at, old_len, Some(info.len));
        old.into_iter().for_each(|old| self.release(old));
        self.blocks.cx.stats.duplicates += u64::from(twin.is_some());
        if twin.is_none_or(|twin| twin.holder != block.holder) {
            self.blocks
                .cx
                .pool
                .reader
                .read_cache()
                .into_iter()
                .for_each(|cache| cache.keep(mapping.id, payload));
        }
        if dedupe {
            self.state.index.add(info.hash, (map_key(at), block.holder), self.blocks.cx);
        }
        Ok(mapping)
    }

    /// Whether a drive has the block of a row that was just looked up. One that only a cache has is stored anew.
    pub fn check(&mut self, row: MapRow, waiter: Waiter) -> Result<bool, Miss> {
        let Some(block) = self.blocks.of(row, waiter)? else { return Ok(true) };
        if self.blocks.is_whole(block, waiter)? {
            return Ok(true);
        }
        match self.blocks.cx.pool.reader.cached_block(block.id, block.at, block.info, waiter)? {
            Some(cached) => self.repair(row, &cached.payload, waiter),
            None => Ok(false),
        }
    }

    /// Stores the damaged block of a row that was just looked up anew, for every volume that shares it. Returns false
    /// if these are not its bytes.
    pub fn repair(&mut self, row: MapRow, payload: &[u8], waiter: Waiter) -> Result<bool, Miss> {
        let is_it =
            |block: &Block| block.info.complete(payload).is_some_and(|info| info.hash == row.mapping.hash);
        let Some(block) = self.blocks.of(row, waiter)?.filter(is_it) else { return Ok(false) };
        self.relocate(block, payload, false)?;
        self.forget_extent(row.at.lineage, row.at.block);
        Ok(true)
    }

    /// See [`Blocks::relocate`].
    pub(crate) fn relocate(&mut self, block: Block, payload: &[u8], cold: bool) -> Result<(), Miss> {
        self.blocks.relocate(block, payload, cold)?;
        self.forget_extent_of(block);
        Ok(())
    }

    /// For a block whose row is changing, if that is a map's.
    fn forget_extent_of(&mut self, block: Block) {
        if block.holder.table != SHARED {
            let Position { lineage, block, .. } = position(block.holder);
            self.forget_extent(lineage, block);
        }
    }

    /// The same for the cleaner and bytes that are not the block's, which it reports.
    pub(crate) fn relocate_damaged(
        &mut self,
        block: Block,
        bytes: &[u8],
        waiter: Waiter,
    ) -> Result<(), Miss> {
        let at = (block.holder.table != SHARED).then(|| position(block.holder));
        let row = at
            .map_or(Ok(None), |at| self.row(at, waiter))?
            .zip(at)
            .map(|(mapping, at)| MapRow { at, mapping });
        self.relocate(block, bytes, true)?;
        if self.state.damage.len() < MAX_DAMAGE {
            self.state.damage.push(Damage { id: block.id, row, shared_at: block.shared_at });
        }
        Ok(())
    }

    /// A damaged block that the cleaner has met.
    pub fn next_damage(&mut self) -> Option<Damage> {
        self.state.damage.pop()
    }

    /// Leaves a hole with the given sequence, or no row.
    fn clear_row(
        &mut self,
        (shard, at): (ShardId, Position),
        old: Option<Mapping>,
        hole: Option<u64>,
        waiter: Waiter,
    ) -> Result<(), Miss> {
        let new = hole.map(Mapping::hole);
        if new == old {
            return Ok(());
        }
        if let Some(old) = self.old_block(at, old, waiter)? {
            self.release(old);
            self.state.ledger.change(at, Some(old.0.info.len), None);
        }
        self.set_row((shard, at), old, new);
        Ok(())
    }

    /// Nothing else adds or removes a map row, or changes its hash or sequence.
    fn set_row(&mut self, (shard, at): (ShardId, Position), old: Option<Mapping>, new: Option<Mapping>) {
        let tree = &mut self.blocks.cx.tree;
        tree.set(map_key(at), new.map_or(DELETED, Mapping::value));
        let [old, new] = [old, new].map(|row| row.map_or(0, |row| row_digest(at, row.hash, row.seq)));
        self.state.additions.add(shard, Region::of(at), new.wrapping_sub(old), tree);
        self.forget_extent(at.lineage, at.block);
    }

    fn prune_anew(&mut self, at: Position, rules: Rules, waiter: Waiter) -> Result<(), Miss> {
        self.state.revised.insert(at.lineage);
        let outcome =
            self.rows(at.lineage, at.block, waiter).and_then(|rows| self.prune(&rows, rules, waiter));
        // A later write may come in the place of the call that is to be made again.
        outcome.inspect_err(|_| self.state.unsettle(at.lineage, at.layer))
    }

    /// Frees those of one block's rows that no view needs.
    pub fn prune(&mut self, rows: &[MapRow], rules: Rules, waiter: Waiter) -> Result<(), Miss> {
        let is_settled = |row: &&MapRow| {
            rules.snapshot_tree.is_some_and(|snapshot_tree| snapshot_tree.is_settled(row.at.layer))
        };
        if let Some(Position { lineage, layer, .. }) =
            rows.iter().find(|row| !is_settled(row)).map(|row| row.at)
        {
            self.state.unsettle(lineage, layer);
        }
        let Some(snapshot_tree) = rules.snapshot_tree else { return Ok(()) };
        let layers: Vec<_> = rows.iter().map(|row| (row.at.layer, row.mapping.has_data())).collect();
        let garbage = snapshot_tree.garbage(&layers, rules.keep_holes);
        // A hole that must stay for now is left to the lineage's next walk.
        if rules.keep_holes
            && let Some(n) = snapshot_tree.garbage(&layers, false).into_iter().find(|n| !garbage.contains(n))
        {
            self.state.unsettle(rows[n].at.lineage, rows[n].at.layer);
        }
        for n in garbage {
            self.free(rules.shard, &rows[n..=n], waiter)?;
            self.blocks.cx.stats.pruned_rows += 1;
        }
        Ok(())
    }

    pub fn free(&mut self, shard: ShardId, rows: &[MapRow], waiter: Waiter) -> Result<(), Miss> {
        self.state.revised.extend(rows.first().map(|row| row.at.lineage));
        rows.iter().try_for_each(|row| self.clear_row((shard, row.at), Some(row.mapping), None, waiter))
    }

    /// Zeroes one block for a layer, unless that has written it since `seq`.
    pub fn trim(
        &mut self,
        rows: &[MapRow],
        (layer, seq): (Layer, u64),
        rules: Rules,
        waiter: Waiter,
    ) -> Result<(), Miss> {
        let at = Position { layer, ..rows[0].at };
        let old = rows.iter().find(|row| row.at == at).map(|row| row.mapping);
        if old.is_none_or(|old| old.has_data() && old.seq < seq) {
            let hole = has_data_beneath(rows, layer).then_some(seq);
            // No grant covers these rows. The trim hides its blocks for as long as it waits.
            if old.is_none()
                && hole.is_some()
                && self.blocks.cx.space().is_exhausted(self.blocks.cx.space().room())
                && !frees_data(rows, at, rules)
            {
                return Err(Miss::Busy);
            }
            self.clear_row((rules.shard, at), old, hole, waiter)?;
        }
        if layer == Layer::BASE && rules.snapshot_tree.is_none() {
            Ok(())
        } else {
            self.prune_anew(at, rules, waiter)
        }
    }

    /// Calls `change` with the rows of each of some blocks, in the stripes that `wanted` picks, and
    /// takes what is done off the range. The work follows what is mapped, not the range's length.
    pub fn revise(
        &mut self,
        (lineage, blocks): (VolumeId, &mut Range<u64>),
        wanted: impl Fn(u64) -> bool,
        waiter: Waiter,
        mut change: impl FnMut(&mut Maps, &[MapRow]) -> Result<(), Miss>,
    ) -> Result<(), Miss> {
        self.blocks.cx.space().check_room_for_rows()?;
        let mut stripes = blocks.start / STRIPE_BLOCKS..blocks.end.div_ceil(STRIPE_BLOCKS);
        let Some(stripe) = stripes.find(|&stripe| wanted(stripe)) else {
            blocks.start = blocks.end;
            return Ok(());
        };
        let from = Position::new(lineage, blocks.start.max(stripe * STRIPE_BLOCKS));
        let (listing, mut outcome) = (self.list(from, blocks.end, waiter)?, Ok(()));
        for rows in listing.blocks() {
            match change(self, rows) {
                // So that a hole which is made and then pruned is not made again and again.
                Ok(()) if outcome.is_ok() => blocks.start = rows[0].at.block + 1,
                Ok(()) => {}
                Err(Miss::Wait) if self.blocks.cx.pool.reader.may_wait_more(waiter) => {
                    outcome = Err(Miss::Wait)
                }
                Err(miss) => return Err(miss),
            }
        }
        outcome?;
        let next = listing.next.filter(|next| next.lineage == lineage);
        blocks.start = next.map_or(blocks.end, |next| next.block.min(blocks.end));
        Ok(())
    }
}
