//! Trims take effect when they commit, and free their blocks in the background.
//!
//! One may cover terabytes, so it must not hold up the records behind it. Until it is swept, it hides
//! earlier layers' rows, and those of its own layer that have a lower sequence.

use std::collections::VecDeque;
use std::ops::Range;
use std::rc::Rc;

use orlop_store::{MapRow, Rules, Store, StoreError};
use orlop_types::{HashMap, Layer, Miss, ShardId, VolumeId, Waiter, shard_index};

use crate::destage::progress;
use crate::local::Block;
use crate::node::Node;

#[derive(Debug, Clone)]
pub(crate) struct Trim {
    pub lineage: VolumeId,
    pub layer: Layer,
    pub seq: u64,
    /// The blocks that are not swept yet.
    pub left: Range<u64>,
}

#[derive(Default)]
pub(crate) struct Trims {
    /// Oldest first, whether still in the dirty data or being swept.
    by_shard: HashMap<ShardId, Vec<Trim>>,
    /// Those that have left the dirty data, so that every older write is in the store. They take turns.
    sweeping: VecDeque<(ShardId, u64)>,
    count: usize,
}

impl Trims {
    pub fn add(&mut self, shard: ShardId, trim: Trim) {
        self.by_shard.entry(shard).or_default().push(trim);
        self.count += 1;
    }

    pub fn start_sweeping(&mut self, shard: ShardId, seq: u64) {
        self.sweeping.push_back((shard, seq));
    }

    pub fn count(&self) -> usize {
        self.count
    }

    pub fn sweeping(&self) -> usize {
        self.sweeping.len()
    }

    pub fn any_in_backlog(&self) -> bool {
        self.count > self.sweeping.len()
    }

    pub fn of(&self, shard: ShardId) -> &[Trim] {
        self.by_shard.get(&shard).map_or(&[], Vec::as_slice)
    }

    pub fn all(&self) -> impl Iterator<Item = &Trim> {
        self.by_shard.values().flatten()
    }

    pub fn has_any_of(&self, volume: VolumeId) -> bool {
        self.all().any(|trim| trim.layer.volume(trim.lineage) == volume)
    }

    pub fn over(&self, shard: ShardId, lineage: VolumeId, block: u64) -> impl Iterator<Item = &Trim> {
        self.of(shard).iter().filter(move |trim| trim.lineage == lineage && trim.left.contains(&block))
    }

    /// For a view with these layers, a write of the block with a lower generation and sequence has been trimmed.
    pub fn horizon(&self, (shard, lineage, block): Block, sees: impl Fn(Layer) -> bool) -> (u32, u64) {
        let seen = self.over(shard, lineage, block).filter(|trim| sees(trim.layer));
        seen.map(|trim| (trim.layer.generation, trim.seq)).max().unwrap_or_default()
    }

    /// Whether a row's own layer has trimmed it.
    pub fn hides(&self, shard: ShardId, MapRow { at, mapping }: &MapRow) -> bool {
        mapping.has_data()
            && self
                .over(shard, at.lineage, at.block)
                .any(|trim| trim.layer == at.layer && trim.seq >= mapping.seq)
    }
}

impl Node {
    /// Frees up to a stripe for a trim, and returns whether it got on.
    pub fn sweep_trims(&mut self) -> Result<bool, StoreError> {
        let local = &mut self.local;
        let (trims, catalog) = (&local.backlog.trims, local.staged.as_ref().unwrap_or(&local.catalog));
        let Some(&(shard, seq)) = trims.sweeping.front().filter(|_| !local.store.is_waiting(Waiter::Trim))
        else {
            return Ok(false);
        };
        let n = trims.of(shard).partition_point(|trim| trim.seq < seq);
        let Trim { lineage, layer, mut left, .. } = trims.of(shard)[n].clone();
        let shards = catalog.maps.shard_count(shard.map()).expect("the node has a copy of the shard");
        let ours = |stripe| shard_index(lineage, stripe, shards) == shard.index();
        let snapshot_tree = catalog.snapshot_tree(lineage).map(Rc::as_ref);
        let trim = |store: &mut Store, rows: &[MapRow]| -> Result<(), Miss> {
            let keep_holes =
                local.backlog.needs_holes(&self.replicator, (shard, lineage, rows[0].at.block), 0);
            store.trim(rows, (layer, seq), Rules { snapshot_tree, keep_holes }, Waiter::Trim)
        };
        if snapshot_tree.is_some_and(|snapshot_tree| snapshot_tree.is_abandoned(layer)) {
            left.start = left.end;
        }
        let outcome = local.store.revise((lineage, &mut left), ours, Waiter::Trim, trim);
        let trims = &mut local.backlog.trims;
        let list = trims.by_shard.get_mut(&shard).expect("it is listed until it is swept");
        list[n].left = left;
        if !progress(outcome)? {
            // One that has no room for its holes must not hold up those that would make some.
            trims.sweeping.rotate_left(usize::from(outcome == Err(Miss::Busy)));
            return Ok(false);
        }
        if list[n].left.is_empty() {
            list.remove(n);
            if list.is_empty() {
                trims.by_shard.remove(&shard);
            }
            trims.sweeping.pop_front();
            trims.count -= 1;
        } else {
            trims.sweeping.rotate_left(1);
        }
        Ok(true)
    }
}
