//! What every logic crate shares: ids, blocks, records, peer messages and drive requests.
#![forbid(unsafe_code)]

mod block;
mod buffer;
mod drive;
mod ids;
mod message;
mod placement;
mod record;
mod region;
mod snapshot_tree;
mod wire;
mod work;

pub use block::{BLOCK, BlockInfo, Codec, Coder, MAX_VOLUME_BLOCKS, MAX_VOLUME_BYTES, is_zero};
pub use buffer::{IoBuf, PAGE};
pub use drive::{DriveAddress, DriveIo, DriveOp, Miss, Owner, Waiter};
pub use ids::{Ballot, Layer, Position, ShardId, StoreId, Version, VolumeId};
pub use message::{
    BarrierPhase, Digest, Grant, Level, Message, Op, PEER_PROTOCOL, Refusal, Request, ResyncReply,
    ResyncRequest, SyncRefusal,
};
pub use placement::{Members, PINNED_MAP, STRIPE_BLOCKS, ShardMap, ShardMaps, Striping};
pub use record::{Cost, Head, Kind, MAX_PIECE, Record, RecordBuilder};
pub use region::{Region, Sums};
pub use snapshot_tree::{Member, ReadView, SnapshotTree, Tally, ViewState};
pub use work::{Pack, Unpack};

/// How often the runtime gives an engine a tick. Background jobs count their time in ticks.
pub const TICK: std::time::Duration = std::time::Duration::from_millis(100);

/// Has no random state, so that a simulation replays from its seed.
pub type Hasher = foldhash::fast::FixedState;
pub type HashMap<K, V> = std::collections::HashMap<K, V, Hasher>;
pub type HashSet<K> = std::collections::HashSet<K, Hasher>;

/// The checksum of everything on drives and links: XXH3, which picks vector instructions at run time.
pub fn checksum(seed: u64, bytes: &[u8]) -> u64 {
    twox_hash::XxHash3_64::oneshot_with_seed(seed, bytes)
}

/// A fuzzer cannot guess a checksum, so its builds let it past them to the parsers.
pub fn is_intact(seed: u64, bytes: &[u8], sum: u64) -> bool {
    cfg!(fuzzing) || checksum(seed, bytes) == sum
}

/// Asks for these to be brought into the CPU's cache, and does not wait for that.
pub fn prefetch<T>(items: &[T]) {
    const LINE_BYTES: usize = 64;
    let step = (LINE_BYTES / size_of::<T>()).max(1);
    for n in (0..items.len()).step_by(step).chain(items.len().checked_sub(1)) {
        prefetch_index::prefetch_index(items, n);
    }
}

/// Bytes from a drive or a peer that do not parse.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("malformed {0}")]
pub struct Malformed(pub &'static str);

impl Malformed {
    const SHORT: Malformed = Malformed("bytes: they end early");
}

impl From<bytes::TryGetError> for Malformed {
    fn from(_: bytes::TryGetError) -> Self {
        Malformed::SHORT
    }
}

const _: () = assert!(cfg!(target_endian = "little"), "drives and links hold numbers as they are in memory");

/// Takes a number or a `repr(C)` struct. Its layout in memory is its format, so its fields must keep their order.
pub fn take_fixed<T: zerocopy::FromBytes>(input: &mut &[u8]) -> Result<T, Malformed> {
    let (value, rest) = T::read_from_prefix(input).map_err(|_| Malformed::SHORT)?;
    *input = rest;
    Ok(value)
}

/// Takes a slice that is preceded by its length as a `u32`.
pub fn take_sized<'a>(input: &mut &'a [u8]) -> Result<&'a [u8], Malformed> {
    let len = bytes::Buf::try_get_u32_le(input)? as usize;
    input.split_off(..len).ok_or(Malformed("length"))
}
