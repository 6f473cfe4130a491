//! Moves dirty data into the store: it stores the blocks of writes, and sweeps trims.

use std::collections::VecDeque;
use std::rc::Rc;

use orlop_catalog::Catalog;
use orlop_replication::Replicator;
use orlop_store::{MapRow, Maps, Rules, Store, StoreError};
use orlop_types::{BLOCK, Head, Layer, Miss, Position, Record, Waiter};

use crate::context::Context;
use crate::data::Data;
use crate::dirty::{DirtyData, DirtyRecord};
use crate::outcome::progress;
use crate::pace::Pace;
use crate::trims::Trim;

const BLOCKS_IN_A_STEP: u64 = 64;
/// Destage looks this many records ahead, so that one that waits for the drives does not stop it.
const LOOK_AHEAD: usize = 256;
/// The store hears of blocks this far ahead of storing them, so that it finds a run of duplicates from its start.
const SCOUTED_BLOCKS: u64 = 384;
/// What it found further ahead could leave its index again before it is needed.
const MAX_SCOUTED_BLOCKS: u64 = SCOUTED_BLOCKS + 2 * LOOK_AHEAD as u64;
/// Each takes the store some tens of microseconds.
const RUNS_IN_A_STEP: usize = 4;
/// Any more only cost duplicates.
const MAX_FORESEEN: usize = 1024;
/// After this many ticks without a commit, everything is destaged.
const IDLE_TICKS: u32 = 10;

#[derive(Default)]
pub(crate) struct Destage {
    idle_ticks: u32,
    /// How many records had been committed at the last tick.
    commits_seen: u64,
    /// The number of the first record that the store has not scouted.
    scouted: u64,
    /// Hashes of blocks that are yet to come, each with the number of the first record that waits for its scouting.
    foreseen: VecDeque<(u64, u64)>,
    /// In every other step, patches go before the oldest records.
    is_patches_turn: bool,
}

impl Destage {
    pub fn tick(&mut self, dirty: &DirtyData) {
        let commits = dirty.next_number();
        let idle = std::mem::replace(&mut self.commits_seen, commits) == commits;
        self.idle_ticks = if idle { self.idle_ticks.saturating_add(1) } else { 0 };
    }

    /// Resync fetches too little at a time for scouting to see a run of duplicates ahead. So the primary tells of it.
    pub fn foresee(&mut self, hashes: Vec<u64>, dirty: &DirtyData) {
        let room = MAX_FORESEEN - self.foreseen.len();
        self.foreseen.extend(hashes.into_iter().take(room).map(|hash| (dirty.next_number(), hash)));
    }

    /// Whether nothing has been committed for a while.
    pub fn is_idle(&self, dirty: &DirtyData) -> bool {
        self.idle_ticks >= IDLE_TICKS && self.commits_seen == dirty.next_number()
    }

    /// Records wait a little, since a block that is overwritten meanwhile never has to be destaged.
    fn is_due(&self, data: &Data, pace: &Pace, room: i64) -> bool {
        let Data { dirty, log, store, .. } = data;
        let Some(oldest) = dirty.records().front() else { return false };
        let pressed =
            pace.is_pressed(data, room) || log.head() - oldest.at.position > log.layout().least_bytes() / 3;
        let wanted = dirty.is_hurried()
            || log.layout().has_moved()
            || self.is_idle(dirty)
            || dirty.trims().any_wait_for_destage()
            || dirty.ram_bytes() > pace.limits().dirty_ram / 2;
        pressed || (wanted && store.is_warm())
    }

    /// Stores some blocks. Returns whether it got on, and how many entries have left the dirty data.
    pub fn step(
        &mut self,
        room: i64,
        pace: &Pace,
        replicator: &Replicator,
        cx: &mut Context,
    ) -> Result<(bool, usize), StoreError> {
        if !self.is_due(cx.data, pace, room) || cx.data.store.is_waiting(Waiter::Destage) {
            return Ok((false, 0));
        }
        let (scouted, ready) = self.scout(cx)?;
        anticipate(cx.data);
        let first = 0..ready.min(LOOK_AHEAD);
        // Behind all that hosts have written, resync would get one small batch through for each pass of the queue.
        let behind =
            cx.data.dirty.patches().filter(|&n| n >= LOOK_AHEAD && n < self.first_unforeseen(&cx.data.dirty));
        let patches: Vec<_> = behind.take(BLOCKS_IN_A_STEP as usize).collect();
        self.is_patches_turn ^= true;
        let worked = if self.is_patches_turn {
            store_writes(patches.into_iter().chain(first), replicator, cx)?
        } else {
            store_writes(first.chain(patches), replicator, cx)?
        } || scouted;
        let entries = cx.data.dirty.pop_destaged(cx.data.max_sweeping());
        Ok((worked || entries > 0, entries))
    }

    /// Shows the store the blocks that are some way ahead. Returns whether it got on, and how many of the first
    /// records may be stored.
    fn scout(&mut self, cx: &mut Context) -> Result<(bool, usize), StoreError> {
        let (Data { dirty, store, .. }, catalog) = (&mut *cx.data, cx.catalog.stored());
        let (records, first) = (dirty.records(), dirty.first_number());
        // Every record is at least this far from the last one that has been scouted.
        let ready = |scouted: usize| match records.get(scouted) {
            Some(next) => records.partition_point(|record| record.distance + SCOUTED_BLOCKS < next.distance),
            None => scouted,
        };
        let before = self.scouted.saturating_sub(first) as usize;
        let (mut done, mut runs) = (before, 0);
        while let Some(&(_, hash)) = self.foreseen.front()
            && runs < RUNS_IN_A_STEP
            && !store.is_waiting(Waiter::Scout)
            && progress(store.maps().scout(hash, Waiter::Scout).map(|is_run| runs += usize::from(is_run)))?
        {
            self.foreseen.pop_front();
        }
        let is_near = |next: &DirtyRecord| next.distance - records[0].distance < MAX_SCOUTED_BLOCKS;
        if !store.is_waiting(Waiter::Scout) && records.get(before).is_some_and(is_near) {
            for (n, record) in records.iter().enumerate().skip(before) {
                let mut is_done = true;
                if record.has_samples
                    && catalog.volume(record.head.volume()).is_none_or(|volume| !volume.no_dedupe)
                {
                    for hash in dirty.hashes(record) {
                        let outcome = store.maps().scout(hash, Waiter::Scout);
                        is_done &= progress(outcome.map(|is_run| runs += usize::from(is_run)))?;
                    }
                }
                done += usize::from(is_done && done == n);
                let blocks = record.distance - records[before].distance;
                if runs >= RUNS_IN_A_STEP || blocks >= SCOUTED_BLOCKS || !store.may_wait_more(Waiter::Scout) {
                    break;
                }
            }
        }
        self.scouted = first + done as u64;
        Ok((done > before || runs > 0, ready(done).min(self.first_unforeseen(dirty))))
    }

    /// The position of the first record that waits for the scouting of what resync has foreseen.
    fn first_unforeseen(&self, dirty: &DirtyData) -> usize {
        self.foreseen
            .front()
            .map_or(usize::MAX, |(number, _)| number.saturating_sub(dirty.first_number()) as usize)
    }
}

/// Only a layer's newest write of a block is stored, so the writes need no order among themselves.
fn store_writes(
    records: impl Iterator<Item = usize>,
    replicator: &Replicator,
    cx: &mut Context,
) -> Result<bool, StoreError> {
    let (mut worked, mut attempts) = (false, 0);
    for n in records {
        let record = &cx.data.dirty.records()[n];
        let (head, left) = (record.head, record.left.clone());
        if attempts >= BLOCKS_IN_A_STEP {
            break;
        }
        for block in left {
            attempts += 1;
            let outcome = store_block(cx.data.dirty.first_number() + n as u64, &head, block, replicator, cx);
            if outcome == Err(Miss::Busy) {
                return Ok(worked);
            }
            worked |= progress(outcome)? && cx.data.dirty.pass_block(n, block);
            if !cx.data.store.may_wait_more(Waiter::Destage) {
                return Ok(worked);
            }
        }
    }
    Ok(worked)
}

/// Tells the store of the next blocks, so that its cache misses for them overlap.
fn anticipate(Data { dirty, store, .. }: &mut Data) {
    let next =
        dirty.records().iter().take(BLOCKS_IN_A_STEP as usize).filter_map(|dirty| dirty.record.as_ref());
    next.for_each(Record::anticipate);
    let records = dirty.records().iter().take(LOOK_AHEAD).filter_map(|dirty| {
        let blocks = dirty.head.range().zip(dirty.record.as_ref()?.blocks());
        let left = blocks.filter(|(block, _)| dirty.left.contains(block));
        Some(left.map(|(block, (info, _))| (dirty.head.lineage, block, info.hash)))
    });
    store.maps().anticipate(&records.flatten().take(BLOCKS_IN_A_STEP as usize).collect::<Vec<_>>());
}

/// Stores one block of the record with this number, unless a later record has overwritten it.
fn store_block(
    number: u64,
    head: &Head,
    block: u64,
    replicator: &Replicator,
    cx: &mut Context,
) -> Result<(), Miss> {
    let (data, Head { lineage, layer, shard, .. }) = (&mut *cx.data, *head);
    let slots = data.dirty.slots(lineage, block);
    let Some(&slot) = slots.iter().find(|slot| slot.number == number) else { return Ok(()) };
    let snapshot_tree = cx.catalog.latest().snapshot_tree(lineage).map(Rc::as_ref);
    if snapshot_tree.is_none_or(|tree| !tree.is_abandoned(layer)) {
        let dedupe = cx.catalog.stored().volume(head.volume()).is_none_or(|volume| !volume.no_dedupe);
        let is_layered = snapshot_tree.is_some() || layer != Layer::BASE;
        let keep_holes = is_layered && data.dirty.needs_holes(replicator, (shard, lineage, block), 1);
        let put = |store: &mut Store, payload: &[u8]| {
            let (row, rules) =
                (Position { lineage, block, layer }, Rules { shard, snapshot_tree, keep_holes });
            store.maps().put((row, head.version.seq), (slot.info, payload, dedupe), rules, Waiter::Destage)
        };
        match data.dirty.with_payload(slot, (&mut data.store, data.log.layout()), Waiter::Destage, put) {
            // The log has lost the payload. A block that fails its checksum sends readers to another copy.
            Err(Miss::Damaged) => {
                put(&mut data.store, &[0; BLOCK][..usize::from(slot.info.len)])?;
                data.count_damage(1);
                cx.repairs.want(((shard, lineage, block), slot.info.hash));
            }
            outcome => outcome??,
        }
    }
    data.dirty.remove(lineage, block, slot);
    Ok(())
}

/// Frees up to a stripe for one trim, and returns whether it got on.
pub(crate) fn sweep_trims(
    data: &mut Data,
    latest: &Catalog,
    replicator: &Replicator,
) -> Result<bool, StoreError> {
    let Data { dirty, store, .. } = data;
    let Some((shard, trim)) = dirty.trims().next_to_sweep().filter(|_| !store.is_waiting(Waiter::Trim))
    else {
        return Ok(false);
    };
    let Trim { lineage, layer, seq, mut left } = trim.clone();
    let striping = latest.striping(shard.map().into()).expect("the node has a copy of the shard");
    let is_in_shard = |stripe| striping.shard(lineage, stripe) == shard;
    let snapshot_tree = latest.snapshot_tree(lineage).map(Rc::as_ref);
    let trim = |maps: &mut Maps, rows: &[MapRow]| {
        let keep_holes = dirty.needs_holes(replicator, (shard, lineage, rows[0].at.block), 0);
        maps.trim(rows, (layer, seq), Rules { shard, snapshot_tree, keep_holes }, Waiter::Trim)
    };
    if snapshot_tree.is_some_and(|tree| tree.is_abandoned(layer)) {
        left.start = left.end;
    }
    let outcome = store.maps().revise((lineage, &mut left), is_in_shard, Waiter::Trim, trim);
    dirty.trims_mut().note_swept(left, outcome);
    progress(outcome)
}
