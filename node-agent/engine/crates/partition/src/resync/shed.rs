//! Frees the blocks of a shard that neither the map nor the plan has here any more.

use orlop_replication::Replicator;
use orlop_store::{MapRow, Maps, StoreError};
use orlop_types::{Position, ShardId, Waiter};

use crate::context::Context;
use crate::outcome::ready;
use crate::scan::{self, START};

#[derive(Default)]
pub(super) struct Shedder {
    /// The shard that it frees, and how far it has come.
    current: Option<(ShardId, Position)>,
}

impl Shedder {
    pub fn is_idle(&self) -> bool {
        self.current.is_none()
    }

    pub fn choose(&mut self, replicator: &mut Replicator, cx: &mut Context) {
        self.current.take_if(|(shard, _)| !replicator.is_to_shed(*shard));
        if self.current.is_none() {
            self.current = replicator.begin_shedding(cx).map(|shard| (shard, START));
        }
    }

    /// Frees up to a stripe, and returns whether it got on.
    pub fn step(&mut self, replicator: &mut Replicator, cx: &mut Context) -> Result<bool, StoreError> {
        let Some((shard, at)) = self.current.filter(|(shard, _)| replicator.may_shed(*shard, cx)) else {
            return Ok(false);
        };
        let mut next = scan::first_of(shard, Some(at), cx.catalog.latest());
        if let Some(from) = next {
            let listing = scan::list((shard, from, u64::MAX), Waiter::Resync, cx.data, cx.catalog);
            let Some(listing) = ready(listing)? else { return Ok(false) };
            if !listing.rows.is_empty() {
                let blocks = (from.lineage, &mut (from.block..listing.end));
                let free = |maps: &mut Maps, rows: &[MapRow]| maps.free(shard, rows, Waiter::Resync);
                if ready(cx.data.store.maps().revise(blocks, |_| true, Waiter::Resync, free))?.is_none() {
                    return Ok(false);
                }
            }
            next = listing.next;
        }
        self.current = next.map(|next| (shard, next));
        if next.is_none() {
            replicator.finish_shedding(shard);
        }
        Ok(true)
    }
}
