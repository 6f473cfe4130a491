//! The journal's entries. Each is a kind and then deltas, whose keys have the table of the entry before as their base.

use orlop_types::{DriveAddress, Malformed};

use super::delta::{Change, Delta, Encoded};
use super::node::{Leaf, Pointer};
use crate::page::Key;
use crate::rows::address_word;

const PADDING: u8 = 0;
const MARK: u8 = 1;
const CHANGE: u8 = 2;
const LEAF: u8 = 3;
const IMAGE: u8 = 4;

#[derive(Clone, Copy)]
pub(crate) enum Entry<'a> {
    /// The stream goes on at the next page.
    Padding,
    /// A replay can start here.
    Mark,
    Change(Key, Change),
    /// A leaf with its end, in the place of all that started in its range.
    Leaf(Leaf<'a>, Key),
    /// The same, of one that has not changed.
    Image(Leaf<'a>, Key),
}

/// Writes and reads entries. It must see every one since a mark.
#[derive(Default, Clone, Copy)]
pub(crate) struct Codec {
    table: u64,
}

impl Codec {
    fn base(self) -> Key {
        Key { table: self.table, ..Key::MIN }
    }

    pub fn put(&mut self, entry: Entry, out: &mut Vec<u8>) {
        match entry {
            Entry::Padding => out.push(PADDING),
            Entry::Mark => {
                out.push(MARK);
                self.table = 0;
            }
            Entry::Change(key, change) => {
                out.push(CHANGE);
                out.extend_from_slice(Encoded::new(self.base(), key, change).bytes());
                self.table = key.table;
            }
            Entry::Leaf(leaf, end) | Entry::Image(leaf, end) => {
                let Leaf { start, pointer: Pointer { at, sum, len, rows }, generation, deltas } = leaf;
                let sizes = u64::from(generation) << 32 | u64::from(rows) << 16 | u64::from(len);
                let value = [address_word(at), sum, sizes, deltas.len() as u64];
                out.push(if matches!(entry, Entry::Leaf(..)) { LEAF } else { IMAGE });
                out.extend_from_slice(Encoded::new(self.base(), start, value.map(Some)).bytes());
                out.extend_from_slice(Encoded::new(start, end, [None; 4]).bytes());
                out.extend_from_slice(deltas);
                self.table = start.table;
            }
        }
    }

    /// The entry at the start of `bytes` and its length, or `None` if they end early.
    pub fn take<'a>(&mut self, bytes: &'a [u8]) -> Result<Option<(Entry<'a>, usize)>, Malformed> {
        let Some((&kind, rest)) = bytes.split_first() else { return Ok(None) };
        let taken = match kind {
            PADDING => Some((Entry::Padding, 0)),
            MARK => Some((Entry::Mark, 0)),
            CHANGE => {
                Delta::first(rest).map(|one| (Entry::Change(one.key(self.base()), one.change()), one.len()))
            }
            LEAF => self.take_leaf(rest).map(|(leaf, end, len)| (Entry::Leaf(leaf, end), len)),
            IMAGE => self.take_leaf(rest).map(|(leaf, end, len)| (Entry::Image(leaf, end), len)),
            _ => return Err(Malformed("journal entry")),
        };
        match taken {
            Some((Entry::Mark, _)) => self.table = 0,
            Some((Entry::Change(key, _), _)) => self.table = key.table,
            Some((Entry::Leaf(leaf, end) | Entry::Image(leaf, end), _)) if is_sound(leaf, end) => {
                self.table = leaf.start.table
            }
            Some((Entry::Leaf(..) | Entry::Image(..), _)) => return Err(Malformed("leaf")),
            Some((Entry::Padding, _)) | None => {}
        }
        Ok(taken.map(|(entry, len)| (entry, 1 + len)))
    }

    fn take_leaf(self, bytes: &[u8]) -> Option<(Leaf<'_>, Key, usize)> {
        let mut parts = Delta::all(bytes);
        let (first, second) = (parts.next()?, parts.next()?);
        let (start, [at, sum, sizes, delta_bytes]) =
            (first.key(self.base()), first.change().map(Option::unwrap_or_default));
        let pointer = Pointer {
            at: DriveAddress(at.rotate_right(8)),
            sum,
            len: sizes as u16,
            rows: (sizes >> 16) as u16,
        };
        let deltas = bytes[first.len() + second.len()..].get(..delta_bytes as usize)?;
        let leaf = Leaf { start, pointer, generation: (sizes >> 32) as u32, deltas };
        Some((leaf, second.key(start), first.len() + second.len() + deltas.len()))
    }
}

/// A checksum does not prove that an entry's writer was sound.
fn is_sound(leaf: Leaf, end: Key) -> bool {
    let (mut last, mut len) = (None, 0);
    let is_sorted = Delta::all(leaf.deltas).all(|delta| {
        let key = delta.key(leaf.start);
        len += delta.len();
        last.replace(key) < Some(key) && (leaf.start..end).contains(&key)
    });
    leaf.start < end
        && is_sorted
        && len == leaf.deltas.len()
        && (leaf.pointer.rows == 0) == (leaf.pointer.len == 0)
}
