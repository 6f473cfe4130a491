//! What resync, scrub and repair need beyond reads and writes.

use orlop_base::{BlockInfo, Miss, Position, STRIPE_BLOCKS, VolumeId, Waiter};

use crate::Store;
use crate::cache::BlockKey;
use crate::tables::{BLOCKS, BlockRow, Mapping, key, map_key, mapped_block};

/// The blocks that are mapped from some position to the end of its stripe.
pub struct Listing {
    pub blocks: Vec<(u64, Mapping)>,
    /// No volume maps anything between that stripe and this.
    pub next: Option<Position>,
}

impl Store {
    pub fn list(&mut self, (volume, block): Position, waiter: Waiter) -> Result<Listing, Miss> {
        let end = map_key(volume, (block + 1).next_multiple_of(STRIPE_BLOCKS));
        let (mut blocks, mut next) = (Vec::new(), Some(map_key(volume, block)));
        while let Some(from) = next.filter(|&next| next < end) {
            let slice = self.tree.scan(from, end, &mut self.pool.reader, waiter)?;
            blocks
                .extend(slice.rows.into_iter().map(|(at, value)| (mapped_block(at), Mapping::parse(value))));
            next = slice.next;
        }
        Ok(Listing { blocks, next: next.map(|at| (VolumeId((at >> 64) as u64), mapped_block(at))) })
    }

    /// What a block should hold, even where it is damaged.
    pub fn info(&mut self, mapping: Mapping, waiter: Waiter) -> Result<BlockInfo, Miss> {
        Ok(self.block_row(mapping.id, waiter)?.ok_or(Miss::Damaged)?.info)
    }

    /// Whether a drive has a block whole, or it has been freed. One that only the cache has is stored anew.
    pub fn check(&mut self, mapping: Mapping, waiter: Waiter) -> Result<bool, Miss> {
        let Some(row) = self.block_row(mapping.id, waiter)? else { return Ok(true) };
        if self.unwritten(row.at, row.info.len.into()).is_some() {
            return Ok(true);
        }
        match self.pool.reader.block(BlockKey::Placed(mapping.id, row.at), row.at, row.info, waiter) {
            Ok(_) => Ok(true),
            Err(Miss::Damaged | Miss::Unreadable) => {
                match self.pool.reader.blocks.get(BlockKey::Id(mapping.id)) {
                    Some(cached) => self.repair(mapping, &cached.payload, waiter),
                    None => Ok(false),
                }
            }
            Err(miss) => Err(miss),
        }
    }

    /// Whether a block was on a drive that has been given up.
    pub fn has_lost(&mut self, mapping: Mapping, waiter: Waiter) -> Result<bool, Miss> {
        Ok(self.pool.segments.lost_bytes > 0
            && self.block_row(mapping.id, waiter)?.is_some_and(|row| self.is_lost(row.at)))
    }

    /// Stores a damaged block anew, for every volume that shares it. Returns false if these are not its bytes.
    pub fn repair(&mut self, mapping: Mapping, payload: &[u8], waiter: Waiter) -> Result<bool, Miss> {
        self.check_room_for_rows()?;
        let Some(row) = self.block_row(mapping.id, waiter)?.filter(|row| row.info.matches(payload)) else {
            return Ok(false);
        };
        let (block, floor) = ((mapping.id, row.info, payload), self.destage_floor());
        let at = self
            .fresh
            .append(block, floor, &mut self.pool.segments, &mut self.pool.writer)
            .ok_or(Miss::Busy)?;
        self.tree.set(key(BLOCKS, mapping.id), BlockRow { at, ..row }.value());
        self.pool.segments.add_live(row.at, -row.stored_bytes());
        Ok(true)
    }
}
