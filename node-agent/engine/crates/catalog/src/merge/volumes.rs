//! Merges volumes and their tokens.

use std::rc::Rc;

use orlop_types::{BLOCK, HashSet, MAX_VOLUME_BYTES, VolumeId};

use super::error::{CatalogError, require};
use super::origins::{self, Index};
use crate::catalog::Catalog;
use crate::model::{Compression, Entries, Generation, Peer, Token, Update, Volume};

/// There may be as many snapshots again.
const MAX_VOLUMES: usize = 10_000;
/// Deleted volumes are remembered for a while, so that a delayed update does not bring one back.
pub(super) const TOMBSTONES: usize = 1024;
/// An evicted store learns of deletes only from tombstones. It sets aside what it has missed beyond these.
const TOMBSTONES_WHILE_AWAY: usize = 16_384;
/// Those that were kept for a store that has returned go a few at a time, since each takes a search of the dirty data.
const MORE_FORGOTTEN: usize = 64;

/// Takes out of a peer's update what the catalog has already. Every peer repeats each change, and a merge takes time
/// for the whole catalog.
pub(crate) fn drop_known(catalog: &Catalog, update: &mut Update) {
    update
        .volumes
        .retain(|new| new.taken || catalog.published_volume(new.id).is_none_or(|old| is_news(new, old)));
    update.tokens.retain(|token| catalog.token(token.attachment()) != Some(token));
    update.generations.retain(|new| {
        catalog
            .published_volume(new.volume)
            .is_none_or(|volume| catalog.generation(volume).raised < new.raised)
    });
}

fn is_news(new: &Volume, old: &Volume) -> bool {
    !old.deleted && (new.deleted || new.revision > old.revision)
}

/// Returns whether the catalog changed, and the first refusal.
pub(super) fn merge(
    catalog: &mut Entries,
    mut volumes: Vec<Volume>,
    tokens: Vec<Token>,
    generations: Vec<Generation>,
    may_forget: impl Fn(VolumeId) -> bool,
) -> (bool, Result<(), CatalogError>) {
    if volumes.is_empty() && tokens.is_empty() && generations.is_empty() {
        return (false, Ok(()));
    }
    let mut index: Index = catalog.volumes.iter().map(|volume| volume.id).zip(0..).collect();
    let (mut changed, mut outcome) = (false, Ok(()));
    let (mut added, mut deleted, mut shared_deletes) = (Vec::new(), HashSet::default(), 0);
    let taken: HashSet<VolumeId> = volumes.iter().filter(|one| one.taken).map(|one| one.id).collect();
    changed |= catalog.late.extract_if(.., |id| taken.contains(id)).count() > 0;
    volumes.sort_by_key(Volume::ancestors_first);
    for volume in volumes {
        match next_volume(&volume, catalog, &index) {
            Err(why) => outcome = outcome.and(Err(CatalogError::Volume { name: volume.name, why })),
            Ok(None) => {}
            Ok(Some(new)) => {
                changed = true;
                if new.deleted {
                    deleted.insert(new.id);
                    // Peers never hear of pinned volumes, so counting those would make them seem behind.
                    shared_deletes += u64::from(!new.is_pinned());
                    if catalog.map(new.map).is_some() {
                        catalog.held.push(new.id);
                    }
                }
                match *index.entry(new.id).or_insert(catalog.volumes.len()) {
                    n if n < catalog.volumes.len() => catalog.volumes[n] = Rc::new(new),
                    n => {
                        added.push(n);
                        catalog.volumes.push(Rc::new(new));
                    }
                }
            }
        }
    }
    changed |= merge_tokens(catalog, &index, tokens) | origins::merge(catalog, &index, &added, generations);
    if !deleted.is_empty() {
        catalog.deletes = Some(catalog.deletes.unwrap_or(0).saturating_add(shared_deletes));
        // The list keeps tombstones in the order of their deletion, so that the oldest are forgotten first.
        catalog.volumes.sort_by_key(|volume| deleted.contains(&volume.id));
        forget_tombstones(catalog, deleted.len() + MORE_FORGOTTEN, may_forget);
    }
    (changed, outcome)
}

/// Takes out of the agent's update the new volumes that are past the limit. A peer's update is never
/// limited, or two catalogs could differ for good.
pub fn limit_volumes(catalog: &Catalog, volumes: &mut Vec<Volume>) -> Result<(), CatalogError> {
    const LIMITS: [&str; 2] = [
        "the cluster has 10000 volumes, which is the limit",
        "the cluster has 10000 snapshots, which is the limit",
    ];
    let mut counts = [0; 2];
    for volume in catalog.live_volumes() {
        counts[usize::from(volume.snapshot)] += 1;
    }
    let mut outcome = Ok(());
    volumes.retain(|volume| {
        let kind = usize::from(volume.snapshot);
        let is_new = !volume.deleted && catalog.volume(volume.id).is_none();
        counts[kind] += usize::from(is_new);
        let fits = !is_new || counts[kind] <= MAX_VOLUMES;
        if !fits {
            outcome = Err(CatalogError::Volume { name: volume.name.clone(), why: LIMITS[kind] });
        }
        fits
    });
    outcome
}

fn forget_tombstones(catalog: &mut Entries, most: usize, may_forget: impl Fn(VolumeId) -> bool) {
    let is_away = |peer: &Peer| catalog.shared_maps().any(|map| !map.active.contains(&peer.store));
    let kept = if catalog.peers.iter().any(is_away) { TOMBSTONES_WHILE_AWAY } else { TOMBSTONES };
    let origins: HashSet<VolumeId> =
        catalog.volumes.iter().filter_map(|one| Some(one.origin?.volume)).collect();
    let is_spare = |volume: &Volume| volume.deleted && !origins.contains(&volume.id);
    let mut excess =
        catalog.volumes.iter().filter(|volume| is_spare(volume)).count().saturating_sub(kept).min(most);
    catalog.volumes.retain(|volume| {
        let forget = excess > 0 && is_spare(volume) && may_forget(volume.id);
        excess -= usize::from(forget);
        !forget
    });
    let known: HashSet<VolumeId> = catalog.volumes.iter().map(|volume| volume.id).collect();
    catalog.set_aside.retain(|id| known.contains(id));
}

/// Keeps the latest token of each attachment that is not fenced.
fn merge_tokens(catalog: &mut Entries, volumes: &Index, update: Vec<Token>) -> bool {
    let mut tokens = [&catalog.tokens[..], &update].concat();
    tokens.retain(|token| {
        volumes
            .get(&token.volume)
            .is_some_and(|&n| catalog.volumes[n].attachment(token.attach_epoch).is_some())
    });
    tokens.sort_by_key(|token| (token.attachment(), !token.number, !token.released));
    tokens.dedup_by_key(|token| token.attachment());
    std::mem::replace(&mut catalog.tokens, tokens) != catalog.tokens
}

/// What to store for a volume, or `None` if the update brings nothing new.
fn next_volume(new: &Volume, catalog: &Entries, index: &Index) -> Result<Option<Volume>, &'static str> {
    let old = index.get(&new.id).map(|&n| &*catalog.volumes[n]);
    require(new.id >= VolumeId::FIRST, "its id must be at least 256")?;
    if old.is_some_and(|old| !is_news(new, old)) {
        return Ok(None);
    }
    require(old.is_none_or(|old| old.uuid == new.uuid), "another volume has its id")?;
    if old.is_none() {
        origins::check(new, catalog, index)?;
    }
    if new.deleted {
        return Ok(Some(old.unwrap_or(new).tombstone(new.revision)));
    }
    let size_fits =
        (1..=MAX_VOLUME_BYTES).contains(&new.size_bytes) && new.size_bytes.is_multiple_of(BLOCK as u64);
    require(size_fits, "its size must be a multiple of 4096, up to 1Pi")?;
    require([512, 4096].contains(&new.sector_size), "its sector size must be 512 or 4096")?;
    require(
        !matches!(new.compression, Compression::Unknown(_)),
        "this engine does not know its compression",
    )?;
    require(catalog.map(new.map).is_some(), "there is no shard map for its replication factor")?;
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
        let is_fenced = |epoch| epoch <= old.attach_epoch && old.attachment(epoch).is_none();
        require(
            new.attach_epoch >= old.attach_epoch && !epochs().any(is_fenced),
            "a fenced attachment cannot return",
        )?;
    }
    Ok(Some(Volume { taken: false, ..new.clone() }))
}
