//! Brings a joining copy's blocks up to date, and frees those of a shard that has moved away.
//!
//! The joining copy gets every new record anyway. It goes through the shard a stripe at a time and
//! says what it stores, and the primary answers with the blocks that differ and that no new record
//! covers. An answer keeps its place among the link's commits, so it never undoes one.

mod answer;
mod ask;
mod shed;

use std::collections::VecDeque;
use std::time::Duration;

use orlop_base::{
    BLOCK, MAX_VOLUME_BYTES, Miss, Position, STRIPE_BLOCKS, ShardId, VolumeId, Waiter, checksum, shard_index,
};
use orlop_store::{Listing, Mapping, StoreError};

use crate::local::Local;
use crate::node::Node;

const START: Position = (VolumeId::FIRST, 0);

#[derive(Default)]
pub(crate) struct Resync {
    walks: Vec<ask::Walk>,
    questions: VecDeque<answer::Job>,
    shedding: Option<(ShardId, Position)>,
    /// Whether to look for shards to join or to shed.
    pub due: bool,
    pub ticked_at: Duration,
    /// Hosts' I/O came here during this tick, and during the last.
    pub served: [bool; 2],
    pub fetched_bytes: u64,
    /// Blocks were left out for want of room, and there has been none since.
    pub lacks_room: bool,
}

fn block_digest(mapping: &Mapping) -> u64 {
    checksum(mapping.seq, &mapping.hash.to_le_bytes())
}

/// 0 for no blocks.
fn stripe_digest(blocks: &[(u64, Mapping)]) -> u64 {
    blocks
        .iter()
        .fold(0, |digest, (block, mapping)| checksum(digest ^ block, &block_digest(mapping).to_le_bytes()))
}

/// `None` stands for the end.
fn earlier(a: Option<Position>, b: Option<Position>) -> Option<Position> {
    a.into_iter().chain(b).min()
}

impl Local {
    /// The shard's first block from a position on, in a volume that may have any.
    fn first_of(&self, shard: ShardId, from: Option<Position>) -> Option<Position> {
        let (mut volume, mut block) = from?;
        let shards = self.catalog.maps.shard_count(shard.map())?;
        loop {
            let counts = self
                .catalog
                .volume(volume)
                .is_none_or(|known| !known.deleted && known.map == u32::from(shard.map()));
            let mut stripes = block / STRIPE_BLOCKS..if counts {
                MAX_VOLUME_BYTES / BLOCK as u64 / STRIPE_BLOCKS
            } else {
                0
            };
            if let Some(stripe) = stripes.find(|&stripe| shard_index(volume, stripe, shards) == shard.index())
            {
                return Some((volume, block.max(stripe * STRIPE_BLOCKS)));
            }
            (volume, block) = (VolumeId(volume.0.checked_add(1)?), 0);
        }
    }

    /// What the store has of a stripe, without what has been trimmed.
    fn list(&mut self, shard: ShardId, from: Position) -> Result<Listing, Miss> {
        let (mut listing, volume) = (self.store.list(from, Waiter::Resync)?, from.0);
        // Which map it belongs to shows when a peer's catalog has been stored.
        if !listing.blocks.is_empty() && self.catalog.volume(volume).is_none() {
            return Err(Miss::Busy);
        }
        listing
            .blocks
            .retain(|(block, mapping)| mapping.seq > self.backlog.trims.horizon(shard, volume, *block));
        Ok(listing)
    }
}

impl Node {
    /// Returns whether it got on.
    pub fn resync(&mut self, room: i64) -> Result<bool, StoreError> {
        self.review_walks();
        if self.local.store.is_waiting(Waiter::Resync) {
            return Ok(false);
        }
        // One job waits for the drives at a time, so that none pushes another's pages out.
        let mut worked = self.answer()?;
        if !self.local.store.is_waiting(Waiter::Resync) {
            worked |= self.ask(room)?;
        }
        if !self.local.store.is_waiting(Waiter::Resync) {
            worked |= self.shed()?;
        }
        Ok(worked)
    }
}

/// `None` while it has to wait.
fn ready<T>(outcome: Result<T, Miss>) -> Result<Option<T>, StoreError> {
    match outcome {
        Err(Miss::Damaged) => Err(StoreError::DamagedMetadata),
        other => Ok(other.ok()),
    }
}
