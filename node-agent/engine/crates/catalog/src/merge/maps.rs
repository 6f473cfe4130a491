//! Merges plans, shard maps and peers. Each function returns whether it changed the catalog.

use std::time::Duration;

use orlop_types::{HashSet, StoreId};

use super::error::require;
use crate::ancestry::{MAX_STAMPS, descends};
use crate::model::{Entries, MapVersion, Peer, Plan};

const MAX_SHARDS: usize = 4096;
const MAX_COPIES: usize = 8;

fn are_valid_copies(stores: &[StoreId]) -> bool {
    (1..=MAX_COPIES).contains(&stores.len())
        && stores.iter().enumerate().all(|(n, store)| !stores[..n].contains(store))
}

pub(super) fn merge_plan(catalog: &mut Entries, plan: Plan) -> Result<bool, &'static str> {
    let old = catalog.plan(plan.map);
    require(old.is_none_or(|old| old.aligned == plan.aligned), "whether it is aligned cannot change")?;
    if old.is_some_and(|old| old.version >= plan.version) {
        return Ok(false);
    }
    require(
        u16::try_from(plan.map.0).is_ok() && (1..=MAX_SHARDS).contains(&plan.placement.len()),
        "its id must be under 65536, and it must have from 1 to 4096 shards",
    )?;
    require(
        old.is_none_or(|old| old.placement.len() == plan.placement.len()),
        "the number of shards cannot change",
    )?;
    let is_placed =
        |stores: &Vec<StoreId>| are_valid_copies(stores) && stores.len() >= plan.min_copies as usize;
    require(
        plan.min_copies > 0 && plan.placement.iter().all(is_placed),
        "each shard must have from minCopies to 8 different homes",
    )?;
    require(
        (Duration::from_secs(1)..=Duration::from_secs(600)).contains(&plan.failure_timeout),
        "its failure timeout must be from 1 s to 10 minutes",
    )?;
    catalog.plans.retain(|old| old.map != plan.map);
    catalog.plans.push(plan);
    Ok(true)
}

pub(super) fn merge_map(catalog: &mut Entries, map: MapVersion) -> Result<bool, &'static str> {
    if let Some(old) = catalog.map(map.id) {
        require(
            map.version < old.version || descends(&map, old),
            "it does not descend from the one that the drives hold",
        )?;
        if map.version <= old.version {
            return Ok(false);
        }
    }
    require(
        catalog.plan(map.id).is_some_and(|plan| plan.placement.len() == map.shards.len()),
        "it needs a plan with as many shards",
    )?;
    require(
        map.shards
            .iter()
            .all(|shard| are_valid_copies(&shard.in_sync) && shard.in_sync.contains(&shard.primary)),
        "each shard must have up to 8 different copies, with its primary among them",
    )?;
    require(
        !map.active.is_empty() && map.stamps.len() <= MAX_STAMPS,
        "it needs an active store, and at most 64 stamps",
    )?;
    catalog.maps.retain(|old| old.id != map.id);
    catalog.maps.push(map);
    Ok(true)
}

/// A peer is forgotten when another store takes over its node, or when no map or plan names it any more.
pub(super) fn merge_peers(catalog: &mut Entries, update: Vec<Peer>) -> bool {
    if update.is_empty() {
        return false;
    }
    let planned = catalog.plans.iter().flat_map(|plan| &plan.placement).flatten();
    let mapped = catalog
        .maps
        .iter()
        .flat_map(|map| map.shards.iter().flat_map(|shard| &shard.in_sync).chain(&map.active));
    let named: HashSet<StoreId> = planned.chain(mapped).copied().collect();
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
