//! Compression and its reverse, as tasks that any core can carry out.
//!
//! The engine allocates all that they need, so other cores hold no memory of their own.

use bytes::Bytes;
use smallvec::SmallVec;

use crate::{BLOCK, BlockInfo, Codec, Coder, Head, Record, record};

/// Turns a host's whole blocks into a record.
#[derive(Debug)]
pub struct Pack {
    /// Of the request that waits for it.
    pub id: u64,
    head: Head,
    codec: Codec,
    data: Bytes,
    out: Vec<u8>,
}

impl Pack {
    pub fn new(id: u64, head: Head, codec: Codec, data: Bytes) -> Self {
        Pack { id, head, codec, out: Vec::with_capacity(head.len_without_payloads() + data.len()), data }
    }

    /// Does nothing the second time.
    pub fn run(&mut self, coder: &mut Coder) {
        if self.out.is_empty() {
            record::encode(self.head, &self.data, &mut self.out, |block, out| {
                coder.encode(self.codec, block, out)
            });
        }
    }

    pub fn is_dense(&self) -> bool {
        self.codec.is_dense()
    }

    pub fn data(&self) -> &[u8] {
        &self.data
    }

    /// Runs it with what an accelerator has made of each block, if anything. It empties those that are wrong.
    pub fn run_with(&mut self, deflated: &mut [Option<Vec<u8>>], coder: &mut Coder) {
        let mut offers = deflated.iter_mut();
        record::encode(self.head, &self.data, &mut self.out, |block, out| {
            let accepted = offers.next().and_then(|offer| {
                let info = coder.accept(offer.as_ref()?, block, out);
                offer.take_if(|_| info.is_none());
                info
            });
            accepted.unwrap_or_else(|| coder.encode(self.codec, block, out))
        });
    }

    pub fn finish(mut self, coder: &mut Coder) -> Record {
        self.run(coder);
        Record::parse(&self.out).expect("the gateway checked the range")
    }
}

/// Checks and decodes the blocks that a drive read brings.
#[derive(Debug)]
pub struct Unpack {
    /// Each with where its payload starts in the read.
    blocks: SmallVec<[(usize, BlockInfo); 2]>,
    data: Vec<u8>,
    is_whole: Option<bool>,
}

impl Unpack {
    pub fn new(blocks: impl Iterator<Item = (usize, BlockInfo)>) -> Self {
        let blocks: SmallVec<_> = blocks.collect();
        Unpack { data: Vec::with_capacity(blocks.len() * BLOCK), blocks, is_whole: None }
    }

    fn decode(&self, read: &[u8], coder: &mut Coder, out: &mut [u8]) -> bool {
        let mut blocks = self.blocks.iter().zip(out.chunks_mut(BLOCK));
        blocks.all(|(&(at, info), out)| coder.decode(info, &read[at..][..info.len.into()], out).is_ok())
    }

    pub(crate) fn run(&mut self, read: &[u8], coder: &mut Coder) {
        let mut data = std::mem::take(&mut self.data);
        data.resize(self.blocks.len() * BLOCK, 0);
        (self.is_whole, self.data) = (Some(self.decode(read, coder, &mut data)), data);
    }

    /// Puts the blocks at `at` of `answer`, which is to have `len` bytes. Returns whether they are whole.
    pub(crate) fn finish(
        mut self,
        read: &[u8],
        coder: &mut Coder,
        (answer, at, len): (&mut Vec<u8>, usize, usize),
    ) -> bool {
        if self.blocks.len() * BLOCK == len {
            if self.is_whole.is_none() {
                self.run(read, coder);
            }
            *answer = std::mem::take(&mut self.data);
        } else {
            answer.resize(len, 0);
            answer[at..][..self.data.len()].copy_from_slice(&self.data);
        }
        self.is_whole.unwrap_or_else(|| self.decode(read, coder, &mut answer[at..]))
    }
}
