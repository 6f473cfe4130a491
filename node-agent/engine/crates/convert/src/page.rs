//! A page of sorted rows, in six columns.
//!
//! It starts with the number of rows and its level. Then each column has its least value, a width in bits and a
//! shift. The columns' cells follow, as differences from that value, with each column starting on a whole byte.

use orlop_types::PAGE;

/// The table, the key within it, and the branch.
pub(crate) type Key = [u64; 3];
pub(crate) type Row = (Key, [u64; 3]);

const COLUMNS: usize = 6;
const COLUMN_BYTES: usize = 10;
const HEADER_BYTES: usize = 3 + COLUMNS * COLUMN_BYTES;
/// The last cell can be read as a whole word.
const END: usize = PAGE - 8;

#[derive(Clone, Copy, Default)]
struct Column {
    least: u64,
    mask: u64,
    start: usize,
    width: u8,
    shift: u8,
}

pub(crate) struct Page {
    columns: [Column; COLUMNS],
    rows: usize,
    bytes: Box<[u8]>,
}

fn word(bytes: &[u8], at: usize) -> u64 {
    u64::from_le_bytes(*bytes[at..].first_chunk().expect("a page has room after its last cell"))
}

impl Page {
    pub fn parse(bytes: &[u8; PAGE]) -> Option<Page> {
        let rows = usize::from(u16::from_le_bytes([bytes[0], bytes[1]]));
        let (mut columns, mut start) = ([Column::default(); COLUMNS], HEADER_BYTES);
        for (n, column) in columns.iter_mut().enumerate() {
            let at = 3 + n * COLUMN_BYTES;
            let (width, shift) = (bytes[at + 8], bytes[at + 9]);
            let mask = u64::MAX.checked_shr(64_u32.checked_sub(width.into())?).unwrap_or(0);
            *column = Column { least: word(bytes, at), mask, start, width, shift };
            start += (rows * usize::from(width)).div_ceil(8);
        }
        (rows > 0 && start <= END).then(|| Page { columns, rows, bytes: bytes[..].into() })
    }

    /// 0 for a leaf. Above that, a row has a child's first key, and then its page number and its checksum.
    pub fn level(&self) -> u8 {
        self.bytes[2]
    }

    pub fn rows(&self) -> usize {
        self.rows
    }

    pub fn row(&self, row: usize) -> Row {
        let cell = |column: usize| {
            let Column { least, mask, start, width, shift } = self.columns[column];
            let bit = row * usize::from(width);
            let cell = word(&self.bytes, start + bit / 8) >> (bit % 8) & mask;
            least.wrapping_add(cell.wrapping_shl(shift.into()))
        };
        ([cell(0), cell(1), cell(2)], [cell(3), cell(4), cell(5)])
    }
}
