//! A primary turns a shard's writes into records, in the order in which they came.

use std::ops::Range;

use orlop_types::{
    BLOCK, Codec, Cost, Head, Kind, Layer, Message, Miss, Op, Record, Refusal, Request, ShardId, VolumeId,
    is_zero,
};
use orlop_wal::Entry;

use super::Replicator;
use super::shard::{Shard, Sizing};
use crate::copy::MAX_PENDING;
use crate::credit::{Demand, Verdict};
use crate::environment::{Environment, Logged, Origin};

/// Why a write has no record yet.
enum Stop {
    Later,
    Refused(Refusal),
}

impl From<Miss> for Stop {
    fn from(miss: Miss) -> Self {
        match miss {
            Miss::Wait => Stop::Later,
            Miss::Busy => Stop::Refused(Refusal::Unsure),
            Miss::Damaged | Miss::Unreadable => Stop::Refused(Refusal::Damaged),
        }
    }
}

/// The blocks that a request covers only in part.
fn partial_blocks(request: &Request) -> impl Iterator<Item = u64> {
    let Range { start: first, end } = request.blocks();
    let cut = |byte: u64| !byte.is_multiple_of(BLOCK as u64);
    let head = cut(request.offset).then_some(first);
    let tail = cut(request.offset + request.len).then_some(end - 1);
    head.into_iter().chain(tail.filter(|_| tail != head))
}

impl Replicator {
    /// Queues a write, if this store leads its shard.
    ///
    /// It refuses one from before it last became the primary. The gateway may since have sent that write, and later
    /// ones to the same blocks, to another primary.
    pub fn write(&mut self, origin: Origin, request: Request, env: &mut impl Environment) {
        let leads = |&&shard: &&usize| {
            // A shard with too few copies queues nothing, since that would use up the gateway's window.
            let Shard { open, lead, .. } = &self.shards[shard];
            *open && lead.as_ref().is_some_and(|lead| request.epoch >= lead.since)
        };
        let Some(&shard) = self.index.get(&request.shard).filter(leads) else {
            return env.reply(origin, Err(Refusal::Unsure));
        };
        self.lead(shard).queue.push_back((origin, request));
        self.pump(shard, env);
    }

    pub fn resume(&mut self, shard: ShardId, env: &mut impl Environment) {
        self.pump(self.index[&shard], env);
    }

    /// Refuses waiting writes that the host no longer admits, even where the shard cannot go on.
    pub fn fence(&mut self, env: &mut impl Environment) {
        for lead in self.shards.iter_mut().filter_map(|shard| shard.lead.as_mut()) {
            lead.queue.retain(|(origin, request)| {
                env.admit(request).inspect_err(|refusal| env.reply(*origin, Err(*refusal))).is_ok()
            });
        }
    }

    pub(super) fn wake_starved(&mut self, env: &mut impl Environment) {
        for shard in std::mem::take(&mut self.starved) {
            self.lead(shard).starved = false;
            self.pump(shard, env);
        }
    }

    /// Turns queued writes into records, until one has to wait.
    pub(super) fn pump(&mut self, shard: usize, env: &mut impl Environment) {
        self.fill_gap(shard, env);
        while self.shards[shard].is_writable()
            && !self.lead(shard).starved
            && self.shards[shard].copy.pending().len() < MAX_PENDING
            && let Some((origin, request)) = self.lead(shard).queue.pop_front()
        {
            match self.prepare(shard, &request, env) {
                Ok(record) => self.issue(shard, record, Some((origin, &request.op)), env),
                Err(Stop::Refused(refusal)) => env.reply(origin, Err(refusal)),
                Err(Stop::Later) => return self.lead(shard).queue.push_front((origin, request)),
            }
        }
    }

    /// Writes an empty record in place of a dropped one. An old image of the drives may still have the dropped record,
    /// and this makes that image show as behind.
    fn fill_gap(&mut self, shard: usize, env: &mut impl Environment) {
        let state = &mut self.shards[shard];
        if state.is_writable() && state.copy.take_gap() {
            let version = state.copy.next_version();
            let (lineage, layer) = (VolumeId::FIRST, Layer::BASE);
            let head =
                Head { kind: Kind::Write, shard: state.id, version, lineage, layer, first: 0, count: 0 };
            let record = self.builder.build(head, Codec::Zero, &[]);
            self.stats.fillers += 1;
            self.issue(shard, record, None, env);
        }
    }

    fn prepare(
        &mut self,
        shard: usize,
        request: &Request,
        env: &mut impl Environment,
    ) -> Result<Record, Stop> {
        let (codec, layer) = env.admit(request).map_err(Stop::Refused)?;
        let (blocks, partial) = (request.blocks(), partial_blocks(request).count() as u64);
        let count = blocks.end - blocks.start;
        let cost = match &request.op {
            Op::Trim => Cost::TRIM,
            Op::Put(record) => record.cost_in(layer),
            Op::Write(data) if !is_zero(data) => Cost::at_most(layer, count, count),
            _ => Cost::at_most(layer, count, partial),
        };
        let (volume, is_trim) = (request.volume, request.op == Op::Zero);
        let mut demand = Demand { volume, cost, frees: 0, is_trim, has_reserve: env.has_reserve(volume) };
        let is_counted = demand.may_be_barred() && self.credit.is_in_headroom(self.shards[shard].followers());
        if is_counted {
            demand.frees = self.freed_by(shard, request, layer, env)?;
        }
        let (state, now) = (&self.shards[shard], self.leases.now());
        match self.credit.afford(state.followers(), &state.members.copies, &demand, now) {
            Verdict::Go => {}
            Verdict::Full(store) if self.shards[shard].members.copies.contains(&store) => {
                return Err(Stop::Refused(Refusal::Full));
            }
            Verdict::Full(joining) => {
                self.dismiss(shard, joining, env);
                return self.prepare(shard, request, env);
            }
            Verdict::Wait => {
                self.lead(shard).starved = true;
                self.starved.push_back(shard);
                return Err(Stop::Later);
            }
        }
        let copy = &self.shards[shard].copy;
        let head = Head {
            kind: if request.op == Op::Trim { Kind::Trim } else { Kind::Write },
            shard: request.shard,
            version: copy.next_version(),
            lineage: request.lineage,
            layer,
            first: blocks.start,
            count,
        };
        let record = match &request.op {
            Op::Trim => self.builder.build(head, Codec::Zero, &[]),
            Op::Put(record) => record.ordered(head.version, layer),
            _ => {
                let data = self.merge(shard, request, env)?;
                self.stats.merged_blocks += partial;
                self.builder.build(head, codec, &data)
            }
        };
        if is_counted {
            self.credit.note_growth(self.shards[shard].followers(), &demand, now);
        }
        Ok(record)
    }

    /// The space that a write would give back, on the scale of its cost.
    fn freed_by(
        &mut self,
        shard: usize,
        request: &Request,
        layer: Layer,
        env: &mut impl Environment,
    ) -> Result<u64, Miss> {
        // The sum so far is kept across a miss, since the cache may not hold all of the blocks' rows at once.
        let sizing = &mut self.lead(shard).sizing;
        if sizing.of != (request.id, request.offset) {
            *sizing = Sizing { of: (request.id, request.offset), ..Sizing::default() };
        }
        let Sizing { done, sum, .. } = sizing;
        for block in request.blocks().skip(*done) {
            *sum += match env.freed_by(request.shard, request.volume, layer, block) {
                Err(Miss::Wait) => return Err(Miss::Wait),
                // What is not compressed yet is costed as if it would not shrink.
                Ok(1..) if matches!(request.op, Op::Write(_)) => Cost::at_most(layer, 1, 1).space,
                freed => freed.unwrap_or(0),
            };
            *done += 1;
        }
        Ok(std::mem::take(&mut self.lead(shard).sizing).sum)
    }

    /// Fills a request out to whole blocks. The shard issues nothing else meanwhile, so they cannot change.
    fn merge(
        &mut self,
        shard: usize,
        request: &Request,
        env: &mut impl Environment,
    ) -> Result<Vec<u8>, Miss> {
        let blocks = request.blocks();
        let mut data = vec![0; (blocks.end - blocks.start) as usize * BLOCK];
        for block in partial_blocks(request) {
            let out = &mut data[(block - blocks.start) as usize * BLOCK..][..BLOCK];
            self.read_latest(shard, request, block, out, env)?;
        }
        let part = &mut data[request.offset as usize % BLOCK..][..request.len as usize];
        match &request.op {
            Op::Write(bytes) => part.copy_from_slice(bytes),
            _ => part.fill(0),
        }
        Ok(data)
    }

    /// Reads a block into a zeroed buffer as it will be once every record so far has committed.
    fn read_latest(
        &mut self,
        shard: usize,
        &Request { lineage, volume, .. }: &Request,
        block: u64,
        out: &mut [u8],
        env: &mut impl Environment,
    ) -> Result<(), Miss> {
        let shard = &self.shards[shard];
        let mut records = shard.copy.records().rev();
        let is_seen =
            |head: &Head| head.touches(lineage, &(block..block + 1)) && env.sees(volume, head.layer);
        let Some(record) = records.find(|record| is_seen(&record.head)) else {
            return env.read_committed(shard.id, volume, block, out);
        };
        // A trim lists no blocks.
        let Some((info, payload)) = record.blocks().nth((block - record.head.first) as usize) else {
            return Ok(());
        };
        self.builder.coder.decode(info, record.payload(payload), out).map_err(|_| Miss::Damaged)
    }

    fn issue(
        &mut self,
        shard: usize,
        record: Record,
        asked: Option<(Origin, &Op)>,
        env: &mut impl Environment,
    ) {
        assert!(self.shards[shard].is_writable(), "a primary orders writes only after its takeover");
        let ballot = record.head.version.ballot;
        for store in self.shards[shard].followers().chain([self.me]) {
            self.credit.spend(store, record.cost);
            match asked {
                _ if store == self.me => {}
                Some((origin, Op::Put(_))) if origin.gateway == store => env.send_ordered(origin, &record),
                _ => env.send(store, Message::Append { ballot, record: record.clone() }),
            }
        }
        self.credit.receive(self.me, record.cost);
        self.log_record(shard, record, asked.map(|(origin, _)| origin), env);
    }

    pub(super) fn log_record(
        &mut self,
        shard: usize,
        record: Record,
        origin: Option<Origin>,
        env: &mut impl Environment,
    ) {
        let at = env.log().append(Entry::Record(record.clone()));
        self.stats.logged_records += 1;
        self.unsynced.push_back((at.position, shard));
        self.push(shard, Logged { record, at }, origin);
    }
}
