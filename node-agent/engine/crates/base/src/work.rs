//! Compression and its reverse, as tasks that any core can carry out.
//!
//! The engine allocates all that they need, so other cores hold no memory of their own.

use bytes::Bytes;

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
            record::encode(self.head, (self.codec, coder), &self.data, &mut self.out);
        }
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
    blocks: Vec<(usize, BlockInfo)>,
    data: Vec<u8>,
    is_whole: Option<bool>,
}

impl Unpack {
    pub fn new(blocks: Vec<(usize, BlockInfo)>) -> Self {
        Unpack { data: Vec::with_capacity(blocks.len() * BLOCK), blocks, is_whole: None }
    }

    /// Does nothing the second time.
    pub(crate) fn run(&mut self, read: &[u8], coder: &mut Coder) {
        self.is_whole.get_or_insert_with(|| {
            self.data.resize(self.blocks.len() * BLOCK, 0);
            let mut blocks = self.blocks.iter().zip(self.data.chunks_mut(BLOCK));
            blocks.all(|(&(at, info), out)| coder.decode(info, &read[at..][..info.len.into()], out).is_ok())
        });
    }

    pub(crate) fn into_blocks(self) -> Option<Vec<u8>> {
        self.is_whole?.then_some(self.data)
    }
}
