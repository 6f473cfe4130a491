//! Merges updates into a catalog, from the agent and from peers, in any order.
//!
//! An update only adds: nothing is forgotten or freed because an update leaves it out.

use orlop_base::{BLOCK, HashMap, HashSet, MAX_VOLUME_BYTES, VolumeId};

use crate::pb;

const MAX_VOLUMES: usize = 10_000;
/// Deleted volumes are remembered for a while, so that a late update does not bring one back.
const TOMBSTONES: usize = 1024;
/// A store that is away learns of deletes only by these.
const TOMBSTONES_WHILE_AWAY: usize = 16_384;
const MAX_SHARDS: usize = 4096;
const MAX_COPIES: usize = 8;
pub(crate) const MAX_LINEAGE: usize = 64;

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
    for plan in update.plans {
        let id = plan.map;
        note(merge_plan(&mut catalog.plans, plan).map_err(|why| CatalogError::Map { id, why }));
    }
    for map in update.maps {
        let id = map.id;
        note(merge_map(catalog, map).map_err(|why| CatalogError::Map { id, why }));
    }
    note(Ok(merge_peers(catalog, update.peers)));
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
    note(Ok(merge_tokens(catalog, &index, update.tokens)));
    if !deleted.is_empty() {
        // The list keeps tombstones in the order of their deletion.
        catalog.volumes.sort_by_key(|volume| deleted.contains(&volume.id));
        let is_away = |peer: &pb::Peer| catalog.maps.iter().any(|map| !map.active.contains(&peer.store));
        let kept = if catalog.peers.iter().any(is_away) { TOMBSTONES_WHILE_AWAY } else { TOMBSTONES };
        let mut excess = catalog.volumes.iter().filter(|volume| volume.deleted).count().saturating_sub(kept);
        catalog.volumes.retain(|volume| {
            let forget = excess > 0 && volume.deleted && is_purged(VolumeId(volume.id));
            excess -= usize::from(forget);
            !forget
        });
    }
    (changed, outcome)
}

fn require(holds: bool, why: &'static str) -> Result<(), &'static str> {
    if holds { Ok(()) } else { Err(why) }
}

/// A peer is forgotten when another store takes its node, or when nothing names it any more.
fn merge_peers(catalog: &mut pb::Catalog, update: Vec<pb::Peer>) -> bool {
    if update.is_empty() {
        return false;
    }
    let homes = catalog.plans.iter().flat_map(|plan| &plan.shards).flat_map(|homes| &homes.stores);
    let copies = catalog
        .maps
        .iter()
        .flat_map(|map| map.shards.iter().flat_map(|shard| &shard.in_sync).chain(&map.active));
    let named: HashSet<u64> = homes.chain(copies).copied().collect();
    let mut peers = catalog.peers.clone();
    peers.retain(|old| named.contains(&old.store));
    for peer in update {
        let old = peers.extract_if(.., |old| old.store == peer.store || old.node == peer.node);
        catalog.replaced.extend(old.map(|old| old.store));
        peers.push(peer);
    }
    catalog.replaced.retain(|&store| named.contains(&store) && peers.iter().all(|peer| peer.store != store));
    peers.sort_by_key(|peer| peer.store);
    std::mem::replace(&mut catalog.peers, peers) != catalog.peers
}

fn are_copies(stores: &[u64]) -> bool {
    (1..=MAX_COPIES).contains(&stores.len())
        && stores.iter().enumerate().all(|(n, store)| !stores[..n].contains(store))
}

fn merge_plan(plans: &mut Vec<pb::Plan>, plan: pb::Plan) -> Result<bool, &'static str> {
    let old = plans.iter().find(|old| old.map == plan.map);
    if old.is_some_and(|old| old.version >= plan.version) {
        return Ok(false);
    }
    require(
        u16::try_from(plan.map).is_ok() && (1..=MAX_SHARDS).contains(&plan.shards.len()),
        "its id must be under 65536, and it must have from 1 to 4096 shards",
    )?;
    require(
        old.is_none_or(|old| old.shards.len() == plan.shards.len()),
        "the number of shards cannot change",
    )?;
    require(
        plan.min_copies > 0
            && plan
                .shards
                .iter()
                .all(|homes| are_copies(&homes.stores) && homes.stores.len() >= plan.min_copies as usize),
        "each shard must have from minCopies to 8 different homes",
    )?;
    require(
        (1000..=600_000).contains(&plan.failure_timeout_ms),
        "its failure timeout must be from 1 s to 10 minutes",
    )?;
    plans.retain(|old| old.map != plan.map);
    plans.push(plan);
    Ok(true)
}

fn merge_map(catalog: &mut pb::Catalog, map: pb::ShardMap) -> Result<bool, &'static str> {
    const FORKED: &str = "it does not descend from the one that the drives hold";
    match catalog.maps.iter().find(|old| old.id == map.id) {
        Some(old) if map.version < old.version => return Ok(false),
        Some(old) if map.version == old.version => {
            return require(map.shards == old.shards && map.lineage == old.lineage, FORKED).map(|()| false);
        }
        Some(old) => {
            // Past the end of the lineage, a map that has come so far is believed.
            let ancestor = usize::try_from(map.version - old.version).ok().and_then(|n| map.lineage.get(n));
            require(ancestor.is_none() || ancestor == old.lineage.first(), FORKED)?;
            let follows = |(old, new): (&pb::Shard, &pb::Shard)| new.epoch > old.epoch || new == old;
            require(old.shards.iter().zip(&map.shards).all(follows), FORKED)?;
        }
        None => {}
    }
    let planned =
        catalog.plans.iter().any(|plan| plan.map == map.id && plan.shards.len() == map.shards.len());
    require(planned, "it needs a plan with as many shards")?;
    require(
        map.shards.iter().all(|shard| are_copies(&shard.in_sync) && shard.in_sync.contains(&shard.primary)),
        "each shard must have up to 8 different copies, with its primary among them",
    )?;
    require(
        !map.active.is_empty() && map.lineage.len() <= MAX_LINEAGE,
        "it needs an active store, and at most 64 stamps",
    )?;
    catalog.maps.retain(|old| old.id != map.id);
    catalog.maps.push(map);
    Ok(true)
}

/// Keeps the latest token of each attachment that is not fenced.
fn merge_tokens(catalog: &mut pb::Catalog, volumes: &HashMap<u64, usize>, update: Vec<pb::Token>) -> bool {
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
    old: Option<&pb::Volume>,
    new: &pb::Volume,
    catalog: &pb::Catalog,
) -> Result<Option<pb::Volume>, &'static str> {
    require(VolumeId(new.id) >= VolumeId::FIRST, "its id must be at least 256")?;
    if old.is_some_and(|old| old.deleted || (!new.deleted && new.revision <= old.revision)) {
        return Ok(None);
    }
    require(old.is_none_or(|old| old.uuid == new.uuid), "another volume has its id")?;
    if new.deleted {
        return Ok(Some(pb::Volume {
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
