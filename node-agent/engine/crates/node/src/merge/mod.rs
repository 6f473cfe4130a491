//! Merges updates into a catalog, from the agent and from peers, in any order.
//!
//! An update only adds: nothing is forgotten or freed because an update leaves it out.

mod origins;
mod revocations;
mod set_aside;
mod volumes;

use orlop_types::{HashSet, VolumeId};

use crate::pb;
pub(crate) use revocations::revoke_attachments;
pub(crate) use set_aside::{missed_volumes, screen, set_aside};
pub(crate) use volumes::limit;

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
    mut update: pb::Catalog,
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
    let (taken_back, refusal) = set_aside::take_back(catalog, &mut update.volumes);
    note(Ok(taken_back));
    note(refusal.map(|()| false));
    let deletes = catalog.deletes;
    let (volumes_changed, refusal) =
        volumes::merge(catalog, update.volumes, (update.tokens, update.generations), is_purged);
    note(Ok(volumes_changed));
    note(refusal.map(|()| false));
    note(Ok(revocations::merge(catalog, update.revocations)));
    // A peer's count already includes the deletes that it tells of. It is saved with the next change.
    if update.deletes.is_some() {
        catalog.deletes = deletes.max(update.deletes);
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
