//! The boundary between replication and the rest of a node.

use orlop_types::{
    Codec, Layer, Message, Miss, Record, Refusal, Request, ShardId, StoreId, Version, VolumeId,
};
use orlop_wal::{Log, LogPosition};

/// What replication needs from the rest of its node.
pub trait Environment {
    fn log(&mut self) -> &mut Log;
    fn send(&mut self, to: StoreId, message: Message);
    /// Queues a message in the link's order. It goes out with the next urgent one.
    fn send_lazily(&mut self, to: StoreId, message: Message);
    /// Sends a record to the copy on the node that wrote it. That node has the blocks, so it gets only the version.
    fn send_ordered(&mut self, to: Origin, record: &Record);
    fn reply(&mut self, to: Origin, result: Result<Vec<u8>, Refusal>);
    /// Takes each shard's records in order, as they commit.
    fn apply(&mut self, logged: Logged);
    /// Checks a write's attachment and range, and says how to compress it and which layer it goes to.
    fn admit(&self, request: &Request) -> Result<(Codec, Layer), Refusal>;
    fn has_reserve(&self, volume: VolumeId) -> bool;
    /// The space that a write to this block would give back. After [`Miss::Wait`], the node resumes the shard.
    fn freed_by(&mut self, shard: ShardId, volume: VolumeId, layer: Layer, block: u64) -> Result<u64, Miss>;
    /// Whether a volume that [`Environment::admit`] has accepted reads from this layer.
    fn sees(&self, volume: VolumeId, layer: Layer) -> bool;
    /// Whether all of the shard's committed records are wholly in the store. If not, the node hurries.
    fn drain(&mut self, shard: ShardId) -> bool;
    /// Says that a drained shard's next record comes after `base`.
    fn rebase(&mut self, shard: ShardId, base: Version);
    /// Reads a block as of the last commit. After [`Miss::Wait`], the node resumes the shard. [`Miss::Busy`] means
    /// that the block is being repaired.
    fn read_committed(
        &mut self,
        shard: ShardId,
        volume: VolumeId,
        block: u64,
        out: &mut [u8],
    ) -> Result<(), Miss>;
}

/// Where a request's reply goes. `session` names one life of the link, since request ids mean nothing on the next.
#[derive(Debug, Clone, Copy)]
pub struct Origin {
    pub gateway: StoreId,
    pub session: u64,
    pub id: u64,
}

/// A record, and where this store's log has it.
#[derive(Debug, Clone)]
pub struct Logged {
    pub record: Record,
    pub at: LogPosition,
}
