//! Merges neighbouring runs, so that a lookup has few to search and dead rows go away.

use std::ops::Range;

use orlop_base::{Miss, Waiter};

use crate::page::{DELETED, Key};
use crate::run::{NoSegment, Run, RunBuilder};
use crate::{Store, StoreError, tree};

/// A run is merged with the newer ones once they have one part in this many of its rows.
const RATIO: u64 = 3;
/// The last of these is kept for short merges, so that long ones never let the runs pile up.
const MAX_MERGES: usize = 4;
/// In checkpoints' worth of rows.
const SHORT_MERGE: u64 = 64;
const LEAVES_IN_A_STEP: usize = 2;

pub(crate) struct Merge {
    /// The ids of neighbouring runs, newest first.
    inputs: Vec<u64>,
    output: RunBuilder,
    phase: Phase,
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

    fn next_merge(&self) -> Option<Range<usize>> {
        let runs = &self.tree.runs;
        let idle = |run: &Run| !self.merges.iter().any(|merge| merge.inputs.contains(&run.id));
        let spare = self.pool.segments.free_count.saturating_sub(self.merge_floor());
        let most_rows =
            if self.merges.len() + 1 < MAX_MERGES { u64::MAX } else { SHORT_MERGE * self.max_changes as u64 };
        (0..runs.len()).filter(|&first| idle(&runs[first])).find_map(|first| {
            let (mut end, mut rows, mut segments) =
                (first + 1, runs[first].rows, runs[first].places().count());
            while let Some(run) = runs.get(end).filter(|run| idle(run) && rows * RATIO >= run.rows) {
                if segments + run.places().count() > spare || rows + run.rows > most_rows {
                    break;
                }
                segments += run.places().count();
                rows += run.rows;
                end += 1;
            }
            let rewrite = self.unsound.contains(&runs[first].id) && rows <= most_rows && segments <= spare;
            (end > first + 1 || rewrite).then_some(first..end)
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
            self.merges.push(Merge { inputs, output, phase: Phase::Copying(Key::default()) });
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
        let floor = self.merge_floor();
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
                    self.stats.merges += 1;
                    if merge.inputs.iter().filter(|id| self.unsound.remove(id)).count() > 0 {
                        self.stats.rewritten_runs += 1;
                        self.ask_for_checkpoint();
                    }
                    return Ok(Step::Ended);
                }
                Phase::Copying(from) if !pool.writer.is_busy() && !pool.reader.is_waiting(waiter) => from,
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
                // It is tried again after the next checkpoint.
                pool.retire(&merge.output.run);
                return Ok(Step::Ended);
            }
            merge.phase = slice.next.map_or(Phase::Writing(pool.writer.mark()), Phase::Copying);
            step = Step::Worked;
        }
        Ok(step)
    }
}
