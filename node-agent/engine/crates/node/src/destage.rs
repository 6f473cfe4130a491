//! Moves the backlog into the store, frees deleted volumes, and sets the pace of writers.

use std::ops::Range;

use orlop_base::{BLOCK, Cost, Kind, MAX_VOLUME_BYTES, Miss, VolumeId, Waiter, shard_index};
use orlop_replication::Supply;
use orlop_store::{Store, StoreError};

use crate::local::Local;
use crate::node::Node;

const BLOCKS_IN_A_STEP: u64 = 64;
/// How far past a record that waits for the drives destage goes on.
const LOOK_AHEAD: usize = 256;
/// After this many ticks without a commit, everything is destaged.
const IDLE_TICKS: u32 = 10;

#[derive(Default)]
pub(crate) struct Pace {
    /// Destage until the backlog is empty.
    pub drain: bool,
    idle_ticks: u32,
    commits_seen: u64,
    /// The deleted volumes that still map blocks, and the range that each has left.
    pub purges: Vec<(VolumeId, Range<u64>)>,
    /// The most that a primary may have granted or uncommitted, and the sum of that over all primaries.
    share: u64,
    pub shares: u64,
    /// How large the backlog may grow.
    window: u64,
}

fn progress(outcome: Result<(), Miss>) -> Result<bool, StoreError> {
    match outcome {
        Err(Miss::Damaged) => Err(StoreError::DamagedMetadata),
        other => Ok(other.is_ok()),
    }
}

impl Node {
    fn largest_write(&self) -> u64 {
        let blocks = (self.tuning.piece / BLOCK) as u64;
        Cost::at_most(blocks, blocks).flow.max(Cost::TRIM.flow)
    }

    pub fn set_pace(&mut self) {
        let (ring, pool) = (self.local.log.layout().bytes(), self.local.store.capacity_bytes());
        let primaries = self.replicator.primaries().max(1) as u64;
        // Checkpoints keep room for all that may be uncommitted, so a small pool allows less.
        let uncommitted = (self.tuning.uncommitted as u64).min(pool / 512).min(ring / 4);
        self.pace.share = (uncommitted / primaries).max(2 * self.largest_write());
        self.pace.shares = self.pace.share * primaries;
        self.pace.window = (ring / 2).max(2 * self.pace.shares);
        let mapped =
            |id: &VolumeId| self.local.catalog.is_deleted(*id) && self.local.store.mapped_blocks(*id) > 0;
        let deleted =
            self.local.catalog.stored.volumes.iter().map(|volume| VolumeId(volume.id)).filter(mapped);
        self.pace.purges = deleted.map(|id| (id, 0..MAX_VOLUME_BYTES / BLOCK as u64)).collect();
    }

    pub fn is_idle(&self) -> bool {
        self.pace.idle_ticks >= IDLE_TICKS && self.pace.commits_seen == self.local.backlog.next_number()
    }

    pub fn tick_pace(&mut self) {
        let commits = self.local.backlog.next_number();
        let idle = std::mem::replace(&mut self.pace.commits_seen, commits) == commits;
        self.pace.idle_ticks = if idle { self.pace.idle_ticks.saturating_add(1) } else { 0 };
    }

    pub fn supply(&self, room: i64) -> Supply {
        let Local { backlog, store, .. } = &self.local;
        let entries_left = self.tuning.backlog_entries as i64 - backlog.entries() as i64;
        // No record costs less than this for each entry that it adds.
        let by_entries = entries_left * Cost::PER_BLOCK as i64 / 2 + self.pace.shares as i64;
        Supply {
            flow: (self.pace.window as i64 - backlog.cost.flow as i64).min(by_entries),
            space: room - backlog.cost.space as i64,
            share: self.pace.share,
            most: self.largest_write(),
            settled: backlog.queue.is_empty() && self.pace.purges.is_empty(),
            exhausted: room < -(store.capacity_bytes() as i64) / 128,
        }
    }

    /// Records wait a little, since a block that is overwritten meanwhile is never destaged.
    fn should_destage(&self, room: i64) -> bool {
        let Local { backlog, log, store, .. } = &self.local;
        let Some(oldest) = backlog.queue.front() else { return false };
        let pressed = backlog.cost.flow > self.pace.window / 4
            || backlog.entries() > self.tuning.backlog_entries / 2
            || log.head() - oldest.spot.position > log.layout().bytes() / 3
            || room < (backlog.cost.space + 2 * self.pace.shares) as i64;
        let wanted = self.pace.drain
            || self.is_idle()
            || backlog.has_trims()
            || backlog.ram_bytes > self.tuning.backlog_ram / 2;
        pressed || (wanted && store.is_warm())
    }

    /// Returns whether it got on.
    pub fn destage(&mut self, room: i64) -> Result<bool, StoreError> {
        self.pace.drain &= !self.local.backlog.queue.is_empty();
        if !self.should_destage(room) || self.local.store.is_waiting(Waiter::Destage) {
            return Ok(false);
        }
        let worked = match self.local.backlog.queue[0].head.kind {
            Kind::Trim => self.local.destage_trim()?,
            Kind::Write => self.local.destage_writes()?,
        };
        self.checkpoints.records_since += self.local.backlog.pop_destaged();
        Ok(worked)
    }

    pub fn purge(&mut self) -> Result<bool, StoreError> {
        let store = &mut self.local.store;
        let Some((volume, left)) = self.pace.purges.last_mut().filter(|_| !store.is_waiting(Waiter::Purge))
        else {
            return Ok(false);
        };
        let worked = progress(store.trim(*volume, left, |_| true, Waiter::Purge))?;
        self.pace.purges.pop_if(|(_, left)| left.is_empty());
        Ok(worked)
    }
}

impl Local {
    /// A trim runs alone: writes before it are in the store, and writes after it are not.
    fn destage_trim(&mut self) -> Result<bool, StoreError> {
        let queued = &mut self.backlog.queue[0];
        let (volume, shard) = (queued.head.volume, queued.head.shard);
        let shards = self.catalog.maps.shard_count(shard.map()).expect("the node has a copy of the shard");
        let ours = |stripe| shard_index(volume, stripe, shards) == shard.index();
        progress(self.store.trim(volume, &mut queued.left, ours, Waiter::Destage))
    }

    /// Only a block's newest write is destaged, so these need no order among themselves.
    fn destage_writes(&mut self) -> Result<bool, StoreError> {
        let (mut worked, mut attempts) = (false, 0);
        for n in 0..self.backlog.queue.len().min(LOOK_AHEAD) {
            let (head, left) = (self.backlog.queue[n].head, self.backlog.queue[n].left.clone());
            if head.kind == Kind::Trim || attempts >= BLOCKS_IN_A_STEP {
                break;
            }
            for block in left {
                attempts += 1;
                let outcome = self.destage_block(
                    self.backlog.first_number + n as u64,
                    head.volume,
                    block,
                    head.version.seq,
                );
                if outcome == Err(Miss::Busy) {
                    return Ok(worked);
                }
                let left = &mut self.backlog.queue[n].left;
                if progress(outcome)? && left.start == block {
                    left.start += 1;
                    worked = true;
                }
                if !self.store.may_wait_more(Waiter::Destage) {
                    return Ok(worked);
                }
            }
        }
        Ok(worked)
    }

    fn destage_block(&mut self, number: u64, volume: VolumeId, block: u64, seq: u64) -> Result<(), Miss> {
        let Some(slot) =
            self.backlog.index.get(&(volume, block)).copied().filter(|slot| slot.number == number)
        else {
            return Ok(());
        };
        if !self.catalog.is_deleted(volume) {
            let put = |store: &mut Store, payload: &[u8]| {
                store.put((volume, block, seq), slot.info, payload, Waiter::Destage)
            };
            match self.backlog.with_payload(slot, (&mut self.store, self.log.layout()), Waiter::Destage, put)
            {
                // The log has lost it. A block that fails its checksum sends readers to another copy.
                Err(Miss::Damaged) => {
                    put(&mut self.store, &[0; BLOCK][..usize::from(slot.info.len)])?;
                    self.damaged_blocks += 1;
                }
                outcome => outcome??,
            }
        }
        self.backlog.index.remove(&(volume, block));
        Ok(())
    }
}
