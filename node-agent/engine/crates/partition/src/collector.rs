//! Walks a lineage's rows after one of its volumes or snapshots is deleted, and frees those that no other needs.
//!
//! It reads only the leaves that have changed since the last generation that the deleted one shared with another.

use std::collections::BTreeMap;
use std::ops::{Bound, Range};
use std::rc::Rc;

use orlop_catalog::{Catalog, CatalogView};
use orlop_replication::Replicator;
use orlop_store::{MapRow, Maps, Rules, StoreError};
use orlop_types::{HashSet, MAX_VOLUME_BLOCKS, VolumeId, Waiter};

use crate::data::Data;
use crate::outcome::progress;

/// After this many steps the next lineage has its turn, so that a large delete holds up no other.
const STEPS_IN_A_TURN: u32 = 256;

struct Walk {
    lineage: VolumeId,
    left: Range<u64>,
    /// Only a block with a row of this generation or a later one can have garbage.
    generation: u32,
    /// The deleted volumes that are purged when it ends.
    released: Vec<VolumeId>,
}

/// What has happened to a lineage since its last walk began.
#[derive(Default)]
struct Due {
    released: Vec<VolumeId>,
    /// Those that were released before a restart. `unsettled` covers their rows.
    resumed: Vec<VolumeId>,
    /// The first generation of the rows that could not be judged.
    unsettled: Option<u32>,
}

impl Due {
    fn first_generation(&self, lineage: VolumeId, latest: &Catalog) -> u32 {
        let freed = |&id| latest.snapshot_tree(lineage).map_or(0, |tree| tree.first_generation_freed(id));
        self.released.iter().map(freed).chain(self.unsettled).min().unwrap_or(0)
    }
}

#[derive(Default)]
pub(crate) struct Collector {
    due: BTreeMap<VolumeId, Due>,
    walks: BTreeMap<VolumeId, Walk>,
    unpurged: HashSet<VolumeId>,
    /// The lineage whose turn it is, and how many steps that has left.
    turn: (Option<VolumeId>, u32),
    walked_stripes: u64,
}

impl Collector {
    /// After a restart. It is not known which released volumes of these lineages had been purged, so none was.
    pub fn resume(lineages: impl Iterator<Item = (VolumeId, u32)>, catalog: &Catalog) -> Collector {
        let mut collector = Collector::default();
        lineages.for_each(|(lineage, generation)| collector.add_unsettled(lineage, generation));
        for id in catalog.volumes().map(|volume| volume.id).filter(|&id| catalog.is_released(id)) {
            if let Some(due) = collector.due.get_mut(&catalog.lineage(id)) {
                due.resumed.push(id);
                collector.unpurged.insert(id);
            }
        }
        collector
    }

    pub fn add_released(&mut self, lineage: VolumeId, id: VolumeId) {
        self.due.entry(lineage).or_default().released.push(id);
        self.unpurged.insert(id);
    }

    pub fn add_unsettled(&mut self, lineage: VolumeId, generation: u32) {
        let first = self.due.entry(lineage).or_default().unsettled.get_or_insert(generation);
        *first = generation.min(*first);
    }

    /// Those that it has yet to finish, each with the first generation that can have garbage.
    pub fn lineages(&self, latest: &Catalog) -> impl Iterator<Item = (VolumeId, u32)> {
        let due =
            self.due.iter().map(move |(&lineage, due)| (lineage, due.first_generation(lineage, latest)));
        due.chain(self.walks.values().map(|walk| (walk.lineage, walk.generation)))
    }

    pub fn walked_stripes(&self) -> u64 {
        self.walked_stripes
    }

    pub fn is_idle(&self) -> bool {
        self.due.is_empty() && self.walks.is_empty()
    }

    /// For a released volume: whether the rows that only it needed are freed.
    pub fn has_purged(&self, id: VolumeId) -> bool {
        !self.unpurged.contains(&id)
    }

    fn next_walk(&mut self, latest: &Catalog) -> Option<Walk> {
        let (last, steps) = self.turn;
        if let Some(walk) = last.filter(|_| steps > 0).and_then(|last| self.walks.remove(&last)) {
            self.turn.1 -= 1;
            return Some(walk);
        }
        let first_after = |after: Bound<VolumeId>| {
            let range = (after, Bound::Unbounded);
            let due = self.due.range(range).next().map(|(lineage, _)| *lineage);
            due.into_iter().chain(self.walks.range(range).next().map(|(lineage, _)| *lineage)).min()
        };
        let lineage = last
            .and_then(|last| first_after(Bound::Excluded(last)))
            .or_else(|| first_after(Bound::Unbounded))?;
        self.turn = (Some(lineage), STEPS_IN_A_TURN);
        self.walks.remove(&lineage).or_else(|| {
            let due = self.due.remove(&lineage)?;
            let (generation, released) =
                (due.first_generation(lineage, latest), [due.released, due.resumed].concat());
            Some(Walk { lineage, left: 0..MAX_VOLUME_BLOCKS, generation, released })
        })
    }

    fn put_back(&mut self, walk: Walk) {
        if walk.left.is_empty() {
            walk.released.iter().for_each(|id| _ = self.unpurged.remove(id));
        } else {
            self.walks.insert(walk.lineage, walk);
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
        let mut walk @ Walk { lineage, .. } = self.next_walk(catalog.latest()).expect("it is not idle");
        let map = catalog.latest().volume(lineage).map(|first| first.map);
        let Some(striping) = map.and_then(|map| catalog.stored().striping(map)) else {
            self.put_back(Walk { left: 0..0, ..walk });
            return Ok(true);
        };
        let skipped =
            data.store.maps().skip_unchanged((lineage, &mut walk.left), walk.generation, Waiter::Purge);
        if skipped != Ok(true) {
            self.put_back(walk);
            return progress(skipped.map(drop));
        }
        let snapshot_tree = catalog.latest().snapshot_tree(lineage).map(Rc::as_ref);
        let prune = |maps: &mut Maps, rows: &[MapRow]| {
            let (block, shard) = (rows[0].at.block, striping.shard_of_block(lineage, rows[0].at.block));
            let keep_holes = data.dirty.needs_holes(replicator, (shard, lineage, block), 0);
            maps.prune(rows, Rules { shard, snapshot_tree, keep_holes }, Waiter::Purge)
        };
        let outcome = data.store.maps().revise((lineage, &mut walk.left), |_| true, Waiter::Purge, prune);
        self.walked_stripes += u64::from(outcome.is_ok());
        self.put_back(walk);
        progress(outcome)
    }
}
