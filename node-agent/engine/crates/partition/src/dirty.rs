//! Dirty data: the committed records that are not destaged yet, and an index by which reads find their blocks.

use std::cmp::max_by_key;
use std::collections::VecDeque;
use std::collections::hash_map::Entry;
use std::ops::Range;

use orlop_replication::{Logged, Replicator};
use orlop_store::{MapRow, Store, is_sample};
use orlop_types::{
    BlockInfo, Codec, Cost, HashMap, Head, Kind, Layer, Miss, Position, Record, ShardId, Version, VolumeId,
    Waiter,
};
use orlop_wal::{Cursor, Layout, LogPosition};
use smallvec::SmallVec;

use crate::trims::{Block, Trim, Trims};

pub(crate) struct DirtyRecord {
    pub head: Head,
    cost: Cost,
    pub at: LogPosition,
    /// `None` when only the log has its bytes.
    pub record: Option<Record>,
    /// The blocks of a write that destage has not got past yet.
    pub left: Range<u64>,
    /// The blocks of the records before it, with at least one for each. Only differences have a meaning.
    pub distance: u64,
    /// Whether the store has any use for scouting it.
    pub has_samples: bool,
    /// It came by resync, and is in no log.
    is_patch: bool,
}

/// One layer's newest write of a block.
#[derive(Clone, Copy)]
pub(crate) struct Slot {
    /// Its record's number. Records are counted from the first since the start.
    pub number: u64,
    pub info: BlockInfo,
    /// Where the payload starts in the record.
    offset: u32,
}

pub(crate) struct DirtyData {
    /// In the order of their commits.
    queue: VecDeque<DirtyRecord>,
    first_number: u64,
    /// By lineage and block.
    index: HashMap<(VolumeId, u64), SmallVec<[Slot; 1]>>,
    slots: usize,
    trims: Trims,
    /// The last record of each shard that has left the queue.
    destaged: HashMap<ShardId, Version>,
    /// Where a replay from the newest checkpoint starts, durable or not. The log may lose what is before it.
    replay_from: Cursor,
    cost: Cost,
    ram_bytes: usize,
    max_ram_bytes: usize,
    read_back: u64,
    /// The numbers of the patches that are not wholly stored, and what those take.
    patches: VecDeque<u64>,
    patch_bytes: u64,
    stored_patches: usize,
    /// Something waits for the records before this number.
    wanted_to: u64,
}

impl DirtyData {
    pub fn new(replay_from: Cursor, max_ram_bytes: usize) -> Self {
        DirtyData {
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
            patches: VecDeque::new(),
            patch_bytes: 0,
            stored_patches: 0,
            wanted_to: 0,
        }
    }

    /// Oldest first.
    pub fn records(&self) -> &VecDeque<DirtyRecord> {
        &self.queue
    }

    /// Of a write's blocks. For one that only the log has, those of every layer's newest writes there.
    pub fn hashes(&self, dirty: &DirtyRecord) -> SmallVec<[u64; 32]> {
        match &dirty.record {
            Some(record) => record.blocks().map(|(info, _)| info.hash).collect(),
            None => dirty
                .left
                .clone()
                .flat_map(|block| self.slots(dirty.head.lineage, block))
                .map(|slot| slot.info.hash)
                .collect(),
        }
    }

    pub fn first_number(&self) -> u64 {
        self.first_number
    }

    pub fn next_number(&self) -> u64 {
        self.first_number + self.queue.len() as u64
    }

    /// Its records and indexed blocks, which is what its RAM grows with beside the payloads. Stored patches have a
    /// bound of their own, so that they keep no host waiting.
    pub fn entries(&self) -> usize {
        self.slots + self.queue.len() - self.stored_patches
    }

    pub fn cost(&self) -> Cost {
        self.cost
    }

    pub fn ram_bytes(&self) -> usize {
        self.ram_bytes
    }

    pub fn patch_bytes(&self) -> u64 {
        self.patch_bytes
    }

    /// Those that only wait for the records before them.
    pub fn stored_patches(&self) -> usize {
        self.stored_patches
    }

    /// The positions in [`DirtyData::records`] of the patches that are not wholly stored, in order.
    pub fn patches(&self) -> impl Iterator<Item = usize> {
        self.patches.iter().map(|number| (number - self.first_number) as usize)
    }

    /// How many payloads had to be read from the log.
    pub fn read_back(&self) -> u64 {
        self.read_back
    }

    pub fn trims(&self) -> &Trims {
        &self.trims
    }

    pub fn trims_mut(&mut self) -> &mut Trims {
        &mut self.trims
    }

    /// The store has every write of the shard up to this version.
    pub fn destaged(&self, shard: ShardId) -> Version {
        self.destaged.get(&shard).copied().unwrap_or_default()
    }

    pub fn set_destaged(&mut self, shard: ShardId, version: Version) {
        self.destaged.insert(shard, version);
    }

    pub fn replay_from(&self) -> Cursor {
        self.replay_from
    }

    /// The latest start of a replay: at the oldest record here, or at `durable` if there is none.
    ///
    /// While carried records wait for destage, the start stays put. That bounds what checkpoints carry.
    pub fn latest_replay(&self, durable: Cursor) -> Cursor {
        let oldest = self.queue.iter().map(|dirty| dirty.at.batch).min_by_key(|batch| batch.position);
        max_by_key(oldest.unwrap_or(durable), self.replay_from, |start| start.position)
    }

    /// `start` is no later than [`DirtyData::latest_replay`].
    pub fn advance_replay(&mut self, start: Cursor) {
        self.replay_from = max_by_key(start, self.replay_from, |start| start.position);
    }

    /// Whether a record is from before the start of a replay, so that checkpoints must carry its bytes.
    pub fn is_carried(&self, at: LogPosition) -> bool {
        at.position < self.replay_from.position
    }

    /// Has all that is here now destaged without delay.
    pub fn hurry(&mut self) {
        self.wanted_to = self.next_number();
    }

    pub fn is_hurried(&self) -> bool {
        self.first_number < self.wanted_to
    }

    /// Also gives back what a burst has left allocated.
    pub fn shrink(&mut self, max_ram_bytes: usize) {
        self.max_ram_bytes = max_ram_bytes;
        self.queue.shrink_to_fit();
        self.index.shrink_to_fit();
    }

    pub fn holds(&self, shard: ShardId) -> bool {
        !self.trims.of(shard).is_empty() || self.queue.iter().any(|dirty| dirty.head.shard == shard)
    }

    /// The heads of all records that the store has yet to get, the uncommitted ones too.
    pub fn unstored(&self, replicator: &Replicator) -> impl Iterator<Item = Head> {
        let uncommitted = replicator.uncommitted().map(|logged| logged.record.head);
        self.queue.iter().map(|dirty| dirty.head).chain(uncommitted)
    }

    pub fn push(&mut self, Logged { record, at }: Logged) {
        self.add(record, at, false);
    }

    /// Adds a block that resync has fetched.
    pub fn push_patch(&mut self, record: Record, durable: Cursor) {
        self.patch_bytes += record.cost.flow;
        self.patches.push_back(self.next_number());
        self.add(record, LogPosition { batch: durable, position: durable.position }, true);
        self.hurry();
    }

    fn add(&mut self, record: Record, at: LogPosition, is_patch: bool) {
        let (head, cost, number) = (record.head, record.cost, self.next_number());
        let mut has_samples = false;
        for (block, (info, payload)) in head.range().zip(record.blocks()) {
            has_samples |= is_sample(info.hash);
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
        self.ram_bytes += record.as_ref().map_or(0, Record::size);
        self.cost += cost;
        let left = if head.kind == Kind::Write { head.range() } else { 0..0 };
        let distance =
            self.queue.back().map_or(0, |last| last.distance + last.head.listed_blocks().max(1) as u64);
        self.queue.push_back(DirtyRecord { head, cost, at, record, left, distance, has_samples, is_patch });
    }

    /// Destage is done with a block of the `n`th record. Returns whether that was the first one left.
    pub fn pass_block(&mut self, n: usize, block: u64) -> bool {
        let left = &mut self.queue[n].left;
        let is_first = left.start == block;
        left.start += u64::from(is_first);
        is_first
    }

    /// Drops the records at the front that are wholly destaged, and returns how many entries they had.
    /// A trim leaves only while fewer than `max_sweeping` are being swept.
    pub fn pop_destaged(&mut self, max_sweeping: usize) -> usize {
        self.release_patches();
        let mut entries = 0;
        while let Some(DirtyRecord { head, cost, record, is_patch, .. }) = self.queue.pop_front_if(|dirty| {
            dirty.left.is_empty() && (dirty.head.kind == Kind::Write || self.trims.sweeping() < max_sweeping)
        }) {
            self.first_number += 1;
            self.cost -= cost;
            self.ram_bytes -= record.map_or(0, |record| record.size());
            if is_patch {
                self.stored_patches -= 1;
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

    /// A patch that is stored keeps only its place in the queue, so that resync can fetch the next.
    fn release_patches(&mut self) {
        let first = self.first_number;
        while let Some(number) =
            self.patches.pop_front_if(|number| self.queue[(*number - first) as usize].left.is_empty())
        {
            let dirty = &mut self.queue[(number - first) as usize];
            let cost = std::mem::take(&mut dirty.cost);
            self.cost -= cost;
            self.patch_bytes -= cost.flow;
            self.ram_bytes -= dirty.record.take().map_or(0, |record| record.size());
            dirty.has_samples = false;
            self.stored_patches += 1;
        }
    }

    fn record_of(&self, slot: Slot) -> &DirtyRecord {
        &self.queue[(slot.number - self.first_number) as usize]
    }

    pub fn slots(&self, lineage: VolumeId, block: u64) -> &[Slot] {
        self.index.get(&(lineage, block)).map_or(&[], |slots| slots)
    }

    /// Each layer's newest dirty write of a block, with its sequence.
    pub fn writes(&self, lineage: VolumeId, block: u64) -> impl Iterator<Item = (Slot, Layer, u64)> {
        self.slots(lineage, block).iter().map(|&slot| {
            let head = &self.record_of(slot).head;
            (slot, head.layer, head.version.seq)
        })
    }

    /// Whether a block's holes must stay although they hide nothing yet. An earlier layer's row may still
    /// come: by resync, or from a dirty write other than the `own` ones that the caller is storing.
    pub fn needs_holes(&self, replicator: &Replicator, (shard, lineage, block): Block, own: usize) -> bool {
        self.slots(lineage, block).len() > own || replicator.is_in_resync(shard)
    }

    /// Whether a dirty write will replace this row.
    pub fn covers(&self, at: Position) -> bool {
        self.writes(at.lineage, at.block).any(|(_, layer, _)| layer == at.layer)
    }

    /// Whether a dirty write or a trim has made a stored row obsolete.
    pub fn supersedes(&self, shard: ShardId, row: &MapRow) -> bool {
        self.covers(row.at) || self.trims.hides(shard, row)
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
        let dirty = self.record_of(slot);
        if let Some(record) = &dirty.record {
            let start = slot.offset as usize;
            return Ok(take(store, record.payload(start..start + usize::from(slot.info.len))));
        }
        let position = dirty.at.position + u64::from(slot.offset);
        let stored = store.blocks().load_logged(position, log.address(position), slot.info, waiter)?;
        self.read_back += 1;
        Ok(take(store, &stored.payload))
    }
}
