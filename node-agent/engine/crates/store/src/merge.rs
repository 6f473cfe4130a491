//! Merges neighbouring runs, so that a lookup has few to search and dead rows go away.
//!
//! A long merge goes in slices. After each, its output so far joins the tree, and its inputs lose the keys
//! and the segments that this covers. So it needs little room, and a restart keeps what it has done.

use std::collections::BTreeSet;
use std::ops::Range;

use orlop_types::{DriveAddress, Miss, Waiter};

use crate::checkpoint::Checkpointer;
use crate::context::Context;
use crate::error::StoreError;
use crate::page::{DELETED, Key};
use crate::pool::Pool;
use crate::space::{SLICES, USUAL_RUNS};
use crate::tree::run::{NoSegment, Run, RunBuilder};
use crate::tree::{self, Slice, Tree};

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
/// one would take the CPU from hosts.
const ROWS_FOR_A_CHANGE: u64 = 8;
const ROWS_IN_A_TICK: u64 = 8 << 10;

#[derive(Default)]
pub(crate) struct Merger {
    merges: Vec<Merge>,
    /// Whether to look for a merge again.
    runs_changed: bool,
    /// The ids of runs that have fewer whole copies than they should.
    unsound: BTreeSet<u64>,
    /// Runs may have been written while one drive had to take both copies.
    mirrors_in_doubt: bool,
}

struct Merge {
    /// The ids of neighbouring runs, newest first.
    inputs: Vec<u64>,
    /// No run is older, so a deleted row hides nothing.
    is_last: bool,
    output: RunBuilder,
    /// How many of the output's segments are in the tree, after the inputs.
    installed: usize,
    /// Of the inputs' segments.
    slice: usize,
    phase: Phase,
    /// Rows, since the last tick.
    copied: u64,
}

enum Phase {
    Copying(Key),
    /// Until the drives have the writes up to `mark`, the pages may be in no cache and on no drive.
    Writing {
        mark: u64,
        next: Option<Key>,
        leaves: Vec<u32>,
    },
}

impl Merge {
    fn uninstalled(&self) -> impl Iterator<Item = DriveAddress> {
        let Run { segments, mirrors, .. } = self.output.run();
        [segments, mirrors]
            .into_iter()
            .flat_map(|places| places.iter().skip(self.installed))
            .copied()
            .map(DriveAddress)
    }

    fn inputs_in(&self, tree: &Tree) -> Range<usize> {
        let first =
            tree.runs().iter().position(|run| run.id == self.inputs[0]).expect("inputs stay in place");
        first..first + self.inputs.len()
    }

    fn may_copy(&self, cx: &Context) -> bool {
        let [now, before] = cx.tree.sets();
        let is_due = before == 0 || self.copied < ROWS_IN_A_TICK + ROWS_FOR_A_CHANGE * now;
        is_due || cx.space().check_room_for_rows().is_err() || cx.space().is_cleaner_stuck()
    }

    /// Returns the next phase.
    fn copy(&mut self, slice: Slice, inputs: &[Run], pool: &mut Pool) -> Result<Phase, NoSegment> {
        let Slice { rows, next, leaves } = slice;
        self.copied += rows.len() as u64;
        for row in rows.iter().filter(|(_, value)| *value != DELETED || !self.is_last) {
            self.output.push(row, pool)?;
        }
        let passed: usize = inputs.iter().zip(&leaves).map(|(run, &leaf)| run.segments_before(leaf)).sum();
        match next {
            Some(next) if passed < self.slice => return Ok(Phase::Copying(next)),
            _ => self.output.finish_for_now(pool)?,
        }
        Ok(Phase::Writing { mark: pool.writer.mark(), next, leaves })
    }
}

#[derive(PartialEq, Eq)]
enum Step {
    Idle,
    Worked,
    Ended,
}

impl Merger {
    /// For when a checkpoint has added a run or freed segments.
    pub fn look_again(&mut self) {
        self.runs_changed = true;
    }

    /// For when a drive has come to take second copies.
    pub fn doubt_mirrors(&mut self) {
        self.mirrors_in_doubt = true;
    }

    /// Has a run written anew.
    pub fn rewrite(&mut self, run: u64) {
        self.runs_changed |= self.unsound.insert(run);
    }

    pub fn is_unsound(&self, run: &Run) -> bool {
        self.unsound.contains(&run.id)
    }

    fn report(&self, cx: &mut Context) {
        cx.activity.is_merging = !self.merges.is_empty();
        cx.activity.merging_segments = self.merges.iter().map(|merge| merge.uninstalled().count()).sum();
    }

    /// Whether an unsound run may yet be rewritten without more room.
    pub fn is_rewriting(&self) -> bool {
        !self.unsound.is_empty() && (self.runs_changed || !self.merges.is_empty())
    }

    /// Marks those that are not wholly on two drives, where the node has two.
    pub fn find_unsound_runs(&mut self, cx: &Context) {
        let segments = &cx.pool.segments;
        let unsound = cx.tree.runs().iter().filter(|run| {
            let mut pairs = run.segments.iter().zip(&run.mirrors);
            let is_apart = !run.mirrors.is_empty()
                && pairs.all(|(a, b)| DriveAddress(*a).drive() != DriveAddress(*b).drive());
            run.addresses().any(|at| segments.is_lost(at)) || (!is_apart && segments.mirrors() > 1)
        });
        self.unsound.extend(unsound.map(|run| run.id));
        self.runs_changed = true;
    }

    pub fn tick(&mut self, checkpointer: &mut Checkpointer, cx: &Context) {
        if self.merges.is_empty() && !checkpointer.is_running() && std::mem::take(&mut self.mirrors_in_doubt)
        {
            self.find_unsound_runs(cx);
            checkpointer.ask();
        }
        self.merges.iter_mut().for_each(|merge| merge.copied = 0);
    }

    fn next_merge(&self, cx: &Context) -> Option<Range<usize>> {
        let runs = cx.tree.runs();
        let idle = |run: &Run| {
            !self.merges.iter().any(|merge| merge.inputs.contains(&run.id) || merge.output.run().id == run.id)
        };
        let spare = cx.pool.segments.free_count().saturating_sub(cx.space().merge_floor());
        let fits = |segments: usize, count: usize| cx.space().room_to_merge(segments, count) <= spare;
        let is_urgent = cx.space().is_cleaner_stuck();
        let most_rows = if self.merges.len() + 1 < MAX_MERGES {
            u64::MAX
        } else {
            SHORT_MERGE * cx.reserve.max_changes() as u64
        };
        let may_gather = !is_urgent
            && runs.len() < USUAL_RUNS
            && cx.space().room() > 2 * cx.space().room_for_runs() as i64;
        let gathers = |run: &Run| may_gather && cx.tree.has_filter(run);
        (0..runs.len()).filter(|&first| idle(&runs[first])).find_map(|first| {
            let (mut end, mut rows, mut segments) =
                (first + 1, runs[first].rows, runs[first].addresses().count());
            let is_due = |run: &Run, rows: u64| {
                if gathers(run) { 3 * rows >= 2 * run.rows } else { is_urgent || rows * RATIO >= run.rows }
            };
            while let Some(run) = runs.get(end).filter(|run| idle(run) && is_due(run, rows)) {
                if !fits(segments + run.addresses().count(), end + 1 - first) || rows + run.rows > most_rows {
                    break;
                }
                segments += run.addresses().count();
                rows += run.rows;
                end += 1;
            }
            let rewrite = self.unsound.contains(&runs[first].id) && rows <= most_rows && fits(segments, 1);
            let least = if runs[first..end].iter().all(gathers) { GATHERED } else { 2 };
            (end - first >= least || rewrite).then_some(first..end)
        })
    }

    /// Returns whether any merge got on.
    pub fn step(&mut self, checkpointer: &mut Checkpointer, cx: &mut Context) -> Result<bool, StoreError> {
        if self.merges.len() < MAX_MERGES
            && (std::mem::take(&mut self.runs_changed)
                || (self.merges.is_empty() && cx.space().is_cleaner_stuck()))
            && let Some(inputs) = self.next_merge(cx)
        {
            let (is_last, inputs) = (inputs.end == cx.tree.runs().len(), &cx.tree.runs()[inputs]);
            // A look-up that gets to the oldest run nearly always ends there, so that needs no filter.
            let rows = (!is_last).then(|| inputs.iter().map(|run| run.rows).sum());
            self.merges.push(Merge {
                is_last,
                slice: inputs.iter().map(|run| run.segments.len()).sum::<usize>().div_ceil(SLICES),
                inputs: inputs.iter().map(|run| run.id).collect(),
                output: RunBuilder::new(cx.tree.new_run_id(), rows, &cx.pool),
                installed: 0,
                phase: Phase::Copying(Key::default()),
                copied: 0,
            });
            self.runs_changed = true;
            self.report(cx);
        }
        let mut worked = false;
        for n in (0..self.merges.len()).rev() {
            for _ in 0..LEAVES_IN_A_STEP {
                let step = self.advance(n, checkpointer, cx)?;
                worked |= step != Step::Idle;
                if step == Step::Ended {
                    self.merges.remove(n);
                }
                if step != Step::Idle {
                    self.report(cx);
                }
                if step != Step::Worked {
                    break;
                }
            }
        }
        Ok(worked)
    }

    fn advance(
        &mut self,
        n: usize,
        checkpointer: &mut Checkpointer,
        cx: &mut Context,
    ) -> Result<Step, StoreError> {
        let from = match self.merges[n].phase {
            Phase::Writing { mark, .. } if cx.pool.writer.has_finished(mark) => {
                return Ok(self.install(n, checkpointer, cx));
            }
            Phase::Copying(from) if self.merges[n].may_copy(cx) => from,
            _ => return Ok(Step::Idle),
        };
        let (free, waiter) = (cx.pool.segments.free_count(), Waiter::Merge(self.merges[n].output.run().id));
        if cx.pool.writer.is_busy() || cx.pool.reader.is_waiting(waiter) {
            return Ok(Step::Idle);
        }
        if free < cx.space().base() && cx.pool.segments.soon_free() > 0 {
            if !checkpointer.is_running() {
                checkpointer.ask();
            }
            return Ok(Step::Idle);
        }
        let (inputs, has_room) =
            (&cx.tree.runs()[self.merges[n].inputs_in(&cx.tree)], free >= cx.space().merge_floor());
        let (merge, pool) = (&mut self.merges[n], &mut cx.pool);
        let slice = match tree::scan(&[], inputs, from, Key::MAX, &mut pool.reader, waiter) {
            Ok(slice) => slice,
            Err(Miss::Damaged) => return Err(StoreError::DamagedMetadata),
            Err(_) => return Ok(Step::Idle),
        };
        let Some(Ok(phase)) = has_room.then(|| merge.copy(slice, inputs, pool)) else {
            // It is tried again after the next checkpoint.
            merge.uninstalled().for_each(|at| pool.segments.give_up(at));
            pool.reader.pages().forget(merge.output.run().id, u32::MAX);
            return Ok(Step::Ended);
        };
        merge.phase = phase;
        Ok(Step::Worked)
    }

    fn install(&mut self, n: usize, checkpointer: &mut Checkpointer, cx: &mut Context) -> Step {
        let inputs = self.merges[n].inputs_in(&cx.tree);
        let (merge, pool) = (&mut self.merges[n], &mut cx.pool);
        let end = inputs.end + usize::from(merge.installed > 0);
        if let Phase::Writing { next: Some(next), ref leaves, .. } = merge.phase {
            cx.tree.cut(inputs.clone(), next, leaves, pool);
            cx.tree.install(inputs.end..end, &merge.output);
            (merge.installed, merge.phase) = (merge.output.run().segments.len(), Phase::Copying(next));
            cx.stats.merge_slices += 1;
            return Step::Worked;
        }
        cx.tree.install(inputs.start..end, &merge.output).iter().for_each(|run| run.retire(pool));
        self.runs_changed = true;
        cx.stats.merges += 1;
        if merge.inputs.iter().filter(|id| self.unsound.remove(id)).count() > 0 {
            cx.stats.rewritten_runs += 1;
            checkpointer.ask();
        }
        Step::Ended
    }
}
