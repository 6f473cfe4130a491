//! Gives replication what it needs to know for its proposals, and puts those into the agent's terms.

use orlop_types::{Members, StoreId, checksum};
use prost::Message as _;

use crate::merge::MAX_LINEAGE;
use crate::node::Node;
use crate::pb;
use crate::pinned::shared_maps;

fn ids(stores: &[StoreId]) -> Vec<u64> {
    stores.iter().map(|store| store.0).collect()
}

/// A slow store does not leave volumes with fewer copies than this, whatever their least number is.
const COPIES_BEFORE_SPEED: usize = 2;

impl Node {
    pub fn tick_membership(&mut self) {
        if self.replicator.review_stalls() {
            let older = self.replicator.older_copies();
            let notice = pb::Notice {
                stalled_percent: Some(self.replicator.stalled_percent()).filter(|&percent| percent > 0),
                older_copies: older
                    .map(|(shard, epoch, rank)| pb::OlderCopy { shard: shard.0, epoch, rank })
                    .collect(),
                ..Default::default()
            };
            if notice != pb::Notice::default() {
                self.notify(&self.local.links.peers(), notice);
            }
        }
        self.replicator.set_stands_aside(self.stands_aside());
    }

    /// Whether this store is slow or is told to hand over, and neither a shard nor a host needs it.
    /// The operator gives that order only when it has seen to the hosts.
    fn stands_aside(&self) -> bool {
        let (catalog, replicator) = (&self.local.catalog, &self.replicator);
        let pb::Catalog { peers, volumes, .. } = &catalog.stored;
        let is_told = peers.iter().any(|peer| peer.store == self.local.links.me.0 && peer.hand_over);
        (is_told || replicator.is_slow())
            && catalog.maps.shared().all(|(&id, map)| {
                let is_other_gateway = |name: &String| {
                    let stores = peers.iter().filter(|peer| peer.node == *name && *name != self.name);
                    stores
                        .map(|peer| StoreId(peer.store))
                        .any(|store| map.active.contains(&store) && !replicator.leases().has_failed(store))
                };
                let live =
                    || volumes.iter().filter(|volume| volume.map == u32::from(id) && catalog.is_live(volume));
                let least = if is_told || live().next().is_none() { 1 } else { COPIES_BEFORE_SPEED };
                replicator.can_be_spared(id, least)
                    && live().filter(|_| !is_told).flat_map(|volume| &volume.attachments).all(
                        |pb::Attachment { gateways, .. }| {
                            !gateways.contains(&self.name) || gateways.iter().any(is_other_gateway)
                        },
                    )
            })
    }

    pub fn proposals(&self) -> Vec<pb::Proposal> {
        let catalog = &self.local.catalog.stored;
        // Once it is admitted, a restart must not make it forget which volumes it has set aside.
        if self.checkpoints.staged.set_aside.len() > catalog.set_aside.len() {
            return Vec::new();
        }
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
                reason: describe(old, &map, &catalog.peers, |store| {
                    self.replicator.is_stalling(StoreId(store))
                }),
                map: Some(map),
                lone: proposal.lone,
            })
        };
        current.filter_map(propose).collect()
    }
}

fn describe(
    old: &pb::ShardMap,
    new: &pb::ShardMap,
    peers: &[pb::Peer],
    is_slow: impl Fn(u64) -> bool,
) -> String {
    let name = |store: &u64| {
        let peer = peers.iter().find(|peer| peer.store == *store);
        peer.map_or_else(|| format!("Store {store:016x}"), |peer| format!("Node {:?}", peer.node))
    };
    let evicted = old.active.iter().filter(|store| !new.active.contains(store));
    let admitted = new.active.iter().filter(|store| !old.active.contains(store));
    let why = |store| if is_slow(store) { "is slow" } else { "is stopping or does not answer" };
    let mut sentences: Vec<String> = (evicted
        .map(|store| format!("{} is evicted, because it {}.", name(store), why(*store))))
    .chain(admitted.map(|store| format!("{} is admitted.", name(store))))
    .collect();
    let count = |changed: fn(&pb::Shard, &pb::Shard) -> bool| {
        old.shards.iter().zip(&new.shards).filter(|(a, b)| changed(a, b)).count()
    };
    for (count, what) in [
        (count(|old, new| !old.in_sync.contains(&new.primary)), "are rolled back to an older copy"),
        (count(|old, new| new.in_sync.len() < old.in_sync.len()), "lose a copy"),
        (count(|old, new| new.in_sync.len() > old.in_sync.len()), "gain a copy"),
        (count(|old, new| new.primary != old.primary), "get another primary"),
    ] {
        sentences.extend((count > 0).then(|| format!("{count} of {} shards {what}.", new.shards.len())));
    }
    sentences.join(" ")
}
