//! Frees the blocks of a shard that neither the map nor the plan has here any more.

use orlop_base::{STRIPE_BLOCKS, Waiter};
use orlop_store::StoreError;

use crate::listing::{START, ready};
use crate::node::Node;

impl Node {
    pub(super) fn review_shedding(&mut self) {
        self.resync.shedding.take_if(|(shard, _)| !self.replicator.is_to_shed(*shard));
        if self.resync.shedding.is_none() {
            self.resync.shedding =
                self.replicator.begin_shedding(&mut self.local).map(|shard| (shard, START));
        }
    }

    /// Frees up to a stripe.
    pub(super) fn shed(&mut self) -> Result<bool, StoreError> {
        let local = &mut self.local;
        let Some((shard, at)) =
            self.resync.shedding.filter(|(shard, _)| self.replicator.may_shed(*shard, local))
        else {
            return Ok(false);
        };
        let mut next = local.first_of(shard, Some(at));
        if let Some(from) = next {
            let Some(listing) = ready(local.list(shard, from, Waiter::Resync))? else { return Ok(false) };
            if listing.blocks.is_empty() {
                next = listing.next;
            } else {
                let mut blocks = from.1..(from.1 + 1).next_multiple_of(STRIPE_BLOCKS);
                let trimmed = local.store.trim((from.0, u64::MAX), &mut blocks, |_| true, Waiter::Resync);
                if ready(trimmed)?.is_none() {
                    return Ok(false);
                }
                next = Some((from.0, blocks.start));
            }
        }
        self.resync.shedding = next.map(|next| (shard, next));
        if next.is_none() {
            self.replicator.finish_shedding(shard);
            self.resync.due = true;
        }
        Ok(true)
    }
}
