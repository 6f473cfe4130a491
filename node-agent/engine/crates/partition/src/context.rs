//! What a partition lends to replication, and to a job that talks to peers, for the length of one call.

use orlop_catalog::CatalogView;
use orlop_links::Links;
use orlop_replication::{Environment, Logged, Origin};
use orlop_types::{
    Codec, Head, Layer, Message, Miss, Record, Refusal, Request, ShardId, StoreId, Version, VolumeId, Waiter,
};
use orlop_wal::Log;

use crate::data::{Data, Found};
use crate::repair::Repairs;

pub(crate) struct Context<'a> {
    pub data: &'a mut Data,
    pub repairs: &'a mut Repairs,
    pub links: &'a mut Links,
    pub catalog: CatalogView<'a>,
}

impl<'a> Context<'a> {
    pub fn new(
        data: &'a mut Data,
        repairs: &'a mut Repairs,
        links: &'a mut Links,
        catalog: CatalogView<'a>,
    ) -> Self {
        Context { data, repairs, links, catalog }
    }
}

impl Environment for Context<'_> {
    fn log(&mut self) -> &mut Log {
        &mut self.data.log
    }

    fn send(&mut self, to: StoreId, message: Message) {
        self.links.send(to, message);
    }

    fn send_lazily(&mut self, to: StoreId, message: Message) {
        self.links.send_lazily(to, message);
    }

    fn send_ordered(&mut self, to: Origin, record: &Record) {
        let Head { version, layer, .. } = record.head;
        let message = if self.links.session(to.gateway) == Some(to.session) {
            Message::Ordered { id: to.id, version, layer }
        } else {
            Message::Append { ballot: version.ballot, record: record.clone() }
        };
        self.links.send(to.gateway, message);
    }

    fn reply(&mut self, to: Origin, result: Result<Vec<u8>, Refusal>) {
        if self.links.session(to.gateway) == Some(to.session) {
            self.links.send(to.gateway, Message::Reply { id: to.id, result });
        }
    }

    fn apply(&mut self, logged: Logged) {
        self.data.dirty.push(logged);
    }

    fn admit(&self, request: &Request) -> Result<(Codec, Layer), Refusal> {
        self.catalog.admit(request)
    }

    fn has_reserve(&self, volume: VolumeId) -> bool {
        self.catalog.stored().volume(volume).is_some_and(|volume| volume.reserve)
    }

    fn freed_by(&mut self, shard: ShardId, volume: VolumeId, layer: Layer, block: u64) -> Result<u64, Miss> {
        self.data.freed_by(shard, &self.catalog.latest().read_view(volume), layer, block)
    }

    fn sees(&self, volume: VolumeId, layer: Layer) -> bool {
        self.catalog.latest().read_view(volume).sees(layer)
    }

    fn drain(&mut self, shard: ShardId) -> bool {
        let holds = self.data.dirty.holds(shard);
        if holds {
            self.data.dirty.hurry();
        }
        !holds
    }

    fn rebase(&mut self, shard: ShardId, base: Version) {
        self.data.dirty.set_destaged(shard, base);
    }

    fn read_committed(
        &mut self,
        shard: ShardId,
        volume: VolumeId,
        block: u64,
        out: &mut [u8],
    ) -> Result<(), Miss> {
        let (view, mut found) = (self.catalog.latest().read_view(volume), Found::default());
        match self.data.read_block((shard, &view, block), &mut found, Waiter::Shard(shard), || out) {
            Err(Miss::Damaged | Miss::Unreadable)
                if self.repairs.want(((shard, view.lineage, block), found.hash)) =>
            {
                Err(Miss::Busy)
            }
            outcome => outcome,
        }
    }
}
