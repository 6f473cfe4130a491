//! The node's own log, backlog and store, as replication sees them.

use std::cmp::Ordering;

use orlop_replication::{Environment, Logged, Origin};
use orlop_store::Store;
use orlop_types::{
    Codec, Coder, HashMap, Head, Layer, Message, Miss, Op, Record, Refusal, Request, ShardId, StoreId,
    Version, VolumeId, Waiter,
};
use orlop_wal::Log;

use crate::backlog::Backlog;
use crate::catalog::{Catalog, codec};
use crate::collect::Collector;
use crate::links::Links;
use crate::lookup::{Found, Wanted};
use crate::repair::Repairs;
use crate::reserves::Reserves;

/// With its lineage.
pub(crate) type Block = (ShardId, VolumeId, u64);

pub(crate) struct Local {
    pub log: Log,
    pub backlog: Backlog,
    pub store: Store,
    /// What is on the drives.
    pub catalog: Catalog,
    /// A later one that is on its way there. It fences already, and admits nothing yet.
    pub staged: Option<Catalog>,
    /// No write to these volumes is ordered here under an earlier generation.
    pub halted: HashMap<VolumeId, u32>,
    pub reserves: Reserves,
    pub collector: Collector,
    pub repairs: Repairs,
    pub links: Links,
    pub coder: Coder,
    pub damaged_blocks: u64,
}

impl Local {
    /// The catalog with every update so far.
    pub fn latest(&self) -> &Catalog {
        self.staged.as_ref().unwrap_or(&self.catalog)
    }

    /// Whether background work may yet free some space.
    pub fn will_free(&self) -> bool {
        self.backlog.trims.count() > 0 || !self.collector.is_idle()
    }

    /// Whether, with this much room, trims that leave holes stay unswept until something is deleted.
    pub fn needs_a_delete(&self, room: i64) -> bool {
        self.store.is_exhausted(room) && self.collector.is_idle()
    }
}

impl Environment for Local {
    fn log(&mut self) -> &mut Log {
        &mut self.log
    }

    fn send(&mut self, to: StoreId, message: Message) {
        self.links.send(to, message, true);
    }

    fn send_lazily(&mut self, to: StoreId, message: Message) {
        self.links.send(to, message, false);
    }

    fn send_ordered(&mut self, to: Origin, record: &Record) {
        let Head { version, layer, .. } = record.head;
        let message = if self.links.session(to.gateway) == Some(to.session) {
            Message::Ordered { id: to.id, version, layer }
        } else {
            Message::Append { ballot: version.ballot, record: record.clone() }
        };
        self.send(to.gateway, message);
    }

    fn reply(&mut self, to: Origin, result: Result<Vec<u8>, Refusal>) {
        if self.links.session(to.gateway) == Some(to.session) {
            self.send(to.gateway, Message::Reply { id: to.id, result });
        }
    }

    fn apply(&mut self, logged: Logged) {
        self.backlog.push(logged);
    }

    fn admit(&self, request: &Request) -> Result<(Codec, Layer), Refusal> {
        let Request { volume: id, attach_epoch, token, .. } = *request;
        if matches!(request.op, Op::Fetch(_)) {
            return Ok((Codec::Raw, Layer::BASE));
        }
        let held = |catalog: &Catalog| match request.op {
            Op::Read => token,
            _ => catalog.token(id, attach_epoch).map_or(0, |held| held.number),
        };
        if let Some(staged) = &self.staged
            && (staged.admit(id, attach_epoch).err() == Some(Refusal::Fenced) || held(staged) > token)
        {
            return Err(Refusal::Fenced);
        }
        let (volume, _) = self.catalog.admit(id, attach_epoch)?;
        // A host would send a fenced command again, and its application would see no error.
        if self.latest().is_revoked(id, attach_epoch) {
            return Err(Refusal::Invalid);
        }
        if self.catalog.is_set_aside(id) {
            return Err(Refusal::Unsure);
        }
        match token.cmp(&held(&self.catalog)) {
            Ordering::Less => return Err(Refusal::Fenced),
            Ordering::Greater => return Err(Refusal::Unsure),
            Ordering::Equal => {}
        }
        let (is_write, generation) = (request.op != Op::Read, self.latest().generation(volume).opened);
        if request.lineage != self.catalog.lineage(id) || (is_write && volume.snapshot) {
            return Err(Refusal::Invalid);
        }
        // The gateway checked the range, so its catalog is newer than this one.
        if request.offset + request.len > volume.size_bytes
            || (is_write && self.halted.get(&id).is_some_and(|&halted| halted > generation))
        {
            return Err(Refusal::Unsure);
        }
        Ok((codec(volume), Layer::of(request.lineage, id, generation)))
    }

    fn has_reserve(&self, volume: VolumeId) -> bool {
        self.catalog.volume(volume).is_some_and(|volume| volume.reserve)
    }

    fn freed_by(&mut self, shard: ShardId, volume: VolumeId, layer: Layer, block: u64) -> Result<u64, Miss> {
        self.own_space(shard, &self.latest().read_view(volume), layer, block)
    }

    fn sees(&self, volume: VolumeId, layer: Layer) -> bool {
        self.latest().read_view(volume).sees(layer)
    }

    fn drain(&mut self, shard: ShardId) -> bool {
        let holds = self.backlog.holds(shard);
        if holds {
            self.backlog.hurry();
        }
        !holds
    }

    fn rebase(&mut self, shard: ShardId, base: Version) {
        self.backlog.destaged.insert(shard, base);
    }

    fn read_committed(
        &mut self,
        shard: ShardId,
        volume: VolumeId,
        block: u64,
        out: &mut [u8],
    ) -> Result<(), Miss> {
        let (read_view, mut found) = (self.latest().read_view(volume), Found::default());
        let at = (shard, read_view.lineage, block);
        let outcome = self.with_block(
            (shard, &Wanted::Seen(read_view), block),
            &mut found,
            Waiter::Shard(shard),
            |coder, info, payload| coder.decode(info, payload, out).map_err(|_| Miss::Damaged),
        );
        match outcome {
            Err(Miss::Damaged | Miss::Unreadable) if self.repairs.want((at, found.hash)) => Err(Miss::Busy),
            outcome => outcome,
        }
    }
}
