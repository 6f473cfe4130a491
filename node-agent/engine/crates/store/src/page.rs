//! A page of sorted rows. Each column keeps its least value once and the rows' differences from it
//! in as few bits as they need, so a map row takes about 14 bytes and can be searched in place.

use std::cell::Cell;

use orlop_types::PAGE;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, prost::Message)]
pub(crate) struct Key {
    #[prost(uint64, tag = "1")]
    pub table: u64,
    #[prost(uint64, tag = "2")]
    pub within: u64,
    #[prost(uint64, tag = "3")]
    pub branch: u64,
}

impl Key {
    pub const MAX: Key = Key { table: u64::MAX, within: u64::MAX, branch: u64::MAX };

    fn coarse(self) -> u128 {
        u128::from(self.table) << 64 | u128::from(self.within)
    }
}

pub(crate) type Value = [u64; 3];
pub(crate) type Row = (Key, Value);

/// Hides the key's rows in older runs.
pub(crate) const DELETED: Value = [0; 3];

const COLUMNS: usize = 6;
const COLUMN_BYTES: usize = 10;
const HEADER_BYTES: usize = 3 + COLUMNS * COLUMN_BYTES;
/// Leaves room to read the last cell as a whole word.
const BODY_BYTES: usize = PAGE - HEADER_BYTES - 8;
/// Each column ends on a whole byte.
const BODY_BITS: usize = (BODY_BYTES - COLUMNS) * 8;
/// A page that is full holds at least this many rows.
pub(crate) const LEAST_ROWS: usize = BODY_BITS / (COLUMNS * 64);
/// A wider cell takes 64 bits, so that one word always holds it.
const WIDEST_PACKED: u32 = 56;

fn cells((key, value): &Row) -> [u64; COLUMNS] {
    [key.table, key.within, key.branch, value[0], value[1], value[2]]
}

fn word(bytes: &[u8], at: usize) -> u64 {
    u64::from_le_bytes(*bytes[at..].first_chunk().expect("a page has room after its last cell"))
}

#[derive(Clone, Copy, Default)]
struct Column {
    base: u64,
    mask: u64,
    start: u16,
    width: u8,
    shift: u8,
}

/// In this order, what every look-up needs is next to each other.
#[repr(C)]
pub(crate) struct Page {
    /// Since the cache last looked.
    pub used: Cell<bool>,
    columns: [Column; COLUMNS],
    len: usize,
    /// The lowest and highest keys.
    ends: [Key; 2],
    /// 0 for a leaf. Above that, a row is a child's first key, its page number and its checksum.
    pub level: u8,
    /// Apart, since together they would take the allocator's next size.
    bytes: Box<[u8; PAGE]>,
}

impl Page {
    pub fn parse(bytes: &[u8]) -> Option<Page> {
        let bytes: Box<[u8; PAGE]> = Box::<[u8]>::from(bytes).try_into().ok()?;
        let len = usize::from(u16::from_le_bytes([bytes[0], bytes[1]]));
        let mut columns = [Column::default(); COLUMNS];
        let mut start = HEADER_BYTES;
        for (n, column) in columns.iter_mut().enumerate() {
            let at = 3 + n * COLUMN_BYTES;
            let (width, shift) = (bytes[at + 8], bytes[at + 9]);
            let mask = u64::MAX.checked_shr(64_u32.checked_sub(width.into())?).unwrap_or(0);
            *column = Column { base: word(&*bytes, at), mask, start: start as u16, width, shift };
            start += (len * usize::from(width)).div_ceil(8);
        }
        if len == 0 || start > HEADER_BYTES + BODY_BYTES {
            return None;
        }
        let mut page =
            Page { used: Cell::new(true), columns, len, ends: Default::default(), level: bytes[2], bytes };
        page.ends = [page.key(0), page.key(len - 1)];
        Some(page)
    }

    pub fn len(&self) -> usize {
        self.len
    }

    #[inline(always)]
    fn cell(&self, column: usize, row: usize) -> u64 {
        let Column { base, mask, start, width, shift } = self.columns[column];
        let bit = row * usize::from(width);
        let cell = word(&*self.bytes, usize::from(start) + bit / 8) >> (bit % 8) & mask;
        base.wrapping_add(cell.wrapping_shl(shift.into()))
    }

    #[inline(always)]
    pub fn key(&self, row: usize) -> Key {
        Key { table: self.cell(0, row), within: self.cell(1, row), branch: self.cell(2, row) }
    }

    #[inline(always)]
    pub fn value(&self, row: usize) -> Value {
        [self.cell(3, row), self.cell(4, row), self.cell(5, row)]
    }

    /// How many rows have a key below `key`.
    ///
    /// Keys tend to be evenly spread, and each probe may be a cache miss, so it starts from a guess.
    pub fn rank(&self, key: Key) -> usize {
        let [first, last] = self.ends;
        if key <= first || key > last {
            return if key <= first { 0 } else { self.len };
        }
        // The row at `below` is lower than the key, and the one at `above` is not.
        let (mut below, mut above) = (0, self.len - 1);
        let (mut probe, mut step) = match u64::try_from(last.coarse() - first.coarse()) {
            Ok(span @ 1..) => {
                (((key.coarse() - first.coarse()) as u64 as f64 / span as f64 * above as f64) as usize, 1)
            }
            _ => (above / 2, above),
        };
        while below + 1 < above {
            if probe <= below || probe >= above {
                probe = if step == 1 { probe.clamp(below + 1, above - 1) } else { below.midpoint(above) };
            }
            if self.key(probe) < key {
                (below, probe) = (probe, probe + step);
            } else {
                (above, probe) = (probe, probe.saturating_sub(step));
            }
            step = (2 * step).min(self.len);
        }
        above
    }
}

#[derive(Clone, Copy, Default)]
struct Spread {
    least: u64,
    most: u64,
    /// Has the lowest bit in which some row differs from the first.
    varying: u64,
    shift: u32,
    width: usize,
    /// The bits of a difference that the column can store.
    mask: u64,
}

impl Spread {
    fn new(least: u64, most: u64, varying: u64) -> Self {
        let shift = varying.trailing_zeros() % 64;
        let needed = 64 - ((most - least) >> shift).leading_zeros();
        let width = if needed > WIDEST_PACKED { 64 } else { needed };
        let mask = u64::MAX.checked_shr(64 - width).unwrap_or(0) << shift;
        // A column of whole words then holds any cell.
        let least = if mask == u64::MAX { 0 } else { least };
        Spread { least, most, varying, shift, width: width as usize, mask }
    }

    fn holds(&self, cell: u64) -> bool {
        (cell >= self.least) & (cell.wrapping_sub(self.least) & !self.mask == 0)
    }

    fn with(&self, cell: u64, first: u64) -> Self {
        Spread::new(self.least.min(cell), self.most.max(cell), self.varying | (cell ^ first))
    }
}

#[derive(Clone, Default)]
pub(crate) struct PageBuilder {
    rows: Vec<[u64; COLUMNS]>,
    spreads: [Spread; COLUMNS],
    row_bits: usize,
}

impl PageBuilder {
    pub fn first(&self) -> Option<Row> {
        self.rows.first().map(|c| (Key { table: c[0], within: c[1], branch: c[2] }, [c[3], c[4], c[5]]))
    }

    /// Adds a row with a higher key than the last, or returns false if it does not fit.
    pub fn push(&mut self, row: &Row) -> bool {
        let cells = cells(row);
        let fits = |row_bits: usize| row_bits * (self.rows.len() + 1) <= BODY_BITS;
        // Most rows fit the columns as they are.
        if self.rows.is_empty() || !(0..COLUMNS).all(|n| self.spreads[n].holds(cells[n])) {
            let spreads: [Spread; COLUMNS] = std::array::from_fn(|n| match self.rows.first() {
                None => Spread::new(cells[n], cells[n], 0),
                Some(first) => self.spreads[n].with(cells[n], first[n]),
            });
            let row_bits = spreads.iter().map(|spread| spread.width).sum();
            if !fits(row_bits) {
                return false;
            }
            (self.spreads, self.row_bits) = (spreads, row_bits);
        } else if !fits(self.row_bits) {
            return false;
        }
        (0..COLUMNS).for_each(|n| self.spreads[n].most = self.spreads[n].most.max(cells[n]));
        self.rows.push(cells);
        true
    }

    /// Writes the rows to a zeroed page, and starts afresh.
    pub fn finish(&mut self, level: u8, page: &mut [u8]) {
        page[..2].copy_from_slice(&(self.rows.len() as u16).to_le_bytes());
        page[2] = level;
        let mut at = HEADER_BYTES;
        for (n, spread) in self.spreads.into_iter().enumerate() {
            let Spread { width, shift, .. } = spread;
            let header = &mut page[3 + n * COLUMN_BYTES..][..COLUMN_BYTES];
            header[..8].copy_from_slice(&spread.least.to_le_bytes());
            header[8..].copy_from_slice(&[width as u8, shift as u8]);
            // The bits of the last byte, which the next cell shares.
            let (mut rest, mut used) = (0, 0);
            for row in &self.rows {
                let bits = rest | (row[n] - spread.least) >> shift << used;
                page[at..at + 8].copy_from_slice(&bits.to_le_bytes());
                let whole = (used + width) / 8;
                (rest, used) = (bits.checked_shr(8 * whole as u32).unwrap_or(0), (used + width) % 8);
                at += whole;
            }
            at += used.div_ceil(8);
        }
        self.rows.clear();
    }
}

#[cfg(test)]
mod tests {
    use orlop_types::checksum;

    use super::*;

    #[test]
    fn rows_of_any_width_read_back() {
        for seed in 0..200_u64 {
            let random = |n: u64, column: u64| checksum(seed, &(n * 8 + column).to_le_bytes());
            let cell =
                |n, column| (random(n, column) >> (random(0, column) % 64)) << (random(1, column) % 64);
            let (mut builder, mut rows, mut key) = (PageBuilder::default(), Vec::new(), 0);
            for n in 2.. {
                key += u128::from(cell(n, 0)) << (seed % 40);
                let branch = (cell(n, 4) >> 16 << 14 | n << 1) + 1;
                // Some rows differ from the one before in their branch alone.
                key += u128::from(rows.last().is_some_and(|(last, _): &Row| last.branch >= branch));
                let row = (
                    Key { table: (key >> 64) as u64, within: key as u64, branch },
                    [cell(n, 1), cell(n, 2), cell(n, 3)],
                );
                if !builder.push(&row) {
                    break;
                }
                rows.push(row);
            }
            assert!(rows.len() >= LEAST_ROWS);
            let mut bytes = [0; PAGE];
            builder.finish(0, &mut bytes);
            let page = Page::parse(&bytes).unwrap();
            assert_eq!(page.len(), rows.len());
            for (n, &(key, value)) in rows.iter().enumerate() {
                assert_eq!((page.key(n), page.value(n)), (key, value), "seed {seed}");
                let ranks = [key.branch - 1, key.branch, key.branch + 1]
                    .map(|branch| page.rank(Key { branch, ..key }));
                assert_eq!(ranks, [n, n, n + 1]);
            }
        }
    }
}
