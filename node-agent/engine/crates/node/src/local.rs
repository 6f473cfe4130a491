//! The node's own log, backlog and store, as replication sees them.

use orlop_base::{Codec, Coder, Message, Miss, Refusal, Request, ShardId, StoreId, VolumeId, Waiter};
use orlop_log::Log;
use orlop_replication::{Host, Logged, Origin};
use orlop_store::{Mapping, Store};

use crate::backlog::Backlog;
use crate::catalog::{Catalog, codec};
use crate::links::Links;

pub(crate) struct Local {
    pub log: Log,
    pub backlog: Backlog,
    pub store: Store,
    pub catalog: Catalog,
    pub links: Links,
    pub coder: Coder,
    pub damaged_blocks: u64,
}

impl Local {
    /// Reads a block's last committed version. `mapping` saves a second look-up after a miss.
    pub fn read_block(
        &mut self,
        (shard, volume, block): (ShardId, VolumeId, u64),
        mapping: &mut Option<Mapping>,
        out: &mut [u8],
        waiter: Waiter,
    ) -> Result<(), Miss> {
        let decode = |coder: &mut Coder, info, payload: &[u8], out: &mut [u8]| {
            coder.decode(info, payload, out).map_err(|_| Miss::Damaged)
        };
        if let Some(stored) = mapping.map(|mapping| self.store.load(mapping, waiter)).transpose()?.flatten() {
            return decode(&mut self.coder, stored.info, &stored.payload, out);
        }
        *mapping = None;
        let horizon = self.backlog.trims.horizon(shard, volume, block);
        match self.backlog.find(volume, block) {
            Some((slot, seq)) if seq > horizon => {
                let take = |_: &mut Store, payload: &[u8]| decode(&mut self.coder, slot.info, payload, out);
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
        let Some(mapping) = *mapping else {
            out.fill(0);
            return Ok(());
        };
        let stored = self.store.load(mapping, waiter)?.ok_or(Miss::Damaged)?;
        decode(&mut self.coder, stored.info, &stored.payload, out)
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
        let volume = self.catalog.admit(request.volume, request.attach_epoch)?;
        // The gateway checked the range, so its catalog is newer than this one.
        if request.offset + request.len <= volume.size_bytes {
            Ok(codec(volume))
        } else {
            Err(Refusal::Unsure)
        }
    }

    fn read_committed(
        &mut self,
        shard: ShardId,
        volume: VolumeId,
        block: u64,
        out: &mut [u8],
    ) -> Result<(), Miss> {
        self.read_block((shard, volume, block), &mut None, out, Waiter::Shard(shard))
    }
}
