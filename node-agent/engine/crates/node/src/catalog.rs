//! What a node knows of peers, shard maps and volumes. It is stored with each checkpoint.
//!
//! An update only adds: nothing is forgotten or freed because an update leaves it out.

use std::rc::Rc;

use orlop_base::{BLOCK, Codec, HashMap, MAX_VOLUME_BYTES, Members, Refusal, ShardMaps, StoreId, VolumeId};

use crate::pb;

const MAX_VOLUMES: usize = 10_000;
/// Deleted volumes are remembered for a while, so that a late update does not bring one back.
const MAX_TOMBSTONES: usize = 1024;
const MAX_SHARDS: usize = 4096;
const MAX_COPIES: usize = 8;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum CatalogError {
    #[error("The engine's store is not open.")]
    NotServing,
    #[error("Shard map {id} was refused: {why}.")]
    Map { id: u32, why: &'static str },
    #[error("Volume {name:?} was refused: {why}.")]
    Volume { name: String, why: &'static str },
}

/// Merges `update` into `catalog`, and returns whether that changed it along with the first refusal.
pub(crate) fn merge(
    catalog: &mut pb::Catalog,
    update: pb::Catalog,
    is_purged: impl Fn(VolumeId) -> bool,
) -> (bool, Result<(), CatalogError>) {
    let (mut changed, mut outcome) = (false, Ok(()));
    let mut note = |result: Result<bool, CatalogError>| match result {
        Ok(did) => changed |= did,
        Err(error) if outcome.is_ok() => outcome = Err(error),
        Err(_) => {}
    };
    for peer in update.peers {
        note(Ok(!catalog.peers.contains(&peer) && {
            catalog.peers.retain(|old| old.store != peer.store);
            catalog.peers.push(peer);
            true
        }));
    }
    for map in update.maps {
        let id = map.id;
        note(merge_map(&mut catalog.maps, map).map_err(|why| CatalogError::Map { id, why }));
    }
    let mut index: HashMap<u64, usize> =
        catalog.volumes.iter().enumerate().map(|(n, volume)| (volume.id, n)).collect();
    let mut deleted = Vec::new();
    for volume in update.volumes {
        let old = index.get(&volume.id).map(|&n| &catalog.volumes[n]);
        match next_volume(old, &volume, catalog) {
            Err(why) => note(Err(CatalogError::Volume { name: volume.name, why })),
            Ok(None) => {}
            Ok(Some(new)) => {
                deleted.extend(new.deleted.then_some(new.id));
                match *index.entry(new.id).or_insert(catalog.volumes.len()) {
                    n if n < catalog.volumes.len() => catalog.volumes[n] = new,
                    _ => catalog.volumes.push(new),
                }
                note(Ok(true));
            }
        }
    }
    if !deleted.is_empty() {
        // The list keeps tombstones in the order of their deletion.
        catalog.volumes.sort_by_key(|volume| deleted.contains(&volume.id));
        let mut excess =
            catalog.volumes.iter().filter(|volume| volume.deleted).count().saturating_sub(MAX_TOMBSTONES);
        catalog.volumes.retain(|volume| {
            let forget = excess > 0 && volume.deleted && is_purged(VolumeId(volume.id));
            excess -= usize::from(forget);
            !forget
        });
    }
    (changed, outcome)
}

fn merge_map(maps: &mut Vec<pb::ShardMap>, map: pb::ShardMap) -> Result<bool, &'static str> {
    if let Some(old) = maps.iter().find(|old| old.id == map.id) {
        return if old.shards == map.shards {
            Ok(false)
        } else {
            Err("it differs from the one that the drives hold")
        };
    }
    let valid = |shard: &pb::Shard| {
        let distinct = shard.in_sync.iter().enumerate().all(|(n, store)| !shard.in_sync[..n].contains(store));
        shard.in_sync.len() <= MAX_COPIES && distinct && shard.in_sync.contains(&shard.primary)
    };
    if u16::try_from(map.id).is_err() || !(1..=MAX_SHARDS).contains(&map.shards.len()) {
        return Err("its id must be under 65536, and it must have from 1 to 4096 shards");
    }
    if !map.shards.iter().all(valid) {
        return Err("each shard must have up to 8 different copies, with its primary among them");
    }
    maps.push(map);
    Ok(true)
}

/// What to store for a volume, or `None` if the update brings nothing new.
fn next_volume(
    old: Option<&pb::Volume>,
    new: &pb::Volume,
    catalog: &pb::Catalog,
) -> Result<Option<pb::Volume>, &'static str> {
    let require = |holds: bool, why| if holds { Ok(()) } else { Err(why) };
    require(VolumeId(new.id) >= VolumeId::FIRST, "its id must be at least 256")?;
    if old.is_some_and(|old| old.deleted || (!new.deleted && new.revision <= old.revision)) {
        return Ok(None);
    }
    require(old.is_none_or(|old| old.uuid == new.uuid), "another volume has its id")?;
    if new.deleted {
        return Ok(Some(pb::Volume {
            id: new.id,
            revision: new.revision,
            deleted: true,
            ..Default::default()
        }));
    }
    let size_fits =
        (1..=MAX_VOLUME_BYTES).contains(&new.size_bytes) && new.size_bytes.is_multiple_of(BLOCK as u64);
    require(size_fits, "its size must be a multiple of 4096, up to 1Pi")?;
    require([512, 4096].contains(&new.sector_size), "its sector size must be 512 or 4096")?;
    require(pb::Compression::try_from(new.compression).is_ok(), "this engine does not know its compression")?;
    require(
        catalog.maps.iter().any(|map| map.id == new.map),
        "there is no shard map for its replication factor",
    )?;
    let epochs = || new.attachments.iter().map(|attachment| attachment.epoch);
    require(
        epochs().all(|epoch| (1..=new.attach_epoch).contains(&epoch)),
        "an attachment's epoch is out of range",
    )?;
    if let Some(old) = old {
        require(
            new.map == old.map && new.sector_size == old.sector_size,
            "its map and sector size cannot change",
        )?;
        require(new.size_bytes >= old.size_bytes, "it cannot shrink")?;
        let fenced =
            |epoch| epoch <= old.attach_epoch && !old.attachments.iter().any(|known| known.epoch == epoch);
        require(
            new.attach_epoch >= old.attach_epoch && !epochs().any(fenced),
            "a fenced attachment cannot return",
        )?;
    } else if catalog.volumes.len() >= MAX_VOLUMES {
        let live = catalog.volumes.iter().filter(|volume| !volume.deleted).count();
        require(live < MAX_VOLUMES, "the cluster has 10000 volumes, which is the limit")?;
    }
    Ok(Some(new.clone()))
}

/// A stored catalog, indexed for the data path.
#[derive(Default)]
pub(crate) struct Catalog {
    pub stored: pb::Catalog,
    pub maps: Rc<ShardMaps>,
    index: HashMap<VolumeId, usize>,
}

impl Catalog {
    pub fn new(stored: pb::Catalog) -> Self {
        let members = |shard: &pb::Shard| Members {
            epoch: shard.epoch,
            primary: StoreId(shard.primary),
            copies: shard.in_sync.iter().copied().map(StoreId).collect(),
        };
        let maps = stored.maps.iter().map(|map| (map.id as u16, map.shards.iter().map(members).collect()));
        let index = stored.volumes.iter().enumerate().map(|(n, volume)| (VolumeId(volume.id), n)).collect();
        Catalog { maps: Rc::new(ShardMaps(maps.collect())), index, stored }
    }

    pub fn volume(&self, id: VolumeId) -> Option<&pb::Volume> {
        self.index.get(&id).map(|&n| &self.stored.volumes[n])
    }

    pub fn is_deleted(&self, id: VolumeId) -> bool {
        self.volume(id).is_some_and(|volume| volume.deleted)
    }

    /// The volume, if this attachment may use it. [`Refusal::Unsure`] means that
    /// the attachment is newer than this catalog.
    pub fn admit(&self, id: VolumeId, attach_epoch: u64) -> Result<&pb::Volume, Refusal> {
        let volume = self.volume(id).filter(|volume| volume.deleted || attach_epoch <= volume.attach_epoch);
        let volume = volume.ok_or(Refusal::Unsure)?;
        let attached = volume.attachments.iter().any(|attachment| attachment.epoch == attach_epoch);
        if attached { Ok(volume) } else { Err(Refusal::Fenced) }
    }
}

pub(crate) fn codec(volume: &pb::Volume) -> Codec {
    match volume.compression() {
        pb::Compression::None => Codec::Raw,
        pb::Compression::Fast => Codec::Lz4,
        pb::Compression::Dense => Codec::Zstd,
    }
}
