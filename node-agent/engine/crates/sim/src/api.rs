//! The Kubernetes API with the agents' reports, and the operator's plans.

use std::collections::BTreeSet;

use orlop_node::pb;
use orlop_types::PINNED_MAP;

use crate::coverage::Coverage;
use crate::machine::node_name;
use crate::time::Time;

#[derive(Default, Clone)]
pub struct Agent {
    pub down_until: Time,
    /// What it last wrote of its engine.
    pub report: Option<pb::Status>,
    /// Volumes that it passes on only once they are deleted.
    pub unseen: Vec<u64>,
    /// The API was down at its last try.
    pub(crate) has_failed: bool,
}

pub struct Api {
    pub catalog: pb::Catalog,
    pub agents: Vec<Agent>,
    pub down_until: Time,
    /// Every map that it has held.
    pub history: Vec<pb::ShardMap>,
    /// Swaps on their way to it: when each arrives, the map that its agent read, and the next one.
    swaps: Vec<(Time, pb::ShardMap, pb::ShardMap)>,
    pub scrub: pb::Scrub,
    /// What an engine has refused.
    pub refusal: Option<String>,
}

pub(crate) fn is_pinned(volume: &pb::Volume) -> bool {
    volume.map == u32::from(PINNED_MAP)
}

/// A pinned volume is the first node's.
pub(crate) fn put_on_map(volume: &mut pb::Volume, map: u32) {
    volume.map = map;
    if is_pinned(volume) {
        volume.attachments.iter_mut().for_each(|attachment| attachment.gateways.truncate(1));
    }
}

impl Api {
    pub fn new(catalog: pb::Catalog) -> Api {
        let (agents, history) = (vec![Agent::default(); catalog.peers.len()], catalog.maps.clone());
        Api {
            catalog,
            agents,
            down_until: 0,
            history,
            swaps: Vec::new(),
            scrub: pb::Scrub::default(),
            refusal: None,
        }
    }

    pub fn map(&self) -> &pb::ShardMap {
        &self.catalog.maps[0]
    }

    pub(crate) fn stored(&self, id: u32) -> &pb::ShardMap {
        self.catalog.maps.iter().find(|map| map.id == id).expect("it has every map")
    }

    fn map_mut(&mut self, id: u32) -> &mut pb::ShardMap {
        self.catalog.maps.iter_mut().find(|map| map.id == id).expect("it has every map")
    }

    pub fn is_in_sync(&self, store: u64) -> bool {
        self.catalog.maps.iter().flat_map(|map| &map.shards).any(|shard| shard.in_sync.contains(&store))
    }

    fn change_plans(&mut self, change: impl Fn(&mut pb::Plan)) {
        for plan in &mut self.catalog.plans {
            plan.version += 1;
            change(plan);
        }
    }

    /// Gives each shard its homes among `stores`, in turn.
    pub fn replan(&mut self, stores: &[u64]) {
        self.change_plans(|plan| plan.shards = homes(stores, plan.map as usize, plan.shards.len()));
    }

    /// Gives each shard another primary among the same homes.
    pub fn reverse_homes(&mut self) {
        self.change_plans(|plan| plan.shards.iter_mut().for_each(|homes| homes.stores.reverse()));
    }

    /// Every shard has just the copies and the primary that the plan gives it.
    pub fn follows_plan(&self) -> bool {
        self.catalog.maps.iter().zip(&self.catalog.plans).all(|(map, plan)| {
            map.shards.iter().zip(&plan.shards).all(|(shard, homes)| {
                shard.primary == homes.stores[0]
                    && shard.in_sync.len() == homes.stores.len()
                    && homes
                        .stores
                        .iter()
                        .all(|home| shard.in_sync.contains(home) && map.active.contains(home))
            })
        })
    }

    pub fn awaits_swaps(&self) -> bool {
        !self.swaps.is_empty()
    }

    /// Whether every store that is active or in sync has said so, with the volume's map as it is.
    ///
    /// This models a rule of the operator's. `tests/sim/fences.rs` holds it to the operator's table of cases.
    pub fn all_report(&self, volume: &pb::Volume, holds: impl Fn(&pb::VolumeStatus) -> bool) -> bool {
        let says =
            |report: &pb::Status| report.volumes.iter().any(|status| status.id == volume.id && holds(status));
        let Some(map) = self.catalog.maps.iter().find(|map| map.id == volume.map) else {
            return self.agents[0].report.as_ref().is_some_and(says);
        };
        let stores: BTreeSet<&u64> =
            map.shards.iter().flat_map(|shard| &shard.in_sync).chain(&map.active).collect();
        let current = (map.id, map.version, map.lineage.first().copied().unwrap_or(0));
        stores.into_iter().all(|store| {
            self.agents.iter().filter_map(|agent| agent.report.as_ref()).any(|report| {
                report.store == *store
                    && report.maps.iter().any(|theirs| (theirs.id, theirs.version, theirs.stamp) == current)
                    && says(report)
            })
        })
    }

    /// As from a backup of etcd.
    pub fn restore(&mut self, from_history: usize) {
        for n in 0..=from_history {
            let map = self.history[n].clone();
            *self.map_mut(map.id) = map.clone();
        }
        self.swaps.clear();
    }

    /// The engine has allowed `next` in place of the map that is there now.
    pub(crate) fn send_swap(&mut self, arrival: Time, next: pb::ShardMap) {
        self.swaps.push((arrival, self.stored(next.id).clone(), next));
    }

    /// Compares and swaps, for each that has arrived.
    pub(crate) fn take_swaps(&mut self, now: Time, coverage: &mut Coverage) {
        for (_, read, next) in self.swaps.extract_if(.., |(at, ..)| *at <= now).collect::<Vec<_>>() {
            if *self.stored(next.id) == read {
                self.store(next);
                coverage.add("swaps made", 1);
            } else {
                coverage.add("swaps lost", 1);
            }
        }
    }

    pub(crate) fn store(&mut self, map: pb::ShardMap) {
        self.map_mut(map.id).clone_from(&map);
        self.history.push(map);
    }

    /// A node's new store takes the place of its old one.
    pub(crate) fn replace(&mut self, node: usize, store: u64) {
        let old = std::mem::replace(&mut self.catalog.peers[node].store, store);
        self.change_plans(|plan| {
            let homes = plan.shards.iter_mut().flat_map(|homes| &mut homes.stores);
            homes.filter(|home| **home == old).for_each(|home| *home = store);
        });
    }
}

fn homes(stores: &[u64], copies: usize, shards: usize) -> Vec<pb::Homes> {
    (0..shards)
        .map(|n| pb::Homes { stores: stores.iter().cycle().skip(n).take(copies).copied().collect() })
        .collect()
}

/// The peers, and the first version of one shard map with its plan.
pub(crate) fn first_catalog(stores: Vec<u64>, copies: usize, shards: usize) -> pb::Catalog {
    let (id, homes) = (copies as u32, homes(&stores, copies, shards));
    let shard =
        |homes: &pb::Homes| pb::Shard { epoch: 1, primary: homes.stores[0], in_sync: homes.stores.clone() };
    let peer = |(node, &store)| pb::Peer { store, node: node_name(node), ..Default::default() };
    pb::Catalog {
        peers: stores.iter().enumerate().map(peer).collect(),
        maps: vec![pb::ShardMap {
            id,
            version: 1,
            shards: homes.iter().map(shard).collect(),
            active: stores,
            lineage: Vec::new(),
        }],
        plans: vec![pb::Plan {
            map: id,
            version: 1,
            shards: homes,
            min_copies: id.div_ceil(2),
            failure_timeout_ms: 3000,
            ..Default::default()
        }],
        ..Default::default()
    }
}
