//! What a node knows of peers, shard maps, volumes and tokens. It is stored with each checkpoint.

use std::rc::Rc;
use std::time::Duration;

use orlop_base::{Codec, HashMap, Members, Refusal, ShardMap, ShardMaps, StoreId, VolumeId};

use crate::paths::Attachment;
use crate::pb;

/// A catalog, indexed for the data path.
#[derive(Default)]
pub(crate) struct Catalog {
    pub stored: pb::Catalog,
    pub maps: Rc<ShardMaps>,
    volumes: HashMap<VolumeId, usize>,
    tokens: HashMap<Attachment, usize>,
}

fn stores(ids: &[u64]) -> Vec<StoreId> {
    ids.iter().copied().map(StoreId).collect()
}

fn shard_map(map: &pb::ShardMap, plan: &pb::Plan) -> ShardMap {
    let members = |(shard, homes): (&pb::Shard, &pb::Homes)| Members {
        epoch: shard.epoch,
        primary: StoreId(shard.primary),
        copies: stores(&shard.in_sync),
        homes: stores(&homes.stores),
    };
    ShardMap {
        version: map.version,
        stamp: map.lineage.first().copied().unwrap_or(0),
        active: stores(&map.active),
        abandoned: stores(&plan.abandoned),
        min_copies: plan.min_copies as usize,
        failure_timeout: Duration::from_millis(plan.failure_timeout_ms.into()),
        shards: map.shards.iter().zip(&plan.shards).map(members).collect(),
    }
}

impl Catalog {
    pub fn new(stored: pb::Catalog) -> Self {
        let maps = stored.maps.iter().filter_map(|map| {
            Some((map.id as u16, shard_map(map, stored.plans.iter().find(|plan| plan.map == map.id)?)))
        });
        let volumes = stored.volumes.iter().map(|volume| VolumeId(volume.id)).zip(0..).collect();
        let tokens =
            stored.tokens.iter().map(|token| (VolumeId(token.volume), token.attach_epoch)).zip(0..).collect();
        Catalog { maps: Rc::new(ShardMaps(maps.collect())), volumes, tokens, stored }
    }

    pub fn volume(&self, id: VolumeId) -> Option<&pb::Volume> {
        self.volumes.get(&id).map(|&n| &self.stored.volumes[n])
    }

    pub fn is_deleted(&self, id: VolumeId) -> bool {
        self.volume(id).is_some_and(|volume| volume.deleted)
    }

    pub fn token(&self, id: VolumeId, attach_epoch: u64) -> Option<&pb::Token> {
        self.tokens.get(&(id, attach_epoch)).map(|&n| &self.stored.tokens[n])
    }

    /// The volume and the attachment, if that may use it. [`Refusal::Unsure`] means that
    /// the attachment is newer than this catalog.
    pub fn admit(&self, id: VolumeId, attach_epoch: u64) -> Result<(&pb::Volume, &pb::Attachment), Refusal> {
        let volume = self.volume(id).filter(|volume| volume.deleted || attach_epoch <= volume.attach_epoch);
        let volume = volume.ok_or(Refusal::Unsure)?;
        let attachment = volume.attachments.iter().find(|attachment| attachment.epoch == attach_epoch);
        Ok((volume, attachment.ok_or(Refusal::Fenced)?))
    }
}

pub(crate) fn codec(volume: &pb::Volume) -> Codec {
    match volume.compression() {
        pb::Compression::None => Codec::Raw,
        pb::Compression::Fast => Codec::Lz4,
        pb::Compression::Dense => Codec::Zstd,
    }
}
