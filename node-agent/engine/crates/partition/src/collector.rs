//! Walks a lineage's rows after one of its volumes or snapshots is deleted, and frees those that no other needs.

use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use orlop_catalog::{Catalog, CatalogView};
use orlop_replication::Replicator;
use orlop_store::{MapRow, Maps, Rules, StoreError};
use orlop_types::{HashSet, MAX_VOLUME_BLOCKS, VolumeId, Waiter};

use crate::data::Data;
use crate::outcome::progress;

struct Walk {
    lineage: VolumeId,
    left: Range<u64>,
    /// The deleted volumes that are purged when it ends.
    released: Vec<VolumeId>,
}

#[derive(Default)]
pub(crate) struct Collector {
    /// The lineages to walk, each with the volumes that were released since its last walk began.
    due: BTreeMap<VolumeId, Vec<VolumeId>>,
    walk: Option<Walk>,
    unpurged: HashSet<VolumeId>,
    /// The lineage of the last walk, so that they take turns.
    last: Option<VolumeId>,
}

impl Collector {
    /// After a restart. It is not known which released volumes of these lineages had been purged, so none was.
    pub fn resume(lineages: impl Iterator<Item = VolumeId>, catalog: &Catalog) -> Collector {
        let due = lineages.map(|lineage| (lineage, Vec::new())).collect();
        let mut collector = Collector { due, ..Collector::default() };
        for id in catalog.volumes().map(|volume| volume.id) {
            if catalog.is_released(id) && collector.due.contains_key(&catalog.lineage(id)) {
                collector.add(catalog.lineage(id), Some(id));
            }
        }
        collector
    }

    pub fn add(&mut self, lineage: VolumeId, released: Option<VolumeId>) {
        self.due.entry(lineage).or_default().extend(released);
        self.unpurged.extend(released);
    }

    /// Those that it has yet to finish.
    pub fn lineages(&self) -> impl Iterator<Item = VolumeId> {
        self.due.keys().copied().chain(self.walk.as_ref().map(|walk| walk.lineage))
    }

    pub fn is_idle(&self) -> bool {
        self.due.is_empty() && self.walk.is_none()
    }

    /// For a released volume: whether the rows that only it needed are freed.
    pub fn has_purged(&self, id: VolumeId) -> bool {
        !self.unpurged.contains(&id)
    }

    fn next_walk(&mut self) -> Option<Walk> {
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

    /// Does up to a stripe, and returns whether it got on.
    pub fn step(
        &mut self,
        data: &mut Data,
        catalog: CatalogView,
        replicator: &Replicator,
    ) -> Result<bool, StoreError> {
        if self.is_idle() || data.store.is_waiting(Waiter::Purge) {
            return Ok(false);
        }
        let mut walk @ Walk { lineage, .. } = self.next_walk().expect("it is not idle");
        let map = catalog.latest().volume(lineage).map(|first| first.map);
        let Some((map, shards)) = map.and_then(|map| Some((map, catalog.stored().shard_count(map)?))) else {
            self.put_back(Walk { left: 0..0, ..walk });
            return Ok(true);
        };
        let snapshot_tree = catalog.latest().snapshot_tree(lineage).map(Rc::as_ref);
        let prune = |maps: &mut Maps, rows: &[MapRow]| {
            let block = rows[0].at.block;
            let keep_holes =
                data.dirty.needs_holes(replicator, (map.shard_of(lineage, block, shards), lineage, block), 0);
            maps.prune(rows, Rules { snapshot_tree, keep_holes }, Waiter::Purge)
        };
        let outcome = data.store.maps().revise((lineage, &mut walk.left), |_| true, Waiter::Purge, prune);
        self.put_back(walk);
        progress(outcome)
    }
}
