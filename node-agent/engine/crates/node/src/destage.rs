//! Moves the dirty data into the store.

use orlop_store::{Rules, Store, StoreError};
use orlop_types::{BLOCK, Head, Layer, Miss, Position, Waiter};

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
        let worked = self.destage_writes()?;
        let entries = self.local.backlog.pop_destaged(self.max_sweeping());
        self.checkpoints.entries_since += entries;
        Ok(worked || entries > 0)
    }

    /// Only a layer's newest write of a block is destaged, so these need no order among themselves.
    fn destage_writes(&mut self) -> Result<bool, StoreError> {
        self.anticipate();
        let (mut worked, mut attempts) = (false, 0);
        for n in 0..self.local.backlog.queue.len().min(LOOK_AHEAD) {
            let (head, left) = (self.local.backlog.queue[n].head, self.local.backlog.queue[n].left.clone());
            if attempts >= BLOCKS_IN_A_STEP {
                break;
            }
            for block in left {
                attempts += 1;
                let outcome = self.destage_block(self.local.backlog.first_number + n as u64, &head, block);
                if outcome == Err(Miss::Busy) {
                    return Ok(worked);
                }
                let left = &mut self.local.backlog.queue[n].left;
                if progress(outcome)? && left.start == block {
                    left.start += 1;
                    worked = true;
                }
                if !self.local.store.may_wait_more(Waiter::Destage) {
                    return Ok(worked);
                }
            }
        }
        Ok(worked)
    }

    fn anticipate(&mut self) {
        let records = self.local.backlog.queue.iter().take(LOOK_AHEAD).filter_map(|queued| {
            let blocks = queued.head.range().zip(queued.record.as_ref()?.blocks());
            let left = blocks.filter(|(block, _)| queued.left.contains(block));
            Some(left.map(|(block, (info, _))| (queued.head.lineage, block, info.hash)))
        });
        self.local.store.anticipate(&records.flatten().take(BLOCKS_IN_A_STEP as usize).collect::<Vec<_>>());
    }

    fn destage_block(&mut self, number: u64, head: &Head, block: u64) -> Result<(), Miss> {
        let (local, Head { lineage, layer, shard, .. }) = (&mut self.local, *head);
        let slots = local.backlog.slots(lineage, block);
        let Some(&slot) = slots.iter().find(|slot| slot.number == number) else { return Ok(()) };
        let snapshot_tree = local.latest().snapshot_tree(lineage).cloned();
        if snapshot_tree.as_ref().is_none_or(|snapshot_tree| !snapshot_tree.is_abandoned(layer)) {
            let dedupe = local.catalog.volume(head.volume()).is_none_or(|volume| !volume.no_dedupe);
            let is_layered = snapshot_tree.is_some() || layer != Layer::BASE;
            let keep_holes =
                is_layered && local.backlog.needs_holes(&self.replicator, (shard, lineage, block), 1);
            let put = |store: &mut Store, payload: &[u8]| {
                let (row, rules) = (
                    Position { lineage, block, layer },
                    Rules { snapshot_tree: snapshot_tree.as_deref(), keep_holes },
                );
                store.put((row, head.version.seq), (slot.info, payload, dedupe), rules, Waiter::Destage)
            };
            match local.backlog.with_payload(
                slot,
                (&mut local.store, local.log.layout()),
                Waiter::Destage,
                put,
            ) {
                // The log has lost it. A block that fails its checksum sends readers to another copy.
                Err(Miss::Damaged) => {
                    put(&mut local.store, &[0; BLOCK][..usize::from(slot.info.len)])?;
                    local.damaged_blocks += 1;
                    local.repairs.want(((shard, lineage, block), slot.info.hash));
                }
                outcome => outcome??,
            }
        }
        local.backlog.remove(lineage, block, slot);
        Ok(())
    }
}
