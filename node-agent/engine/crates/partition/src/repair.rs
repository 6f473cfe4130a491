//! Fetches a damaged block from another copy, and stores it anew.
//!
//! It takes only bytes with the very hash that the store has for the block. So a repair needs no place in
//! the order of writes.

use std::collections::BTreeMap;

use orlop_catalog::Catalog;
use orlop_links::Links;
use orlop_replication::Leases;
use orlop_store::StoreError;
use orlop_types::{BLOCK, Message, Miss, Op, Refusal, Request, StoreId, Waiter};

use crate::data::Data;
use crate::outcome::ready;
use crate::trims::Block;

/// A block, and the hash that one of its layers should have.
pub(crate) type Damage = (Block, u64);

/// A repair's requests have ids from here on, which tells their replies from the frontend's.
pub(crate) const FIRST_ID: u64 = 1 << 63;
/// Damage beyond this many blocks is dropped, and found again by its next read.
const MAX_JOBS: usize = 64;
const MAX_LOST: usize = 4096;
const PATIENCE_TICKS: u64 = 50;

#[derive(Default)]
struct Job {
    tried: Vec<StoreId>,
    /// The open request's id, and the tick at which it is given up.
    asked: Option<(u64, u64)>,
    payload: Option<Vec<u8>>,
    /// The ids of the stored blocks that have been given the payload.
    mended: Vec<u64>,
}

enum Step {
    Asked,
    Done,
    /// No other copy has the stored block with this id.
    Lost(u64),
}

#[derive(Default)]
pub(crate) struct Repairs {
    jobs: BTreeMap<Damage, Job>,
    /// No copy had these. Each may be tried again after its tick.
    lost: BTreeMap<Damage, u64>,
    requests: u64,
    ticks: u64,
    repaired: u64,
}

impl Repairs {
    /// Asks for a repair. Returns false if no copy had the block when they were last asked.
    pub fn want(&mut self, block: Damage) -> bool {
        let may_exist = !self.lost.contains_key(&block);
        if may_exist && self.jobs.len() < MAX_JOBS {
            self.jobs.entry(block).or_default();
        }
        may_exist
    }

    /// How many blocks it has repaired since the start.
    pub fn repaired(&self) -> u64 {
        self.repaired
    }

    /// For when there may be other copies to ask.
    pub fn forget_losses(&mut self) {
        self.lost.clear();
    }

    /// Whether asking for this block now would change nothing.
    pub fn is_busy(&self, block: Damage) -> bool {
        self.jobs.len() >= MAX_JOBS || self.jobs.contains_key(&block)
    }

    pub fn tick(&mut self) {
        self.ticks += 1;
        self.lost.retain(|_, until| *until > self.ticks);
        self.jobs.retain(|_, job| job.asked.is_none_or(|(_, until)| until > self.ticks));
    }

    pub fn on_reply(&mut self, id: u64, result: Result<Vec<u8>, Refusal>) {
        let is_asked = |job: &Job| job.asked.is_some_and(|(asked, _)| asked == id);
        if result == Err(Refusal::Unsure) {
            self.jobs.retain(|_, job| !is_asked(job));
        } else if let Some(job) = self.jobs.values_mut().find(|job| is_asked(job)) {
            (job.asked, job.payload) = (None, result.ok());
        }
    }

    /// Moves one repair on, and returns whether it did. `on_loss` gets the id of a stored block that no copy has.
    pub fn step(
        &mut self,
        data: &mut Data,
        links: &mut Links,
        (catalog, leases): (&Catalog, &Leases),
        on_loss: impl FnOnce(u64),
    ) -> Result<bool, StoreError> {
        let next = self.jobs.iter().find(|(_, job)| job.asked.is_none()).map(|(damage, _)| *damage);
        let Some(damage) = next.filter(|_| !data.store.is_waiting(Waiter::Repair)) else { return Ok(false) };
        let mut job = self.jobs.remove(&damage).expect("it was just found");
        let step = ready(self.advance(damage, &mut job, data, links, (catalog, leases)))?;
        match step {
            None | Some(Step::Asked) => _ = self.jobs.insert(damage, job),
            Some(Step::Lost(id)) => on_loss(id),
            Some(Step::Done) => {}
        }
        Ok(step.is_some())
    }

    fn advance(
        &mut self,
        damage @ ((shard, lineage, block), hash): Damage,
        job: &mut Job,
        Data { dirty, store, .. }: &mut Data,
        links: &mut Links,
        (catalog, leases): (&Catalog, &Leases),
    ) -> Result<Step, Miss> {
        // Only a stored block can be repaired. Destage stores a damaged payload, and then asks again.
        if dirty.slots(lineage, block).iter().any(|slot| slot.info.hash == hash) {
            dirty.hurry();
            return Ok(Step::Done);
        }
        let mut rows = store.maps().rows(lineage, block, Waiter::Repair)?;
        rows.retain(|row| row.mapping.has_data() && row.mapping.hash == hash);
        let Some(mapping) = rows.first().map(|row| row.mapping) else { return Ok(Step::Done) };
        if let Some(payload) = &job.payload {
            // Layers with the same bytes need not share one stored block.
            for row in &rows {
                if !job.mended.contains(&row.mapping.id)
                    && store.maps().repair(*row, payload, Waiter::Repair)?
                {
                    job.mended.push(row.mapping.id);
                }
            }
            if !job.mended.is_empty() {
                self.repaired += 1;
                return Ok(Step::Done);
            }
            job.payload = None;
        }
        // The block has been overwritten, so the other copies may have only the later version.
        if rows.iter().all(|row| dirty.supersedes(shard, row)) {
            dirty.hurry();
            return Ok(Step::Done);
        }
        let copies = &catalog.shard_maps().members(shard).expect("maps only grow").copies;
        let mut untried =
            copies.iter().copied().filter(|peer| *peer != links.me() && !job.tried.contains(peer)).peekable();
        if untried.peek().is_none() {
            if self.lost.len() == MAX_LOST {
                self.lost.pop_first();
            }
            self.lost.insert(damage, self.ticks + PATIENCE_TICKS);
            return Ok(Step::Lost(mapping.id));
        }
        let Some(peer) = untried.find(|&peer| leases.hears(peer)) else { return Ok(Step::Done) };
        self.requests += 1;
        let (id, offset, len) = (FIRST_ID + self.requests, block * BLOCK as u64, BLOCK as u64);
        job.tried.push(peer);
        job.asked = Some((id, self.ticks + PATIENCE_TICKS));
        let (volume, op) = (lineage, Op::Fetch(hash));
        let request =
            Request { id, shard, epoch: 0, lineage, volume, attach_epoch: 0, token: 0, offset, len, op };
        links.send(peer, Message::Request(request));
        Ok(Step::Asked)
    }
}
