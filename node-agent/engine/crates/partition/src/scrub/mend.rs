//! Searches the volumes' maps for stored blocks that are suspected of damage, and has those repaired.
//!
//! The store knows a damaged block only by its id. Only a map says which shard's copies have it too, and
//! which volumes lose data if none has. With a *lead*, one block of each lineage is looked at before all the others.

use std::collections::BTreeSet;

use orlop_replication::Replicator;
use orlop_store::{MapRow, StoreError};
use orlop_types::{Miss, Position, ShardId, VolumeId, Waiter};

use super::flaws::{Flaw, Flaws};
use crate::context::Context;
use crate::outcome::ready;
use crate::scan::{self, START};

/// The low bits of blocks' ids, which bounds the set. A block that is suspected wrongly costs one read.
type Suspects = BTreeSet<u16>;

const MAX_LEADS: usize = 256;

/// A shared block, and a block number at which some lineage probably has it.
#[derive(Clone, Copy)]
pub(super) struct Lead {
    pub id: u64,
    pub block: u64,
}

/// A row of the current stripe that points to a suspect.
#[derive(Clone, Copy)]
struct OpenRow {
    shard: ShardId,
    row: MapRow,
    /// If its repair was asked for in this tick, how many blocks had been repaired by then.
    asked: Option<u64>,
}

struct Walk {
    suspects: Suspects,
    /// The walk follows only this, and ends once that block is whole.
    lead: Option<Lead>,
    is_lead_whole: bool,
    at: Option<Position>,
    open: Vec<OpenRow>,
    lost: Flaws,
    repairs_before: u64,
}

#[derive(Default)]
pub(super) struct Mend {
    /// For the next walk: what has been found since this one began, and what this one could not repair.
    next: Suspects,
    due: bool,
    leads: Vec<Lead>,
    walk: Option<Walk>,
    /// What the last walk found damaged on every in-sync copy.
    lost: Flaws,
}

impl Walk {
    fn new(suspects: Suspects, lead: Option<Lead>, repairs_before: u64) -> Walk {
        let (at, (open, lost)) = ((!suspects.is_empty()).then_some(START), Default::default());
        Walk { suspects, lead, is_lead_whole: false, at, open, lost, repairs_before }
    }

    /// Goes on by one stripe, and opens its rows that point to suspects.
    fn find_suspects(&mut self, from: Position, cx: &mut Context) -> Result<(), Miss> {
        let (stored, lineage) = (cx.catalog.stored(), from.lineage);
        let Some(striping) = stored.striping_of(lineage).filter(|_| stored.has_views(lineage)) else {
            self.at = scan::next_lineage(lineage, stored);
            return Ok(());
        };
        let (from, end) =
            self.lead.map_or((from, u64::MAX), |lead| (Position::new(lineage, lead.block), lead.block + 1));
        let shard = striping.shard_of_block(lineage, from.block);
        let listing = scan::list((shard, from, end), Waiter::Mend, cx.data, cx.catalog)?;
        let is_suspect = |MapRow { mapping, .. }: &MapRow| {
            mapping.has_data() && self.suspects.contains(&(mapping.id as u16))
        };
        self.open = listing
            .rows
            .into_iter()
            .filter(is_suspect)
            .map(|row| OpenRow { shard, row, asked: None })
            .collect();
        self.at = if self.lead.is_some() { scan::next_lineage(lineage, stored) } else { listing.next };
        Ok(())
    }
}

impl Mend {
    pub fn suspect(&mut self, id: u64) {
        self.next.insert(id as u16);
        self.due = true;
    }

    pub fn follow(&mut self, lead: Lead) {
        // A block that a walk is due for gains nothing by a lead.
        if self.leads.len() < MAX_LEADS && !(self.due && self.next.contains(&(lead.id as u16))) {
            self.leads.push(lead);
        } else {
            self.note_loss(lead.id);
        }
    }

    /// No copy had this block. A walk finds the other volumes that share it.
    pub fn note_loss(&mut self, id: u64) {
        let is_known = |suspects: &Suspects| suspects.contains(&(id as u16));
        let is_sought = |walk: &Walk| walk.lead.is_none() && is_known(&walk.suspects);
        if !is_known(&self.next) && !self.walk.as_ref().is_some_and(is_sought) {
            self.suspect(id);
        }
    }

    /// For when there may be other copies to ask.
    pub fn try_again(&mut self) {
        self.due |= !self.next.is_empty() || self.walk.is_some();
    }

    pub fn is_idle(&self) -> bool {
        !self.due && self.walk.is_none() && self.leads.is_empty()
    }

    pub fn lost(&self, volume: VolumeId) -> Option<Flaw> {
        self.lost.of(volume)
    }

    pub fn tick(&mut self) {
        self.walk.iter_mut().flat_map(|walk| &mut walk.open).for_each(|open| open.asked = None);
    }

    /// Returns whether it got on.
    pub fn step(&mut self, replicator: &Replicator, cx: &mut Context) -> Result<bool, StoreError> {
        if self.is_idle() || cx.data.store.is_waiting(Waiter::Mend) {
            return Ok(false);
        }
        let repairs = cx.repairs.repaired();
        let mut walk = self.walk.take().unwrap_or_else(|| match self.leads.pop() {
            Some(lead) => Walk::new([lead.id as u16].into(), Some(lead), repairs),
            None => {
                self.due = false;
                Walk::new(std::mem::take(&mut self.next), None, repairs)
            }
        });
        let outcome = match walk.at {
            _ if walk.is_lead_whole => return Ok(true),
            _ if !walk.open.is_empty() => self.mend_rows(&mut walk, replicator, cx),
            Some(from) => walk.find_suspects(from, cx).map(|()| true),
            None => {
                if let Some(lead) = walk.lead {
                    // One walk serves all, and the other leads would probably miss too.
                    std::mem::take(&mut self.leads)
                        .into_iter()
                        .chain([lead])
                        .for_each(|lead| self.suspect(lead.id));
                } else if !walk.lost.is_empty() && repairs > walk.repairs_before {
                    // A repair through one volume also serves those that had been given up on, so it looks again.
                    self.due = true;
                } else {
                    self.lost = walk.lost;
                }
                return Ok(true);
            }
        };
        self.walk = Some(walk);
        Ok(ready(outcome)? == Some(true))
    }

    /// Returns whether it got on.
    fn mend_rows(
        &mut self,
        walk: &mut Walk,
        replicator: &Replicator,
        cx: &mut Context,
    ) -> Result<bool, Miss> {
        let (mut worked, mut n, repairs) = (false, 0, Some(cx.repairs.repaired()));
        while let Some(&OpenRow { shard, row, asked }) = walk.open.get(n) {
            let damage = ((shard, row.at.lineage, row.at.block), row.mapping.hash);
            let outcome = if asked == repairs || cx.repairs.is_busy(damage) {
                Err(Miss::Busy)
            } else {
                self.mend_row(shard, row, walk, replicator, cx)
            };
            match outcome {
                Ok(true) => _ = walk.open.swap_remove(n),
                Ok(false) => walk.open[n].asked = repairs,
                Err(Miss::Damaged) => return Err(Miss::Damaged),
                Err(_) if cx.data.store.may_wait_more(Waiter::Mend) => n += 1,
                Err(_) => break,
            }
            worked |= outcome.is_ok();
        }
        Ok(worked)
    }

    /// Returns whether this walk is done with the row.
    fn mend_row(
        &mut self,
        shard: ShardId,
        row: MapRow,
        walk: &mut Walk,
        replicator: &Replicator,
        cx: &mut Context,
    ) -> Result<bool, Miss> {
        let (MapRow { at: Position { lineage, block, layer }, mapping }, data) = (row, &mut *cx.data);
        let rows = data.store.maps().rows(lineage, block, Waiter::Mend)?;
        // Its block may have moved since it was listed.
        let Some(&row) = rows.iter().find(|now| **now == row) else { return Ok(true) };
        let others = (rows.iter().map(|other| other.at.layer))
            .chain(data.dirty.writes(lineage, block).map(|(_, other, _)| other))
            .chain(data.dirty.trims().over((shard, lineage, block)).map(|trim| trim.layer));
        let layers = std::iter::once(layer).chain(others.filter(|other| other.generation > layer.generation));
        let readers =
            cx.catalog.latest().snapshot_tree(lineage).map_or(vec![lineage], |tree| tree.readers(layers));
        // No one reads it any more. It must be freed before the scrub ends, or the next one would count it again.
        if readers.is_empty() || data.dirty.supersedes(shard, &row) {
            data.dirty.hurry();
            return Ok(true);
        }
        if data.store.maps().check(row, Waiter::Mend)? {
            walk.is_lead_whole |= walk.lead.is_some_and(|lead| lead.id == mapping.id);
            return Ok(true);
        }
        // It does not count as lost while the other copies may have a later version: when this copy is not in
        // sync, or when a write of the block is uncommitted.
        if replicator.committed(shard).is_none() {
            self.next.insert(mapping.id as u16);
            return Ok(true);
        }
        let blocks = block..block + 1;
        if cx.repairs.want(((shard, lineage, block), mapping.hash))
            || replicator.uncommitted().any(|logged| logged.record.head.touches(lineage, &blocks))
        {
            return Ok(false);
        }
        self.next.insert(mapping.id as u16);
        readers.into_iter().for_each(|view| walk.lost.add(view, block));
        Ok(true)
    }
}
