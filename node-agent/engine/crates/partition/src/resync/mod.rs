//! Brings a joining copy's blocks up to date, and frees those of a shard that has moved away.
//!
//! The joining copy already gets every new record. It sends its sums of the shard's regions, and the primary names
//! those that differ. It goes through these a stripe at a time and says what it stores, and the primary replies with
//! *patches*: the blocks that differ and that no new record covers. A reply keeps its place among the link's commits, so it never undoes one.

mod digest;
mod route;
mod shed;
mod source;
mod sums;
mod target;

use orlop_replication::Replicator;
use orlop_store::StoreError;
use orlop_types::{Ballot, Region, ResyncReply, ResyncRequest, ShardId, StoreId, Sums, Waiter};

use crate::context::Context;
use crate::pace::Pace;
use crate::throttle::Throttle;
use shed::Shedder;
use source::Source;
use sums::Comparer;
use target::Target;

#[derive(Default)]
pub(crate) struct Resync {
    target: Target,
    source: Source,
    comparer: Comparer,
    shedder: Shedder,
    /// Whether to look for shards to join or to shed.
    due: bool,
}

impl Resync {
    /// Something has changed that may let a shard be joined or shed.
    pub fn wake(&mut self) {
        self.due = true;
    }

    pub fn fetched_bytes(&self) -> u64 {
        self.target.fetched_bytes()
    }

    pub fn asked_stripes(&self) -> u64 {
        self.target.asked_stripes()
    }

    /// Whether blocks were left out for lack of room, and there has been no room since.
    pub fn lacks_room(&self) -> bool {
        self.target.lacks_room()
    }

    pub fn on_sums(&mut self, sender: (StoreId, ShardId, Ballot), base: u64, sums: Sums) {
        self.comparer.on_sums(sender, base, sums);
    }

    pub fn on_differences(
        &mut self,
        sender: (StoreId, ShardId, Ballot),
        differences: (Vec<Region>, Region, bool),
        replicator: &Replicator,
    ) {
        self.target.on_differences(sender, differences, replicator);
    }

    pub fn on_request(&mut self, from: StoreId, shard: ShardId, ballot: Ballot, request: ResyncRequest) {
        self.source.on_request(from, shard, ballot, request);
    }

    pub fn on_reply(
        &mut self,
        sender: (StoreId, ShardId, Ballot),
        reply: ResyncReply,
        replicator: &Replicator,
        cx: &mut Context,
    ) {
        self.target.on_reply(sender, reply, replicator, cx);
    }

    /// Returns whether it got on. `room` is the store's.
    pub fn step(
        &mut self,
        room: i64,
        (pace, throttle): (&Pace, &Throttle),
        replicator: &mut Replicator,
        cx: &mut Context,
    ) -> Result<bool, StoreError> {
        if self.target.drop_ended(replicator) | replicator.take_joined() | std::mem::take(&mut self.due) {
            self.target.start_walks(replicator, cx);
            self.shedder.choose(replicator, cx);
        }
        // One part waits for the drives at a time, so that none pushes another's pages out of the cache.
        let is_free = |cx: &Context| !cx.data.store.is_waiting(Waiter::Resync);
        let mut worked = is_free(cx) && self.source.step(pace.limits().piece, throttle, replicator, cx)?;
        worked |= is_free(cx) && self.comparer.step(throttle, replicator, cx)?;
        worked |= is_free(cx) && self.target.step(room, (pace, throttle), replicator, cx)?;
        if is_free(cx) && self.shedder.step(replicator, cx)? {
            self.due |= self.shedder.is_idle();
            worked = true;
        }
        Ok(worked)
    }
}
