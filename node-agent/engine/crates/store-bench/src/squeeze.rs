//! Shrinks a write that holds payloads to a few bytes for each, and loses nothing.
//!
//! The payloads' filler is cut out. The stretches that are left are compressed, each after its length.

use anyhow::Result;
use memchr::memmem::Finder;
use orlop_types::take_sized;
use zstd::bulk::{Compressor, Decompressor};

use crate::payload::{MARK, Payloads};

pub struct Squeezer {
    filler: Vec<u8>,
    finder: Finder<'static>,
    stretches: Vec<u8>,
    compressor: Compressor<'static>,
    decompressor: Decompressor<'static>,
}

pub fn without_last_zeros(bytes: &[u8]) -> &[u8] {
    let zeros = bytes.rchunks_exact(32).take_while(|chunk| **chunk == [0; 32]).count() * 32;
    &bytes[..bytes.len() - zeros]
}

/// Copies what `from` and `to` have in common, given where each starts.
pub fn copy_overlap((from_start, from): (usize, &[u8]), (to_start, to): (usize, &mut [u8])) {
    let (start, end) = (from_start.max(to_start), (from_start + from.len()).min(to_start + to.len()));
    if start < end {
        to[start - to_start..end - to_start].copy_from_slice(&from[start - from_start..end - from_start]);
    }
}

impl Squeezer {
    pub fn new(payload: usize) -> Result<Self> {
        Ok(Squeezer {
            filler: Payloads::new(payload).filler().to_vec(),
            finder: Finder::new(&MARK),
            stretches: Vec::new(),
            compressor: Compressor::new(1)?,
            decompressor: Decompressor::new()?,
        })
    }

    /// `None` if it holds no payload.
    pub fn squeeze(&mut self, mut bytes: &[u8]) -> Result<Option<Vec<u8>>> {
        let Squeezer { filler, finder, stretches, compressor, .. } = self;
        stretches.clear();
        let mut add = |stretch: &[u8]| {
            stretches.extend((stretch.len() as u32).to_le_bytes());
            stretches.extend_from_slice(stretch);
        };
        let len = bytes.len();
        while let Some(at) = finder.find_iter(bytes).find(|&at| bytes[at..].starts_with(filler)) {
            add(&bytes[..at]);
            bytes = &bytes[at + filler.len()..];
        }
        if bytes.len() == len {
            return Ok(None);
        }
        add(without_last_zeros(bytes));
        Ok(Some(compressor.compress(stretches)?))
    }

    /// Copies what a squeezed write has in common with `to`, which must hold zeros.
    pub fn expand(
        &mut self,
        (mut at, squeezed): (usize, &[u8]),
        (start, to): (usize, &mut [u8]),
    ) -> Result<()> {
        // The buffer only grows, so it has room for all that was ever squeezed.
        self.decompressor.decompress_to_buffer(squeezed, &mut self.stretches)?;
        let mut rest = &self.stretches[..];
        while !rest.is_empty() {
            let stretch = take_sized(&mut rest)?;
            copy_overlap((at, stretch), (start, to));
            at += stretch.len();
            if !rest.is_empty() {
                copy_overlap((at, &MARK), (start, to));
                at += self.filler.len();
            }
        }
        Ok(())
    }
}
