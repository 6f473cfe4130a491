//! The primary's side: compares a joining copy's sums with its own, and names the regions that may differ.

use std::collections::{BTreeMap, VecDeque};

use orlop_replication::Replicator;
use orlop_store::StoreError;
use orlop_types::{Ballot, Message, Miss, Region, ShardId, StoreId, Sums, Waiter};

use super::source::wait_for_base;
use crate::context::Context;
use crate::outcome::ready;
use crate::throttle::Throttle;
use crate::trims::Trim;

struct Job {
    from: StoreId,
    shard: ShardId,
    ballot: Ballot,
    base: u64,
    theirs: Sums,
}

#[derive(Default)]
pub(super) struct Comparer {
    jobs: VecDeque<Job>,
}

impl Comparer {
    pub fn on_sums(&mut self, (from, shard, ballot): (StoreId, ShardId, Ballot), base: u64, theirs: Sums) {
        if (Region::FIRST..theirs.end).contains(&theirs.from) {
            self.jobs.retain(|job| (job.from, job.shard) != (from, shard));
            self.jobs.push_back(Job { from, shard, ballot, base, theirs });
        }
    }

    /// Sends the replies that are ready, and returns whether there were any.
    pub fn step(
        &mut self,
        throttle: &Throttle,
        replicator: &Replicator,
        cx: &mut Context,
    ) -> Result<bool, StoreError> {
        let mut worked = false;
        for _ in 0..self.jobs.len() {
            let job @ Job { from, shard, ballot, .. } = self.jobs.pop_front().expect("it was counted");
            if replicator.committed_for(from, shard, ballot).is_none() {
                continue;
            }
            match ready(job.compare(cx))? {
                Some((regions, end)) => {
                    let busy = throttle.serves_hosts();
                    cx.links.send(from, Message::Differences { shard, ballot, regions, end, busy });
                    worked = true;
                }
                None if cx.data.store.is_waiting(Waiter::Resync) => {
                    self.jobs.push_front(job);
                    break;
                }
                None => self.jobs.push_back(job),
            }
        }
        Ok(worked)
    }
}

impl Job {
    /// The regions that may differ, and how far it has compared.
    fn compare(&self, cx: &mut Context) -> Result<(Vec<Region>, Region), Miss> {
        wait_for_base(self.shard, self.base, cx)?;
        let ours = cx.data.store.maps().sums(self.shard, self.theirs.from, Waiter::Resync)?;
        let end = ours.end.min(self.theirs.end);
        let mut both = BTreeMap::<Region, [u64; 2]>::new();
        for (side, sums) in [&ours, &self.theirs].into_iter().enumerate() {
            for &(region, sum) in sums.sums.iter().filter(|(region, _)| *region < end) {
                both.entry(region).or_default()[side] = sum;
            }
        }
        // The joining copy may have missed a trim whose rows are still in the sums here.
        let is_trimmed = |region: Region| {
            cx.data.dirty.trims().of(self.shard).iter().any(|Trim { lineage, left, .. }| {
                *lineage == region.lineage
                    && left.start < region.blocks().end
                    && region.blocks().start < left.end
            })
        };
        both.retain(|&region, [ours, theirs]| ours != theirs || is_trimmed(region));
        Ok((both.into_keys().collect(), end))
    }
}
