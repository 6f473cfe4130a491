//! Goes through a lineage's rows after one of its views has gone, and frees those that no other needs.

use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use orlop_store::{MapRow, Rules, Store, StoreError};
use orlop_types::{HashSet, MAX_VOLUME_BLOCKS, STRIPE_BLOCKS, ShardId, VolumeId, Waiter, shard_index};

use crate::catalog::Catalog;
use crate::destage::progress;
use crate::local::Local;
use crate::node::Node;

struct Walk {
    lineage: VolumeId,
    left: Range<u64>,
    /// The views that had been released when it began.
    released: Vec<VolumeId>,
}

#[derive(Default)]
pub(crate) struct Collector {
    /// By lineage, the views that have been released since its last walk began.
    due: BTreeMap<VolumeId, Vec<VolumeId>>,
    walk: Option<Walk>,
    unpurged: HashSet<VolumeId>,
    /// Lineages take turns.
    last: Option<VolumeId>,
}

impl Collector {
    pub fn add(&mut self, lineage: VolumeId, released: Option<VolumeId>) {
        self.due.entry(lineage).or_default().extend(released);
        self.unpurged.extend(released);
    }

    /// After a restart, when it is not known which of these lineages' views had been purged.
    pub fn resume(lineages: &[u64], catalog: &Catalog) -> Collector {
        let due = lineages.iter().map(|&lineage| (VolumeId(lineage), Vec::new())).collect();
        let mut collector = Collector { due, ..Collector::default() };
        for id in catalog.stored.volumes.iter().map(|volume| VolumeId(volume.id)) {
            if catalog.is_released(id) && collector.due.contains_key(&catalog.lineage(id)) {
                collector.add(catalog.lineage(id), Some(id));
            }
        }
        collector
    }

    pub fn lineages(&self) -> impl Iterator<Item = VolumeId> {
        self.due.keys().copied().chain(self.walk.as_ref().map(|walk| walk.lineage))
    }

    pub fn is_idle(&self) -> bool {
        self.due.is_empty() && self.walk.is_none()
    }

    fn next(&mut self) -> Option<Walk> {
        self.walk.take().or_else(|| {
            let lineage =
                *self.due.keys().find(|&&lineage| Some(lineage) > self.last).or(self.due.keys().next())?;
            self.last = Some(lineage);
            Some(Walk { lineage, left: 0..MAX_VOLUME_BLOCKS, released: self.due.remove(&lineage)? })
        })
    }

    fn put_back(&mut self, walk: Walk) {
        if walk.left.is_empty() {
            walk.released.iter().for_each(|id| _ = self.unpurged.remove(id));
        } else {
            self.walk = Some(walk);
        }
    }
}

impl Local {
    pub fn is_purged(&self, id: VolumeId) -> bool {
        self.catalog.is_released(id) && !self.collector.unpurged.contains(&id)
    }
}

impl Node {
    /// Does up to a stripe, and returns whether it got on.
    pub fn collect(&mut self) -> Result<bool, StoreError> {
        let local = &mut self.local;
        if local.collector.is_idle() || local.store.is_waiting(Waiter::Purge) {
            return Ok(false);
        }
        let mut walk @ Walk { lineage, .. } = local.collector.next().expect("it is not idle");
        let catalog = local.staged.as_ref().unwrap_or(&local.catalog);
        let map = catalog.volume(lineage).map(|first| first.map as u16);
        let Some((map, shards)) = map.and_then(|map| Some((map, local.catalog.maps.shard_count(map)?)))
        else {
            local.collector.put_back(Walk { left: 0..0, ..walk });
            return Ok(true);
        };
        let prune = |store: &mut Store, rows: &[MapRow]| {
            let block = rows[0].at.block;
            let shard = ShardId::new(map, shard_index(lineage, block / STRIPE_BLOCKS, shards));
            let keep_holes = local.backlog.needs_holes(&self.replicator, (shard, lineage, block), 0);
            store.prune(
                rows,
                Rules { snapshot_tree: catalog.snapshot_tree(lineage).map(Rc::as_ref), keep_holes },
                Waiter::Purge,
            )
        };
        let outcome = local.store.revise((lineage, &mut walk.left), |_| true, Waiter::Purge, prune);
        local.collector.put_back(walk);
        progress(outcome)
    }
}
