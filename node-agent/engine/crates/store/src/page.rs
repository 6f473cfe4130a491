//! A page of sorted rows. Each column keeps its least value once and the rows' differences from it
//! in as few bytes as they need, so a map row takes about 17 bytes and can be searched in place.

use orlop_base::PAGE;

/// A table's number in the high half, and a key within the table in the low half.
pub(crate) type Key = u128;
pub(crate) type Value = [u64; 3];
pub(crate) type Row = (Key, Value);

/// Hides the key's rows in older runs.
pub(crate) const DELETED: Value = [0; 3];

const COLUMNS: usize = 5;
const COLUMN_BYTES: usize = 10;
const HEADER_BYTES: usize = 3 + COLUMNS * COLUMN_BYTES;
/// Leaves room to read the last cell as a whole word.
const BODY_BYTES: usize = PAGE - HEADER_BYTES - 8;
/// A page that is full holds at least this many rows.
pub(crate) const LEAST_ROWS: usize = BODY_BYTES / (COLUMNS * 8);

fn cells((key, value): &Row) -> [u64; COLUMNS] {
    [(key >> 64) as u64, *key as u64, value[0], value[1], value[2]]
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

pub(crate) struct Page {
    columns: [Column; COLUMNS],
    len: usize,
    /// 0 for a leaf. Above that, a row is a child's first key, its page number and its checksum.
    pub level: u8,
    bytes: [u8; PAGE],
}

impl Page {
    pub fn parse(bytes: &[u8]) -> Option<Page> {
        let bytes: [u8; PAGE] = bytes.try_into().ok()?;
        let len = usize::from(u16::from_le_bytes([bytes[0], bytes[1]]));
        let mut columns = [Column::default(); COLUMNS];
        let mut start = HEADER_BYTES;
        for (n, column) in columns.iter_mut().enumerate() {
            let at = 3 + n * COLUMN_BYTES;
            let (width, shift) = (bytes[at + 8], bytes[at + 9]);
            let mask = u64::MAX.checked_shr(64_u32.checked_sub(8 * u32::from(width))?).unwrap_or(0);
            *column = Column { base: word(&bytes, at), mask, start: start as u16, width, shift };
            start += len * usize::from(width);
        }
        (len > 0 && start <= HEADER_BYTES + BODY_BYTES).then_some(Page {
            columns,
            len,
            level: bytes[2],
            bytes,
        })
    }

    pub fn len(&self) -> usize {
        self.len
    }

    fn cell(&self, column: usize, row: usize) -> u64 {
        let Column { base, mask, start, width, shift } = self.columns[column];
        let cell = word(&self.bytes, usize::from(start) + row * usize::from(width)) & mask;
        base.wrapping_add(cell.wrapping_shl(shift.into()))
    }

    pub fn key(&self, row: usize) -> Key {
        Key::from(self.cell(0, row)) << 64 | Key::from(self.cell(1, row))
    }

    pub fn value(&self, row: usize) -> Value {
        [self.cell(2, row), self.cell(3, row), self.cell(4, row)]
    }

    /// How many rows have a key below `key`.
    pub fn rank(&self, key: Key) -> usize {
        let (mut base, mut size) = (0, self.len);
        while size > 1 {
            let half = size / 2;
            base = std::hint::select_unpredictable(self.key(base + half) < key, base + half, base);
            size -= half;
        }
        base + usize::from(self.key(base) < key)
    }
}

#[derive(Clone, Copy)]
struct Spread {
    least: u64,
    most: u64,
    /// The bits in which some row differs from the first.
    varying: u64,
}

impl Spread {
    fn shift(self) -> u32 {
        self.varying.trailing_zeros() % 64
    }

    fn width(self) -> usize {
        (64 - ((self.most - self.least) >> self.shift()).leading_zeros()).div_ceil(8) as usize
    }
}

#[derive(Default)]
pub(crate) struct PageBuilder {
    rows: Vec<[u64; COLUMNS]>,
    spreads: Option<[Spread; COLUMNS]>,
}

impl PageBuilder {
    pub fn first(&self) -> Option<Row> {
        self.rows.first().map(|c| (Key::from(c[0]) << 64 | Key::from(c[1]), [c[2], c[3], c[4]]))
    }

    /// Adds a row with a higher key than the last, or returns false if it does not fit.
    pub fn push(&mut self, row: &Row) -> bool {
        let cells = cells(row);
        let spreads: [Spread; COLUMNS] = std::array::from_fn(|n| match &self.spreads {
            None => Spread { least: cells[n], most: cells[n], varying: 0 },
            Some(old) => Spread {
                least: old[n].least.min(cells[n]),
                most: old[n].most.max(cells[n]),
                varying: old[n].varying | (cells[n] ^ self.rows[0][n]),
            },
        });
        let fits =
            spreads.iter().map(|spread| spread.width()).sum::<usize>() * (self.rows.len() + 1) <= BODY_BYTES;
        if fits {
            self.spreads = Some(spreads);
            self.rows.push(cells);
        }
        fits
    }

    /// Writes the rows to a zeroed page, and starts afresh.
    pub fn finish(&mut self, level: u8, page: &mut [u8]) {
        page[..2].copy_from_slice(&(self.rows.len() as u16).to_le_bytes());
        page[2] = level;
        let mut at = HEADER_BYTES;
        for (n, spread) in self.spreads.take().expect("a page has rows").into_iter().enumerate() {
            let (width, shift) = (spread.width(), spread.shift());
            let header = &mut page[3 + n * COLUMN_BYTES..][..COLUMN_BYTES];
            header[..8].copy_from_slice(&spread.least.to_le_bytes());
            header[8..].copy_from_slice(&[width as u8, shift as u8]);
            for row in &self.rows {
                // The high bytes are zeros, which the next cell overwrites.
                page[at..at + 8].copy_from_slice(&((row[n] - spread.least) >> shift).to_le_bytes());
                at += width;
            }
        }
        self.rows.clear();
    }
}

#[cfg(test)]
mod tests {
    use orlop_base::checksum;

    use super::*;

    #[test]
    fn rows_of_any_width_read_back() {
        for seed in 0..200_u64 {
            let random = |n: u64, column: u64| checksum(seed, &(n * 8 + column).to_le_bytes());
            let cell =
                |n, column| (random(n, column) >> (random(0, column) % 64)) << (random(1, column) % 64);
            let (mut builder, mut rows, mut key) = (PageBuilder::default(), Vec::new(), 0);
            for n in 2.. {
                key += 2 + (Key::from(cell(n, 0)) << (seed % 40));
                let row = (key, [cell(n, 1), cell(n, 2), cell(n, 3)]);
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
                assert_eq!((page.rank(key - 1), page.rank(key), page.rank(key + 1)), (n, n, n + 1));
            }
        }
    }
}
