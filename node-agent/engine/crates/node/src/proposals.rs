//! Puts replication's proposals into the agent's terms.

use orlop_base::{Members, StoreId, checksum};
use prost::Message as _;

use crate::merge::MAX_LINEAGE;
use crate::node::Node;
use crate::pb;
use crate::pinned::shared_maps;

fn ids(stores: &[StoreId]) -> Vec<u64> {
    stores.iter().map(|store| store.0).collect()
}

impl Node {
    pub fn proposals(&self) -> Vec<pb::Proposal> {
        let catalog = &self.local.catalog.stored;
        // A later map is on its way to the drives.
        let current = shared_maps(catalog).filter(|map| self.checkpoints.staged.maps.contains(map));
        let replaced: Vec<StoreId> = catalog.replaced.iter().copied().map(StoreId).collect();
        let propose = |old: &pb::ShardMap| {
            let proposal = self.replicator.propose(old.id as u16, &replaced)?;
            let shard = |new: &Members| pb::Shard {
                epoch: new.epoch,
                primary: new.primary.0,
                in_sync: ids(&new.copies),
            };
            let mut map = pb::ShardMap {
                id: old.id,
                version: old.version + 1,
                shards: proposal.shards.iter().map(shard).collect(),
                active: ids(&proposal.active),
                lineage: old.lineage.clone(),
            };
            map.lineage.insert(0, checksum(0, &map.encode_to_vec()));
            map.lineage.truncate(MAX_LINEAGE);
            Some(pb::Proposal {
                reason: describe(old, &map, &catalog.peers),
                map: Some(map),
                lone: proposal.lone,
            })
        };
        current.filter_map(propose).collect()
    }
}

fn describe(old: &pb::ShardMap, new: &pb::ShardMap, peers: &[pb::Peer]) -> String {
    let name = |store: &u64| {
        let peer = peers.iter().find(|peer| peer.store == *store);
        peer.map_or_else(|| format!("Store {store:016x}"), |peer| format!("Node {:?}", peer.node))
    };
    let evicted = old.active.iter().filter(|store| !new.active.contains(store));
    let admitted = new.active.iter().filter(|store| !old.active.contains(store));
    let mut sentences: Vec<String> = (evicted
        .map(|store| format!("{} is evicted, because it is stopping or does not answer.", name(store))))
    .chain(admitted.map(|store| format!("{} is admitted.", name(store))))
    .collect();
    let count = |changed: fn(&pb::Shard, &pb::Shard) -> bool| {
        old.shards.iter().zip(&new.shards).filter(|(a, b)| changed(a, b)).count()
    };
    for (count, what) in [
        (count(|old, new| new.in_sync.len() < old.in_sync.len()), "lose a copy"),
        (count(|old, new| new.in_sync.len() > old.in_sync.len()), "gain a copy"),
        (count(|old, new| new.primary != old.primary), "get another primary"),
    ] {
        sentences.extend((count > 0).then(|| format!("{count} of {} shards {what}.", new.shards.len())));
    }
    sentences.join(" ")
}
