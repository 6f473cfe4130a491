//! Rebuilds the directory from the journal.
//!
//! Images build it from the key of the first up, and then from the least key on. An entry for keys that they have not
//! reached yet is passed over, since their images come later and include it.

use std::ops::Range;

use orlop_types::{Malformed, PAGE};

use super::directory::Directory;
use super::entry::{Codec, Entry};
use crate::page::Key;

pub(crate) struct Replay {
    directory: Directory,
    /// The keys that are not built yet: those below the first image, and those above.
    gaps: [Range<Key>; 2],
    codec: Codec,
    /// The start of an entry that goes on in the next extent.
    pending: Vec<u8>,
    /// Of the next entry, from the start of `pending`. Only before the first entry is it past the end.
    offset: usize,
}

impl Replay {
    /// It starts this far into the first extent.
    pub fn new(offset: usize) -> Self {
        Replay {
            directory: Directory::default(),
            gaps: [Key::MIN..Key::MIN, Key::MIN..Key::MAX],
            codec: Codec::default(),
            pending: Vec::new(),
            offset,
        }
    }

    pub fn directory(&self) -> &Directory {
        &self.directory
    }

    /// Takes the next whole pages of the stream.
    pub fn feed(&mut self, pages: &[u8]) -> Result<(), Malformed> {
        self.pending.extend_from_slice(pages);
        while let Some((entry, len)) = self.codec.take(self.pending.get(self.offset..).unwrap_or_default())? {
            self.offset += len;
            match entry {
                // What is pending ends with a page.
                Entry::Padding => self.offset += (self.pending.len() - self.offset) % PAGE,
                Entry::Change(key, change)
                    if key < Key::MAX && !self.gaps.iter().any(|gap| gap.contains(&key)) =>
                {
                    _ = self.directory.change(key, change)
                }
                Entry::Image(leaf, end) | Entry::Leaf(leaf, end) => {
                    if fill(&mut self.gaps, leaf.start..end, matches!(entry, Entry::Image(..)))? {
                        self.directory.replace(leaf, end);
                    }
                }
                Entry::Mark | Entry::Change(..) => {}
            }
        }
        let done = self.offset.min(self.pending.len());
        self.pending.drain(..done);
        self.offset -= done;
        Ok(())
    }

    pub fn finish(self) -> Result<(Directory, Codec), Malformed> {
        let is_whole = self.gaps.iter().all(Range::is_empty) && self.pending.is_empty();
        is_whole.then_some((self.directory, self.codec)).ok_or(Malformed("journal's end"))
    }
}

/// Takes a leaf's keys out of the gaps, and returns whether the directory needs that leaf.
fn fill(gaps: &mut [Range<Key>; 2], keys: Range<Key>, is_image: bool) -> Result<bool, Malformed> {
    if is_image && gaps[1] == (Key::MIN..Key::MAX) {
        *gaps = [Key::MIN..keys.start, keys.start..Key::MAX];
    }
    match gaps.iter().find(|gap| gap.start <= keys.start && keys.end <= gap.end) {
        Some(_) if !is_image => return Ok(false),
        Some(gap) if gap.start < keys.start => return Err(Malformed("journal's lap")),
        _ => {}
    }
    let before = gaps.clone();
    for gap in gaps.iter_mut().filter(|gap| !gap.is_empty()) {
        if keys.start <= gap.start {
            gap.start = gap.start.max(keys.end);
        } else if keys.end >= gap.end {
            gap.end = gap.end.min(keys.start);
        }
    }
    Ok(!is_image || before != *gaps)
}
