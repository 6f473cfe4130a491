//! The primary's side.

use std::collections::BTreeMap;

use orlop_replication::Environment;
use orlop_store::{MapRow, Mapping, StoreError, Stored};
use orlop_types::{
    BLOCK, Ballot, BlockInfo, Head, Kind, Message, Miss, Position, RecordBuilder, ResyncReply, ResyncRequest,
    STRIPE_BLOCKS, ShardId, StoreId, Version, Waiter,
};

use super::{block_digest, stripe_digest};
use crate::listing::{is_range, ready};
use crate::local::{Block, Local};
use crate::node::Node;
use crate::trims::Trim;

/// In an answer, with data or without.
const MAX_PATCHES: usize = 512;

pub(super) struct Job {
    from: StoreId,
    shard: ShardId,
    ballot: Ballot,
    question: ResyncRequest,
    /// Kept between attempts, since the cache may not keep them.
    loaded: Vec<(Mapping, Stored)>,
}

impl Node {
    pub fn on_question(&mut self, from: StoreId, shard: ShardId, ballot: Ballot, question: ResyncRequest) {
        if is_range(question.from, question.end) {
            self.resync.questions.retain(|job| (job.from, job.shard) != (from, shard));
            self.resync.questions.push_back(Job { from, shard, ballot, question, loaded: Vec::new() });
        }
    }

    pub(super) fn answer(&mut self) -> Result<bool, StoreError> {
        let mut worked = false;
        for _ in 0..self.resync.questions.len() {
            let mut job = self.resync.questions.pop_front().expect("it was counted");
            let Some(committed) = self.replicator.committed_for(job.from, job.shard, job.ballot) else {
                continue;
            };
            let Some(mut answer) = ready(self.local.compare(&mut job, self.tuning.piece / BLOCK))? else {
                if self.local.store.is_waiting(Waiter::Resync) {
                    self.resync.questions.push_front(job);
                    break;
                }
                self.resync.questions.push_back(job);
                continue;
            };
            (answer.committed, answer.busy) = (committed, self.resync.served.contains(&true));
            self.local
                .send(job.from, Message::ResyncReply { shard: job.shard, ballot: job.ballot, reply: answer });
            worked = true;
        }
        Ok(worked)
    }
}

impl Local {
    /// Gives up to `most` blocks with data.
    fn compare(&mut self, job: &mut Job, most: usize) -> Result<ResyncReply, Miss> {
        let ResyncRequest { base, from, end, has_room, digest, .. } = job.question;
        // Then whatever is still in the dirty data has gone to the joining copy as a record.
        if self.backlog.destaged.get(&job.shard).map_or(0, |version| version.seq) < base {
            self.backlog.hurry();
            return Err(Miss::Busy);
        }
        // The holes that these will leave may be over rows that the joining copy does not have yet.
        if self.backlog.trims.of(job.shard).iter().any(|Trim { lineage, layer, left, .. }| {
            *lineage == from.lineage && layer.generation > 0 && left.start < end && from.block < left.end
        }) {
            return Err(Miss::Busy);
        }
        let (lineage, listing) = (from.lineage, self.list(job.shard, from, end, Waiter::Resync)?);
        let mut answer = ResyncReply {
            committed: 0,
            wants_blocks: false,
            skipped: false,
            busy: false,
            next: listing.next,
            patches: Vec::new(),
        };
        if listing.end == end && stripe_digest(&listing.rows) == digest {
            return Ok(answer);
        }
        let Some(theirs) = &job.question.blocks else {
            return Ok(ResyncReply { wants_blocks: true, ..answer });
        };

        // A row that only the joining copy has is patched with zeros.
        let start = from.block / STRIPE_BLOCKS * STRIPE_BLOCKS;
        let positions =
            theirs.iter().map(|&(n, layer, _)| Position { lineage, block: start + u64::from(n), layer });
        let mut differing: BTreeMap<Position, Option<Mapping>> =
            positions.filter(|at| at.block < listing.end).map(|at| (at, None)).collect();
        for MapRow { at, mapping } in listing.rows {
            let listed =
                theirs.binary_search(&((at.block - start) as u8, at.layer, block_digest(&mapping))).is_ok();
            if listed || (mapping.has_data() && mapping.seq > base) {
                differing.remove(&at);
            } else {
                differing.insert(at, Some(mapping));
            }
        }
        differing.retain(|&at, _| !self.backlog.covers(at));
        let has_data = |mapping: &Option<Mapping>| mapping.is_some_and(Mapping::has_data);
        answer.skipped = !has_room && differing.values().any(has_data);
        differing.retain(|_, mapping| has_room || !has_data(mapping));
        let past_most = differing.iter().filter(|(_, mapping)| has_data(mapping)).nth(most);
        if let Some(cut) =
            past_most.into_iter().chain(differing.iter().nth(MAX_PATCHES)).map(|(at, _)| *at).min()
        {
            differing.split_off(&cut);
            answer.next = Some(cut);
        }

        let mut outcome = Ok(());
        for (at, &mapping) in &differing {
            if let Some(mapping) = mapping.filter(|mapping| {
                mapping.has_data() && job.loaded.iter().all(|(loaded, _)| loaded != mapping)
            }) {
                match self.load_to_send((job.shard, lineage, at.block), mapping) {
                    Ok(stored) => job.loaded.push((mapping, stored)),
                    Err(Miss::Wait | Miss::Busy) if self.store.may_wait_more(Waiter::Resync) => {
                        outcome = Err(Miss::Wait)
                    }
                    Err(miss) => return Err(miss),
                }
            }
        }
        outcome?;
        let mut builder = RecordBuilder::default();
        for (Position { block, layer, .. }, mapping) in differing {
            let stored = job.loaded.iter().find(|(loaded, _)| Some(*loaded) == mapping);
            let (info, payload) =
                stored.map_or((BlockInfo::ZERO, &[][..]), |(_, stored)| (stored.info, &stored.payload));
            let version = Version { seq: mapping.map_or(base, |mapping| mapping.seq), ..Version::default() };
            let head =
                Head { kind: Kind::Write, shard: job.shard, version, lineage, layer, first: block, count: 1 };
            answer.patches.push(builder.wrap(head, info, payload));
        }
        Ok(answer)
    }

    /// A block that no copy has whole is sent as one that fails its checksum, so that it fails only its own reads.
    fn load_to_send(&mut self, at: Block, mapping: Mapping) -> Result<Stored, Miss> {
        match self.store.load(mapping, Waiter::Resync).and_then(|stored| stored.ok_or(Miss::Damaged)) {
            Err(Miss::Damaged | Miss::Unreadable) if self.repairs.want((at, mapping.hash)) => Err(Miss::Busy),
            Err(Miss::Damaged | Miss::Unreadable) => {
                let info = self.store.info(mapping, Waiter::Resync)?;
                Ok(Stored { info, payload: vec![0; info.len.into()].into() })
            }
            outcome => outcome,
        }
    }
}
