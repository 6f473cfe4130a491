//! What resync, scrub and repair need beyond reads and writes.

use orlop_types::{BlockInfo, Miss, Position, STRIPE_BLOCKS, Waiter};

use crate::Store;
use crate::cache::BlockKey;
use crate::tables::{BLOCKS, BlockRow, Brief, MapRow, Mapping, key, map_key, position, stem};

/// The map rows from some position on, within a stripe.
pub struct Listing {
    pub rows: Vec<MapRow>,
    /// The block after the last that it covers.
    pub end: u64,
    /// No lineage has a row between that and this.
    pub next: Option<Position>,
}

impl Listing {
    pub fn blocks(&self) -> impl Iterator<Item = &[MapRow]> {
        self.rows.chunk_by(|a, b| a.at.block == b.at.block)
    }
}

impl Store {
    /// After many writes a listing is a long step. This prepares for one in short steps, and is true while more are needed.
    pub fn prepare_listing(&mut self) -> bool {
        self.tree.changes.order_some() || self.tree.frozen.order_some()
    }

    /// Stops at the block `end`, at the stripe's end, or between two blocks once it has a stripe's worth of rows.
    pub fn list(&mut self, from: Position, end: u64, waiter: Waiter) -> Result<Listing, Miss> {
        let mut end = end.min((from.block + 1).next_multiple_of(STRIPE_BLOCKS));
        let first_key = |block| map_key(Position::new(from.lineage, block));
        let (mut rows, mut next) = (Vec::new(), Some(map_key(from)));
        while let Some(at) = next.filter(|&next| next < first_key(end)) {
            let slice = self.tree.scan(at, first_key(end), &mut self.pool.reader, waiter)?;
            rows.extend(slice.rows.into_iter().map(MapRow::parse));
            next = slice.next;
            if let Some(last) = rows.get(STRIPE_BLOCKS as usize - 1) {
                end = last.at.block + 1;
                let past = rows.split_off(rows.partition_point(|row| row.at.block < end));
                next = past.first().map(|row| map_key(row.at)).or(next);
            }
        }
        Ok(Listing { rows, end, next: next.map(|key| position(stem(key))) })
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
        match self.pool.reader.block(BlockKey::Placed(mapping.id, row.at), row.at, row.info, waiter) {
            Ok(_) => Ok(true),
            Err(Miss::Damaged | Miss::Unreadable) => {
                match self.pool.reader.cached_block(mapping.id, row.at, row.info, waiter)? {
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
            && mapping.has_data()
            && self.block_row(mapping.id, waiter)?.is_some_and(|row| self.is_lost(row.at)))
    }

    /// Stores a damaged block anew, for every volume that shares it. Returns false if these are not its bytes.
    pub fn repair(&mut self, mapping: Mapping, payload: &[u8], waiter: Waiter) -> Result<bool, Miss> {
        self.check_room_for_rows()?;
        let is_it = |row: &BlockRow| row.info.complete(payload).is_some_and(|info| info.hash == mapping.hash);
        let Some(row) = self.block_row(mapping.id, waiter)?.filter(is_it) else {
            return Ok(false);
        };
        let at = self.pack_fresh(mapping.id, row.info, payload)?;
        self.tree.set(key(BLOCKS, mapping.id), BlockRow { at, ..row }.value());
        self.pool.segments.add_live(row.at, -row.stored_bytes());
        Ok(true)
    }
}
