//! A scrub has three steps: the store reads itself back, each copy is compared with its primary's, and what
//! was found damaged is mended. The agent says when to begin, since an engine has no calendar.

mod compare;
mod flaws;
mod mend;

use orlop_replication::Replicator;
use orlop_store::{Damage, MapRow, Store, StoreError};
use orlop_types::{Digest, Position, StoreId, TICK, VolumeId};

use crate::context::Context;
use crate::saved::ScrubProgress;
use crate::throttle::Throttle;
use compare::{Check, Compare};
pub use flaws::Flaw;
use mend::{Lead, Mend};

/// A restart repeats at most about this many ticks of a scrub.
const SAVE_TICKS: u64 = 3000;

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

pub struct ScrubStatus {
    /// Of the latest order that began a scrub.
    pub number: u64,
    /// It is 100 when none is under way.
    pub percent: u32,
    pub bytes_per_second: u64,
}

#[derive(Default)]
pub(crate) struct Scrub {
    progress: ScrubProgress,
    phase: Phase,
    checked_blocks: u64,
    bytes_per_second: u64,
    /// What it may still read in this tick. A batch may overdraw it.
    allowance: i64,
    ticks_since_saved: u64,
    compare: Compare,
    mend: Mend,
    ended: u64,
}

impl Scrub {
    /// Sets the rate. It also begins a scrub, if none is under way and `number` is new. A clock that was ahead makes it lower.
    pub fn order(&mut self, number: u64, bytes_per_second: u64, store: &mut Store) {
        self.bytes_per_second = bytes_per_second;
        if self.phase == Phase::Idle && ![0, self.progress.number].contains(&number) {
            self.resume(
                ScrubProgress { number, checked_blocks: Some(0), position: Default::default() },
                store,
            );
        }
    }

    pub fn resume(&mut self, progress: ScrubProgress, store: &mut Store) {
        self.progress = progress;
        if let Some(checked) = progress.checked_blocks {
            self.checked_blocks = checked;
            store.begin_scrub(progress.position);
            self.phase = Phase::Reading;
        }
    }

    /// For a checkpoint.
    pub fn progress(&self) -> ScrubProgress {
        self.progress
    }

    pub fn on_check(&mut self, peer: StoreId, check: Check) {
        self.compare.on_check(peer, check);
    }

    pub fn on_digest(&mut self, check: Check, digest: Digest, replicator: &Replicator, cx: &mut Context) {
        self.compare.on_digest(check, digest, replicator, cx);
    }

    /// A repair has found that no copy has the stored block with this id.
    pub fn note_loss(&mut self, id: u64) {
        self.mend.note_loss(id);
    }

    /// The cleaner has met a damaged block. Only a shared one needs a look for its rows.
    pub fn on_damage(&mut self, Damage { id, row, shared_at }: Damage, cx: &mut Context) {
        cx.data.count_damage(1);
        let catalog = cx.catalog.stored();
        let wanted = row.and_then(|MapRow { at: Position { lineage, block, .. }, mapping }| {
            Some((
                (catalog.striping_of(lineage)?.shard_of_block(lineage, block), lineage, block),
                mapping.hash,
            ))
        });
        if let Some(block) = shared_at {
            self.mend.follow(Lead { id, block });
        } else if !wanted.is_some_and(|wanted| !cx.repairs.is_busy(wanted) && cx.repairs.want(wanted)) {
            self.mend.note_loss(id);
        }
    }

    /// For when there may be other copies to ask for lost blocks.
    pub fn retry_losses(&mut self) {
        self.mend.try_again();
    }

    pub fn tick(&mut self, store: &mut Store) {
        let share = (self.bytes_per_second as f64 * TICK.as_secs_f64()) as i64;
        self.allowance = self.allowance.min(0) + share;
        self.ticks_since_saved += 1;
        // Progress is not saved past damage that waits to be mended, which a restart would forget.
        if let Some(position) = store.scrub_position().filter(|_| self.mend.is_idle()) {
            self.progress.checked_blocks = Some(self.checked_blocks);
            let moved = std::mem::replace(&mut self.progress.position, position) != position;
            if moved && self.ticks_since_saved >= SAVE_TICKS {
                self.ticks_since_saved = 0;
                store.ask_for_checkpoint();
            }
        }
        self.compare.tick();
        self.mend.tick();
    }

    /// Returns whether it got on.
    pub fn step(
        &mut self,
        throttle: &Throttle,
        replicator: &Replicator,
        cx: &mut Context,
    ) -> Result<bool, StoreError> {
        let mut worked = self.compare.answer_check(replicator, cx)?;
        if throttle.must_yield(false, replicator.leases().now()) {
            return Ok(worked);
        }
        worked |= self.mend.step(replicator, cx)?;
        self.phase = match self.phase {
            Phase::Reading if cx.data.store.scrub_position().is_none() => {
                self.compare.begin(cx.catalog.stored());
                Phase::Comparing
            }
            Phase::Reading if self.allowance > 0 => {
                let Some(scrubbed) = cx.data.store.scrub()? else { return Ok(worked) };
                self.allowance -= scrubbed.bytes as i64;
                self.checked_blocks += scrubbed.blocks;
                cx.data.count_damage(scrubbed.damaged.len() as u64);
                scrubbed.damaged.into_iter().for_each(|id| self.mend.suspect(id));
                Phase::Reading
            }
            Phase::Comparing if self.compare.has_ended() => {
                self.mend.try_again();
                Phase::Mending
            }
            Phase::Comparing => return Ok(self.compare.step(&mut self.allowance, replicator, cx)? || worked),
            Phase::Mending if self.mend.is_idle() && !cx.data.dirty.is_hurried() => {
                self.progress.checked_blocks = None;
                cx.data.store.ask_for_checkpoint();
                Phase::Saving
            }
            Phase::Saving if !cx.data.store.is_checkpoint_asked_for() => {
                self.ended += 1;
                Phase::Idle
            }
            _ => return Ok(worked),
        };
        Ok(true)
    }

    pub fn status(&self, store: &Store) -> ScrubStatus {
        // Reading blocks back takes nearly all of the time.
        let percent = match (self.phase, store.scrub_position()) {
            (Phase::Idle, _) => 100,
            (_, Some(_)) => {
                (self.checked_blocks.saturating_mul(99) / store.stored_blocks().max(1)).min(99) as u32
            }
            (_, None) => 99,
        };
        ScrubStatus { number: self.progress.number, percent, bytes_per_second: self.bytes_per_second }
    }

    /// A volume's blocks that are damaged here and on every other in-sync copy.
    pub fn lost_blocks(&self, volume: VolumeId) -> Option<Flaw> {
        self.mend.lost(volume)
    }

    /// A lineage's stripes in which the latest scrub found this copy to differ from its primary's.
    pub fn differing_stripes(&self, lineage: VolumeId) -> Option<Flaw> {
        self.compare.differing(lineage)
    }

    /// How many scrubs have ended since the start.
    pub fn ended(&self) -> u64 {
        self.ended
    }

    pub fn compared_stripes(&self) -> u64 {
        self.compare.compared()
    }
}
