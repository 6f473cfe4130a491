//! The volumes' maps: for each block of a lineage, a row for each layer that has written it.
//!
//! A change to a row looks up all that it needs first, so reference counts match the maps between any
//! two calls. A call that changes several rows may stop between them, and is simply made again.

use std::ops::Range;

use orlop_types::{
    BlockInfo, Codec, Layer, Miss, Position, ReadView, STRIPE_BLOCKS, SnapshotTree, VolumeId, Waiter,
};

use crate::Store;
use crate::page::DELETED;
use crate::tables::{BLOCKS, BlockRow, MapRow, Mapping, key, map_key};

/// The row that a view reads.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Seen {
    pub generation: u32,
    pub mapping: Mapping,
}

/// A payload, and whether it may be shared with an equal one.
pub type NewBlock<'a> = (BlockInfo, &'a [u8], bool);

/// Which of a block's rows must stay.
#[derive(Clone, Copy)]
pub struct Rules<'a> {
    /// With none, all of them.
    pub snapshot_tree: Option<&'a SnapshotTree>,
    /// An earlier layer's row may be yet to come, here or on a copy that is filled from here.
    pub keep_holes: bool,
}

fn has_data_beneath(rows: &[MapRow], layer: Layer) -> bool {
    rows.iter().any(|row| row.at.layer.generation < layer.generation && row.mapping.has_data())
}

/// Whether a new hole at `at` would leave one of the block's other rows with data that no view needs.
fn frees_data(rows: &[MapRow], at: Position, rules: Rules) -> bool {
    let mut layers: Vec<_> = rows.iter().map(|row| (row.at.layer, row.mapping.has_data())).collect();
    layers.insert(rows.partition_point(|row| map_key(row.at) < map_key(at)), (at.layer, false));
    rules.snapshot_tree.is_some_and(|snapshot_tree| {
        snapshot_tree.garbage(&layers, rules.keep_holes).iter().any(|&n| layers[n].1)
    })
}

impl Store {
    pub fn rows(&mut self, lineage: VolumeId, block: u64, waiter: Waiter) -> Result<Vec<MapRow>, Miss> {
        let rows =
            self.tree.with_stem(map_key(Position::new(lineage, block)), &mut self.pool.reader, waiter)?;
        Ok(rows.into_iter().map(MapRow::parse).collect())
    }

    /// `None` means zeros, as a hole does.
    pub fn seen(&mut self, read_view: &ReadView, block: u64, waiter: Waiter) -> Result<Option<Seen>, Miss> {
        if let Some(seen) = self.extent_cache.seen(read_view, block) {
            return Ok(Some(seen));
        }
        if read_view.snapshot_tree.is_none() {
            let value = self.tree.get(
                map_key(Position::new(read_view.lineage, block)),
                &mut self.pool.reader,
                waiter,
            )?;
            return Ok(value.map(|value| Seen { generation: 0, mapping: Mapping::parse(value) }));
        }
        let row = self
            .rows(read_view.lineage, block, waiter)?
            .into_iter()
            .rfind(|row| read_view.sees(row.at.layer));
        Ok(row.map(|MapRow { at, mapping }| Seen { generation: at.layer.generation, mapping }))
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
            let read_view = ReadView::plain(at.lineage);
            let old = self.seen(&read_view, at.block, waiter)?.map(|seen| seen.mapping);
            if is_zero {
                return self.clear_row(at, old, None, waiter);
            }
            let (mapping, row) = self.fill_row((at, seq), old, new, waiter)?;
            self.cache_extent(&read_view, at.block, Seen { generation: 0, mapping }, row);
            return Ok(());
        }
        let rows = self.rows(at.lineage, at.block, waiter)?;
        let old = rows.iter().find(|row| row.at == at).map(|row| row.mapping);
        if is_zero {
            let hides = at.layer.generation > 0 && (rules.keep_holes || has_data_beneath(&rows, at.layer));
            self.clear_row(at, old, hides.then_some(seq), waiter)?;
        } else if !self.holds(old, (seq, info), waiter)? {
            self.fill_row((at, seq), old, new, waiter)?;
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
        Ok(!self.has_lost(same, waiter)?)
    }

    fn referenced(&mut self, old: Option<Mapping>, waiter: Waiter) -> Result<Option<(u64, BlockRow)>, Miss> {
        self.check_room_for_rows()?;
        let Some(Mapping { id, .. }) = old.filter(|old| old.has_data()) else { return Ok(None) };
        Ok(Some((id, self.block_row(id, waiter)?.ok_or(Miss::Damaged)?)))
    }

    fn fill_row(
        &mut self,
        (at, seq): (Position, u64),
        old: Option<Mapping>,
        (info, payload, dedupe): NewBlock,
        waiter: Waiter,
    ) -> Result<(Mapping, BlockRow), Miss> {
        let old = self.referenced(old, waiter)?;
        let (id, row) = self.share_or_add(info, payload, dedupe, waiter)?;
        let mapping = Mapping { id, hash: info.hash, seq };
        self.tree.set(map_key(at), mapping.value());
        self.forget_extent(at.lineage, at.block);
        self.ledger.change(at, old.map(|(_, old)| old.info.len), Some(info.len));
        match old {
            Some((old_id, _)) if old_id == id => return Ok((mapping, row)),
            Some((old_id, old_row)) => self.drop_reference(old_id, old_row),
            None => {}
        }
        self.tree.set(key(BLOCKS, id), BlockRow { references: row.references + 1, ..row }.value());
        Ok((mapping, row))
    }

    /// Leaves a hole with the given sequence, or no row.
    fn clear_row(
        &mut self,
        at: Position,
        old: Option<Mapping>,
        hole: Option<u64>,
        waiter: Waiter,
    ) -> Result<(), Miss> {
        let new = hole.map(Mapping::hole);
        if new == old {
            return Ok(());
        }
        if let Some((id, row)) = self.referenced(old, waiter)? {
            self.drop_reference(id, row);
            self.ledger.change(at, Some(row.info.len), None);
        }
        self.tree.set(map_key(at), new.map_or(DELETED, Mapping::value));
        self.forget_extent(at.lineage, at.block);
        Ok(())
    }

    fn prune_anew(&mut self, at: Position, rules: Rules, waiter: Waiter) -> Result<(), Miss> {
        self.revised.insert(at.lineage);
        let rows = self.rows(at.lineage, at.block, waiter)?;
        self.prune(&rows, rules, waiter)
    }

    /// Frees those of one block's rows that no view needs.
    pub fn prune(&mut self, rows: &[MapRow], rules: Rules, waiter: Waiter) -> Result<(), Miss> {
        let is_settled = |row: &&MapRow| {
            rules.snapshot_tree.is_some_and(|snapshot_tree| snapshot_tree.is_settled(row.at.layer))
        };
        self.unsettled.extend(rows.iter().find(|row| !is_settled(row)).map(|row| row.at.lineage));
        let Some(snapshot_tree) = rules.snapshot_tree else { return Ok(()) };
        let layers: Vec<_> = rows.iter().map(|row| (row.at.layer, row.mapping.has_data())).collect();
        for n in snapshot_tree.garbage(&layers, rules.keep_holes) {
            self.free(&rows[n..=n], waiter)?;
            self.stats.pruned_rows += 1;
        }
        Ok(())
    }

    pub fn free(&mut self, rows: &[MapRow], waiter: Waiter) -> Result<(), Miss> {
        self.revised.extend(rows.first().map(|row| row.at.lineage));
        rows.iter().try_for_each(|row| self.clear_row(row.at, Some(row.mapping), None, waiter))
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
                && self.is_exhausted(self.room())
                && !frees_data(rows, at, rules)
            {
                return Err(Miss::Busy);
            }
            self.clear_row(at, old, hole, waiter)?;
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
        mut change: impl FnMut(&mut Store, &[MapRow]) -> Result<(), Miss>,
    ) -> Result<(), Miss> {
        self.check_room_for_rows()?;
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
                Err(Miss::Wait) if self.may_wait_more(waiter) => outcome = Err(Miss::Wait),
                Err(miss) => return Err(miss),
            }
        }
        outcome?;
        let next = listing.next.filter(|next| next.lineage == lineage);
        blocks.start = next.map_or(blocks.end, |next| next.block.min(blocks.end));
        Ok(())
    }
}
