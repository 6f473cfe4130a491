//! The primary's side: compares a joining copy's stripe with its own, and replies with the blocks that differ.

use std::collections::{BTreeMap, VecDeque};

use orlop_replication::Replicator;
use orlop_store::{Listing, MapRow, Mapping, StoreError, Stored, is_sample};
use orlop_types::{
    BLOCK, Ballot, BlockInfo, Head, Kind, Layer, Message, Miss, Position, Record, RecordBuilder, ResyncReply,
    ResyncRequest, STRIPE_BLOCKS, ShardId, StoreId, Version, Waiter,
};

use super::digest::{block_digest, stripe_digest};
use crate::context::Context;
use crate::outcome::ready;
use crate::scan;
use crate::throttle::Throttle;
use crate::trims::{Block, Trim};

/// In one reply, with data or without.
const MAX_PATCHES: usize = 512;

/// The rows to patch, each with the primary's mapping. One that only the joining copy has gets zeros.
type Differences = BTreeMap<Position, Option<Mapping>>;

struct Job {
    from: StoreId,
    shard: ShardId,
    ballot: Ballot,
    request: ResyncRequest,
    /// The blocks that earlier attempts have read, by their ids, since the cache may not keep them.
    loaded: Vec<(u64, Stored)>,
    /// Of the stripe's blocks that are left for later replies.
    samples: Vec<u64>,
}

#[derive(Default)]
pub(super) struct Source {
    jobs: VecDeque<Job>,
}

impl Source {
    pub fn on_request(&mut self, from: StoreId, shard: ShardId, ballot: Ballot, request: ResyncRequest) {
        if scan::is_range(request.from, request.end) {
            self.jobs.retain(|job| (job.from, job.shard) != (from, shard));
            self.jobs.push_back(Job {
                from,
                shard,
                ballot,
                request,
                loaded: Vec::new(),
                samples: Vec::new(),
            });
        }
    }

    /// Sends the replies that are ready, each with up to `max_bytes` of blocks. Returns whether there were any.
    pub fn step(
        &mut self,
        max_bytes: usize,
        throttle: &Throttle,
        replicator: &Replicator,
        cx: &mut Context,
    ) -> Result<bool, StoreError> {
        let mut worked = false;
        for _ in 0..self.jobs.len() {
            let mut job = self.jobs.pop_front().expect("it was counted");
            let Some(committed) = replicator.committed_for(job.from, job.shard, job.ballot) else { continue };
            let Some(mut reply) = ready(job.compare(max_bytes / BLOCK, cx))? else {
                if cx.data.store.is_waiting(Waiter::Resync) {
                    self.jobs.push_front(job);
                    break;
                }
                self.jobs.push_back(job);
                continue;
            };
            (reply.committed, reply.busy) = (committed, throttle.serves_hosts());
            if !job.samples.is_empty() && cx.links.protocol(job.from) > 0 {
                cx.links.send(job.from, Message::Samples(job.samples));
            }
            cx.links.send(job.from, Message::ResyncReply { shard: job.shard, ballot: job.ballot, reply });
            worked = true;
        }
        Ok(worked)
    }
}

impl Job {
    /// Makes a reply with up to `most` blocks of data.
    fn compare(&mut self, most: usize, cx: &mut Context) -> Result<ResyncReply, Miss> {
        let ResyncRequest { base, from, end, has_room, digest, .. } = self.request;
        wait_for_base(self.shard, base, cx)?;
        // Such a trim will leave holes, which may be over rows that the joining copy does not have yet.
        if cx.data.dirty.trims().of(self.shard).iter().any(|Trim { lineage, layer, left, .. }| {
            *lineage == from.lineage && layer.generation > 0 && left.start < end && from.block < left.end
        }) {
            return Err(Miss::Busy);
        }
        let listing = scan::list((self.shard, from, end), Waiter::Resync, cx.data, cx.catalog)?;
        let mut reply = ResyncReply {
            committed: 0,
            wants_blocks: false,
            skipped: false,
            busy: false,
            // The joining copy may have rows in the blocks that the listing has stopped short of.
            next: if listing.end < end {
                Some(Position::new(from.lineage, listing.end))
            } else {
                listing.next
            },
            patches: Vec::new(),
        };
        if listing.end == end && stripe_digest(&listing.rows) == digest {
            return Ok(reply);
        }
        let Some(theirs) = &self.request.blocks else {
            return Ok(ResyncReply { wants_blocks: true, ..reply });
        };

        let mut differing = differences(listing, theirs, from, base);
        differing.retain(|&at, _| !cx.data.dirty.covers(at));
        let has_data = |mapping: &Option<Mapping>| mapping.is_some_and(Mapping::has_data);
        reply.skipped = !has_room && differing.values().any(has_data);
        differing.retain(|_, mapping| has_room || !has_data(mapping));
        let past_most = differing.iter().filter(|(_, mapping)| has_data(mapping)).nth(most);
        if let Some(rest) =
            past_most.into_iter().chain(differing.iter().nth(MAX_PATCHES)).map(|(at, _)| *at).min()
        {
            let later = differing.split_off(&rest).into_values().filter(has_data).flatten();
            if from.block.is_multiple_of(STRIPE_BLOCKS) {
                self.samples = later.map(|mapping| mapping.hash).filter(|&hash| is_sample(hash)).collect();
            }
            reply.next = Some(rest);
        }
        self.load(&differing, cx)?;
        reply.patches = self.patches(differing);
        Ok(reply)
    }

    /// Reads the blocks that it has not read yet, as many at once as the store allows.
    fn load(&mut self, differing: &Differences, cx: &mut Context) -> Result<(), Miss> {
        let mut outcome = Ok(());
        for (at, &mapping) in differing {
            let is_needed =
                |mapping: &Mapping| mapping.has_data() && self.loaded.iter().all(|(id, _)| *id != mapping.id);
            let Some(mapping) = mapping.filter(is_needed) else { continue };
            match load_to_send((self.shard, at.lineage, at.block), mapping, cx) {
                Ok(stored) => self.loaded.push((mapping.id, stored)),
                Err(Miss::Wait | Miss::Busy) if cx.data.store.may_wait_more(Waiter::Resync) => {
                    outcome = Err(Miss::Wait)
                }
                Err(miss) => return Err(miss),
            }
        }
        outcome
    }

    fn patches(&self, differing: Differences) -> Vec<Record> {
        let mut builder = RecordBuilder::default();
        let patch = |(Position { lineage, block, layer }, mapping): (Position, Option<Mapping>)| {
            let stored = self.loaded.iter().find(|(id, _)| mapping.is_some_and(|mapping| mapping.id == *id));
            let (info, payload) =
                stored.map_or((BlockInfo::ZERO, &[][..]), |(_, stored)| (stored.info, &stored.payload));
            let seq = mapping.map_or(self.request.base, |mapping| mapping.seq);
            let version = Version { seq, ..Version::default() };
            let head = Head {
                kind: Kind::Write,
                shard: self.shard,
                version,
                lineage,
                layer,
                first: block,
                count: 1,
            };
            builder.wrap(head, info, payload)
        };
        differing.into_iter().map(patch).collect()
    }
}

/// Once all up to `base` is destaged, whatever is still dirty has gone to the joining copy as a record.
pub(super) fn wait_for_base(shard: ShardId, base: u64, cx: &mut Context) -> Result<(), Miss> {
    if cx.data.dirty.destaged(shard).seq < base {
        cx.data.dirty.hurry();
        return Err(Miss::Busy);
    }
    Ok(())
}

/// Leaves out the blocks that were written after `base`, since the joining copy has their records.
fn differences(ours: Listing, theirs: &[(u8, Layer, u64)], from: Position, base: u64) -> Differences {
    let (lineage, start) = (from.lineage, from.block / STRIPE_BLOCKS * STRIPE_BLOCKS);
    let positions =
        theirs.iter().map(|&(n, layer, _)| Position { lineage, block: start + u64::from(n), layer });
    let mut differing: Differences =
        positions.filter(|at| at.block < ours.end).map(|at| (at, None)).collect();
    for MapRow { at, mapping } in ours.rows {
        let is_equal =
            theirs.binary_search(&((at.block - start) as u8, at.layer, block_digest(&mapping))).is_ok();
        if is_equal || (mapping.has_data() && mapping.seq > base) {
            differing.remove(&at);
        } else {
            differing.insert(at, Some(mapping));
        }
    }
    differing
}

/// A block that no copy has whole is sent as one that fails its checksum, so that it fails only its own reads.
fn load_to_send(at: Block, mapping: Mapping, cx: &mut Context) -> Result<Stored, Miss> {
    match cx.data.store.blocks().load(mapping, Waiter::Resync).and_then(|stored| stored.ok_or(Miss::Damaged))
    {
        Err(Miss::Damaged | Miss::Unreadable) if cx.repairs.want((at, mapping.hash)) => Err(Miss::Busy),
        Err(Miss::Damaged | Miss::Unreadable) => {
            let info = cx.data.store.blocks().info(mapping, Waiter::Resync)?;
            Ok(Stored { info, payload: vec![0; info.len.into()].into() })
        }
        outcome => outcome,
    }
}
