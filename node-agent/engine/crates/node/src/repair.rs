//! Fetches a damaged block from another copy, and stores it anew.
//!
//! Only bytes with the very hash that the store has for the block are taken, so a repair needs no
//! order among writes.

use std::collections::BTreeMap;

use orlop_replication::Environment;
use orlop_store::StoreError;
use orlop_types::{BLOCK, Message, Miss, Op, Refusal, Request, StoreId, Waiter};

use crate::local::Block;
use crate::node::Node;

/// A block, and the hash that one of its layers should have.
pub(crate) type Damage = (Block, u64);

/// Sets a repair's requests apart from the gateway's.
pub(crate) const FIRST_ID: u64 = 1 << 63;
/// Damage past this is found again by its next read.
const MAX_JOBS: usize = 64;
const MAX_LOST: usize = 4096;
const PATIENCE_TICKS: u64 = 50;

#[derive(Default)]
struct Job {
    tried: Vec<StoreId>,
    /// The open request's id, and the tick at which it is given up.
    asked: Option<(u64, u64)>,
    payload: Option<Vec<u8>>,
    /// The ids of the stored blocks that have it.
    mended: Vec<u64>,
}

#[derive(Default)]
pub(crate) struct Repairs {
    jobs: BTreeMap<Damage, Job>,
    /// No copy had these. Each is tried again after its tick.
    lost: BTreeMap<Damage, u64>,
    requests: u64,
    ticks: u64,
    pub repaired: u64,
}

impl Repairs {
    /// Returns false if no copy had the block when they were last asked.
    pub fn want(&mut self, block: Damage) -> bool {
        let may_exist = !self.lost.contains_key(&block);
        if may_exist && self.jobs.len() < MAX_JOBS {
            self.jobs.entry(block).or_default();
        }
        may_exist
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
}

impl Node {
    /// Returns whether it got on.
    pub fn repair(&mut self) -> Result<bool, StoreError> {
        let mut jobs = self.local.repairs.jobs.iter();
        let next = jobs.find(|(_, job)| job.asked.is_none()).map(|(block, _)| *block);
        let Some(block) = next.filter(|_| !self.local.store.is_waiting(Waiter::Repair)) else {
            return Ok(false);
        };
        let mut job = self.local.repairs.jobs.remove(&block).expect("it was just found");
        let outcome = self.advance_repair(block, &mut job);
        if outcome == Err(Miss::Damaged) {
            return Err(StoreError::DamagedMetadata);
        }
        if outcome != Ok(true) {
            self.local.repairs.jobs.insert(block, job);
        }
        Ok(outcome.is_ok())
    }

    /// Returns whether the job is over.
    fn advance_repair(&mut self, damage: Damage, job: &mut Job) -> Result<bool, Miss> {
        let (local, ((shard, lineage, block), hash)) = (&mut self.local, damage);
        // Destage stores a damaged payload as a damaged block, and asks for its repair.
        if local.backlog.slots(lineage, block).iter().any(|slot| slot.info.hash == hash) {
            local.backlog.hurry();
            return Ok(true);
        }
        let mut rows = local.store.rows(lineage, block, Waiter::Repair)?;
        rows.retain(|row| row.mapping.has_data() && row.mapping.hash == hash);
        let Some(mapping) = rows.first().map(|row| row.mapping) else { return Ok(true) };
        if let Some(payload) = &job.payload {
            // Layers with the same bytes need not share them.
            for row in &rows {
                if !job.mended.contains(&row.mapping.id)
                    && local.store.repair(row.mapping, payload, Waiter::Repair)?
                {
                    job.mended.push(row.mapping.id);
                }
            }
            if !job.mended.is_empty() {
                local.repairs.repaired += 1;
                return Ok(true);
            }
            job.payload = None;
        }
        // The other copies may have only a later version.
        if rows.iter().all(|row| local.backlog.covers(row.at) || local.backlog.trims.hides(shard, row)) {
            local.backlog.hurry();
            return Ok(true);
        }
        let members = local.catalog.maps.members(shard).expect("maps only grow");
        let mut untried = members
            .copies
            .iter()
            .copied()
            .filter(|store| *store != local.links.me && !job.tried.contains(store))
            .peekable();
        let repairs = &mut local.repairs;
        if untried.peek().is_none() {
            if repairs.lost.len() == MAX_LOST {
                repairs.lost.pop_first();
            }
            repairs.lost.insert(damage, repairs.ticks + PATIENCE_TICKS);
            self.scrub.mend.note_loss(mapping.id);
            return Ok(true);
        }
        let Some(store) = untried.find(|&store| self.replicator.leases().hears(store)) else {
            return Ok(true);
        };
        repairs.requests += 1;
        let (id, offset, len) = (FIRST_ID + repairs.requests, block * BLOCK as u64, BLOCK as u64);
        job.tried.push(store);
        job.asked = Some((id, repairs.ticks + PATIENCE_TICKS));
        let (volume, op) = (lineage, Op::Fetch(hash));
        let request =
            Request { id, shard, epoch: 0, lineage, volume, attach_epoch: 0, token: 0, offset, len, op };
        local.send(store, Message::Request(request));
        Ok(false)
    }
}
