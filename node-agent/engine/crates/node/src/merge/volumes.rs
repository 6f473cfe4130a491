//! Merges volumes and their tokens.

use orlop_types::{BLOCK, HashMap, HashSet, MAX_VOLUME_BYTES, VolumeId};

use super::{CatalogError, origins, require};
use crate::catalog::{Catalog, ancestors_first};
use crate::pb;
use crate::pinned::shared_maps;

/// And as many snapshots.
const MAX_VOLUMES: usize = 10_000;
/// Deleted volumes are remembered for a while, so that a late update does not bring one back.
pub(super) const TOMBSTONES: usize = 1024;
/// A store that is away learns of deletes only by these. What it misses beyond them, it sets aside.
const TOMBSTONES_WHILE_AWAY: usize = 16_384;

/// Each volume's place in the catalog.
pub(super) type Index = HashMap<u64, usize>;

pub(super) fn merge(
    catalog: &mut pb::Catalog,
    mut volumes: Vec<pb::Volume>,
    (tokens, generations): (Vec<pb::Token>, Vec<pb::Generation>),
    is_purged: impl Fn(VolumeId) -> bool,
) -> (bool, Result<(), CatalogError>) {
    let mut index: Index = catalog.volumes.iter().map(|volume| volume.id).zip(0..).collect();
    let (mut changed, mut outcome) = (false, Ok(()));
    let (mut added, mut deleted) = (Vec::new(), HashSet::default());
    let taken: HashSet<u64> = volumes.iter().filter(|volume| volume.taken).map(|volume| volume.id).collect();
    changed |= catalog.late.extract_if(.., |id| taken.contains(id)).count() > 0;
    volumes.sort_by_key(ancestors_first);
    for volume in volumes {
        match next_volume(&volume, catalog, &index) {
            Err(why) => outcome = outcome.and(Err(CatalogError::Volume { name: volume.name, why })),
            Ok(None) => {}
            Ok(Some(new)) => {
                changed = true;
                if new.deleted {
                    deleted.insert(new.id);
                    catalog.held.extend(catalog.maps.iter().any(|map| map.id == new.map).then_some(new.id));
                }
                match *index.entry(new.id).or_insert(catalog.volumes.len()) {
                    n if n < catalog.volumes.len() => catalog.volumes[n] = new,
                    n => {
                        added.push(n);
                        catalog.volumes.push(new);
                    }
                }
            }
        }
    }
    changed |= merge_tokens(catalog, &index, tokens) | origins::merge(catalog, &index, &added, generations);
    if !deleted.is_empty() {
        catalog.deletes = Some(catalog.deletes().saturating_add(deleted.len() as u64));
        // The list keeps tombstones in the order of their deletion.
        catalog.volumes.sort_by_key(|volume| deleted.contains(&volume.id));
        forget_tombstones(catalog, is_purged);
    }
    (changed, outcome)
}

/// Takes out of an agent's update what is past the limit. A peer's is never refused for that, or catalogs
/// could differ for good.
pub(crate) fn limit(catalog: &Catalog, volumes: &mut Vec<pb::Volume>) -> Result<(), CatalogError> {
    const LIMITS: [&str; 2] = [
        "the cluster has 10000 volumes, which is the limit",
        "the cluster has 10000 snapshots, which is the limit",
    ];
    let mut counts = [0; 2];
    for volume in catalog.stored.volumes.iter().filter(|volume| catalog.is_live(volume)) {
        counts[usize::from(volume.snapshot)] += 1;
    }
    let mut outcome = Ok(());
    volumes.retain(|volume| {
        let kind = usize::from(volume.snapshot);
        let is_new = !volume.deleted && catalog.volume(VolumeId(volume.id)).is_none();
        counts[kind] += usize::from(is_new);
        let fits = !is_new || counts[kind] <= MAX_VOLUMES;
        if !fits {
            outcome = Err(CatalogError::Volume { name: volume.name.clone(), why: LIMITS[kind] });
        }
        fits
    });
    outcome
}

fn forget_tombstones(catalog: &mut pb::Catalog, is_purged: impl Fn(VolumeId) -> bool) {
    let is_away = |peer: &pb::Peer| shared_maps(catalog).any(|map| !map.active.contains(&peer.store));
    let kept = if catalog.peers.iter().any(is_away) { TOMBSTONES_WHILE_AWAY } else { TOMBSTONES };
    let origins: HashSet<u64> =
        catalog.volumes.iter().filter_map(|volume| Some(volume.origin?.volume)).collect();
    let is_spare = |volume: &pb::Volume| volume.deleted && !origins.contains(&volume.id);
    let mut excess = catalog.volumes.iter().filter(|volume| is_spare(volume)).count().saturating_sub(kept);
    catalog.volumes.retain(|volume| {
        let forget = excess > 0 && is_spare(volume) && is_purged(VolumeId(volume.id));
        excess -= usize::from(forget);
        !forget
    });
    let known: HashSet<u64> = catalog.volumes.iter().map(|volume| volume.id).collect();
    catalog.set_aside.retain(|id| known.contains(id));
}

/// Keeps the latest token of each attachment that is not fenced.
fn merge_tokens(catalog: &mut pb::Catalog, volumes: &Index, update: Vec<pb::Token>) -> bool {
    let mut tokens = [&catalog.tokens[..], &update].concat();
    tokens.retain(|token| {
        let volume = volumes.get(&token.volume).map(|&n| &catalog.volumes[n]);
        volume.is_some_and(|volume| {
            volume.attachments.iter().any(|attachment| attachment.epoch == token.attach_epoch)
        })
    });
    tokens.sort_by_key(|token| (token.volume, token.attach_epoch, !token.number, !token.released));
    tokens.dedup_by_key(|token| (token.volume, token.attach_epoch));
    std::mem::replace(&mut catalog.tokens, tokens) != catalog.tokens
}

/// What to store for a volume, or `None` if the update brings nothing new.
fn next_volume(
    new: &pb::Volume,
    catalog: &pb::Catalog,
    index: &Index,
) -> Result<Option<pb::Volume>, &'static str> {
    let old = index.get(&new.id).map(|&n| &catalog.volumes[n]);
    require(VolumeId(new.id) >= VolumeId::FIRST, "its id must be at least 256")?;
    if old.is_some_and(|old| old.deleted || (!new.deleted && new.revision <= old.revision)) {
        return Ok(None);
    }
    require(old.is_none_or(|old| old.uuid == new.uuid), "another volume has its id")?;
    if old.is_none() {
        origins::check(new, catalog, index)?;
    }
    if new.deleted {
        // What descends from it finds its lineage through these.
        let pb::Volume { map, origin, snapshot, .. } = *old.unwrap_or(new);
        return Ok(Some(pb::Volume {
            map,
            origin,
            snapshot,
            id: new.id,
            revision: new.revision,
            uuid: new.uuid.clone(),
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
    require(new.no_dedupe || !new.reserve, "with a reserve it cannot be deduplicated")?;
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
        require((new.origin, new.snapshot) == (old.origin, old.snapshot), "its origin cannot change")?;
        require(new.size_bytes >= old.size_bytes, "it cannot shrink")?;
        let fenced =
            |epoch| epoch <= old.attach_epoch && !old.attachments.iter().any(|known| known.epoch == epoch);
        require(
            new.attach_epoch >= old.attach_epoch && !epochs().any(fenced),
            "a fenced attachment cannot return",
        )?;
    }
    Ok(Some(pb::Volume { taken: false, ..new.clone() }))
}
