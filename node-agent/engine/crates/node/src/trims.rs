//! Trims take effect when they commit, and free their blocks in the background.
//!
//! One may cover terabytes, so it must not hold up the records behind it. Until it is swept, it hides
//! the map rows that have a lower sequence than its own.

use std::collections::VecDeque;
use std::ops::Range;

use orlop_base::{BLOCK, HashMap, MAX_VOLUME_BYTES, ShardId, VolumeId, Waiter, shard_index};
use orlop_store::StoreError;

use crate::destage::progress;
use crate::local::Local;

#[derive(Debug, Clone)]
pub(crate) struct Trim {
    pub volume: VolumeId,
    pub seq: u64,
    /// The blocks that are not swept yet.
    pub left: Range<u64>,
}

#[derive(Default)]
pub(crate) struct Trims {
    /// Oldest first, whether still in the backlog or being swept.
    by_shard: HashMap<ShardId, Vec<Trim>>,
    /// Those that have left the backlog, so that every older write is in the store. They take turns.
    sweeping: VecDeque<(ShardId, u64)>,
    count: usize,
    /// Deleted volumes that still map blocks. The catalog has the order, so these are not saved.
    purges: Vec<Trim>,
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

    pub fn will_free(&self) -> bool {
        self.count > 0 || !self.purges.is_empty()
    }

    pub fn of(&self, shard: ShardId) -> &[Trim] {
        self.by_shard.get(&shard).map_or(&[], Vec::as_slice)
    }

    /// A write of the block with a lower sequence than this has been trimmed.
    pub fn horizon(&self, shard: ShardId, volume: VolumeId, block: u64) -> u64 {
        let covers = |trim: &&Trim| trim.volume == volume && trim.left.contains(&block);
        self.of(shard).iter().rfind(covers).map_or(0, |trim| trim.seq)
    }

    pub fn purge(&mut self, volume: VolumeId) {
        if !self.purges.iter().any(|purge| purge.volume == volume) {
            self.purges.push(Trim { volume, seq: u64::MAX, left: 0..MAX_VOLUME_BYTES / BLOCK as u64 });
        }
    }
}

impl Local {
    /// Frees up to a stripe for a trim, and returns whether it got on.
    pub fn sweep_trims(&mut self) -> Result<bool, StoreError> {
        let trims = &mut self.backlog.trims;
        let Some(&(shard, seq)) = trims.sweeping.front().filter(|_| !self.store.is_waiting(Waiter::Trim))
        else {
            return Ok(false);
        };
        let list = trims.by_shard.get_mut(&shard).expect("it is listed until it is swept");
        let n = list.partition_point(|trim| trim.seq < seq);
        let Trim { volume, left, .. } = &mut list[n];
        let shards = self.catalog.maps.shard_count(shard.map()).expect("the node has a copy of the shard");
        let ours = |stripe| shard_index(*volume, stripe, shards) == shard.index();
        if !progress(self.store.trim((*volume, seq), left, ours, Waiter::Trim))? {
            return Ok(false);
        }
        if left.is_empty() {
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

    /// The same for a deleted volume.
    pub fn purge(&mut self) -> Result<bool, StoreError> {
        let purges = &mut self.backlog.trims.purges;
        let Some(Trim { volume, seq, left }) =
            purges.last_mut().filter(|_| !self.store.is_waiting(Waiter::Purge))
        else {
            return Ok(false);
        };
        let worked = progress(self.store.trim((*volume, *seq), left, |_| true, Waiter::Purge))?;
        purges.pop_if(|purge| purge.left.is_empty());
        Ok(worked)
    }
}
