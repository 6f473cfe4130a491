//! The joining copy's side.

use orlop_replication::Environment;
use orlop_store::{Listing, MapRow, StoreError};
use orlop_types::{
    Ballot, Message, Miss, Position, Record, ResyncReply, ResyncRequest, STRIPE_BLOCKS, ShardId, StoreId,
    Waiter,
};

use super::{block_digest, stripe_digest};
use crate::listing::{START, earlier, ready};
use crate::local::Local;
use crate::node::Node;

/// Shards that are fetched at once.
const WALKS: usize = 4;

pub(super) struct Walk {
    shard: ShardId,
    /// Tells one attempt from the next.
    attempt: u64,
    /// `None` once the last answer has come.
    at: Option<Position>,
    /// The ballot of the open question, and this store's next row after what that covers.
    asked: Option<(Ballot, Option<Position>)>,
    /// The ballot under which it came to `at`.
    ballot: Ballot,
    send_blocks: bool,
    skipped: bool,
    primary_busy: bool,
    /// The dirty data's number after its last patch.
    patched_to: u64,
}

impl Local {
    /// A block that was on a lost drive is listed as some other write, so the primary sends its own.
    fn list_to_compare(&mut self, shard: ShardId, from: Position) -> Result<Listing, Miss> {
        let (mut listing, mut outcome) = (self.list(shard, from, u64::MAX, Waiter::Resync)?, Ok(()));
        for MapRow { mapping, .. } in &mut listing.rows {
            match self.store.has_lost(*mapping, Waiter::Resync) {
                Ok(lost) => mapping.seq = if lost { 0 } else { mapping.seq },
                Err(Miss::Wait) if self.store.may_wait_more(Waiter::Resync) => outcome = Err(Miss::Wait),
                Err(miss) => return Err(miss),
            }
        }
        outcome.map(|()| listing)
    }
}

impl Node {
    pub(super) fn review_walks(&mut self) {
        let (replicator, walks) = (&mut self.replicator, &mut self.resync.walks);
        let before = walks.len();
        walks.retain(|walk| {
            replicator.following_to_resync(walk.shard).is_some_and(|now| now.attempt == walk.attempt)
        });
        self.resync.due |= replicator.take_joined() || walks.len() < before;
        if !std::mem::take(&mut self.resync.due) {
            return;
        }
        for (shard, attempt) in replicator.resyncing() {
            if walks.iter().all(|walk| walk.shard != shard) {
                let at = self.local.first_of(shard, Some(START));
                let (send_blocks, skipped, primary_busy) = Default::default();
                walks.push(Walk {
                    shard,
                    attempt,
                    at,
                    asked: None,
                    ballot: Ballot::default(),
                    send_blocks,
                    skipped,
                    primary_busy,
                    patched_to: 0,
                });
            }
        }
        replicator.ask_to_join(WALKS.saturating_sub(walks.len()), &mut self.local);
        self.review_shedding();
    }

    pub(super) fn ask(&mut self, room: i64) -> Result<bool, StoreError> {
        let mut worked = false;
        for n in 0..self.resync.walks.len() {
            let supply = self.supply(room);
            let yields =
                self.resync.must_yield(self.resync.walks[n].primary_busy, self.replicator.leases().now());
            let (walk, local) = (&mut self.resync.walks[n], &mut self.local);
            let Some(following) = self.replicator.following_to_resync(walk.shard) else { continue };
            if std::mem::replace(&mut walk.ballot, following.ballot) != following.ballot {
                // Another primary may have freed some of a block's rows, and the holes over them.
                walk.at = walk.at.map(|at| Position::new(at.lineage, at.block));
            }
            let Some(from) = walk.at else {
                if walk.skipped {
                    self.replicator.give_up_resync(walk.shard, local);
                } else if local.backlog.first_number >= walk.patched_to {
                    self.replicator.finish_resync(walk.shard, local);
                } else {
                    continue;
                }
                worked = true;
                continue;
            };
            if !following.acknowledged
                || walk.asked.is_some_and(|(ballot, _)| ballot == following.ballot)
                || yields
                || local.backlog.patch_bytes > (2 * WALKS as u64 * supply.most).min(self.pace.shares)
            {
                continue;
            }
            let Some(listing) = ready(local.list_to_compare(walk.shard, from))? else { break };
            let digest = stripe_digest(&listing.rows);
            let blocks = (listing.rows.iter()).map(|MapRow { at, mapping }| {
                ((at.block % STRIPE_BLOCKS) as u8, at.layer, block_digest(mapping))
            });
            let blocks = (walk.send_blocks || listing.rows.is_empty()).then(|| blocks.collect());
            // New stripes leave hosts the room to overwrite. Other patches often replace blocks, so like a
            // trim they may overdraw a little.
            let overdraft = local.store.capacity_bytes() as i64 / 256;
            let floor = if listing.rows.is_empty() { supply.for_overwrites } else { -overdraft };
            let has_room = supply.space - self.replicator.owed().space as i64 > floor;
            self.resync.lacks_room &= !has_room;
            walk.asked = Some((following.ballot, listing.next));
            let question =
                ResyncRequest { base: following.base, from, end: listing.end, has_room, digest, blocks };
            local.send(
                following.primary,
                Message::ResyncRequest { shard: walk.shard, ballot: following.ballot, request: question },
            );
        }
        Ok(worked)
    }

    pub fn on_answer(&mut self, from: StoreId, shard: ShardId, ballot: Ballot, answer: ResyncReply) {
        let Some(following) = self.replicator.following_to_resync(shard) else { return };
        let is_open =
            |walk: &&mut Walk| walk.shard == shard && walk.asked.is_some_and(|(asked, _)| asked == ballot);
        let Some(walk) = self.resync.walks.iter_mut().find(is_open) else { return };
        let own_next = walk.asked.take().and_then(|(_, next)| next);
        if (from, ballot, answer.committed) != (following.primary, following.ballot, following.committed) {
            return;
        }
        let stays = |next: Position| {
            let stripe = |at: Position| (at.lineage, at.block / STRIPE_BLOCKS);
            walk.at.map(stripe) == Some(stripe(next))
        };
        walk.send_blocks = answer.wants_blocks || answer.next.is_some_and(stays);
        (walk.skipped, walk.primary_busy) = (walk.skipped || answer.skipped, answer.busy);
        self.resync.lacks_room |= answer.skipped;
        if !answer.wants_blocks {
            walk.at = self.local.first_of(shard, earlier(own_next, answer.next));
        }
        // The primary tells of every volume and clone but those that it has set aside, whose rows could never be
        // freed here.
        let is_wanted = |patch: &Record| self.local.latest().volume(patch.head.volume()).is_some();
        for patch in answer.patches.into_iter().filter(is_wanted).collect::<Vec<_>>() {
            self.resync.fetched_bytes += patch.bytes().len() as u64;
            self.local.backlog.push_patch(patch, self.local.log.durable());
            walk.patched_to = self.local.backlog.next_number();
        }
    }
}
