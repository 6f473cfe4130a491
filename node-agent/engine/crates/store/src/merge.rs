//! Merges neighbouring runs, so that a lookup has few to search and dead rows go away.

use std::ops::Range;

use orlop_base::{Miss, Waiter};

use crate::page::{DELETED, Key};
use crate::run::{NoSegment, Run, RunBuilder};
use crate::space::USUAL_RUNS;
use crate::{Store, StoreError, tree};

/// A run is merged with the newer ones once they have one part in this many of its rows.
const RATIO: u64 = 3;
/// Runs with filters cost look-ups little. They wait until this many are alike, so their rows are copied less often.
const GATHERED: usize = 4;
/// The last of these is kept for short merges, so that long ones never let the runs pile up.
const MAX_MERGES: usize = 4;
/// In checkpoints' worth of rows.
const SHORT_MERGE: u64 = 64;
const LEAVES_IN_A_STEP: usize = 2;
/// While rows change, a merge copies this many for each, and as many more in a tick. At full speed, a long
/// one would take the CPU and every free segment from hosts' writes.
const ROWS_FOR_A_CHANGE: u64 = 8;
const ROWS_IN_A_TICK: u64 = 32 << 10;

pub(crate) struct Merge {
    /// The ids of neighbouring runs, newest first.
    inputs: Vec<u64>,
    output: RunBuilder,
    phase: Phase,
    /// Rows, since the last tick.
    copied: u64,
}

enum Phase {
    Copying(Key),
    /// Until the drives have these writes, the pages may be in no cache and on no drive.
    Writing(u64),
}

enum Step {
    Idle,
    Worked,
    Ended,
}

impl Store {
    pub(crate) fn merging_segments(&self) -> usize {
        self.merges.iter().map(|merge| merge.output.run.segments.len() + merge.output.run.mirrors.len()).sum()
    }

    /// Whether an unsound run may yet be rewritten without more room.
    pub(crate) fn is_rewriting(&self) -> bool {
        !self.unsound.is_empty() && (self.runs_changed || !self.merges.is_empty())
    }

    pub(crate) fn tick_merges(&mut self) {
        self.merges.iter_mut().for_each(|merge| merge.copied = 0);
        self.tree.sets = [0, self.tree.sets[0]];
    }

    fn may_copy(&self, merge: &Merge) -> bool {
        let is_quiet = self.tree.sets[1] == 0;
        let is_due = is_quiet || merge.copied < ROWS_IN_A_TICK + ROWS_FOR_A_CHANGE * self.tree.sets[0];
        (is_due || self.check_room_for_rows().is_err()) && !self.merges_wait_for_room()
    }

    fn next_merge(&self) -> Option<Range<usize>> {
        let runs = &self.tree.runs;
        let idle = |run: &Run| !self.merges.iter().any(|merge| merge.inputs.contains(&run.id));
        let spare = (self.pool.segments.free_count + self.lent_segments()).saturating_sub(self.merge_floor());
        let most_rows =
            if self.merges.len() + 1 < MAX_MERGES { u64::MAX } else { SHORT_MERGE * self.max_changes as u64 };
        let may_gather = runs.len() < USUAL_RUNS && self.room() > 2 * self.room_for_runs() as i64;
        let gathers = |run: &Run| may_gather && self.tree.filters.contains_key(&run.id);
        (0..runs.len()).filter(|&first| idle(&runs[first])).find_map(|first| {
            let (mut end, mut rows, mut segments) =
                (first + 1, runs[first].rows, runs[first].places().count());
            let is_due = |run: &Run, rows: u64| {
                if gathers(run) { 3 * rows >= 2 * run.rows } else { rows * RATIO >= run.rows }
            };
            while let Some(run) = runs.get(end).filter(|run| idle(run) && is_due(run, rows)) {
                if segments + run.places().count() > spare || rows + run.rows > most_rows {
                    break;
                }
                segments += run.places().count();
                rows += run.rows;
                end += 1;
            }
            let rewrite = self.unsound.contains(&runs[first].id) && rows <= most_rows && segments <= spare;
            let least = if runs[first..end].iter().all(gathers) { GATHERED } else { 2 };
            (end - first >= least || rewrite).then_some(first..end)
        })
    }

    pub(crate) fn merge(&mut self) -> Result<bool, StoreError> {
        if self.merges.len() < MAX_MERGES
            && std::mem::take(&mut self.runs_changed)
            && let Some(inputs) = self.next_merge()
        {
            // A look-up that gets to the oldest run nearly always ends there.
            let rows = (inputs.end < self.tree.runs.len())
                .then(|| self.tree.runs[inputs.clone()].iter().map(|run| run.rows).sum());
            let inputs = self.tree.runs[inputs].iter().map(|run| run.id).collect();
            let output = RunBuilder::new(self.tree.new_run_id(), rows, &self.pool);
            self.merges.push(Merge { inputs, output, phase: Phase::Copying(Key::default()), copied: 0 });
            self.runs_changed = true;
        }
        let mut worked = false;
        for n in (0..self.merges.len()).rev() {
            match self.advance(n)? {
                Step::Idle => {}
                Step::Worked => worked = true,
                Step::Ended => {
                    self.merges.remove(n);
                    worked = true;
                }
            }
        }
        Ok(worked)
    }

    fn advance(&mut self, n: usize) -> Result<Step, StoreError> {
        let (floor, may_copy) = (self.merge_floor(), self.may_copy(&self.merges[n]));
        let (merge, pool) = (&mut self.merges[n], &mut self.pool);
        let first =
            self.tree.runs.iter().position(|run| run.id == merge.inputs[0]).expect("inputs stay in place");
        let inputs = first..first + merge.inputs.len();
        let waiter = Waiter::Merge(merge.output.run.id);
        let mut step = Step::Idle;
        for _ in 0..LEAVES_IN_A_STEP {
            let from = match merge.phase {
                Phase::Writing(mark) if pool.writer.has_finished(mark) => {
                    self.tree.install(inputs, &mut merge.output).iter().for_each(|run| pool.retire(run));
                    self.runs_changed = true;
                    self.merge_fell_short &= self.tree.runs.len() <= first + 1;
                    self.stats.merges += 1;
                    if merge.inputs.iter().filter(|id| self.unsound.remove(id)).count() > 0 {
                        self.stats.rewritten_runs += 1;
                        self.ask_for_checkpoint();
                    }
                    return Ok(Step::Ended);
                }
                Phase::Copying(from)
                    if may_copy && !pool.writer.is_busy() && !pool.reader.is_waiting(waiter) =>
                {
                    from
                }
                _ => break,
            };
            let runs = &self.tree.runs;
            let slice = match tree::scan(&[], &runs[inputs.clone()], from, Key::MAX, &mut pool.reader, waiter)
            {
                Ok(slice) => slice,
                Err(Miss::Damaged) => return Err(StoreError::DamagedMetadata),
                Err(_) => break,
            };
            // Below the oldest run, a deleted row hides nothing.
            let mut rows =
                slice.rows.iter().filter(|(_, value)| *value != DELETED || inputs.end < runs.len());
            let written = (if pool.segments.free_count < floor { Err(NoSegment) } else { Ok(()) })
                .and_then(|()| rows.try_for_each(|row| merge.output.push(row, pool)))
                .and_then(|()| if slice.next.is_none() { merge.output.finish(pool) } else { Ok(()) });
            if written.is_err() {
                // It is tried again after the next checkpoint, and a shorter one may be at once.
                pool.retire(&merge.output.run);
                self.runs_changed |= !std::mem::replace(&mut self.merge_fell_short, true);
                return Ok(Step::Ended);
            }
            merge.phase = slice.next.map_or(Phase::Writing(pool.writer.mark()), Phase::Copying);
            merge.copied += slice.rows.len() as u64;
            step = Step::Worked;
        }
        Ok(step)
    }
}
