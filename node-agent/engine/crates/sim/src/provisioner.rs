//! Follows up on the orders for snapshots and clones, as the CSI controller does.

use orlop_node::pb;
use rand::Rng as _;

use crate::cluster::Cluster;
use crate::hosts::{Hosts, Stage};

pub(crate) fn delete(cluster: &mut Cluster, hosts: &mut Hosts, n: usize) {
    let volume = &mut cluster.api.as_mut().expect("a run has an API").catalog.volumes[n];
    if !volume.deleted {
        (volume.deleted, volume.revision) = (true, volume.revision + 1);
        hosts.delete(n);
    }
}

/// Uses what every store has taken, and deletes what one will never take.
pub(crate) fn review(cluster: &mut Cluster, hosts: &mut Hosts) {
    for n in 0..hosts.volumes.len() {
        let Stage::Ordered { .. } = hosts.volumes[n].stage else { continue };
        let api = cluster.api.as_ref().expect("a run has an API");
        let (volumes, new) = (&api.catalog.volumes, &api.catalog.volumes[n]);
        let members =
            || volumes.iter().filter(|one| one.id == new.id || (new.group != 0 && one.group == new.group));
        let reports =
            || api.agents.iter().filter_map(|agent| agent.report.as_ref()).flat_map(|report| &report.volumes);
        let has_failed = |one: &pb::Volume| {
            let is_cut_from = |source: &pb::Volume| {
                one.origin.is_some_and(|origin| origin.cut && origin.volume == source.id)
            };
            one.deleted
                || reports().any(|status| status.id == one.id && status.late)
                || volumes.iter().any(|source| source.deleted && is_cut_from(source))
        };
        if members().all(|one| api.all_report(one, |status| status.taken)) {
            let what = match (new.group, new.snapshot, new.origin.is_some_and(|origin| origin.cut)) {
                (1.., ..) => "snapshots taken in a group",
                (_, true, _) => "snapshots taken",
                (_, _, true) => "volumes cloned",
                _ => "snapshots restored",
            };
            cluster.coverage.add(what, 1);
            hosts.take(n);
            cluster.api.as_mut().expect("a run has an API").catalog.volumes[n].taken = true;
            let gateway = cluster.rng.random_range(0..cluster.shape.nodes);
            hosts.read_volume(cluster, n, gateway);
        } else if members().any(has_failed) {
            cluster.coverage.add("snapshots or clones that came late", 1);
            delete(cluster, hosts, n);
        }
    }
}
