//! The primary's side.

use std::collections::BTreeMap;

use orlop_base::{
    Answer, BLOCK, Ballot, BlockInfo, Head, Kind, Message, Miss, Question, RecordBuilder, STRIPE_BLOCKS,
    ShardId, StoreId, Version, Waiter,
};
use orlop_replication::Host;
use orlop_store::{Mapping, StoreError, Stored};

use super::{block_digest, stripe_digest};
use crate::listing::{is_position, ready};
use crate::local::Local;
use crate::node::Node;

pub(super) struct Job {
    from: StoreId,
    shard: ShardId,
    ballot: Ballot,
    question: Question,
    /// Kept between attempts, since the cache may not keep them.
    loaded: Vec<(Mapping, Stored)>,
}

impl Node {
    pub fn on_question(&mut self, from: StoreId, shard: ShardId, ballot: Ballot, question: Question) {
        if is_position(question.from) {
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
            self.local.send(job.from, Message::Answer { shard: job.shard, ballot: job.ballot, answer });
            worked = true;
        }
        Ok(worked)
    }
}

impl Local {
    /// Gives up to `most` blocks with data.
    fn compare(&mut self, job: &mut Job, most: usize) -> Result<Answer, Miss> {
        let Question { base, from: (volume, first), has_room, digest, .. } = job.question;
        // Then whatever is still in the backlog has gone to the joining copy as a record.
        if self.backlog.destaged.get(&job.shard).map_or(0, |version| version.seq) < base {
            self.backlog.hurry();
            return Err(Miss::Busy);
        }
        let listing = self.list(job.shard, (volume, first), Waiter::Resync)?;
        let mut answer = Answer {
            committed: 0,
            wants_blocks: false,
            skipped: false,
            busy: false,
            next: listing.next,
            patches: Vec::new(),
        };
        if stripe_digest(&listing.blocks) == digest {
            return Ok(answer);
        }
        let Some(theirs) = &job.question.blocks else { return Ok(Answer { wants_blocks: true, ..answer }) };

        // A block that only the joining copy has is patched with zeros.
        let start = first / STRIPE_BLOCKS * STRIPE_BLOCKS;
        let mut differing: BTreeMap<u64, Option<Mapping>> =
            theirs.iter().map(|(n, _)| (start + u64::from(*n), None)).collect();
        for (block, mapping) in listing.blocks {
            let listed = theirs.binary_search(&((block - start) as u8, block_digest(&mapping))).is_ok();
            if listed || mapping.seq > base {
                differing.remove(&block);
            } else {
                differing.insert(block, Some(mapping));
            }
        }
        differing.retain(|&block, _| self.backlog.find(volume, block).is_none());
        answer.skipped = !has_room && differing.values().any(Option::is_some);
        differing.retain(|_, mapping| has_room || mapping.is_none());
        if let Some(cut) =
            differing.iter().filter(|(_, mapping)| mapping.is_some()).map(|(block, _)| *block).nth(most)
        {
            differing.split_off(&cut);
            answer.next = Some((volume, cut));
        }

        let mut outcome = Ok(());
        for (&block, &mapping) in &differing {
            if let Some(mapping) =
                mapping.filter(|mapping| job.loaded.iter().all(|(loaded, _)| loaded != mapping))
            {
                match self.load_to_send((job.shard, volume, block), mapping) {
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
        for (block, mapping) in differing {
            let stored = job.loaded.iter().find(|(loaded, _)| Some(*loaded) == mapping);
            let (seq, info, payload) = stored
                .map_or((base, BlockInfo::ZERO, &[][..]), |(mapping, stored)| {
                    (mapping.seq, stored.info, &stored.payload)
                });
            let version = Version { seq, ..Version::default() };
            let head = Head { kind: Kind::Write, shard: job.shard, version, volume, first: block, count: 1 };
            answer.patches.push(builder.wrap(head, info, payload));
        }
        Ok(answer)
    }

    /// A block that no copy has whole is sent as one that fails its checksum, so that it fails only its own reads.
    fn load_to_send(&mut self, at: crate::repair::Block, mapping: Mapping) -> Result<Stored, Miss> {
        match self.store.load(mapping, Waiter::Resync).and_then(|stored| stored.ok_or(Miss::Damaged)) {
            Err(Miss::Damaged | Miss::Unreadable) if self.repairs.want(at) => Err(Miss::Busy),
            Err(Miss::Damaged | Miss::Unreadable) => {
                let info = self.store.info(mapping, Waiter::Resync)?;
                Ok(Stored { info, payload: vec![0; info.len.into()].into() })
            }
            outcome => outcome,
        }
    }
}
