//! The joining copy's side: walks each shard, says what it stores, and takes the primary's patches.

use orlop_replication::{Following, Replicator};
use orlop_store::{Listing, MapRow, StoreError};
use orlop_types::{
    BLOCK, Ballot, Message, Miss, Position, Region, ResyncReply, ResyncRequest, STRIPE_BLOCKS, ShardId,
    StoreId, Waiter,
};

use super::digest::{block_digest, stripe_digest};
use super::route::{Route, Stop};
use crate::context::Context;
use crate::outcome::ready;
use crate::pace::Pace;
use crate::scan::{self, earlier};
use crate::throttle::Throttle;

/// How many shards are fetched at once.
const WALKS: usize = 4;
/// Each walk may have begun a stripe, and finishes it whatever the room.
const UNDER_WAY_BYTES: i64 = (WALKS * STRIPE_BLOCKS as usize * BLOCK) as i64;

struct Walk {
    shard: ShardId,
    /// Tells one attempt to join the shard from the next.
    attempt: u64,
    route: Route,
    /// The ballot of the open request, and this store's next row after those that the request covers.
    asked: Option<(Ballot, Option<Position>)>,
    /// The ballot under which it last moved on.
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
    asked_stripes: u64,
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

/// Closes the request that a reply is for. If the sender still leads, it returns the walk, this store's next row, and
/// the shard's committed sequence.
fn answered<'a>(
    walks: &'a mut [Walk],
    (from, shard, ballot): (StoreId, ShardId, Ballot),
    replicator: &Replicator,
) -> Option<(&'a mut Walk, Option<Position>, u64)> {
    let following = replicator.following_to_resync(shard)?;
    let walk = walks.iter_mut().find(|walk| walk.shard == shard)?;
    let (_, own_next) = walk.asked.take_if(|(asked, _)| *asked == ballot)?;
    ((from, ballot) == (following.primary, following.ballot)).then_some((walk, own_next, following.committed))
}

impl Walk {
    fn send_sums(&mut self, from: Region, following: &Following, cx: &mut Context) -> Result<(), Miss> {
        let (shard, &Following { primary, ballot, base, .. }) = (self.shard, following);
        let sums = cx.data.store.maps().sums(shard, from, Waiter::Resync)?;
        self.asked = Some((ballot, None));
        cx.links.send(primary, Message::Sums { shard, ballot, base, sums });
        Ok(())
    }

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

    pub fn asked_stripes(&self) -> u64 {
        self.asked_stripes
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
        for shard in replicator.resyncing() {
            if self.walks.iter().all(|walk| walk.shard != shard)
                && let Some(Following { primary, attempt, .. }) = replicator.following_to_resync(shard)
            {
                // The sums count the rows of a lost drive's blocks too.
                let by_sums = cx.links.protocol(primary) > 0 && !cx.data.store.space().has_lost_blocks();
                self.walks.push(Walk {
                    shard,
                    attempt,
                    route: Route::new(shard, by_sums),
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
                walk.route.move_to(walk.route.at().map(|at| Position::new(at.lineage, at.block)));
            }
            if walk.asked.is_some_and(|(ballot, _)| ballot == following.ballot) {
                continue;
            }
            let stop = walk.route.next(cx.catalog.latest());
            if let Stop::End = stop {
                if walk.skipped {
                    replicator.give_up_resync(walk.shard, cx);
                } else if cx.data.dirty.first_number() >= walk.patched_to {
                    replicator.finish_resync(walk.shard, cx);
                } else {
                    continue;
                }
                worked = true;
                continue;
            }
            let max_patch_bytes = (2 * WALKS as u64 * pace.largest_write()).min(pace.max_uncommitted());
            if !following.acknowledged
                || throttle.must_yield(walk.primary_serves_hosts, replicator.leases().now())
                || cx.data.dirty.patch_bytes() > max_patch_bytes
                || cx.data.dirty.stored_patches() > pace.limits().dirty_entries / 4
            {
                continue;
            }
            let from = match stop {
                Stop::Stripe(from) => from,
                Stop::Sums(from) => match ready(walk.send_sums(from, &following, cx))? {
                    Some(()) => continue,
                    None => break,
                },
                Stop::End => unreachable!("the walk has ended"),
            };
            let Some(listing) = ready(list_to_compare(walk.shard, from, cx))? else { break };
            // A new stripe must leave hosts the room to overwrite. Other patches often replace blocks, so
            // like a trim they may overdraw a little.
            let capacity = cx.data.store.space().capacity_bytes() as i64;
            let for_hosts = (pace.for_overwrites(cx.data) + UNDER_WAY_BYTES).min(capacity / 16);
            let floor = if listing.rows.is_empty() { for_hosts } else { -capacity / 256 };
            let has_room = room - (cx.data.dirty.cost().space + replicator.owed().space) as i64 > floor;
            self.lacks_room &= !has_room;
            self.asked_stripes += 1;
            walk.ask(from, listing, has_room, &following, cx);
        }
        Ok(worked)
    }

    pub fn on_differences(
        &mut self,
        sender: (StoreId, ShardId, Ballot),
        (regions, end, busy): (Vec<Region>, Region, bool),
        replicator: &Replicator,
    ) {
        if let Some((walk, ..)) = answered(&mut self.walks, sender, replicator) {
            walk.route.add(regions, end);
            walk.primary_serves_hosts = busy;
        }
    }

    pub fn on_reply(
        &mut self,
        sender: (StoreId, ShardId, Ballot),
        reply: ResyncReply,
        replicator: &Replicator,
        cx: &mut Context,
    ) {
        let answered = answered(&mut self.walks, sender, replicator);
        let Some((walk, own_next, _)) = answered.filter(|(.., committed)| *committed == reply.committed)
        else {
            return;
        };
        let is_same_stripe = |next: Position| {
            let stripe = |at: Position| (at.lineage, at.block / STRIPE_BLOCKS);
            walk.route.at().map(stripe) == Some(stripe(next))
        };
        walk.send_blocks = reply.wants_blocks || reply.next.is_some_and(is_same_stripe);
        (walk.skipped, walk.primary_serves_hosts) = (walk.skipped || reply.skipped, reply.busy);
        self.lacks_room |= reply.skipped;
        let latest = cx.catalog.latest();
        if !reply.wants_blocks {
            walk.route.move_to(earlier(own_next, reply.next));
        }
        // The primary has told of every volume and clone but those that it has set aside. Their rows could never be
        // freed here, so they are not taken.
        for patch in reply.patches.into_iter().filter(|patch| latest.volume(patch.head.volume()).is_some()) {
            self.fetched_bytes += patch.size() as u64;
            cx.data.dirty.push_patch(patch, cx.data.log.durable());
            walk.patched_to = cx.data.dirty.next_number();
        }
    }
}
