//! Keeps strings of bytes in a temporary file. Linux's page cache decides which of them are in RAM.

use std::collections::BTreeSet;
use std::num::NonZero;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result, ensure};
use rustix::fs::{Advice, fadvise};

use crate::room::Room;

pub struct Bytes {
    offset: u64,
    len: usize,
}

impl Bytes {
    pub fn len(&self) -> usize {
        self.len
    }
}

pub struct Shelf {
    room: Room,
    file_len: u64,
    /// The file's free slots, each as its size and its offset.
    free: BTreeSet<(u64, u64)>,
}

/// Slots come in few sizes, so that one that is freed soon fits again.
fn slot_size(len: usize) -> u64 {
    len.next_multiple_of((len.next_power_of_two() / 16).max(1)) as u64
}

impl Shelf {
    pub fn new(room: Room) -> Self {
        Shelf { room, file_len: 0, free: BTreeSet::new() }
    }

    pub fn most_bytes(&self) -> u64 {
        self.file_len
    }

    pub fn put(&mut self, bytes: &[u8]) -> Result<Bytes> {
        let offset = self.take_slot(slot_size(bytes.len()))?;
        self.room.file.write_all_at(bytes, offset).context("cannot write the stand-in drives' file")?;
        Ok(Bytes { offset, len: bytes.len() })
    }

    fn take_slot(&mut self, size: u64) -> Result<u64> {
        if let Some(&slot) = self.free.range((size, 0)..(size + 1, 0)).next() {
            self.free.remove(&slot);
            return Ok(slot.1);
        }
        ensure!(
            self.file_len + size <= self.room.disk,
            "the stand-in drives have used up their {} bytes of disk. Choose fewer --blocks or another --folder.",
            self.room.disk
        );
        self.file_len += size;
        Ok(self.file_len - size)
    }

    /// Starts to read a part from the disk, so that the waits for several overlap.
    pub fn anticipate(&self, bytes: &Bytes, part: Range<usize>) {
        if let len @ Some(_) = NonZero::new(part.len() as u64) {
            _ = fadvise(&self.room.file, bytes.offset + part.start as u64, len, Advice::WillNeed);
        }
    }

    pub fn get(&self, bytes: &Bytes, part: Range<usize>) -> Result<Vec<u8>> {
        let mut out = vec![0; part.len()];
        let read = self.room.file.read_exact_at(&mut out, bytes.offset + part.start as u64);
        read.context("cannot read the stand-in drives' file")?;
        Ok(out)
    }

    pub fn remove(&mut self, Bytes { offset, len }: Bytes) {
        self.free.insert((slot_size(len), offset));
    }
}
