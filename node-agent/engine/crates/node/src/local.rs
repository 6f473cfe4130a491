//! The node's own log, backlog and store, as replication sees them.

use std::cmp::Ordering;

use orlop_base::{
    BlockInfo, Codec, Coder, Message, Miss, Op, Refusal, Request, ShardId, StoreId, Version, VolumeId, Waiter,
};
use orlop_log::Log;
use orlop_replication::{Host, Logged, Origin};
use orlop_store::{Mapping, Store};

use crate::backlog::Backlog;
use crate::catalog::{Catalog, codec};
use crate::links::Links;
use crate::repair::{Block, Repairs};

pub(crate) struct Local {
    pub log: Log,
    pub backlog: Backlog,
    pub store: Store,
    /// What is on the drives.
    pub catalog: Catalog,
    /// A later one that is on its way there. It fences already, and admits nothing yet.
    pub staged: Option<Catalog>,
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

    /// Calls `take` with a block's last committed version. `mapping` saves a second look-up after a miss.
    pub fn with_block(
        &mut self,
        (shard, volume, block): Block,
        mapping: &mut Option<Mapping>,
        waiter: Waiter,
        take: impl FnOnce(&mut Coder, BlockInfo, &[u8]) -> Result<(), Miss>,
    ) -> Result<(), Miss> {
        if let Some(stored) = mapping.map(|mapping| self.store.load(mapping, waiter)).transpose()?.flatten() {
            return take(&mut self.coder, stored.info, &stored.payload);
        }
        *mapping = None;
        let horizon = self.backlog.trims.horizon(shard, volume, block);
        match self.backlog.find(volume, block) {
            Some((slot, seq)) if seq > horizon => {
                let take = |_: &mut Store, payload: &[u8]| take(&mut self.coder, slot.info, payload);
                return self.backlog.with_payload(
                    slot,
                    (&mut self.store, self.log.layout()),
                    waiter,
                    take,
                )?;
            }
            Some(_) => {}
            None => *mapping = self.store.mapping(volume, block, waiter)?.filter(|found| found.seq > horizon),
        }
        let Some(mapping) = *mapping else { return take(&mut self.coder, BlockInfo::ZERO, &[]) };
        let stored = self.store.load(mapping, waiter)?.ok_or(Miss::Damaged)?;
        take(&mut self.coder, stored.info, &stored.payload)
    }
}

impl Host for Local {
    fn log(&mut self) -> &mut Log {
        &mut self.log
    }

    fn send(&mut self, to: StoreId, message: Message) {
        self.links.send(to, message, true);
    }

    fn send_lazily(&mut self, to: StoreId, message: Message) {
        self.links.send(to, message, false);
    }

    fn reply(&mut self, to: Origin, result: Result<Vec<u8>, Refusal>) {
        if self.links.session(to.gateway) == Some(to.session) {
            self.send(to.gateway, Message::Reply { id: to.id, result });
        }
    }

    fn apply(&mut self, logged: Logged) {
        self.backlog.push(logged);
    }

    fn admit(&self, request: &Request) -> Result<Codec, Refusal> {
        let Request { volume: id, attach_epoch, token, .. } = *request;
        if request.op == Op::Fetch {
            return Ok(Codec::Raw);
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
        match token.cmp(&held(&self.catalog)) {
            Ordering::Less => return Err(Refusal::Fenced),
            Ordering::Greater => return Err(Refusal::Unsure),
            Ordering::Equal => {}
        }
        // The gateway checked the range, so its catalog is newer than this one.
        if request.offset + request.len <= volume.size_bytes {
            Ok(codec(volume))
        } else {
            Err(Refusal::Unsure)
        }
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
        let outcome = self.with_block(
            (shard, volume, block),
            &mut None,
            Waiter::Shard(shard),
            |coder, info, payload| coder.decode(info, payload, out).map_err(|_| Miss::Damaged),
        );
        match outcome {
            Err(Miss::Damaged | Miss::Unreadable) if self.repairs.want((shard, volume, block)) => {
                Err(Miss::Busy)
            }
            outcome => outcome,
        }
    }
}
