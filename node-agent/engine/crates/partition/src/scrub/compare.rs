//! Compares each in-sync copy here with its primary's, a stripe at a time, while I/O goes on.
//!
//! The copy sends a *check*, and the primary replies with a digest. That reply keeps its place among the
//! link's commits, so both sides describe the same instant.

use std::collections::BTreeMap;

use orlop_catalog::Catalog;
use orlop_replication::Replicator;
use orlop_store::{MapRow, StoreError};
use orlop_types::{
    Codec, Digest, Layer, Message, Miss, Position, ShardId, StoreId, VolumeId, Waiter, checksum,
};

use super::flaws::{Flaw, Flaws};
use crate::context::Context;
use crate::outcome::ready;
use crate::scan::{self, START, earlier};

/// What a check counts as against the scrub's rate.
const CHECK_BYTES: i64 = 32 << 10;
const PATIENCE_TICKS: u32 = 5;

/// Some blocks of one stripe: the shard, the first row, and the block after the last.
pub(crate) type Check = (ShardId, Position, u64);

#[derive(Default)]
pub(super) struct Compare {
    /// The shards that are left, each with how far it has come. The last one is being compared.
    shards: Vec<(ShardId, Position)>,
    /// The ticks until the open check is sent again.
    patience: u32,
    /// Where the open check ends.
    end: u64,
    /// The stripes that differed in the latest scrub, by lineage.
    differing: Flaws,
    compared: u64,
    /// The checks that peers have sent to this store as their primary.
    checks: BTreeMap<StoreId, Check>,
}

/// A digest of what the live views read from some blocks, with every committed record. Copies agree on it
/// whatever garbage each still has.
fn digest((shard, from, end): Check, committed: u64, cx: &mut Context) -> Result<Digest, Miss> {
    let (lineage, stored) = (from.lineage, cx.catalog.stored());
    if !stored.has_views(lineage) {
        return Ok(Digest { committed, views: 0, blocks: None, next: scan::next_lineage(lineage, stored) });
    }
    let mut list = |from| scan::list((shard, from, end), Waiter::Compare, cx.data, cx.catalog);
    let mut listing = list(from)?;
    while listing.end < end {
        let rest = list(Position::new(lineage, listing.end))?;
        listing.rows.extend(rest.rows);
        (listing.end, listing.next) = (rest.end, rest.next);
    }
    let (tree, dirty) = (cx.catalog.latest().snapshot_tree(lineage), &cx.data.dirty);
    let (mut rows, mut digest) = (listing.rows.iter().peekable(), 0_u64);
    for block in from.block..end {
        // Each layer's sequence and hash.
        let mut layers: BTreeMap<Layer, (u64, Option<u64>)> = BTreeMap::new();
        while let Some(MapRow { at, mapping }) = rows.next_if(|row| row.at.block == block) {
            layers.insert(at.layer, (mapping.seq, mapping.has_data().then_some(mapping.hash)));
        }
        for (slot, layer, seq) in dirty.writes(lineage, block) {
            layers.insert(layer, (seq, (slot.info.codec != Codec::Zero).then_some(slot.info.hash)));
        }
        for trim in dirty.trims().over((shard, lineage, block)) {
            let row = layers.entry(trim.layer).or_default();
            *row = (*row).max((trim.seq, None));
        }
        let mut weights =
            tree.filter(|_| !layers.is_empty()).map(|tree| tree.weights(layers.keys().copied()));
        for (_, hash) in layers.values() {
            let weight = weights.as_mut().and_then(Iterator::next).unwrap_or(1);
            let term = hash.map_or(0, |hash| checksum(block, &hash.to_le_bytes()).wrapping_mul(weight));
            digest = digest.wrapping_add(term);
        }
    }
    Ok(Digest {
        committed,
        views: tree.map_or(1, |tree| tree.weight()),
        blocks: Some(digest),
        next: listing.next,
    })
}

impl Compare {
    pub fn begin(&mut self, catalog: &Catalog) {
        self.shards = catalog.shard_maps().iter().map(|(shard, _)| (shard, START)).collect();
        self.differing = Flaws::default();
    }

    pub fn has_ended(&self) -> bool {
        self.shards.is_empty()
    }

    pub fn differing(&self, lineage: VolumeId) -> Option<Flaw> {
        self.differing.of(lineage)
    }

    /// How many stripes it has compared since the start.
    pub fn compared(&self) -> u64 {
        self.compared
    }

    pub fn tick(&mut self) {
        self.patience = self.patience.saturating_sub(1);
    }

    /// Sends the next check and charges it to `allowance`. Returns whether it got on.
    pub fn step(
        &mut self,
        allowance: &mut i64,
        replicator: &Replicator,
        cx: &mut Context,
    ) -> Result<bool, StoreError> {
        let Some((shard, at)) = self.shards.last_mut() else { return Ok(false) };
        if self.patience > 0 || *allowance <= 0 || cx.data.store.is_waiting(Waiter::Compare) {
            return Ok(false);
        }
        let primary = cx.catalog.stored().shard_maps().members(*shard).expect("maps only grow").primary;
        let is_due = primary != cx.links.me() && replicator.committed(*shard).is_some();
        let Some(from) = scan::first_of(*shard, is_due.then_some(*at), cx.catalog.latest()) else {
            self.shards.pop();
            return Ok(true);
        };
        *at = from;
        // This also brings the stripe's pages into the cache before the reply comes.
        let Some(listing) = ready(cx.data.store.maps().list(from, u64::MAX, Waiter::Compare))? else {
            return Ok(false);
        };
        cx.links.send(primary, Message::Check { shard: *shard, from, end: listing.end });
        (self.patience, self.end) = (PATIENCE_TICKS, listing.end);
        *allowance -= CHECK_BYTES;
        Ok(true)
    }

    pub fn on_digest(
        &mut self,
        check @ (shard, from, end): Check,
        theirs: Digest,
        replicator: &Replicator,
        cx: &mut Context,
    ) {
        if self.shards.last() != Some(&(shard, from)) || self.end != end {
            return;
        }
        self.patience = 0;
        let is_same_instant = replicator.committed(shard) == Some(theirs.committed);
        let own = is_same_instant.then(|| digest(check, theirs.committed, cx));
        let Some(Ok(Digest { views, blocks, next, .. })) = own else { return };
        if let Some((own, theirs)) = blocks.zip(theirs.blocks).filter(|_| views == theirs.views) {
            self.compared += 1;
            if own != theirs {
                self.differing.add(from.lineage, from.block);
            }
        }
        self.shards.pop();
        self.shards.extend(earlier(next, theirs.next.filter(|&next| next > from)).map(|next| (shard, next)));
    }

    pub fn on_check(&mut self, peer: StoreId, check @ (_, from, end): Check) {
        if scan::is_range(from, end) {
            self.checks.insert(peer, check);
        }
    }

    /// Answers one peer's check, and returns whether it did.
    pub fn answer_check(&mut self, replicator: &Replicator, cx: &mut Context) -> Result<bool, StoreError> {
        let Some(entry) = self.checks.first_entry() else { return Ok(false) };
        if cx.data.store.is_waiting(Waiter::Compare) {
            return Ok(false);
        }
        let (peer, check @ (shard, from, end)) = (*entry.key(), *entry.get());
        if let Some(committed) = replicator.committed(shard) {
            let Some(digest) = ready(digest(check, committed, cx))? else { return Ok(false) };
            cx.links.send(peer, Message::Digest { shard, from, end, digest });
        }
        entry.remove();
        Ok(true)
    }
}
