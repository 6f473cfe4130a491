//! Goes through a lineage's rows after one of its views has gone, and frees those that no other needs.

use std::collections::BTreeSet;
use std::ops::Range;
use std::rc::Rc;

use orlop_base::{MAX_VOLUME_BLOCKS, STRIPE_BLOCKS, ShardId, VolumeId, Waiter, shard_index};
use orlop_store::{MapRow, Rules, Store, StoreError};

use crate::destage::progress;
use crate::local::Local;
use crate::node::Node;

#[derive(Default)]
pub(crate) struct Collector {
    due: BTreeSet<VolumeId>,
    /// With the blocks that are left.
    walk: Option<(VolumeId, Range<u64>)>,
    /// Lineages take turns.
    last: Option<VolumeId>,
}

impl Collector {
    pub fn add(&mut self, lineages: impl IntoIterator<Item = VolumeId>) {
        self.due.extend(lineages);
    }

    pub fn lineages(&self) -> impl Iterator<Item = VolumeId> {
        self.due.iter().copied().chain(self.walk.as_ref().map(|(lineage, _)| *lineage))
    }

    pub fn is_idle(&self) -> bool {
        self.due.is_empty() && self.walk.is_none()
    }

    fn has(&self, lineage: VolumeId) -> bool {
        self.due.contains(&lineage) || self.walk.as_ref().is_some_and(|(walked, _)| *walked == lineage)
    }

    fn next(&mut self) -> Option<(VolumeId, Range<u64>)> {
        self.walk.take().or_else(|| {
            let next = self.due.iter().find(|&&lineage| Some(lineage) > self.last).or(self.due.first());
            self.last = Some(*next?);
            Some((self.due.take(&self.last?)?, 0..MAX_VOLUME_BLOCKS))
        })
    }
}

impl Local {
    pub fn is_purged(&self, id: VolumeId) -> bool {
        self.catalog.is_released(id) && !self.collector.has(self.catalog.lineage(id))
    }
}

impl Node {
    /// Does up to a stripe, and returns whether it got on.
    pub fn collect(&mut self) -> Result<bool, StoreError> {
        let local = &mut self.local;
        if local.collector.is_idle() || local.store.is_waiting(Waiter::Purge) {
            return Ok(false);
        }
        let (lineage, mut left) = local.collector.next().expect("it is not idle");
        let catalog = local.staged.as_ref().unwrap_or(&local.catalog);
        let map = catalog.volume(lineage).map(|first| first.map as u16);
        let Some((map, shards)) = map.and_then(|map| Some((map, local.catalog.maps.shard_count(map)?)))
        else {
            return Ok(true);
        };
        let prune = |store: &mut Store, rows: &[MapRow]| {
            let block = rows[0].at.block;
            let shard = ShardId::new(map, shard_index(lineage, block / STRIPE_BLOCKS, shards));
            let keep_holes =
                self.replicator.is_in_resync(shard) || !local.backlog.slots(lineage, block).is_empty();
            store.prune(
                rows,
                Rules { family: catalog.family(lineage).map(Rc::as_ref), keep_holes },
                Waiter::Purge,
            )
        };
        let outcome = local.store.revise((lineage, &mut left), |_| true, Waiter::Purge, prune);
        local.collector.walk = (!left.is_empty()).then_some((lineage, left));
        progress(outcome)
    }
}
