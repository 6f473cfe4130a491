//! Stored blocks, which any number of map rows may share.

use std::rc::Rc;

use orlop_types::{BlockInfo, DriveAddress, Miss, Waiter};

use crate::Store;
use crate::cache::BlockKey;
use crate::page::DELETED;
use crate::tables::{BLOCKS, BlockRow, Brief, Mapping, key};

/// A block's payload, which its reader checks against `info`.
#[derive(Clone)]
pub struct Stored {
    pub info: BlockInfo,
    pub payload: Rc<[u8]>,
}

impl Store {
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
        let stored = self.pool.reader.block(BlockKey::Logged(position), at, info.into(), waiter)?;
        if stored.info == info { Ok(stored) } else { Err(Miss::Damaged) }
    }

    pub(crate) fn block_row(&mut self, id: u64, waiter: Waiter) -> Result<Option<BlockRow>, Miss> {
        self.tree.get(key(BLOCKS, id), &mut self.pool.reader, waiter)?.map(BlockRow::parse).transpose()
    }

    /// Bytes that a drive read could not see yet.
    pub(crate) fn unwritten(&self, at: DriveAddress, len: usize) -> Option<&[u8]> {
        let packed = self.fresh.unwritten(at, len).or_else(|| self.moved.unwritten(at, len));
        packed.or_else(|| self.pool.writer.unwritten(at, len))
    }

    pub(crate) fn read_block(&mut self, id: u64, row: BlockRow, waiter: Waiter) -> Result<Stored, Miss> {
        let (BlockRow { at, info, .. }, len) = (row, usize::from(row.info.len));
        if let Some(payload) = self.unwritten(at, len) {
            return Ok(Stored { info: BlockInfo::of(info.codec, payload), payload: payload.into() });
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
        let info = Brief::from(info);
        let Some(id) = self.index.candidate(info.sum) else { return Ok(None) };
        let row = self.block_row(id, waiter)?.filter(|row| row.info == info && !self.is_lost(row.at));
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
            self.index.insert(added.1.info.sum, added.0);
            return Ok(added);
        };
        self.stats.duplicates += 1;
        Ok(shared)
    }

    pub(crate) fn pack_fresh(&mut self, id: u64, info: Brief, payload: &[u8]) -> Result<DriveAddress, Miss> {
        // It is too costly to work out for each block.
        let floor = if self.fresh.takes(payload) { 0 } else { self.destage_floor() };
        let at =
            self.fresh.append((id, info, payload), floor, &mut self.pool.segments, &mut self.pool.writer);
        at.ok_or(Miss::Busy)
    }

    fn add_block(&mut self, info: BlockInfo, payload: &[u8]) -> Result<(u64, BlockRow), Miss> {
        let (id, info) = (self.next_block, info.into());
        let at = self.pack_fresh(id, info, payload)?;
        self.pool.reader.cache.iter_mut().for_each(|cache| cache.keep(id, payload));
        self.next_block += 1;
        self.stored_blocks += 1;
        self.stats.destaged_bytes += payload.len() as u64;
        Ok((id, BlockRow { at, info, references: 0 }))
    }

    pub(crate) fn drop_reference(&mut self, id: u64, row: BlockRow) {
        if row.references > 1 {
            self.tree.set(key(BLOCKS, id), BlockRow { references: row.references - 1, ..row }.value());
            return;
        }
        self.tree.set(key(BLOCKS, id), DELETED);
        self.stored_blocks -= 1;
        self.index.remove(row.info.sum, id);
        self.pool.segments.add_live(row.at, -row.stored_bytes());
    }
}
