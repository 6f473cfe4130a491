//! Reading, writing and trimming volumes' blocks.
//!
//! Each change looks up all that it needs first, so a miss leaves nothing half done, and reference
//! counts match the maps between any two calls.

use std::ops::Range;
use std::rc::Rc;

use orlop_base::{BlockInfo, Codec, Miss, Place, STRIPE_BLOCKS, VolumeId, Waiter};

use crate::Store;
use crate::cache::BlockKey;
use crate::page::{DELETED, Key};
use crate::tables::{BLOCKS, BlockRow, Mapping, key, map_key, mapped_block};

/// A block's payload, which its reader checks against `info`.
#[derive(Clone)]
pub struct Stored {
    pub info: BlockInfo,
    pub payload: Rc<[u8]>,
}

impl Store {
    /// `None` means zeros.
    pub fn mapping(&mut self, volume: VolumeId, block: u64, waiter: Waiter) -> Result<Option<Mapping>, Miss> {
        if let Some(mapping) = self.shortcuts.mapping(volume, block) {
            return Ok(Some(mapping));
        }
        Ok(self.tree.get(map_key(volume, block), &mut self.pool.reader, waiter)?.map(Mapping::parse))
    }

    /// `None` means that the block has been freed since the mapping was looked up.
    pub fn load(&mut self, mapping: Mapping, waiter: Waiter) -> Result<Option<Stored>, Miss> {
        let stored = match self.pool.reader.blocks.get(BlockKey::Id(mapping.id)) {
            Some(stored) => stored,
            None => match self.block_row(mapping.id, waiter)? {
                Some(row) => self.read_block(mapping.id, row, waiter)?,
                None => return Ok(None),
            },
        };
        if stored.info.hash == mapping.hash { Ok(Some(stored)) } else { Err(Miss::Damaged) }
    }

    /// Reads a payload back from the write log, through the same cache.
    pub fn load_logged(
        &mut self,
        position: u64,
        at: Place,
        info: BlockInfo,
        waiter: Waiter,
    ) -> Result<Stored, Miss> {
        self.pool.reader.block(BlockKey::Logged(position), at, info, waiter)
    }

    pub(crate) fn block_row(&mut self, id: u64, waiter: Waiter) -> Result<Option<BlockRow>, Miss> {
        self.tree.get(key(BLOCKS, id), &mut self.pool.reader, waiter)?.map(BlockRow::parse).transpose()
    }

    /// Bytes that a drive read could not see yet.
    pub(crate) fn unwritten(&self, at: Place, len: usize) -> Option<&[u8]> {
        let packed = self.fresh.unwritten(at, len).or_else(|| self.moved.unwritten(at, len));
        packed.or_else(|| self.pool.writer.unwritten(at, len))
    }

    pub(crate) fn read_block(&mut self, id: u64, row: BlockRow, waiter: Waiter) -> Result<Stored, Miss> {
        let (BlockRow { at, info, .. }, len) = (row, usize::from(row.info.len));
        if let Some(payload) = self.unwritten(at, len) {
            return Ok(Stored { info, payload: payload.into() });
        }
        self.pool.reader.block(BlockKey::Id(id), at, info, waiter)
    }

    /// A stored block with exactly these bytes.
    fn duplicate(
        &mut self,
        info: BlockInfo,
        payload: &[u8],
        waiter: Waiter,
    ) -> Result<Option<(u64, BlockRow)>, Miss> {
        let Some(id) = self.index.candidate(info.hash) else { return Ok(None) };
        let row = self.block_row(id, waiter)?.filter(|row| row.info == info && !self.is_lost(row.at));
        let Some(row) = row else { return Ok(None) };
        match self.read_block(id, row, waiter) {
            Ok(stored) => Ok((*stored.payload == *payload).then_some((id, row))),
            Err(Miss::Damaged | Miss::Unreadable) => Ok(None),
            Err(miss) => Err(miss),
        }
    }

    /// Sets a volume's block. `seq` is the write's version.
    pub fn put(
        &mut self,
        (volume, block, seq): (VolumeId, u64, u64),
        info: BlockInfo,
        payload: &[u8],
        waiter: Waiter,
    ) -> Result<(), Miss> {
        self.check_room_for_rows()?;
        let old = match self.mapping(volume, block, waiter)? {
            Some(old) => Some((old.id, self.block_row(old.id, waiter)?.ok_or(Miss::Damaged)?)),
            None => None,
        };
        let at = map_key(volume, block);
        if info.codec == Codec::Zero {
            if let Some((id, row)) = old {
                self.unmap(volume, at, id, row);
            }
            return Ok(());
        }
        let (id, row) = match self.duplicate(info, payload, waiter)? {
            Some(shared) => {
                self.stats.duplicates += 1;
                shared
            }
            None => self.add_block(info, payload)?,
        };
        let mapping = Mapping { id, hash: info.hash, seq };
        self.tree.set(at, mapping.value());
        self.note_shortcut(volume, block, mapping, row);
        match old {
            Some((old_id, _)) if old_id == id => return Ok(()),
            Some((old_id, old_row)) => self.drop_reference(old_id, old_row),
            None => *self.mapped.entry(volume).or_default() += 1,
        }
        self.tree.set(key(BLOCKS, id), BlockRow { references: row.references + 1, ..row }.value());
        Ok(())
    }

    fn add_block(&mut self, info: BlockInfo, payload: &[u8]) -> Result<(u64, BlockRow), Miss> {
        let (id, floor) = (self.next_block, self.destage_floor());
        let at =
            self.fresh.append((id, info, payload), floor, &mut self.pool.segments, &mut self.pool.writer);
        let at = at.ok_or(Miss::Busy)?;
        self.next_block += 1;
        self.stored_blocks += 1;
        self.index.insert(info.hash, id);
        Ok((id, BlockRow { at, info, references: 0 }))
    }

    fn drop_reference(&mut self, id: u64, row: BlockRow) {
        if row.references > 1 {
            self.tree.set(key(BLOCKS, id), BlockRow { references: row.references - 1, ..row }.value());
            return;
        }
        self.tree.set(key(BLOCKS, id), DELETED);
        self.stored_blocks -= 1;
        self.index.remove(row.info.hash, id);
        self.pool.segments.add_live(row.at, -row.stored_bytes());
    }

    fn unmap(&mut self, volume: VolumeId, at: Key, id: u64, row: BlockRow) {
        self.tree.set(at, DELETED);
        self.forget_shortcut(volume, mapped_block(at));
        self.drop_reference(id, row);
        let mapped = self.mapped.get_mut(&volume).expect("the volume maps this block");
        *mapped -= 1;
        if *mapped == 0 {
            self.mapped.remove(&volume);
        }
    }

    /// Unmaps some of `blocks` that were written before `seq`, in the stripes that `wanted` picks, and
    /// takes what is done off the range.
    /// The work follows what is mapped, not the range's length.
    pub fn trim(
        &mut self,
        (volume, seq): (VolumeId, u64),
        blocks: &mut Range<u64>,
        wanted: impl Fn(u64) -> bool,
        waiter: Waiter,
    ) -> Result<(), Miss> {
        self.check_room_for_rows()?;
        let mut stripes = blocks.start / STRIPE_BLOCKS..blocks.end.div_ceil(STRIPE_BLOCKS);
        let Some(stripe) = stripes.find(|&stripe| wanted(stripe)) else {
            blocks.start = blocks.end;
            return Ok(());
        };
        let from = map_key(volume, blocks.start.max(stripe * STRIPE_BLOCKS));
        let to = map_key(volume, blocks.end.min((stripe + 1) * STRIPE_BLOCKS));
        let slice = self.tree.scan(from, to, &mut self.pool.reader, waiter)?;
        let mut outcome = Ok(());
        let mappings = slice.rows.into_iter().map(|(at, value)| (at, Mapping::parse(value)));
        for (at, Mapping { id, .. }) in mappings.filter(|(_, mapping)| mapping.seq < seq) {
            match self.block_row(id, waiter).and_then(|row| row.ok_or(Miss::Damaged)) {
                Ok(row) => self.unmap(volume, at, id, row),
                Err(Miss::Wait) if self.may_wait_more(waiter) => outcome = Err(Miss::Wait),
                Err(miss) => return Err(miss),
            }
        }
        outcome?;
        blocks.start =
            slice.next.filter(|&next| next < map_key(volume, blocks.end)).map_or(blocks.end, mapped_block);
        Ok(())
    }
}
