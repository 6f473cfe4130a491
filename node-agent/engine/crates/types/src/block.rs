//! A block as it is stored: compressed once, before it is sent, and named by a hash of those bytes.

use crate::{Malformed, checksum};

pub const BLOCK: usize = 4096;

/// Volumes are no larger, so that a block number takes 38 bits.
pub const MAX_VOLUME_BYTES: u64 = 1 << 50;
pub const MAX_VOLUME_BLOCKS: u64 = MAX_VOLUME_BYTES / BLOCK as u64;

/// Less than this is not worth decompressing on every read.
const LEAST_SAVING: usize = 64;
const ZSTD_LEVEL: i32 = 1;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Codec {
    /// All zeros, with no payload.
    Zero = 0,
    Raw = 1,
    Lz4 = 2,
    Zstd = 3,
    /// Only accelerators make it.
    Deflate = 4,
}

impl Codec {
    /// Blocks that ask for such a one may go to an accelerator.
    pub fn is_dense(self) -> bool {
        self == Codec::Zstd
    }
}

impl TryFrom<u8> for Codec {
    type Error = Malformed;

    fn try_from(byte: u8) -> Result<Self, Malformed> {
        [Codec::Zero, Codec::Raw, Codec::Lz4, Codec::Zstd, Codec::Deflate]
            .get(usize::from(byte))
            .copied()
            .ok_or(Malformed("codec"))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct BlockInfo {
    pub hash: u64,
    pub len: u16,
    pub codec: Codec,
}

impl BlockInfo {
    pub const ZERO: BlockInfo = BlockInfo { hash: 0, len: 0, codec: Codec::Zero };

    pub fn of(codec: Codec, payload: &[u8]) -> Self {
        // Covers the codec too, so that the right bytes cannot be decoded the wrong way.
        BlockInfo { hash: checksum(0, payload).wrapping_add(codec as u64), len: payload.len() as u16, codec }
    }

    pub fn matches(self, payload: &[u8]) -> bool {
        self == BlockInfo::of(self.codec, payload)
    }
}

pub fn is_zero(bytes: &[u8]) -> bool {
    bytes.chunks(64).all(|chunk| chunk.iter().fold(0, |bits, byte| bits | byte) == 0)
}

fn store(codec: Codec, packed: Option<&[u8]>, block: &[u8], out: &mut Vec<u8>) -> BlockInfo {
    let (codec, payload) = match packed {
        Some(payload) if payload.len() + LEAST_SAVING <= BLOCK => (codec, payload),
        _ => (Codec::Raw, block),
    };
    out.extend_from_slice(payload);
    BlockInfo::of(codec, payload)
}

/// Holds the codecs' working memory.
pub struct Coder {
    scratch: Vec<u8>,
    compressor: Option<zstd::bulk::Compressor<'static>>,
    decompressor: Option<zstd::bulk::Decompressor<'static>>,
    inflater: Option<libdeflater::Decompressor>,
}

impl Default for Coder {
    fn default() -> Self {
        Coder { scratch: vec![0; 2 * BLOCK], compressor: None, decompressor: None, inflater: None }
    }
}

impl Coder {
    /// Appends a block's payload to `out`. It is stored raw where `codec` saves too little.
    pub fn encode(&mut self, codec: Codec, block: &[u8], out: &mut Vec<u8>) -> BlockInfo {
        assert_eq!(block.len(), BLOCK);
        if is_zero(block) {
            return BlockInfo::ZERO;
        }
        let scratch = &mut self.scratch[..];
        let packed = match codec {
            Codec::Zero | Codec::Raw | Codec::Deflate => None,
            Codec::Lz4 => lz4_flex::block::compress_into(block, scratch).ok(),
            Codec::Zstd => self
                .compressor
                .get_or_insert_with(|| zstd::bulk::Compressor::new(ZSTD_LEVEL).expect("the level is valid"))
                .compress_to_buffer(block, scratch)
                .ok(),
        };
        store(codec, packed.map(|len| &scratch[..len]), block, out)
    }

    /// The same for what an accelerator has made of the block, unless that does not give the block back.
    pub fn accept(&mut self, deflated: &[u8], block: &[u8], out: &mut Vec<u8>) -> Option<BlockInfo> {
        let len =
            self.inflater.get_or_insert_default().deflate_decompress(deflated, &mut self.scratch).ok()?;
        (self.scratch[..len] == *block).then(|| store(Codec::Deflate, Some(deflated), block, out))
    }

    /// Checks a payload against its hash, and fills `block` from it.
    pub fn decode(&mut self, info: BlockInfo, payload: &[u8], block: &mut [u8]) -> Result<(), Malformed> {
        let len = match info.codec {
            Codec::Zero => {
                block.fill(0);
                Some(BLOCK)
            }
            _ if !info.matches(payload) => None,
            Codec::Raw => (payload.len() == BLOCK).then(|| {
                block.copy_from_slice(payload);
                BLOCK
            }),
            Codec::Lz4 => lz4_flex::block::decompress_into(payload, block).ok(),
            Codec::Zstd => {
                self.decompressor.get_or_insert_default().decompress_to_buffer(payload, block).ok()
            }
            Codec::Deflate => self.inflater.get_or_insert_default().deflate_decompress(payload, block).ok(),
        };
        if len == Some(BLOCK) { Ok(()) } else { Err(Malformed("block")) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn text() -> Vec<u8> {
        (0..).flat_map(|n: u32| format!("row {n} of a table; ").into_bytes()).take(BLOCK).collect()
    }

    #[test]
    fn each_codec_round_trips_and_notices_a_flipped_bit() {
        let mut coder = Coder::default();
        for codec in [Codec::Raw, Codec::Lz4, Codec::Zstd] {
            let (mut payload, mut block) = (Vec::new(), [0; BLOCK]);
            let info = coder.encode(codec, &text(), &mut payload);
            assert_eq!(info.codec, codec);
            assert_eq!(payload.len() < BLOCK / 2, codec != Codec::Raw);
            coder.decode(info, &payload, &mut block).unwrap();
            assert_eq!(block[..], text());
            payload[100] ^= 1;
            assert!(coder.decode(info, &payload, &mut block).is_err());
        }
    }

    /// Dedupe compares stored bytes. With other output, as lz4_flex 1.0 has for most data, a block would match no older one.
    #[test]
    fn a_block_compresses_to_the_same_bytes_as_in_earlier_releases() {
        let rows =
            (0..).flat_map(|n: u64| format!("row {:x}; ", checksum(n % 97, b"") >> (n % 50)).into_bytes());
        let block: Vec<u8> = rows.take(BLOCK).collect();
        let hash = |codec| Coder::default().encode(codec, &block, &mut Vec::new()).hash;
        assert_eq!([Codec::Lz4, Codec::Zstd].map(hash), [16053250263070085133, 7801240661904242863]);
    }

    #[test]
    fn an_accelerators_output_is_taken_only_if_it_gives_the_block_back() {
        // From zlib.
        let deflated = [
            237, 197, 49, 13, 0, 48, 12, 3, 176, 127, 44, 134, 100, 132, 38, 165, 42, 255, 163, 60, 42, 251,
            113, 250, 167, 238, 59, 177, 109, 219, 182, 109, 219, 107, 31,
        ];
        let (block, mut read) = (b"orlop!?\n".repeat(512), [0; BLOCK]);
        let (mut coder, mut payload) = (Coder::default(), Vec::new());
        assert_eq!(coder.accept(&deflated, &text(), &mut payload), None);
        assert_eq!(coder.accept(&deflated[..deflated.len() - 2], &block, &mut payload), None);
        let info = coder.accept(&deflated, &block, &mut payload).unwrap();
        assert_eq!((Codec::try_from(4), &payload[..]), (Ok(info.codec), &deflated[..]));
        coder.decode(info, &payload, &mut read).unwrap();
        assert_eq!(read[..], block);

        let uncompressed = [&[1, 0, 0x10, 0xff, 0xef][..], &block].concat();
        assert_eq!(coder.accept(&uncompressed, &block, &mut payload).unwrap().codec, Codec::Raw);
    }

    #[test]
    fn noise_is_stored_raw_and_zeros_not_at_all() {
        let noise: Vec<u8> = (0..512u64).flat_map(|n| checksum(n, b"").to_le_bytes()).collect();
        let (mut coder, mut payload) = (Coder::default(), Vec::new());
        assert_eq!(coder.encode(Codec::Lz4, &[0; BLOCK], &mut payload), BlockInfo::ZERO);
        assert_eq!(coder.encode(Codec::Zstd, &noise, &mut payload).codec, Codec::Raw);
        assert_eq!(payload, noise);
    }
}
