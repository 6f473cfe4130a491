//! Goes through the volumes' maps for blocks that are suspected of damage, and has those repaired.
//!
//! Only a map says which shard's copies have a block, and which volumes share one that none has.

use std::collections::BTreeSet;

use orlop_store::{MapRow, StoreError};
use orlop_types::{Miss, Position, STRIPE_BLOCKS, ShardId, Waiter, shard_index};

use super::Flaws;
use crate::listing::{START, ready};
use crate::node::Node;

/// The low bits of blocks' ids, which bounds the set. A block that is suspected wrongly costs one read.
type Suspects = BTreeSet<u16>;

#[derive(Default)]
pub(crate) struct Mend {
    /// For the next walk: what has been found since this one began, and what this one could not repair.
    next: Suspects,
    due: bool,
    walk: Option<Walk>,
    /// What the last walk found damaged on every in-sync copy.
    pub lost: Flaws,
}

struct Walk {
    suspects: Suspects,
    at: Option<Position>,
    /// Of one stripe. One whose repair was asked for in this tick has the count of repairs at that time.
    open: Vec<(ShardId, MapRow, Option<u64>)>,
    lost: Flaws,
    repairs_before: u64,
}

impl Mend {
    pub fn suspect(&mut self, id: u64) {
        self.next.insert(id as u16);
        self.due = true;
    }

    /// No copy had this block. Other volumes may share it.
    pub fn note_loss(&mut self, id: u64) {
        let is_known = |suspects: &Suspects| suspects.contains(&(id as u16));
        if !is_known(&self.next) && !self.walk.as_ref().is_some_and(|walk| is_known(&walk.suspects)) {
            self.suspect(id);
        }
    }

    /// For when there may be other copies to ask.
    pub fn try_again(&mut self) {
        self.due |= !self.next.is_empty() || self.walk.is_some();
    }

    pub fn is_idle(&self) -> bool {
        !self.due && self.walk.is_none()
    }

    pub fn tick(&mut self) {
        self.walk.iter_mut().flat_map(|walk| &mut walk.open).for_each(|(.., asked)| *asked = None);
    }
}

impl Node {
    /// Returns whether it got on.
    pub(super) fn mend(&mut self) -> Result<bool, StoreError> {
        let (mend, repairs) = (&mut self.scrub.mend, self.local.repairs.repaired);
        if mend.is_idle() || self.local.store.is_waiting(Waiter::Mend) {
            return Ok(false);
        }
        let mut walk = mend.walk.take().unwrap_or_else(|| {
            mend.due = false;
            let (suspects, open, lost) = (std::mem::take(&mut mend.next), Vec::new(), Flaws::default());
            Walk {
                at: (!suspects.is_empty()).then_some(START),
                suspects,
                open,
                lost,
                repairs_before: repairs,
            }
        });
        let outcome = match walk.at {
            _ if !walk.open.is_empty() => self.mend_blocks(&mut walk),
            Some(from) => self.find_suspects(&mut walk, from).map(|()| true),
            None => {
                // A repair through one volume also serves those that had been given up on.
                if !walk.lost.0.is_empty() && repairs > walk.repairs_before {
                    mend.due = true;
                } else {
                    mend.lost = walk.lost;
                }
                return Ok(true);
            }
        };
        self.scrub.mend.walk = Some(walk);
        Ok(ready(outcome)? == Some(true))
    }

    fn find_suspects(&mut self, walk: &mut Walk, from: Position) -> Result<(), Miss> {
        let (catalog, lineage) = (&self.local.catalog, from.lineage);
        let Some(first) = catalog.volume(lineage).filter(|_| catalog.has_views(lineage) == Some(true)) else {
            walk.at = self.local.after(lineage);
            return Ok(());
        };
        let shards = catalog.maps.shard_count(first.map as u16).expect("a volume has its map");
        let shard = ShardId::new(first.map as u16, shard_index(lineage, from.block / STRIPE_BLOCKS, shards));
        let listing = self.local.list(shard, from, u64::MAX, Waiter::Mend)?;
        let is_suspect = |MapRow { mapping, .. }: &MapRow| {
            mapping.has_data() && walk.suspects.contains(&(mapping.id as u16))
        };
        walk.open = listing.rows.into_iter().filter(is_suspect).map(|row| (shard, row, None)).collect();
        walk.at = listing.next;
        Ok(())
    }

    /// Returns whether it got on.
    fn mend_blocks(&mut self, walk: &mut Walk) -> Result<bool, Miss> {
        let (mut worked, mut n, repairs) = (false, 0, Some(self.local.repairs.repaired));
        while let Some(&(shard, row, asked)) = walk.open.get(n) {
            let damage = ((shard, row.at.lineage, row.at.block), row.mapping.hash);
            let outcome = if asked == repairs || self.local.repairs.is_busy(damage) {
                Err(Miss::Busy)
            } else {
                self.mend_block(shard, row, &mut walk.lost)
            };
            match outcome {
                Ok(true) => drop(walk.open.swap_remove(n)),
                Ok(false) => walk.open[n].2 = repairs,
                Err(Miss::Damaged) => return Err(Miss::Damaged),
                Err(_) if self.local.store.may_wait_more(Waiter::Mend) => n += 1,
                Err(_) => break,
            }
            worked |= outcome.is_ok();
        }
        Ok(worked)
    }

    /// Returns whether this walk is done with the block.
    fn mend_block(&mut self, shard: ShardId, row: MapRow, lost: &mut Flaws) -> Result<bool, Miss> {
        let (MapRow { at: Position { lineage, block, layer }, mapping }, local) = (row, &mut self.local);
        let rows = local.store.rows(lineage, block, Waiter::Mend)?;
        if !rows.contains(&row) {
            return Ok(true);
        }
        let others = (rows.iter().map(|other| other.at.layer))
            .chain(local.backlog.writes(lineage, block).map(|(_, other, _)| other))
            .chain(local.backlog.trims.over(shard, lineage, block).map(|trim| trim.layer));
        let layers = std::iter::once(layer).chain(others.filter(|other| other.generation > layer.generation));
        let readers = local
            .latest()
            .snapshot_tree(lineage)
            .map_or(vec![lineage], |snapshot_tree| snapshot_tree.readers(layers));
        // No one reads it any more. It is freed before the scrub ends, or the next would count it again.
        if readers.is_empty() || local.backlog.covers(row.at) || local.backlog.trims.hides(shard, &row) {
            local.backlog.hurry();
            return Ok(true);
        }
        if local.store.check(mapping, Waiter::Mend)? {
            return Ok(true);
        }
        // The other copies may have a later version, in both cases.
        if self.replicator.committed(shard).is_none() {
            self.scrub.mend.next.insert(mapping.id as u16);
            return Ok(true);
        }
        let blocks = block..block + 1;
        if local.repairs.want(((shard, lineage, block), mapping.hash))
            || self.replicator.uncommitted().any(|logged| logged.record.head.touches(lineage, &blocks))
        {
            return Ok(false);
        }
        self.scrub.mend.next.insert(mapping.id as u16);
        readers.into_iter().for_each(|view| lost.add(view, block));
        Ok(true)
    }
}
