//! Committed records that are not destaged yet, and the index by which reads find their blocks.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;
use std::ops::Range;

use orlop_replication::{Logged, Replicator};
use orlop_store::Store;
use orlop_types::{
    BlockInfo, Codec, Cost, HashMap, Head, Kind, Layer, Miss, Position, Record, ShardId, Version, VolumeId,
    Waiter,
};
use orlop_wal::{Cursor, Layout, LogPosition};
use smallvec::SmallVec;

use crate::local::Block;
use crate::trims::{Trim, Trims};

pub(crate) struct Queued {
    pub head: Head,
    cost: Cost,
    pub at: LogPosition,
    /// `None` when only the log has it.
    pub record: Option<Record>,
    /// A write's blocks that destage has not got past yet.
    pub left: Range<u64>,
    /// It came by resync, and is in no log.
    is_patch: bool,
}

/// A layer's newest write of a block.
#[derive(Clone, Copy)]
pub(crate) struct Slot {
    /// The record's place in the queue, counted from the first ever.
    pub number: u64,
    pub info: BlockInfo,
    offset: u32,
}

pub(crate) struct Backlog {
    /// In the order of their commits.
    pub queue: VecDeque<Queued>,
    pub first_number: u64,
    /// By lineage and block.
    index: HashMap<(VolumeId, u64), SmallVec<[Slot; 1]>>,
    slots: usize,
    pub trims: Trims,
    /// The last record of each shard that has left the queue.
    pub destaged: HashMap<ShardId, Version>,
    /// Of the newest checkpoint, durable or not. The log may lose what is before it.
    pub replay_from: Cursor,
    pub cost: Cost,
    pub ram_bytes: usize,
    max_ram_bytes: usize,
    pub read_back: u64,
    pub patch_bytes: u64,
    /// Something waits for the records before this number.
    wanted_to: u64,
}

impl Backlog {
    pub fn new(replay_from: Cursor, max_ram_bytes: usize) -> Self {
        Backlog {
            queue: VecDeque::new(),
            first_number: 0,
            index: HashMap::default(),
            slots: 0,
            trims: Trims::default(),
            destaged: HashMap::default(),
            replay_from,
            cost: Cost::default(),
            ram_bytes: 0,
            max_ram_bytes,
            read_back: 0,
            patch_bytes: 0,
            wanted_to: 0,
        }
    }

    /// Whether checkpoints, and not the log, keep the record at `at`.
    pub fn is_carried(&self, at: LogPosition) -> bool {
        at.position < self.replay_from.position
    }

    pub fn next_number(&self) -> u64 {
        self.first_number + self.queue.len() as u64
    }

    pub fn entries(&self) -> usize {
        self.slots + self.queue.len()
    }

    /// Has all that is here now destaged without delay.
    pub fn hurry(&mut self) {
        self.wanted_to = self.next_number();
    }

    pub fn is_hurried(&self) -> bool {
        self.first_number < self.wanted_to
    }

    pub fn holds(&self, shard: ShardId) -> bool {
        !self.trims.of(shard).is_empty() || self.queue.iter().any(|queued| queued.head.shard == shard)
    }

    pub fn push(&mut self, Logged { record, at }: Logged) {
        self.add(record, at, false);
    }

    pub fn push_patch(&mut self, record: Record, durable: Cursor) {
        self.patch_bytes += record.cost.flow;
        self.add(record, LogPosition { batch: durable, position: durable.position }, true);
        self.hurry();
    }

    fn add(&mut self, record: Record, at: LogPosition, is_patch: bool) {
        let (head, cost, number) = (record.head, record.cost, self.next_number());
        for (block, (info, payload)) in head.range().zip(record.blocks()) {
            let slots = self.index.entry((head.lineage, block)).or_default();
            let layer = |slot: &Slot| self.queue[(slot.number - self.first_number) as usize].head.layer;
            match slots.iter().position(|slot| layer(slot) == head.layer) {
                Some(n) => _ = slots.swap_remove(n),
                None => self.slots += 1,
            }
            slots.push(Slot { number, info, offset: payload.start as u32 });
        }
        if head.kind == Kind::Trim {
            self.trims.add(
                head.shard,
                Trim { lineage: head.lineage, layer: head.layer, seq: head.version.seq, left: head.range() },
            );
        }
        let record =
            Some(record).filter(|_| is_patch || self.ram_bytes < self.max_ram_bytes || self.is_carried(at));
        self.ram_bytes += record.as_ref().map_or(0, |record| record.bytes().len());
        self.cost += cost;
        let left = if head.kind == Kind::Write { head.range() } else { 0..0 };
        self.queue.push_back(Queued { head, cost, at, record, left, is_patch });
    }

    /// Drops the records at the front that are wholly destaged, and returns how many entries they had.
    pub fn pop_destaged(&mut self, max_sweeping: usize) -> usize {
        let mut entries = 0;
        while let Some(Queued { head, cost, record, is_patch, .. }) = self.queue.pop_front_if(|queued| {
            queued.left.is_empty()
                && (queued.head.kind == Kind::Write || self.trims.sweeping() < max_sweeping)
        }) {
            self.first_number += 1;
            self.cost -= cost;
            self.ram_bytes -= record.map_or(0, |record| record.bytes().len());
            if is_patch {
                self.patch_bytes -= cost.flow;
            } else {
                self.destaged.insert(head.shard, head.version);
            }
            entries += 1 + head.listed_blocks();
            if head.kind == Kind::Trim {
                self.trims.start_sweeping(head.shard, head.version.seq);
            }
        }
        entries
    }

    fn queued(&self, slot: Slot) -> &Queued {
        &self.queue[(slot.number - self.first_number) as usize]
    }

    pub fn slots(&self, lineage: VolumeId, block: u64) -> &[Slot] {
        self.index.get(&(lineage, block)).map_or(&[], |slots| slots)
    }

    /// Each layer's newest write of a block and its sequence, unless the store has that.
    pub fn writes(&self, lineage: VolumeId, block: u64) -> impl Iterator<Item = (Slot, Layer, u64)> {
        self.slots(lineage, block).iter().map(|&slot| {
            let head = &self.queued(slot).head;
            (slot, head.layer, head.version.seq)
        })
    }

    /// Whether an earlier layer's row may be yet to come: by resync, or from more than `own` writes that wait here.
    pub fn needs_holes(&self, replicator: &Replicator, (shard, lineage, block): Block, own: usize) -> bool {
        self.slots(lineage, block).len() > own || replicator.is_in_resync(shard)
    }

    pub fn covers(&self, at: Position) -> bool {
        self.writes(at.lineage, at.block).any(|(_, layer, _)| layer == at.layer)
    }

    pub fn remove(&mut self, lineage: VolumeId, block: u64, Slot { number, .. }: Slot) {
        if let Entry::Occupied(mut slots) = self.index.entry((lineage, block)) {
            slots.get_mut().retain(|slot| slot.number != number);
            self.slots -= 1;
            if slots.get().is_empty() {
                slots.remove();
            }
        }
    }

    /// Calls `take` with a slot's payload, from RAM or else from the log.
    pub fn with_payload<T>(
        &mut self,
        slot: Slot,
        (store, log): (&mut Store, &Layout),
        waiter: Waiter,
        take: impl FnOnce(&mut Store, &[u8]) -> T,
    ) -> Result<T, Miss> {
        if slot.info.codec == Codec::Zero {
            return Ok(take(store, &[]));
        }
        let queued = self.queued(slot);
        if let Some(record) = &queued.record {
            return Ok(take(store, &record.bytes()[slot.offset as usize..][..usize::from(slot.info.len)]));
        }
        let position = queued.at.position + u64::from(slot.offset);
        let stored = store.load_logged(position, log.address(position), slot.info, waiter)?;
        self.read_back += 1;
        Ok(take(store, &stored.payload))
    }
}
