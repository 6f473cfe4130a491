//! Compares each in-sync copy here with its primary's, a stripe at a time, while I/O goes on.
//!
//! A digest keeps its place among the link's commits, so both sides describe the same instant.

use std::collections::BTreeMap;

use orlop_replication::Environment;
use orlop_store::{MapRow, StoreError};
use orlop_types::{Codec, Digest, Layer, Message, Miss, Position, ShardId, StoreId, Waiter, checksum};

use super::Flaws;
use crate::listing::{START, earlier, is_range, ready};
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
    /// The block after the last of the open check.
    end: u64,
    /// Each peer's open check.
    checks: BTreeMap<StoreId, (ShardId, Position, u64)>,
    /// Stripes, by lineage, of the latest scrub.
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
    /// What the live views read from some blocks of a stripe, with every committed record. Copies agree on
    /// that whatever garbage each still has.
    fn digest(
        &mut self,
        (shard, committed): (ShardId, u64),
        from: Position,
        end: u64,
    ) -> Result<Digest, Miss> {
        let lineage = from.lineage;
        if self.catalog.has_views(lineage) != Some(true) {
            return Ok(Digest { committed, views: 0, blocks: None, next: self.after(lineage) });
        }
        let mut listing = self.list(shard, from, end, Waiter::Compare)?;
        while listing.end < end {
            let rest = self.list(shard, Position::new(lineage, listing.end), end, Waiter::Compare)?;
            listing.rows.extend(rest.rows);
            (listing.end, listing.next) = (rest.end, rest.next);
        }
        let (snapshot_tree, mut stored) =
            (self.latest().snapshot_tree(lineage), listing.rows.iter().peekable());
        let mut digest = 0_u64;
        for block in from.block..end {
            // Each layer's sequence and hash.
            let mut layers: BTreeMap<Layer, (u64, Option<u64>)> = BTreeMap::new();
            while let Some(MapRow { at, mapping }) = stored.next_if(|row| row.at.block == block) {
                layers.insert(at.layer, (mapping.seq, mapping.has_data().then_some(mapping.hash)));
            }
            for (slot, layer, seq) in self.backlog.writes(lineage, block) {
                layers.insert(layer, (seq, (slot.info.codec != Codec::Zero).then_some(slot.info.hash)));
            }
            for trim in self.backlog.trims.over(shard, lineage, block) {
                let row = layers.entry(trim.layer).or_default();
                *row = (*row).max((trim.seq, None));
            }
            let snapshot_tree = snapshot_tree.filter(|_| !layers.is_empty());
            let mut weights =
                snapshot_tree.map(|snapshot_tree| snapshot_tree.weights(layers.keys().copied()));
            for (_, hash) in layers.values() {
                let weight = weights.as_mut().and_then(Iterator::next).unwrap_or(1);
                let term = hash.map_or(0, |hash| checksum(block, &hash.to_le_bytes()).wrapping_mul(weight));
                digest = digest.wrapping_add(term);
            }
        }
        Ok(Digest {
            committed,
            views: snapshot_tree.map_or(1, |snapshot_tree| snapshot_tree.weight()),
            blocks: Some(digest),
            next: listing.next,
        })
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
        let Some(listing) = ready(local.store.list(from, u64::MAX, Waiter::Compare))? else {
            return Ok(false);
        };
        local.send(primary, Message::Check { shard: *shard, from, end: listing.end });
        (compare.patience, compare.end) = (PATIENCE_TICKS, listing.end);
        self.scrub.allowance -= CHECK_BYTES;
        Ok(true)
    }

    pub fn on_digest(&mut self, shard: ShardId, (from, end): (Position, u64), theirs: Digest) {
        let compare = &mut self.scrub.compare;
        if compare.shards.last() != Some(&(shard, from)) || compare.end != end {
            return;
        }
        compare.patience = 0;
        let is_same_instant = self.replicator.committed(shard) == Some(theirs.committed);
        let own = is_same_instant.then(|| self.local.digest((shard, theirs.committed), from, end));
        let Some(Ok(Digest { views, blocks, next, .. })) = own else { return };
        if let Some((own, theirs)) = blocks.zip(theirs.blocks).filter(|_| views == theirs.views) {
            compare.compared += 1;
            if own != theirs {
                compare.differing.add(from.lineage, from.block);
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
    pub fn on_check(&mut self, store: StoreId, shard: ShardId, from: Position, end: u64) {
        if is_range(from, end) {
            self.scrub.compare.checks.insert(store, (shard, from, end));
        }
    }

    /// Returns whether it got on.
    pub(super) fn answer_checks(&mut self) -> Result<bool, StoreError> {
        let Some(check) = self.scrub.compare.checks.first_entry() else { return Ok(false) };
        if self.local.store.is_waiting(Waiter::Compare) {
            return Ok(false);
        }
        let (store, (shard, from, end)) = (*check.key(), *check.get());
        if let Some(committed) = self.replicator.committed(shard) {
            let Some(digest) = ready(self.local.digest((shard, committed), from, end))? else {
                return Ok(false);
            };
            self.local.send(store, Message::Digest { shard, from, end, digest });
        }
        check.remove();
        Ok(true)
    }
}
