//! Uses a store as a node does: it destages, reads, takes checkpoints and gives the background jobs their turns.

use anyhow::{Context, Result, bail, ensure};
use orlop_store::{Loader, MapRow, Maps, ROOT_OFFSETS, Root, Rules, Store};
use orlop_types::{DriveIo, MAX_VOLUME_BLOCKS, Miss, Position, ReadView, VolumeId, Waiter};

use crate::drives::Drives;
use crate::meter::Meter;
use crate::payload::Payloads;
use crate::plan::{Plan, STRIPING};
use crate::queue::{Dirty, Queue, SCOUTED_BLOCKS};
use crate::report::Cost;
use crate::room::Room;

/// These three are as in a node's destage.
const BLOCKS_IN_A_STEP: usize = 64;
const RUNS_IN_A_STEP: usize = 4;
const LOOK_AHEAD: usize = 256;
/// Ticks follow the work and not the clock, so that counts repeat. This is about 100,000 writes a second.
const TURNS_IN_A_TICK: u64 = 160;
const MAX_IDLE_TURNS: u64 = 200 * TURNS_IN_A_TICK;
/// What a node with some dozens of volumes saves in a checkpoint.
const SAVED_STATE_BYTES: usize = 16 << 10;

pub struct Rig<'a> {
    plan: &'a Plan,
    /// `None` until it is opened.
    store: Option<Store>,
    drives: Drives,
    meter: Meter,
    payloads: Payloads,
    ios: Vec<DriveIo>,
    records: u64,
    since_checkpoint: u64,
    checkpoints: u64,
    turns: u64,
    idle_turns: u64,
}

/// `None` if the call is to be made again.
fn finished<T>(outcome: Result<T, Miss>) -> Result<Option<T>> {
    match outcome {
        Ok(value) => Ok(Some(value)),
        Err(Miss::Wait | Miss::Busy) => Ok(None),
        Err(miss) => bail!("the store answered {miss:?}"),
    }
}

impl<'a> Rig<'a> {
    pub fn new(plan: &'a Plan, room: Room) -> Result<Self> {
        Ok(Rig {
            plan,
            store: None,
            drives: Drives::new(plan, room)?,
            meter: Meter::new(),
            payloads: Payloads::new(plan.payload),
            ios: Vec::new(),
            records: 0,
            since_checkpoint: 0,
            checkpoints: 0,
            turns: 0,
            idle_turns: 0,
        })
    }

    pub fn store(&self) -> &Store {
        self.store.as_ref().expect("it is open")
    }

    pub fn drives(&self) -> &Drives {
        &self.drives
    }

    /// Since the last call.
    pub fn take_cost(&mut self) -> Cost {
        let checkpoints = std::mem::take(&mut self.checkpoints);
        Cost { traffic: self.drives.take_traffic(), effort: self.meter.take_effort(), checkpoints }
    }

    fn call<T>(&mut self, name: &'static str, call: impl FnOnce(&mut Store) -> T) -> T {
        let store = self.store.as_mut().expect("it is open");
        self.meter.call(name, || call(store))
    }

    /// Carries out the store's requests, and returns whether it had any.
    fn serve(&mut self) -> Result<bool> {
        let mut ios = std::mem::take(&mut self.ios);
        self.call("drain_io", |store| store.drain_io(|io| ios.push(io)));
        let any = !ios.is_empty();
        self.drives.carry_out(&mut ios)?;
        for io in ios.drain(..) {
            self.call("drive_done", |store| {
                store.drive_done(io, true);
                while store.next_woken().is_some() {}
            });
        }
        self.ios = ios;
        Ok(any)
    }

    /// One turn of a node's loop, after the caller's own step. Returns whether anything got on.
    fn turn(&mut self, has_stepped: bool) -> Result<bool> {
        let is_log_long = self.since_checkpoint >= self.plan.checkpoint_blocks;
        let worked = self.call("work", Store::work)?;
        let begins = self.call("begin_checkpoint", |store| {
            let is_due = !store.is_checkpointing() && (is_log_long || store.wants_checkpoint());
            is_due.then(|| store.begin_checkpoint(vec![1; SAVED_STATE_BYTES])).is_some()
        });
        if begins {
            (self.since_checkpoint, self.checkpoints) = (0, self.checkpoints + 1);
        }
        self.turns += 1;
        if self.turns.is_multiple_of(TURNS_IN_A_TICK) {
            self.call("tick", Store::tick);
        }
        let got_on = self.serve()? || worked || begins || has_stepped;
        self.idle_turns = if got_on { 0 } else { self.idle_turns + 1 };
        ensure!(
            self.idle_turns < MAX_IDLE_TURNS,
            "the store is stuck, with room for {} bytes. It may need more --ram.",
            self.store().space().room()
        );
        Ok(got_on)
    }

    /// Takes a checkpoint, and lets the background jobs finish.
    pub fn settle(&mut self) -> Result<()> {
        self.call("ask_for_checkpoint", Store::ask_for_checkpoint);
        while self.turn(false)? || self.store().is_checkpoint_asked_for() {}
        Ok(())
    }

    /// Lets the store finish what it does in the background after a start.
    pub fn warm_up(&mut self) -> Result<()> {
        while self.turn(false)? || !self.store().is_warm() {}
        Ok(())
    }

    /// Before it is opened.
    pub fn seed(&mut self) -> Result<()> {
        self.records = self.plan.blocks;
        crate::seed::seed(self.plan, &mut self.drives)
    }

    pub fn close(&mut self) {
        self.meter.call("drop", || self.store = None);
    }

    /// From the last checkpoint, if there is one.
    pub fn open(&mut self) -> Result<()> {
        let Rig { plan, drives, meter, .. } = self;
        let root = |at| Root::from_page(drives.root_page(at)?, plan.geometry.salt);
        let mut loader = meter.call("Loader::new", || {
            let newest = ROOT_OFFSETS.into_iter().filter_map(root).max_by_key(|root| root.generation);
            Loader::new(plan.geometry.clone(), newest.unwrap_or_default(), plan.budget())
        })?;
        while let Some(mut io) = meter.call("next_read", || loader.next_read()) {
            drives.carry_out(std::slice::from_mut(&mut io))?;
            meter.call("feed", || loader.feed(io.into_data(true).as_deref()))?;
        }
        self.store = Some(meter.call("into_store", || loader.into_store().map(|(store, _)| store))?);
        self.call("reserve", |store| store.reserve_for_checkpoints(SAVED_STATE_BYTES, 0));
        Ok(())
    }

    /// Stores each block with its content. They come in records of `record_blocks`.
    pub fn write(
        &mut self,
        volume: VolumeId,
        record_blocks: usize,
        writes: impl Iterator<Item = (u64, u64)>,
    ) -> Result<()> {
        let (mut writes, mut queue) = (writes.fuse().enumerate(), Queue::default());
        loop {
            // Scouting then reaches the queue's end only with the last write.
            let room = LOOK_AHEAD + 2 * SCOUTED_BLOCKS + BLOCKS_IN_A_STEP - queue.dirty().len();
            for (n, (block, content)) in writes.by_ref().take(room) {
                self.records += u64::from(n.is_multiple_of(record_blocks));
                self.since_checkpoint += 1;
                queue.push(Dirty { block, seq: self.records, content, info: self.payloads.info(content) });
            }
            if queue.dirty().is_empty() {
                return Ok(());
            }
            let before = (queue.dirty().len(), queue.scouted());
            if !self.store().is_waiting(Waiter::Destage) {
                self.scout(&mut queue)?;
                self.destage(volume, &mut queue)?;
            }
            self.turn((queue.dirty().len(), queue.scouted()) != before)?;
        }
    }

    /// Most of these calls are too short to time, so a step's are timed as one.
    fn scout(&mut self, queue: &mut Queue) -> Result<()> {
        if self.store().is_waiting(Waiter::Scout) || queue.ready() >= LOOK_AHEAD {
            return Ok(());
        }
        self.call("scout", |store| {
            let mut runs = 0;
            for n in queue.scouted()..queue.dirty().len().min(queue.scouted() + SCOUTED_BLOCKS) {
                if let Some(is_run) = finished(store.maps().scout(queue.dirty()[n].info.hash, Waiter::Scout))?
                {
                    runs += usize::from(is_run);
                    queue.note_scouted(n);
                }
                if runs >= RUNS_IN_A_STEP || !store.may_wait_more(Waiter::Scout) {
                    break;
                }
            }
            Ok(())
        })
    }

    fn destage(&mut self, volume: VolumeId, queue: &mut Queue) -> Result<()> {
        let next = queue.dirty().iter().take(queue.ready().min(BLOCKS_IN_A_STEP));
        let blocks: Vec<_> = next.map(|one| (volume, one.block, one.info.hash)).collect();
        self.call("anticipate", |store| store.maps().anticipate(&blocks));
        let (store, mut waiting) = (self.store.as_mut().expect("it is open"), 0);
        for _ in 0..blocks.len() {
            let Dirty { block, seq, content, info } = queue.dirty()[waiting];
            let (at, new) = (Position::new(volume, block), (info, self.payloads.of(content), true));
            let rules = Rules {
                shard: STRIPING.shard_of_block(volume, block),
                snapshot_tree: None,
                keep_holes: false,
            };
            let outcome = self.meter.call("put", || store.maps().put((at, seq), new, rules, Waiter::Destage));
            if finished(outcome)?.is_some() {
                queue.remove(waiting);
            } else if outcome == Err(Miss::Busy) || !store.may_wait_more(Waiter::Destage) {
                break;
            } else {
                waiting += 1;
            }
        }
        // A node takes these for its census.
        self.call("next_touched", |store| while store.ledger_mut().next_touched().is_some() {});
        Ok(())
    }

    /// Fails unless the block has this content.
    pub fn read(&mut self, volume: VolumeId, block: u64, content: u64) -> Result<()> {
        let (view, waiter) = (ReadView::plain(volume), Waiter::Read(0));
        loop {
            let (store, wanted) = (self.store.as_mut().expect("it is open"), self.payloads.of(content));
            let outcome = self.meter.call("seen, load", || {
                let Some(seen) = store.maps().seen(&view, block, waiter)? else { return Ok(false) };
                Ok(store
                    .blocks()
                    .load(seen.mapping, waiter)?
                    .is_some_and(|stored| *stored.payload == *wanted))
            });
            let name = || format!("block {block} of volume {}", volume.0);
            if let Some(is_right) = finished(outcome).with_context(name)? {
                ensure!(is_right, "{} is not what was written last", name());
                return Ok(());
            }
            if !self.serve()? {
                self.turn(false)?;
            }
        }
    }

    /// Fails unless the volume has a row for each of its first `blocks`, and no other.
    pub fn list(&mut self, volume: VolumeId, blocks: u64) -> Result<()> {
        let (mut from, mut listed) = (Some(Position::new(volume, 0)), 0);
        while let Some(at) = from.filter(|at| at.lineage == volume) {
            let outcome = self.call("list", |store| {
                let listing = store.maps().list(at, MAX_VOLUME_BLOCKS, Waiter::Resync)?;
                let is_dense = listing.rows.iter().zip(listed..).all(|(row, block)| row.at.block == block);
                Ok((is_dense, listing.rows.len() as u64, listing.next))
            });
            let outcome = finished(outcome)?;
            if let Some((is_dense, rows, next)) = outcome {
                ensure!(is_dense, "volume {} lists wrong rows after block {listed}", volume.0);
                (from, listed) = (next, listed + rows);
            }
            self.turn(outcome.is_some())?;
        }
        ensure!(listed == blocks, "volume {} lists {listed} blocks, not {blocks}", volume.0);
        Ok(())
    }

    pub fn delete(&mut self, volume: VolumeId) -> Result<()> {
        let mut left = 0..MAX_VOLUME_BLOCKS;
        while !left.is_empty() {
            let start = left.start;
            if !self.store().is_waiting(Waiter::Purge) {
                let free = |maps: &mut Maps, rows: &[MapRow]| {
                    maps.free(STRIPING.shard_of_block(volume, rows[0].at.block), rows, Waiter::Purge)
                };
                finished(self.call("revise", |store| {
                    store.maps().revise((volume, &mut left), |_| true, Waiter::Purge, free)
                }))?;
            }
            self.turn(left.start > start)?;
        }
        Ok(())
    }
}
