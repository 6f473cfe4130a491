//! Stored blocks, which any number of map rows may share.

use orlop_types::{BlockInfo, DriveAddress, Miss, Waiter};

use crate::context::Context;
use crate::dedupe::Index;
use crate::page::DELETED;
use crate::pool::Pool;
use crate::pool::cache::BlockKey;
use crate::pool::packer::{Packer, stored_bytes};
use crate::rows::{BLOCKS, BlockRow, Brief, Mapping, Stored, key};

/// What RAM holds of the blocks. [`Blocks`] works on it.
pub(crate) struct BlockState {
    index: Index,
    /// Packs what destage brings.
    fresh: Packer,
    /// Packs what the cleaner moves.
    moved: Packer,
    next_id: u64,
    count: u64,
}

impl BlockState {
    pub fn new(index_bytes: usize, drives: usize, next_id: u64, count: u64) -> Self {
        let [fresh, moved] = [drives; 2].map(Packer::new);
        BlockState { index: Index::new(index_bytes, next_id, count), fresh, moved, next_id, count }
    }

    pub fn next_id(&self) -> u64 {
        self.next_id
    }

    pub fn count(&self) -> u64 {
        self.count
    }

    pub fn index(&self) -> &Index {
        &self.index
    }

    pub fn index_mut(&mut self) -> &mut Index {
        &mut self.index
    }

    pub fn add_drive(&mut self) {
        self.fresh.add_drive();
        self.moved.add_drive();
    }

    /// Gives every block so far to the writer.
    pub fn seal(&mut self, Pool { segments, writer, .. }: &mut Pool) {
        self.fresh.seal(segments, writer);
        self.moved.seal(segments, writer);
    }

    /// Appends no more to the segments that are open on this drive.
    pub fn close(&mut self, drive: usize, Pool { segments, writer, .. }: &mut Pool) {
        self.fresh.close(drive, segments, writer);
        self.moved.close(drive, segments, writer);
    }
}

/// Reads, stores and repairs blocks.
pub struct Blocks<'a> {
    state: &'a mut BlockState,
    pub(crate) cx: &'a mut Context,
}

impl<'a> Blocks<'a> {
    pub(crate) fn new(state: &'a mut BlockState, cx: &'a mut Context) -> Self {
        Blocks { state, cx }
    }

    /// `None` means that the block has been freed since the mapping was looked up.
    pub fn load(&mut self, mapping: Mapping, waiter: Waiter) -> Result<Option<Stored>, Miss> {
        let stored = match self.cx.pool.reader.blocks().get(BlockKey::Id(mapping.id)) {
            Some(stored) => stored,
            None => match self.block_row(mapping.id, waiter)? {
                Some(row) => self.read_block(mapping.id, row, waiter)?,
                None => return Ok(None),
            },
        };
        if stored.info.hash == mapping.hash { Ok(Some(stored)) } else { Err(Miss::Damaged) }
    }

    /// The length of a mapping's block, or 0 if another mapping shares it.
    pub fn unshared_len(&mut self, mapping: Mapping, waiter: Waiter) -> Result<u16, Miss> {
        Ok(self
            .block_row(mapping.id, waiter)?
            .filter(|row| row.references == 1)
            .map_or(0, |row| row.info.len))
    }

    /// Reads a payload back from the write log, through the same cache.
    pub fn load_logged(
        &mut self,
        position: u64,
        at: DriveAddress,
        info: BlockInfo,
        waiter: Waiter,
    ) -> Result<Stored, Miss> {
        let stored = self.cx.pool.reader.block(BlockKey::Logged(position), at, info.into(), waiter)?;
        if stored.info == info { Ok(stored) } else { Err(Miss::Damaged) }
    }

    /// What a block should hold, even where it is damaged.
    pub fn info(&mut self, mapping: Mapping, waiter: Waiter) -> Result<BlockInfo, Miss> {
        let Brief { len, codec, .. } = self.block_row(mapping.id, waiter)?.ok_or(Miss::Damaged)?.info;
        Ok(BlockInfo { hash: mapping.hash, len, codec })
    }

    /// Whether a drive has a block whole, or it has been freed. One that only a cache has is stored anew.
    pub fn check(&mut self, mapping: Mapping, waiter: Waiter) -> Result<bool, Miss> {
        let Some(row) = self.block_row(mapping.id, waiter)? else { return Ok(true) };
        if self.unwritten(row.at, row.info.len.into()).is_some() {
            return Ok(true);
        }
        match self.cx.pool.reader.block(BlockKey::Placed(mapping.id, row.at), row.at, row.info, waiter) {
            Ok(_) => Ok(true),
            Err(Miss::Damaged | Miss::Unreadable) => {
                match self.cx.pool.reader.cached_block(mapping.id, row.at, row.info, waiter)? {
                    Some(cached) => self.repair(mapping, &cached.payload, waiter),
                    None => Ok(false),
                }
            }
            Err(miss) => Err(miss),
        }
    }

    /// Whether a block was on a drive that has been given up.
    pub fn has_lost(&mut self, mapping: Mapping, waiter: Waiter) -> Result<bool, Miss> {
        Ok(self.cx.pool.segments.has_lost_blocks()
            && mapping.has_data()
            && self.block_row(mapping.id, waiter)?.is_some_and(|row| self.cx.pool.segments.is_lost(row.at)))
    }

    /// Stores a damaged block anew, for every volume that shares it. Returns false if these are not its bytes.
    pub fn repair(&mut self, mapping: Mapping, payload: &[u8], waiter: Waiter) -> Result<bool, Miss> {
        self.cx.space().check_room_for_rows()?;
        let is_it = |row: &BlockRow| row.info.complete(payload).is_some_and(|info| info.hash == mapping.hash);
        let Some(row) = self.block_row(mapping.id, waiter)?.filter(is_it) else {
            return Ok(false);
        };
        let at = self.pack_fresh(mapping.id, row.info, payload)?;
        self.note_move(mapping.id, row, at);
        Ok(true)
    }

    pub(crate) fn block_row(&mut self, id: u64, waiter: Waiter) -> Result<Option<BlockRow>, Miss> {
        self.cx.get(key(BLOCKS, id), waiter)?.map(BlockRow::parse).transpose()
    }

    /// Bytes that a drive read could not see yet.
    pub(crate) fn unwritten(&self, at: DriveAddress, len: usize) -> Option<&[u8]> {
        let packed = self.state.fresh.unwritten(at, len).or_else(|| self.state.moved.unwritten(at, len));
        packed.or_else(|| self.cx.pool.writer.unwritten(at, len))
    }

    pub(crate) fn read_block(&mut self, id: u64, row: BlockRow, waiter: Waiter) -> Result<Stored, Miss> {
        let (BlockRow { at, info, .. }, len) = (row, usize::from(row.info.len));
        if let Some(payload) = self.unwritten(at, len) {
            return Ok(Stored { info: BlockInfo::of(info.codec, payload), payload: payload.into() });
        }
        self.cx.pool.reader.block(BlockKey::Id(id), at, info, waiter)
    }

    /// A stored block with exactly these bytes.
    fn duplicate(
        &mut self,
        info: BlockInfo,
        payload: &[u8],
        waiter: Waiter,
    ) -> Result<Option<(u64, BlockRow)>, Miss> {
        let info = Brief::from(info);
        let Some(id) = self.state.index.candidate(info.sum) else { return Ok(None) };
        let row = self
            .block_row(id, waiter)?
            .filter(|row| row.info == info && !self.cx.pool.segments.is_lost(row.at));
        let Some(row) = row else { return Ok(None) };
        match self.read_block(id, row, waiter) {
            Ok(stored) => Ok((*stored.payload == *payload).then_some((id, row))),
            Err(Miss::Damaged | Miss::Unreadable) => Ok(None),
            Err(miss) => Err(miss),
        }
    }

    /// A block with these bytes, to which the caller adds its reference.
    pub(crate) fn share_or_add(
        &mut self,
        info: BlockInfo,
        payload: &[u8],
        dedupe: bool,
        waiter: Waiter,
    ) -> Result<(u64, BlockRow), Miss> {
        if !dedupe {
            return self.add_block(info, payload);
        }
        let Some(shared) = self.duplicate(info, payload, waiter)? else {
            let added = self.add_block(info, payload)?;
            self.state.index.insert(added.1.info.sum, added.0);
            return Ok(added);
        };
        self.cx.stats.duplicates += 1;
        Ok(shared)
    }

    fn pack_fresh(&mut self, id: u64, info: Brief, payload: &[u8]) -> Result<DriveAddress, Miss> {
        // It is too costly to work out for each block.
        let floor = if self.state.fresh.takes(payload) { 0 } else { self.cx.space().destage_floor() };
        let Pool { segments, writer, .. } = &mut self.cx.pool;
        self.state.fresh.append((id, info, payload), floor, segments, writer).ok_or(Miss::Busy)
    }

    /// For the cleaner.
    pub(crate) fn move_block(&mut self, id: u64, row: BlockRow, payload: &[u8]) -> Result<(), Miss> {
        self.cx.space().check_room_for_rows()?;
        let floor = if self.state.moved.takes(payload) { 0 } else { self.cx.space().cleaner_floor() };
        let Pool { segments, writer, .. } = &mut self.cx.pool;
        let at = self.state.moved.append((id, row.info, payload), floor, segments, writer);
        self.note_move(id, row, at.ok_or(Miss::Busy)?);
        Ok(())
    }

    fn note_move(&mut self, id: u64, row: BlockRow, at: DriveAddress) {
        self.cx.tree.set(key(BLOCKS, id), BlockRow { at, ..row }.value());
        self.cx.pool.segments.add_live(row.at, -stored_bytes(row.info));
    }

    fn add_block(&mut self, info: BlockInfo, payload: &[u8]) -> Result<(u64, BlockRow), Miss> {
        let (id, info) = (self.state.next_id, info.into());
        let at = self.pack_fresh(id, info, payload)?;
        self.cx.pool.reader.read_cache().into_iter().for_each(|cache| cache.keep(id, payload));
        self.state.next_id += 1;
        self.state.count += 1;
        self.cx.stats.destaged_bytes += payload.len() as u64;
        Ok((id, BlockRow { at, info, references: 0 }))
    }

    pub(crate) fn add_reference(&mut self, id: u64, row: BlockRow) {
        self.cx.tree.set(key(BLOCKS, id), BlockRow { references: row.references + 1, ..row }.value());
    }

    /// Brings the dedupe index's memory for a hash into the CPU's cache.
    pub(crate) fn touch_index(&mut self, hash: u64) -> u64 {
        self.state.index.touch(hash as u32)
    }

    pub(crate) fn drop_reference(&mut self, id: u64, row: BlockRow) {
        if row.references > 1 {
            self.cx.tree.set(key(BLOCKS, id), BlockRow { references: row.references - 1, ..row }.value());
            return;
        }
        self.cx.tree.set(key(BLOCKS, id), DELETED);
        self.state.count -= 1;
        self.state.index.remove(row.info.sum, id);
        self.cx.pool.segments.add_live(row.at, -stored_bytes(row.info));
    }
}
