//! Keeps strings of bytes in RAM while there is room, and the others in a temporary file.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::num::NonZero;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result, ensure};
use rustix::fs::{Advice, fadvise};

use crate::room::Room;

/// About what the stand-in drives spend in RAM to find one string.
const OVERHEAD: u64 = 112;

pub enum Bytes {
    InRam(Box<[u8]>),
    InFile { offset: u64, len: usize },
}

impl Bytes {
    pub fn len(&self) -> usize {
        match self {
            Bytes::InRam(bytes) => bytes.len(),
            Bytes::InFile { len, .. } => *len,
        }
    }
}

pub struct Shelf {
    room: Room,
    in_ram: u64,
    file_len: u64,
    /// The file's free slots, each as its size and its offset.
    free: BTreeSet<(u64, u64)>,
    most_bytes: u64,
}

/// Slots come in few sizes, so that one that is freed soon fits again.
fn slot_size(len: usize) -> u64 {
    len.next_multiple_of((len.next_power_of_two() / 16).max(1)) as u64
}

impl Shelf {
    pub fn new(room: Room) -> Self {
        Shelf { room, in_ram: 0, file_len: 0, free: BTreeSet::new(), most_bytes: 0 }
    }

    pub fn most_bytes(&self) -> u64 {
        self.most_bytes
    }

    pub fn put(&mut self, bytes: &[u8]) -> Result<Bytes> {
        self.in_ram += OVERHEAD;
        let kept = if bytes.is_empty() || self.in_ram + bytes.len() as u64 <= self.room.ram {
            self.in_ram += bytes.len() as u64;
            Bytes::InRam(bytes.into())
        } else {
            let offset = self.take_slot(slot_size(bytes.len()))?;
            self.room.file.write_all_at(bytes, offset).context("cannot write the stand-in drives' file")?;
            Bytes::InFile { offset, len: bytes.len() }
        };
        self.most_bytes = self.most_bytes.max(self.in_ram + self.file_len);
        Ok(kept)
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
        if let Bytes::InFile { offset, .. } = bytes
            && let len @ Some(_) = NonZero::new(part.len() as u64)
        {
            _ = fadvise(&self.room.file, offset + part.start as u64, len, Advice::WillNeed);
        }
    }

    pub fn get<'a>(&self, bytes: &'a Bytes, part: Range<usize>) -> Result<Cow<'a, [u8]>> {
        match bytes {
            Bytes::InRam(bytes) => Ok(bytes[part].into()),
            Bytes::InFile { offset, .. } => {
                let mut bytes = vec![0; part.len()];
                let read = self.room.file.read_exact_at(&mut bytes, offset + part.start as u64);
                read.context("cannot read the stand-in drives' file")?;
                Ok(bytes.into())
            }
        }
    }

    pub fn remove(&mut self, bytes: Bytes) {
        self.in_ram -= OVERHEAD;
        match bytes {
            Bytes::InRam(bytes) => self.in_ram -= bytes.len() as u64,
            Bytes::InFile { offset, len } => _ = self.free.insert((slot_size(len), offset)),
        }
    }
}
