//! Volumes with one copy are on a shard map that is this store's alone.
//!
//! The engine makes that map itself, and neither peers nor the agent ever hear of it. So these volumes
//! need no other node, and this node's loss holds up nothing of the others'.

use orlop_types::{HashSet, PINNED_MAP, StoreId};

use crate::pb;

const ID: u32 = PINNED_MAP as u32;

/// Gives an update the map, if it has a volume for it.
pub(crate) fn add_map(update: &mut pb::Catalog, StoreId(me): StoreId) {
    if update.volumes.iter().any(is_pinned) {
        let shards = vec![pb::Homes { stores: vec![me] }];
        let plan = pb::Plan {
            map: ID,
            version: 1,
            shards,
            min_copies: 1,
            failure_timeout_ms: 1000,
            ..Default::default()
        };
        let shards = vec![pb::Shard { epoch: 1, primary: me, in_sync: vec![me] }];
        update.maps.push(pb::ShardMap { id: ID, version: 1, shards, active: vec![me], lineage: Vec::new() });
        update.plans.push(plan);
    }
}

fn is_pinned(volume: &pb::Volume) -> bool {
    volume.map == ID
}

pub(crate) fn shared_maps(catalog: &pb::Catalog) -> impl Iterator<Item = &pb::ShardMap> {
    catalog.maps.iter().filter(|map| map.id != ID)
}

pub(crate) fn hide_map(catalog: &mut pb::Catalog) {
    catalog.maps.retain(|map| map.id != ID);
    catalog.plans.retain(|plan| plan.map != ID);
}

/// Takes all that concerns these volumes out of what is for peers. `known` has every volume.
pub(crate) fn hide_all(news: &mut pb::Catalog, known: &pb::Catalog) {
    let pinned: HashSet<u64> = known.volumes.iter().filter(|one| is_pinned(one)).map(|one| one.id).collect();
    hide_map(news);
    news.volumes.retain(|volume| !is_pinned(volume));
    news.tokens.retain(|token| !pinned.contains(&token.volume));
    news.generations.retain(|entry| !pinned.contains(&entry.volume));
}
