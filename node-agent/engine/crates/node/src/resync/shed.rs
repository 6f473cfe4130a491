//! Frees the blocks of a shard that neither the map nor the plan has here any more.

use orlop_store::StoreError;
use orlop_types::Waiter;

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
            let Some(listing) = ready(local.list(shard, from, u64::MAX, Waiter::Resync))? else {
                return Ok(false);
            };
            if !listing.rows.is_empty() {
                let blocks = (from.lineage, &mut (from.block..listing.end));
                let freed = local.store.revise(
                    blocks,
                    |_| true,
                    Waiter::Resync,
                    |store, rows| store.free(rows, Waiter::Resync),
                );
                if ready(freed)?.is_none() {
                    return Ok(false);
                }
            }
            next = listing.next;
        }
        self.resync.shedding = next.map(|next| (shard, next));
        if next.is_none() {
            self.replicator.finish_shedding(shard);
            self.resync.due = true;
        }
        Ok(true)
    }
}
