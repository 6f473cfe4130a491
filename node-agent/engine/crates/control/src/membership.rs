//! This store's part in membership: whether it asks to be evicted, and the shard maps that it proposes.
//!
//! Replication works out the next members. This adds what only the catalog knows, and a reason for users.

use std::collections::BTreeSet;

use orlop_catalog::{
    Attachment, Catalog, Catalogs, MapId, MapVersion, Notice, OlderCopy, Peer, ShardCopies, next_version,
};
use orlop_links::Links;
use orlop_replication::Replicator;
use orlop_types::{Members, StoreId};

use crate::gossip::notify;

/// A slow store does not leave volumes with fewer copies than this, whatever their `minCopies` is.
const COPIES_BEFORE_SPEED: usize = 2;

/// A map's next version, for the agent to store in the API by compare-and-swap.
pub struct Proposal {
    pub map: MapVersion,
    /// Sentences for users on what changes and why.
    pub reason: String,
    /// This store hears under half of the active ones, so the others should get to swap first.
    pub lone: bool,
}

pub(crate) struct Membership {
    me: StoreId,
    node: String,
    /// The maps that the agent has sent. Once the latest are on the drives, these are known to be current.
    from_agent: BTreeSet<u16>,
}

impl Membership {
    pub fn new(me: StoreId, node: String) -> Self {
        Membership { me, node, from_agent: BTreeSet::new() }
    }

    pub fn note_agents_maps(&mut self, maps: &[MapVersion]) {
        self.from_agent.extend(maps.iter().map(|map| map.id.short()));
    }

    pub fn tick(&mut self, catalogs: &Catalogs, replicator: &mut Replicator, links: &mut Links) {
        if catalogs.has_stored_maps() {
            replicator.confirm_maps(&mut self.from_agent);
        }
        if replicator.review_stalls() {
            let older = replicator.older_copies();
            let notice = Notice {
                protocol: None,
                stalled_percent: Some(replicator.stalled_percent()).filter(|&percent| percent > 0),
                older_copies: older.map(|(shard, epoch, rank)| OlderCopy { shard, epoch, rank }).collect(),
                unknown: Vec::new(),
            };
            if notice != Notice::default() {
                notify(notice, &links.peers(), links);
            }
        }
        replicator.set_stands_aside(self.stands_aside(catalogs.stored(), replicator));
    }

    /// Whether this store is slow or is told to hand over, and neither a shard nor a host needs it.
    /// The operator orders a hand-over only when it has seen to the hosts.
    fn stands_aside(&self, catalog: &Catalog, replicator: &Replicator) -> bool {
        let is_told = catalog.peers().iter().any(|peer| peer.store == self.me && peer.hand_over);
        (is_told || replicator.is_slow())
            && catalog.shard_maps().shared().all(|(&id, map)| {
                let is_other_gateway = |name: &String| {
                    let mut peers =
                        catalog.peers().iter().filter(|peer| peer.node == *name && *name != self.node);
                    peers.any(|peer| {
                        map.active.contains(&peer.store) && !replicator.leases().has_failed(peer.store)
                    })
                };
                let has_other_path = |Attachment { gateways, .. }: &Attachment| {
                    !gateways.contains(&self.node) || gateways.iter().any(is_other_gateway)
                };
                let live = || catalog.live_volumes().filter(|volume| volume.map == MapId::from(id));
                let least = if is_told || live().next().is_none() { 1 } else { COPIES_BEFORE_SPEED };
                replicator.can_be_spared(id, least)
                    && (is_told || live().flat_map(|volume| &volume.attachments).all(has_other_path))
            })
    }
}

pub(crate) fn proposals(catalogs: &Catalogs, replicator: &Replicator) -> Vec<Proposal> {
    let (stored, latest) = (catalogs.stored(), catalogs.latest());
    // Once this store is admitted, a restart must not make it forget which volumes it has set aside.
    if latest.set_aside_count() > stored.set_aside_count() {
        return Vec::new();
    }
    let propose = |old: &MapVersion| {
        let next = replicator.propose(old.id.short(), stored.replaced_stores())?;
        let shard = |Members { epoch, primary, copies, .. }| ShardCopies { epoch, primary, in_sync: copies };
        let map = next_version(old, next.shards.into_iter().map(shard).collect(), next.active);
        let reason = describe(old, &map, stored.peers(), |store| replicator.is_stalling(store));
        Some(Proposal { map, reason, lone: next.lone })
    };
    // There is no point in following a version when a later one is on its way to the drives.
    stored.shared_maps().filter(|map| latest.map_versions().contains(map)).filter_map(propose).collect()
}

fn describe(old: &MapVersion, new: &MapVersion, peers: &[Peer], is_slow: impl Fn(StoreId) -> bool) -> String {
    let name = |store: &StoreId| {
        let peer = peers.iter().find(|peer| peer.store == *store);
        peer.map_or_else(|| format!("Store {store}"), |peer| format!("Node {:?}", peer.node))
    };
    let evicted = old.active.iter().filter(|store| !new.active.contains(store));
    let admitted = new.active.iter().filter(|store| !old.active.contains(store));
    let why = |store| if is_slow(store) { "is slow" } else { "is stopping or does not answer" };
    let mut sentences: Vec<String> = (evicted
        .map(|store| format!("{} is evicted, because it {}.", name(store), why(*store))))
    .chain(admitted.map(|store| format!("{} is admitted.", name(store))))
    .collect();
    let count = |changed: fn(&ShardCopies, &ShardCopies) -> bool| {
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
