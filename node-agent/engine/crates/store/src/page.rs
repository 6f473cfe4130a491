//! A page of sorted rows. Each column keeps its least value once, and each row its differences from those in as
//! few bits as they need. So a map row takes 13 to 20 bytes, and can be searched in place.

use std::hint::select_unpredictable;
use std::ops::Range;

use orlop_types::prefetch;

/// Rows are sorted by these three, in this order.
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
    pub const MIN: Key = Key { table: 0, within: 0, branch: 0 };
    /// No row has it.
    pub const MAX: Key = Key { table: u64::MAX, within: u64::MAX, branch: u64::MAX };

    pub fn coarse(self) -> u128 {
        u128::from(self.table) << 64 | u128::from(self.within)
    }
}

pub(crate) type Value = [u64; 4];
pub(crate) type Row = (Key, Value);

/// The value of a key that has no row.
pub(crate) const DELETED: Value = [0; 4];

const COLUMNS: usize = 7;
/// A width, a shift and the least value.
const COLUMN_BYTES: usize = 10;
const HEADER_BYTES: usize = 2 + COLUMNS * COLUMN_BYTES;
/// Follows a page in RAM, so that any cell can be read with one load.
const SPARE_BYTES: usize = 16;
/// A search mostly ends this near its first guess.
const NEAR_BYTES: usize = 128;

/// The most that a page of this many rows can take.
pub(crate) const fn max_bytes(rows: usize) -> usize {
    HEADER_BYTES + rows * COLUMNS * 8
}

fn cells((key, value): &Row) -> [u64; COLUMNS] {
    [key.table, key.within, key.branch, value[0], value[1], value[2], value[3]]
}

#[derive(Clone, Copy, Default)]
struct Column {
    least: u64,
    mask: u64,
    /// In bits, within a row.
    start: u16,
    /// The low bits in which no two rows differ.
    shift: u8,
}

/// The default has no rows.
#[derive(Default)]
pub(crate) struct Page {
    columns: [Column; COLUMNS],
    row_bits: usize,
    len: usize,
    /// The lowest and highest keys.
    ends: [Key; 2],
    body: Box<[u8]>,
}

/// There must be from 1 to 65,535 rows, in order.
pub(crate) fn build(rows: &[Row]) -> Vec<u8> {
    let first = cells(&rows[0]);
    let (mut least, mut most, mut varying) = (first, first, [0; COLUMNS]);
    for row in rows.iter().map(cells) {
        for n in 0..COLUMNS {
            (least[n], most[n]) = (least[n].min(row[n]), most[n].max(row[n]));
            varying[n] |= row[n] ^ first[n];
        }
    }
    let shifts = varying.map(|bits| bits.trailing_zeros() % 64);
    let widths: [u32; COLUMNS] =
        std::array::from_fn(|n| 64 - ((most[n] - least[n]) >> shifts[n]).leading_zeros());
    let body_bytes = (rows.len() * widths.iter().sum::<u32>() as usize).div_ceil(8);
    let mut page = Vec::with_capacity(HEADER_BYTES + body_bytes);
    page.extend(u16::try_from(rows.len()).expect("a leaf has few rows").to_le_bytes());
    for n in 0..COLUMNS {
        page.extend([widths[n] as u8, shifts[n] as u8]);
        page.extend(least[n].to_le_bytes());
    }
    // Where a word ends follows no pattern that a branch predictor learns, so each cell stores the word that it is in.
    let (mut words, mut word, mut bit) = (vec![[0; 8]; body_bytes / 8 + 1], 0, 0);
    for row in rows.iter().map(cells) {
        for n in 0..COLUMNS {
            if widths[n] > 0 {
                let (cell, used) = ((row[n] - least[n]) >> shifts[n], bit as u32 % 64);
                word |= cell << used;
                words[bit / 64] = word.to_le_bytes();
                word = select_unpredictable(used + widths[n] >= 64, cell >> 1 >> (63 - used), word);
                bit += widths[n] as usize;
            }
        }
    }
    words[bit / 64] = word.to_le_bytes();
    page.extend_from_slice(&words.as_flattened()[..body_bytes]);
    page
}

impl Page {
    pub fn parse(bytes: &[u8]) -> Option<Page> {
        let (header, body) = bytes.split_first_chunk::<HEADER_BYTES>()?;
        let len = usize::from(u16::from_le_bytes([header[0], header[1]]));
        let (mut columns, mut row_bits) = ([Column::default(); COLUMNS], 0);
        for (column, [width, shift, least @ ..]) in
            columns.iter_mut().zip(header[2..].as_chunks::<COLUMN_BYTES>().0)
        {
            let mask = u64::MAX.checked_shr(64_u32.checked_sub((*width).into())?).unwrap_or(0);
            *column =
                Column { least: u64::from_le_bytes(*least), mask, start: row_bits as u16, shift: *shift };
            row_bits += usize::from(*width);
        }
        if len == 0 || (len * row_bits).div_ceil(8) != body.len() {
            return None;
        }
        let body = [body, &[0; SPARE_BYTES]].concat().into();
        let mut page = Page { columns, row_bits, len, ends: Default::default(), body };
        page.ends = [page.key(0), page.key(len - 1)];
        Some(page)
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn ram_bytes(&self) -> usize {
        size_of::<Page>() + self.body.len()
    }

    #[inline(always)]
    fn cell(&self, column: usize, row: usize) -> u64 {
        let Column { least, mask, start, shift } = self.columns[column];
        if mask == 0 {
            return least;
        }
        let bit = row * self.row_bits + usize::from(start);
        let bits = u128::from_le_bytes(*self.body[bit / 8..].first_chunk().expect("there are spare bytes"));
        least.wrapping_add(((bits >> (bit % 8)) as u64 & mask).wrapping_shl(shift.into()))
    }

    #[inline(always)]
    pub fn key(&self, row: usize) -> Key {
        Key { table: self.cell(0, row), within: self.cell(1, row), branch: self.cell(2, row) }
    }

    #[inline(always)]
    pub fn value(&self, row: usize) -> Value {
        [self.cell(3, row), self.cell(4, row), self.cell(5, row), self.cell(6, row)]
    }

    /// Appends these rows.
    pub fn read(&self, rows: Range<usize>, out: &mut Vec<Row>) {
        for row in rows {
            let value = self.value(row);
            if value != DELETED {
                out.push((self.key(row), value));
            }
        }
    }

    pub fn get(&self, key: Key) -> Value {
        let row = self.rank(key);
        if row < self.len && self.key(row) == key { self.value(row) } else { DELETED }
    }

    /// The row at which a key would be if keys were evenly spread, as they tend to be.
    fn guess(&self, key: Key) -> Option<usize> {
        let [first, last] = self.ends.map(Key::coarse);
        let span = u64::try_from(last.checked_sub(first)?).ok().filter(|&span| span > 0)?;
        let share = (key.coarse().clamp(first, last) - first) as u64 as f64 / span as f64;
        Some((share * (self.len - 1) as f64) as usize)
    }

    /// Brings all but its rows into the CPU's cache.
    pub fn anticipate_header(&self) {
        prefetch(&self.columns);
        prefetch(&self.ends);
        prefetch(std::slice::from_ref(&self.body));
    }

    /// The same for the rows around a key.
    pub fn anticipate(&self, key: Key) {
        let at = self.guess(key).unwrap_or(0) * self.row_bits / 8;
        prefetch(&self.body[at.saturating_sub(NEAR_BYTES)..self.body.len().min(at + NEAR_BYTES)]);
    }

    /// How many rows have a key below `key`. Each probe may be a cache miss, so it starts from a guess.
    pub fn rank(&self, key: Key) -> usize {
        let [first, last] = self.ends;
        if key <= first || key > last {
            return if key <= first { 0 } else { self.len };
        }
        // The row at `below` is lower than the key, and the one at `above` is not.
        let (mut below, mut above) = (0, self.len - 1);
        let (mut probe, mut step) = self.guess(key).map_or((above / 2, above), |guess| (guess, 1));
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
            let (mut rows, mut key) = (Vec::new(), 0);
            for n in 2..3 + random(0, 7) % 256 {
                key += u128::from(cell(n, 0)) << (seed % 40);
                let branch = (cell(n, 4) >> 16 << 14 | n << 1) + 1;
                // Some rows differ from the one before in their branch alone.
                key += u128::from(rows.last().is_some_and(|(last, _): &Row| last.branch >= branch));
                let key = Key { table: (key >> 64) as u64, within: key as u64, branch };
                rows.push((key, [1, 2, 3, 5].map(|column| cell(n, column))));
            }
            let bytes = build(&rows);
            assert!(bytes.len() <= max_bytes(rows.len()) && Page::parse(&bytes[..bytes.len() - 1]).is_none());
            let page = Page::parse(&bytes).unwrap();
            assert_eq!(page.len(), rows.len());
            for (n, &(key, value)) in rows.iter().enumerate() {
                assert_eq!((page.key(n), page.get(key)), (key, value), "seed {seed}");
                let ranks = [key.branch - 1, key.branch, key.branch + 1]
                    .map(|branch| page.rank(Key { branch, ..key }));
                assert_eq!(ranks, [n, n, n + 1]);
            }
        }
    }
}
