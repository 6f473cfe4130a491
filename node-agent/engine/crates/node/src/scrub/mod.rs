//! A scrub: the store reads itself back, this node compares its copies with their primaries', and what
//! was found damaged is mended. The agent says when, since an engine has no calendar.

mod compare;
mod mend;

use std::collections::BTreeMap;

use orlop_store::StoreError;
use orlop_types::{BLOCK, VolumeId};

use crate::node::Node;
use crate::{TICK, pb};

/// A restart repeats at most about this much of a scrub.
const SAVE_TICKS: u64 = 3000;

/// As checkpoints store it.
#[derive(Clone, Copy, prost::Message)]
pub(crate) struct Progress {
    #[prost(uint64, tag = "1")]
    number: u64,
    /// Until the scrub has ended, the id of the block to go on from.
    #[prost(uint64, optional, tag = "2")]
    resume_at: Option<u64>,
}

#[derive(Default, Clone, Copy, PartialEq, Eq)]
enum Phase {
    #[default]
    Idle,
    Reading,
    Comparing,
    Mending,
    /// Until a checkpoint has the repairs.
    Saving,
}

/// Some blocks of each volume.
#[derive(Default)]
pub(crate) struct Flaws(BTreeMap<VolumeId, pb::Flaws>);

impl Flaws {
    fn add(&mut self, volume: VolumeId, block: u64) {
        let first_offset = block * BLOCK as u64;
        let flaws = self.0.entry(volume).or_insert(pb::Flaws { count: 0, first_offset });
        (flaws.count, flaws.first_offset) = (flaws.count + 1, flaws.first_offset.min(first_offset));
    }

    pub fn of(&self, volume: VolumeId) -> Option<pb::Flaws> {
        self.0.get(&volume).copied()
    }
}

#[derive(Default)]
pub(crate) struct Scrub {
    pub progress: Progress,
    phase: Phase,
    bytes_per_second: u64,
    /// What it may still read in this tick. A batch may overdraw it.
    allowance: i64,
    ticks: u64,
    pub compare: compare::Compare,
    pub mend: mend::Mend,
    pub ended: u64,
}

impl Node {
    pub fn order_scrub(&mut self, order: pb::Scrub) {
        self.scrub.bytes_per_second = order.bytes_per_second;
        if self.scrub.phase == Phase::Idle && order.number > self.scrub.progress.number {
            self.resume_scrub(Progress { number: order.number, resume_at: Some(0) });
        }
    }

    pub fn resume_scrub(&mut self, progress: Progress) {
        self.scrub.progress = progress;
        if let Some(first) = progress.resume_at {
            self.local.store.begin_scrub(first);
            self.scrub.phase = Phase::Reading;
        }
    }

    pub fn tick_scrub(&mut self) {
        let scrub = &mut self.scrub;
        let share = (scrub.bytes_per_second as f64 * TICK.as_secs_f64()) as i64;
        scrub.allowance = scrub.allowance.min(0) + share;
        scrub.ticks += 1;
        // Damage that waits for its mend would be forgotten in a restart.
        if let Some(left) = self.local.store.unscrubbed().filter(|_| scrub.mend.is_idle()) {
            let moved = scrub.progress.resume_at.replace(left.start) != Some(left.start);
            if moved && scrub.ticks >= SAVE_TICKS {
                scrub.ticks = 0;
                self.local.store.ask_for_checkpoint();
            }
        }
        scrub.compare.tick();
        scrub.mend.tick();
    }

    /// Returns whether it got on.
    pub fn scrub(&mut self) -> Result<bool, StoreError> {
        let mut worked = self.answer_checks()?;
        if self.resync.must_yield(false, self.replicator.leases().now()) {
            return Ok(worked);
        }
        worked |= self.mend()?;
        let store = &mut self.local.store;
        self.scrub.phase = match self.scrub.phase {
            Phase::Reading if store.unscrubbed().is_none() => {
                self.begin_comparing();
                Phase::Comparing
            }
            Phase::Reading if self.scrub.allowance > 0 => {
                let Some(scrubbed) = store.scrub()? else { return Ok(worked) };
                self.scrub.allowance -= scrubbed.bytes as i64;
                self.local.damaged_blocks += scrubbed.damaged.len() as u64;
                scrubbed.damaged.into_iter().for_each(|id| self.scrub.mend.suspect(id));
                Phase::Reading
            }
            Phase::Comparing if self.scrub.compare.has_ended() => {
                self.scrub.mend.try_again();
                Phase::Mending
            }
            Phase::Comparing => return Ok(self.compare()? || worked),
            Phase::Mending if self.scrub.mend.is_idle() && !self.local.backlog.is_hurried() => {
                self.scrub.progress.resume_at = None;
                store.ask_for_checkpoint();
                Phase::Saving
            }
            Phase::Saving if !store.is_checkpoint_asked_for() => {
                self.scrub.ended += 1;
                Phase::Idle
            }
            _ => return Ok(worked),
        };
        Ok(true)
    }

    pub fn scrub_status(&self) -> pb::ScrubStatus {
        let scrub = &self.scrub;
        // Reading blocks back takes nearly all of the time.
        let percent = match (scrub.phase, self.local.store.unscrubbed()) {
            (Phase::Idle, _) => 100,
            (_, Some(left)) => (u128::from(left.start) * 99 / u128::from(left.end)) as u32,
            (_, None) => 99,
        };
        pb::ScrubStatus { number: scrub.progress.number, percent, bytes_per_second: scrub.bytes_per_second }
    }
}
