//! Moves the backlog into the store.

use orlop_base::{BLOCK, Head, Miss, Waiter};
use orlop_store::{Store, StoreError};

use crate::local::Local;
use crate::node::Node;

const BLOCKS_IN_A_STEP: u64 = 64;
/// How far past a record that waits for the drives destage goes on.
const LOOK_AHEAD: usize = 256;

/// Whether a change to the store was made.
pub(crate) fn progress(outcome: Result<(), Miss>) -> Result<bool, StoreError> {
    match outcome {
        Err(Miss::Damaged) => Err(StoreError::DamagedMetadata),
        Err(Miss::Unreadable) => Err(StoreError::UnreadableLog),
        other => Ok(other.is_ok()),
    }
}

impl Node {
    /// Checkpoints keep room for this many trims that are being swept.
    pub fn max_sweeping(&self) -> usize {
        (self.local.store.capacity_bytes() >> 19).clamp(1, 4096) as usize
    }

    /// Returns whether it got on.
    pub fn destage(&mut self, room: i64) -> Result<bool, StoreError> {
        if !self.should_destage(room) || self.local.store.is_waiting(Waiter::Destage) {
            return Ok(false);
        }
        let worked = self.local.destage_writes()?;
        let entries = self.local.backlog.pop_destaged(self.max_sweeping());
        self.checkpoints.entries_since += entries;
        Ok(worked || entries > 0)
    }
}

impl Local {
    /// Only a block's newest write is destaged, so these need no order among themselves.
    fn destage_writes(&mut self) -> Result<bool, StoreError> {
        let (mut worked, mut attempts) = (false, 0);
        for n in 0..self.backlog.queue.len().min(LOOK_AHEAD) {
            let (head, left) = (self.backlog.queue[n].head, self.backlog.queue[n].left.clone());
            if attempts >= BLOCKS_IN_A_STEP {
                break;
            }
            for block in left {
                attempts += 1;
                let outcome = self.destage_block(self.backlog.first_number + n as u64, &head, block);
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

    fn destage_block(&mut self, number: u64, head: &Head, block: u64) -> Result<(), Miss> {
        let (volume, seq) = (head.volume, head.version.seq);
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
                    self.repairs.want((head.shard, volume, block));
                }
                outcome => outcome??,
            }
        }
        self.backlog.index.remove(&(volume, block));
        Ok(())
    }
}
