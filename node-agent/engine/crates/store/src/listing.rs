//! Lists the maps a stripe at a time, for the jobs that go through them.

use orlop_types::{Miss, Position, STRIPE_BLOCKS, Waiter};

use crate::context::Context;
use crate::rows::{MapRow, map_key, position, stem};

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

    /// Stops at the block `end`, at the stripe's end, or between two blocks once it has a stripe's worth of rows.
    pub(crate) fn read(from: Position, end: u64, cx: &mut Context, waiter: Waiter) -> Result<Listing, Miss> {
        let mut end = end.min((from.block + 1).next_multiple_of(STRIPE_BLOCKS));
        let first_key = |block| map_key(Position::new(from.lineage, block));
        let (mut rows, mut next) = (Vec::<MapRow>::new(), Some(map_key(from)));
        while let Some(at) = next.filter(|&next| next < first_key(end)) {
            let slice = cx.scan(at, first_key(end), waiter)?;
            for row in slice.rows {
                rows.push(MapRow::parse(row, cx.pool.segments.epoch())?);
            }
            next = slice.next;
            if let Some(last) = rows.get(STRIPE_BLOCKS as usize - 1) {
                end = last.at.block + 1;
                let past = rows.split_off(rows.partition_point(|row| row.at.block < end));
                next = past.first().map(|row| map_key(row.at)).or(next);
            }
        }
        cx.stats.listings += 1;
        Ok(Listing { rows, end, next: next.map(|key| position(stem(key))) })
    }
}
