//! Counts the data that each volume and snapshot of a lineage reads, and what it alone reads.
//!
//! The store's ledger cannot tell, since it does not know which rows hide which. So this walks each lineage
//! that has changed, one stripe in a step and a few in a tick. It samples a large one, which bounds the work.

use std::collections::BTreeMap;

use orlop_catalog::{Catalog, Volume};
use orlop_types::{
    BLOCK, HashMap, MAX_VOLUME_BLOCKS, Miss, Position, STRIPE_BLOCKS, TICK, Tally, VolumeId, Waiter, checksum,
};

use crate::data::Data;

/// A walk reads about this many rows at most: 1 GiB of data.
const ROWS_IN_A_WALK: u64 = 1 << 18;
const ROWS_IN_A_TICK: u64 = 4096;
/// What a step costs beside its rows.
const ROWS_FOR_A_STEP: u64 = 16;
const TICKS_IN_A_SECOND: u64 = (1000 / TICK.as_millis()) as u64;
/// A lineage that keeps changing rests this many times as long as its walk took, up to half a minute.
const REST: u64 = 10;

/// What this partition has of a volume or a snapshot, before compression and dedupe.
#[derive(Default, Clone, Copy)]
pub struct Content {
    /// All that it reads, with what it has inherited.
    pub data_bytes: u64,
    /// The part of that which no other volume or snapshot reads.
    pub exclusive_bytes: u64,
    /// The figures are estimates, from some of the stripes.
    pub sampled: bool,
    /// How long a change has waited to be counted.
    pub lag_seconds: u32,
}

#[derive(Default)]
struct Lineage {
    /// Its snapshot tree's weight, which changes when a volume or a snapshot comes or goes.
    weight: u64,
    /// The tick of the oldest change that `views` do not show yet, and of the oldest that no walk has begun on.
    behind_since: Option<u64>,
    due_since: Option<u64>,
    rests_until: u64,
    views: HashMap<VolumeId, Content>,
}

struct Walk {
    lineage: VolumeId,
    began: u64,
    tally: Tally,
    /// It takes one of each so many stripes.
    stride: u64,
    next: u64,
    /// The lineage's rows with data: all of them, and those that it has seen.
    rows: u64,
    seen: u64,
}

#[derive(Default)]
pub(crate) struct Census {
    ticks: u64,
    /// The rows that it may still read in this tick.
    allowance: u64,
    /// Those that have a snapshot tree. For any other, the ledger has the exact figures.
    lineages: BTreeMap<VolumeId, Lineage>,
    walk: Option<Walk>,
}

/// The first block from `block` on that is in the sample. A hash picks each stripe, so that no layout of data can avoid them.
fn next_sampled(block: u64, stride: u64) -> u64 {
    let stripe = block / STRIPE_BLOCKS;
    let pick = |window: u64| window * stride + checksum(window, b"") % stride;
    let picked = Some(pick(stripe / stride)).filter(|&picked| picked >= stripe);
    block.max(picked.unwrap_or_else(|| pick(stripe / stride + 1)) * STRIPE_BLOCKS)
}

impl Census {
    pub fn tick(&mut self, data: &mut Data, catalog: &Catalog) {
        self.ticks += 1;
        self.allowance = if self.lineages.is_empty() { 0 } else { ROWS_IN_A_TICK };
        if !self.ticks.is_multiple_of(TICKS_IN_A_SECOND) {
            return;
        }
        let revised = data.store.maps().take_revised();
        self.lineages.retain(|&id, _| catalog.snapshot_tree(id).is_some_and(|tree| tree.has_views()));
        for id in catalog.volumes().map(|volume| volume.id) {
            let Some(tree) = catalog.snapshot_tree(id).filter(|tree| tree.has_views()) else { continue };
            let lineage = self.lineages.entry(id).or_default();
            if std::mem::replace(&mut lineage.weight, tree.weight()) != tree.weight() || revised.contains(&id)
            {
                lineage.due_since.get_or_insert(self.ticks);
                lineage.behind_since.get_or_insert(self.ticks);
            }
        }
    }

    /// Begins on the lineage that has waited longest.
    fn begin(&mut self, data: &Data, catalog: &Catalog) -> Option<Walk> {
        let due = self
            .lineages
            .iter_mut()
            .filter(|(_, one)| one.due_since.is_some() && one.rests_until <= self.ticks);
        let (&lineage, state) = due.min_by_key(|(_, one)| one.due_since)?;
        state.due_since = None;
        // Finding the members takes a pass over the catalog.
        self.allowance = self.allowance.saturating_sub(catalog.volumes().len() as u64 / 8);
        let volumes = catalog.volumes().map(|volume| volume.id);
        let rows: u64 =
            volumes.filter(|&id| catalog.lineage(id) == lineage).map(|id| data.mapped_blocks(id)).sum();
        let (tally, stride) =
            (Tally::new(catalog.snapshot_tree(lineage)?.clone()), rows.div_ceil(ROWS_IN_A_WALK).max(1));
        Some(Walk { lineage, began: self.ticks, tally, stride, next: next_sampled(0, stride), rows, seen: 0 })
    }

    /// Does up to a stripe, and returns whether it got on.
    pub fn step(&mut self, data: &mut Data, catalog: &Catalog) -> bool {
        if self.allowance == 0 || data.store.is_waiting(Waiter::Census) {
            return false;
        }
        let Some(mut walk) = self.walk.take().or_else(|| self.begin(data, catalog)) else {
            self.allowance = 0;
            return false;
        };
        let from = Position::new(walk.lineage, walk.next);
        let listing = match data.store.maps().list(from, MAX_VOLUME_BLOCKS, Waiter::Census) {
            Ok(listing) => listing,
            // A scrub deals with that. The figures only grow old.
            Err(Miss::Damaged) => return false,
            Err(_) => {
                self.allowance = self.allowance.saturating_sub(ROWS_FOR_A_STEP);
                self.walk = Some(walk);
                return false;
            }
        };
        self.allowance = self.allowance.saturating_sub(ROWS_FOR_A_STEP + listing.rows.len() as u64);
        for rows in listing.blocks() {
            let rows: Vec<_> = rows.iter().map(|row| (row.at.layer, row.mapping.has_data())).collect();
            walk.seen += rows.iter().filter(|row| row.1).count() as u64;
            walk.tally.add(&rows);
        }
        let next = listing.next.filter(|next| next.lineage == walk.lineage);
        match next.map(|next| next_sampled(next.block.max(listing.end), walk.stride)) {
            Some(next) if next < MAX_VOLUME_BLOCKS => self.walk = Some(Walk { next, ..walk }),
            _ => self.end(walk),
        }
        true
    }

    fn end(&mut self, walk: Walk) {
        let Some(lineage) = self.lineages.get_mut(&walk.lineage) else { return };
        let sampled = walk.stride > 1;
        let scale = if sampled { walk.rows as f64 / walk.seen.max(1) as f64 } else { 1.0 };
        let bytes = |blocks: u64| (blocks as f64 * scale).round() as u64 * BLOCK as u64;
        let content = |(id, data, exclusive)| {
            (
                id,
                Content {
                    data_bytes: bytes(data),
                    exclusive_bytes: bytes(exclusive),
                    sampled,
                    lag_seconds: 0,
                },
            )
        };
        lineage.views = walk.tally.totals().into_iter().map(content).collect();
        lineage.behind_since = lineage.due_since;
        lineage.rests_until = self.ticks + (REST * (self.ticks - walk.began)).min(30 * TICKS_IN_A_SECOND);
    }

    pub fn content(&self, view: &Volume, data: &Data, catalog: &Catalog) -> Option<Content> {
        let (id, mut content) = (view.id, Content::default());
        let first = catalog.lineage(id);
        if catalog.snapshot_tree(first).is_some() {
            let lineage = self.lineages.get(&first)?;
            content = *lineage.views.get(&id)?;
            content.lag_seconds =
                lineage.behind_since.map_or(0, |since| (self.ticks - since) / TICKS_IN_A_SECOND) as u32;
        }
        // What a volume wrote since its last snapshot is its own, and a sample or an earlier walk may have missed it.
        if !view.snapshot {
            content.exclusive_bytes =
                content.exclusive_bytes.max(data.recent_usage(view, catalog).blocks * BLOCK as u64);
            content.data_bytes = content.data_bytes.max(content.exclusive_bytes);
        }
        Some(content)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sample_has_one_stripe_of_each_window_and_follows_no_pattern() {
        assert_eq!(next_sampled(777, 1), 777);
        for stride in [2, 3, 64] {
            let after = |&block: &u64| Some(next_sampled(block + STRIPE_BLOCKS, stride));
            let blocks = std::iter::successors(Some(next_sampled(0, stride)), after);
            let stripes: Vec<u64> = blocks.map(|block| block / STRIPE_BLOCKS).take(1000).collect();
            assert!(stripes.iter().zip(0..).all(|(stripe, window)| stripe / stride == window));
            let even = stripes.iter().filter(|stripe| stripe.is_multiple_of(2)).count();
            assert!((400..600).contains(&even), "{even} of the stripes are even");
            let within = stripes[5] * STRIPE_BLOCKS + 9;
            assert_eq!(next_sampled(within, stride), within);
        }
    }
}
