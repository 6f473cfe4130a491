//! The joining copy's side: walks each shard, says what it stores, and takes the primary's patches.

use orlop_replication::{Following, Replicator};
use orlop_store::{Listing, MapRow, StoreError};
use orlop_types::{
    BLOCK, Ballot, Message, Miss, Position, ResyncReply, ResyncRequest, STRIPE_BLOCKS, ShardId, StoreId,
    Waiter,
};

use super::digest::{block_digest, stripe_digest};
use crate::context::Context;
use crate::outcome::ready;
use crate::pace::Pace;
use crate::scan::{self, START, earlier};
use crate::throttle::Throttle;

/// How many shards are fetched at once.
const WALKS: usize = 4;
/// Each walk may have begun a stripe, and finishes it whatever the room.
const UNDER_WAY_BYTES: i64 = (WALKS * STRIPE_BLOCKS as usize * BLOCK) as i64;

struct Walk {
    shard: ShardId,
    /// Tells one attempt to join the shard from the next.
    attempt: u64,
    /// `None` once the last reply has come.
    at: Option<Position>,
    /// The ballot of the open request, and this store's next row after those that the request covers.
    asked: Option<(Ballot, Option<Position>)>,
    /// The ballot under which it came to `at`.
    ballot: Ballot,
    /// The stripe differs, so the next request lists its blocks.
    send_blocks: bool,
    /// The primary has left out some blocks for lack of room here.
    skipped: bool,
    primary_serves_hosts: bool,
    /// The number of the dirty record after its last patch.
    patched_to: u64,
}

#[derive(Default)]
pub(super) struct Target {
    walks: Vec<Walk>,
    fetched_bytes: u64,
    lacks_room: bool,
}

/// A block that was on a lost drive is listed as some other write, so that the primary sends its own.
fn list_to_compare(shard: ShardId, from: Position, cx: &mut Context) -> Result<Listing, Miss> {
    let mut listing = scan::list((shard, from, u64::MAX), Waiter::Resync, cx.data, cx.catalog)?;
    let mut outcome = Ok(());
    for MapRow { mapping, .. } in &mut listing.rows {
        match cx.data.store.blocks().has_lost(*mapping, Waiter::Resync) {
            Ok(lost) => mapping.seq = if lost { 0 } else { mapping.seq },
            Err(Miss::Wait) if cx.data.store.may_wait_more(Waiter::Resync) => outcome = Err(Miss::Wait),
            Err(miss) => return Err(miss),
        }
    }
    outcome.map(|()| listing)
}

impl Walk {
    fn ask(
        &mut self,
        from: Position,
        listing: Listing,
        has_room: bool,
        following: &Following,
        cx: &mut Context,
    ) {
        let blocks = (listing.rows.iter()).map(|MapRow { at, mapping }| {
            ((at.block % STRIPE_BLOCKS) as u8, at.layer, block_digest(mapping))
        });
        let request = ResyncRequest {
            base: following.base,
            from,
            end: listing.end,
            has_room,
            digest: stripe_digest(&listing.rows),
            blocks: (self.send_blocks || listing.rows.is_empty()).then(|| blocks.collect()),
        };
        self.asked = Some((following.ballot, listing.next));
        cx.links.send(
            following.primary,
            Message::ResyncRequest { shard: self.shard, ballot: following.ballot, request },
        );
    }
}

impl Target {
    pub fn fetched_bytes(&self) -> u64 {
        self.fetched_bytes
    }

    pub fn lacks_room(&self) -> bool {
        self.lacks_room
    }

    /// Drops the walks whose attempt is over, and returns whether there were any.
    pub fn drop_ended(&mut self, replicator: &Replicator) -> bool {
        let before = self.walks.len();
        self.walks.retain(|walk| {
            replicator.following_to_resync(walk.shard).is_some_and(|now| now.attempt == walk.attempt)
        });
        self.walks.len() < before
    }

    /// Starts a walk for each shard whose primary has taken this store on, and asks to join more.
    pub fn start_walks(&mut self, replicator: &mut Replicator, cx: &mut Context) {
        for (shard, attempt) in replicator.resyncing() {
            if self.walks.iter().all(|walk| walk.shard != shard) {
                self.walks.push(Walk {
                    shard,
                    attempt,
                    at: scan::first_of(shard, Some(START), cx.catalog.latest()),
                    asked: None,
                    ballot: Ballot::default(),
                    send_blocks: false,
                    skipped: false,
                    primary_serves_hosts: false,
                    patched_to: 0,
                });
            }
        }
        replicator.ask_to_join(WALKS.saturating_sub(self.walks.len()), cx);
    }

    /// Sends each walk's next request, or ends the walk. Returns whether any ended.
    pub fn step(
        &mut self,
        room: i64,
        (pace, throttle): (&Pace, &Throttle),
        replicator: &mut Replicator,
        cx: &mut Context,
    ) -> Result<bool, StoreError> {
        let mut worked = false;
        for walk in &mut self.walks {
            let Some(following) = replicator.following_to_resync(walk.shard) else { continue };
            if std::mem::replace(&mut walk.ballot, following.ballot) != following.ballot {
                // Another primary may have freed some of a block's rows and the holes over them. So the walk
                // goes back to that block's first row.
                walk.at = walk.at.map(|at| Position::new(at.lineage, at.block));
            }
            let Some(from) = walk.at else {
                if walk.skipped {
                    replicator.give_up_resync(walk.shard, cx);
                } else if cx.data.dirty.first_number() >= walk.patched_to {
                    replicator.finish_resync(walk.shard, cx);
                } else {
                    continue;
                }
                worked = true;
                continue;
            };
            let max_patch_bytes = (2 * WALKS as u64 * pace.largest_write()).min(pace.max_uncommitted());
            if !following.acknowledged
                || walk.asked.is_some_and(|(ballot, _)| ballot == following.ballot)
                || throttle.must_yield(walk.primary_serves_hosts, replicator.leases().now())
                || cx.data.dirty.patch_bytes() > max_patch_bytes
            {
                continue;
            }
            let Some(listing) = ready(list_to_compare(walk.shard, from, cx))? else { break };
            // A new stripe must leave hosts the room to overwrite. Other patches often replace blocks, so
            // like a trim they may overdraw a little.
            let capacity = cx.data.store.space().capacity_bytes() as i64;
            let for_hosts = (pace.for_overwrites(cx.data) + UNDER_WAY_BYTES).min(capacity / 16);
            let floor = if listing.rows.is_empty() { for_hosts } else { -capacity / 256 };
            let has_room = room - (cx.data.dirty.cost().space + replicator.owed().space) as i64 > floor;
            self.lacks_room &= !has_room;
            walk.ask(from, listing, has_room, &following, cx);
        }
        Ok(worked)
    }

    pub fn on_reply(
        &mut self,
        (from, shard, ballot): (StoreId, ShardId, Ballot),
        reply: ResyncReply,
        replicator: &Replicator,
        cx: &mut Context,
    ) {
        let Some(following) = replicator.following_to_resync(shard) else { return };
        let is_open =
            |walk: &&mut Walk| walk.shard == shard && walk.asked.is_some_and(|(asked, _)| asked == ballot);
        let Some(walk) = self.walks.iter_mut().find(is_open) else { return };
        let own_next = walk.asked.take().and_then(|(_, next)| next);
        if (from, ballot, reply.committed) != (following.primary, following.ballot, following.committed) {
            return;
        }
        let is_same_stripe = |next: Position| {
            let stripe = |at: Position| (at.lineage, at.block / STRIPE_BLOCKS);
            walk.at.map(stripe) == Some(stripe(next))
        };
        walk.send_blocks = reply.wants_blocks || reply.next.is_some_and(is_same_stripe);
        (walk.skipped, walk.primary_serves_hosts) = (walk.skipped || reply.skipped, reply.busy);
        self.lacks_room |= reply.skipped;
        let latest = cx.catalog.latest();
        if !reply.wants_blocks {
            walk.at = scan::first_of(shard, earlier(own_next, reply.next), latest);
        }
        // The primary has told of every volume and clone but those that it has set aside. Their rows could never be
        // freed here, so they are not taken.
        for patch in reply.patches.into_iter().filter(|patch| latest.volume(patch.head.volume()).is_some()) {
            self.fetched_bytes += patch.bytes().len() as u64;
            cx.data.dirty.push_patch(patch, cx.data.log.durable());
            walk.patched_to = cx.data.dirty.next_number();
        }
    }
}
