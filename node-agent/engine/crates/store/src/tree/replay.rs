//! Rebuilds the directory from the journal.
//!
//! The first lap's images build it from the least key up. An entry for keys that the lap has not reached yet is
//! passed over, since their images come later and include it.

use orlop_types::{Malformed, PAGE};

use super::directory::Directory;
use super::entry::{Codec, Entry};
use crate::page::Key;

pub(crate) struct Replay {
    directory: Directory,
    built_to: Key,
    codec: Codec,
    /// The start of an entry that goes on in the next extent.
    pending: Vec<u8>,
    /// Of the next entry, from the start of `pending`. Only before the first entry is it past the end.
    offset: usize,
}

impl Replay {
    /// The first lap starts this far into the first extent.
    pub fn new(offset: usize) -> Self {
        Replay {
            directory: Directory::default(),
            built_to: Key::MIN,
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
                Entry::Change(key, change) if key < self.built_to => _ = self.directory.change(key, change),
                Entry::Image(..) if self.built_to == Key::MAX => {}
                Entry::Image(leaf, _) if leaf.start > self.built_to => {
                    return Err(Malformed("journal's lap"));
                }
                Entry::Leaf(leaf, _) if leaf.start >= self.built_to => {}
                Entry::Image(leaf, end) | Entry::Leaf(leaf, end) => {
                    self.directory.replace(leaf, end);
                    self.built_to = self.built_to.max(end);
                }
                Entry::Lap | Entry::Change(..) => {}
            }
        }
        let done = self.offset.min(self.pending.len());
        self.pending.drain(..done);
        self.offset -= done;
        Ok(())
    }

    pub fn finish(self) -> Result<(Directory, Codec), Malformed> {
        let is_whole = self.built_to == Key::MAX && self.pending.is_empty();
        is_whole.then_some((self.directory, self.codec)).ok_or(Malformed("journal's end"))
    }
}
