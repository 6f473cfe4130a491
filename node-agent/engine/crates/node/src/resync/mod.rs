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

use orlop_store::{MapRow, Mapping, StoreError};
use orlop_types::{Position, ShardId, Waiter, checksum};

use crate::TICK;
use crate::node::Node;

/// While hosts are served, resync and scrub get one part in this many of each tick.
const YIELD: u32 = 4;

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

impl Resync {
    /// `busy` is for hosts that another node serves.
    pub fn must_yield(&self, busy: bool, now: Duration) -> bool {
        (busy || self.served.contains(&true)) && now > self.ticked_at + TICK / YIELD
    }
}

fn block_digest(mapping: &Mapping) -> u64 {
    checksum(mapping.seq, &mapping.hash.to_le_bytes())
}

/// 0 for no rows.
fn stripe_digest(rows: &[MapRow]) -> u64 {
    rows.iter().fold(0, |digest, MapRow { at, mapping }| {
        let place = at.block ^ at.layer.branch ^ u64::from(at.layer.generation) << 40;
        checksum(digest ^ place, &block_digest(mapping).to_le_bytes())
    })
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
