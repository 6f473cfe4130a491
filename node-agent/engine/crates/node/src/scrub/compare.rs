//! Compares each in-sync copy here with its primary's, a stripe at a time, while I/O goes on.
//!
//! A digest keeps its place among the link's commits, so both sides describe the same instant.

use std::collections::BTreeMap;

use orlop_base::{Codec, Digest, Message, Miss, Position, STRIPE_BLOCKS, ShardId, StoreId, Waiter, checksum};
use orlop_replication::Host;
use orlop_store::StoreError;

use super::Flaws;
use crate::listing::{START, earlier, is_position, ready};
use crate::local::Local;
use crate::node::Node;

/// What a check counts as against the scrub's rate.
const CHECK_BYTES: i64 = 32 << 10;
const PATIENCE_TICKS: u32 = 5;

#[derive(Default)]
pub(crate) struct Compare {
    /// What is left, from the last to the first.
    shards: Vec<(ShardId, Position)>,
    /// Until then, the open check is not sent again.
    patience: u32,
    /// Each peer's open check.
    checks: BTreeMap<StoreId, (ShardId, Position)>,
    /// Stripes, of the latest scrub.
    pub differing: Flaws,
    pub compared: u64,
}

impl Compare {
    pub fn tick(&mut self) {
        self.patience = self.patience.saturating_sub(1);
    }

    pub fn has_ended(&self) -> bool {
        self.shards.is_empty()
    }
}

impl Local {
    /// What a stripe holds with every committed record, and where the store's next block is.
    fn digest(&mut self, shard: ShardId, from: Position) -> Result<(Option<u64>, Option<Position>), Miss> {
        let (volume, first) = from;
        if self.catalog.volume(volume).is_none_or(|known| known.deleted) {
            return Ok((None, self.after(volume)));
        }
        let listing = self.list(shard, from, Waiter::Compare)?;
        let (mut stored, mut digest) = (listing.blocks.into_iter().peekable(), 0);
        for block in first..(first + 1).next_multiple_of(STRIPE_BLOCKS) {
            let stored = stored.next_if(|(at, _)| *at == block).map(|(_, mapping)| mapping.hash);
            let hash = match self.backlog.find(volume, block) {
                Some((slot, seq)) => (slot.info.codec != Codec::Zero
                    && seq > self.backlog.trims.horizon(shard, volume, block))
                .then_some(slot.info.hash),
                None => stored,
            };
            digest = hash.map_or(digest, |hash| checksum(digest ^ block, &hash.to_le_bytes()));
        }
        Ok((Some(digest), listing.next))
    }
}

/// The side that scrubs.
impl Node {
    pub(super) fn begin_comparing(&mut self) {
        let compare = &mut self.scrub.compare;
        compare.shards = self.local.catalog.maps.iter().map(|(shard, _)| (shard, START)).collect();
        compare.differing = Flaws::default();
    }

    /// Returns whether it got on.
    pub(super) fn compare(&mut self) -> Result<bool, StoreError> {
        let (compare, local) = (&mut self.scrub.compare, &mut self.local);
        let Some((shard, at)) = compare.shards.last_mut() else { return Ok(false) };
        if compare.patience > 0 || self.scrub.allowance <= 0 || local.store.is_waiting(Waiter::Compare) {
            return Ok(false);
        }
        let primary = local.catalog.maps.members(*shard).expect("maps only grow").primary;
        let is_due = primary != local.links.me && self.replicator.committed(*shard).is_some();
        let Some(from) = local.first_of(*shard, is_due.then_some(*at)) else {
            compare.shards.pop();
            return Ok(true);
        };
        *at = from;
        // So that its pages are in the cache when the answer comes.
        if ready(local.digest(*shard, from))?.is_none() {
            return Ok(false);
        }
        local.send(primary, Message::Check { shard: *shard, from });
        compare.patience = PATIENCE_TICKS;
        self.scrub.allowance -= CHECK_BYTES;
        Ok(true)
    }

    pub fn on_digest(&mut self, shard: ShardId, from: Position, theirs: Digest) {
        let compare = &mut self.scrub.compare;
        if compare.shards.last() != Some(&(shard, from)) {
            return;
        }
        compare.patience = 0;
        let is_same_instant = self.replicator.committed(shard) == Some(theirs.committed);
        let Some(Ok((own, next))) = is_same_instant.then(|| self.local.digest(shard, from)) else { return };
        if let Some((own, theirs)) = own.zip(theirs.blocks) {
            compare.compared += 1;
            if own != theirs {
                compare.differing.add(from.0, from.1);
            }
        }
        compare.shards.pop();
        compare
            .shards
            .extend(earlier(next, theirs.next.filter(|&next| next > from)).map(|next| (shard, next)));
    }
}

/// The primary's side.
impl Node {
    pub fn on_check(&mut self, store: StoreId, shard: ShardId, from: Position) {
        if is_position(from) {
            self.scrub.compare.checks.insert(store, (shard, from));
        }
    }

    /// Returns whether it got on.
    pub(super) fn answer_checks(&mut self) -> Result<bool, StoreError> {
        let Some(check) = self.scrub.compare.checks.first_entry() else { return Ok(false) };
        if self.local.store.is_waiting(Waiter::Compare) {
            return Ok(false);
        }
        let (store, (shard, from)) = (*check.key(), *check.get());
        if let Some(committed) = self.replicator.committed(shard) {
            let Some((blocks, next)) = ready(self.local.digest(shard, from))? else { return Ok(false) };
            self.local
                .send(store, Message::Digest { shard, from, digest: Digest { committed, blocks, next } });
        }
        check.remove();
        Ok(true)
    }
}
