//! Orders snapshots, clones and deletes as the CSI controller does, and as it would after a restore of etcd.

use orlop_node::pb;
use rand::Rng as _;

use crate::api::{is_pinned, put_on_map};
use crate::hosts::Stage;
use crate::plan::MAX_VIEWS;
use crate::run::Run;
use crate::time::MS;

pub(crate) fn change_views(run: &mut Run) {
    let live = run.api().catalog.volumes.iter().filter(|volume| !volume.deleted).count();
    let (source, other) = (run.writable(), run.writable());
    match run.cluster.rng.random_range(0..10) {
        choice if choice < 2 || live + 2 > MAX_VIEWS => {
            if let Some(n) = run.choose(|_, _| true).filter(|&n| n != source) {
                run.delete(n);
            }
        }
        2..5 => cut(run, &[source], true),
        5 | 6
            if source != other
                && run.api().catalog.volumes[source].map == run.api().catalog.volumes[other].map =>
        {
            cut(run, &[source, other], true);
            if run.cluster.rng.random() {
                let deaf = run.cluster.rng.random_range(run.nodes());
                deafen(run, deaf);
            }
        }
        7 => cut(run, &[source], false),
        _ => {
            if let Some(n) = run.choose(|volume, stage| volume.snapshot && *stage == Stage::Ready) {
                restore(run, n);
                if run.cluster.rng.random_ratio(1, 3) {
                    run.doomed.push((run.cluster.now + run.cluster.rng.random_range(0..300 * MS), n));
                }
            }
        }
    }
}

/// Any other node's word of a cut would halt this one, so it must hear of that from its agent alone.
pub(crate) fn deafen(run: &mut Run, node: usize) {
    run.nodes().for_each(|from| run.stall(from, node));
}

pub(crate) fn restore(run: &mut Run, snapshot: usize) {
    let origin = run.api().catalog.volumes[snapshot].origin.map(|cut| pb::Origin { cut: false, ..cut });
    add(run, snapshot, pb::Volume { origin, ..Default::default() });
}

pub(crate) fn cut(run: &mut Run, sources: &[usize], snapshot: bool) {
    let group_size = sources.len() as u32;
    let group = if group_size > 1 { run.cluster.rng.random() } else { 0 };
    for &n in sources {
        let is_stale = run.cluster.rng.random_ratio(1, 8);
        let volumes = &run.api().catalog.volumes;
        let cuts = volumes.iter().filter_map(|one| one.origin).filter(|cut| cut.volume == volumes[n].id);
        let first = volumes[n].origin.map_or(0, |origin| origin.generation + 1);
        let generation = cuts.map(|cut| cut.generation + u32::from(!is_stale)).max().unwrap_or(first);
        let origin = Some(pb::Origin { volume: volumes[n].id, generation, cut: true });
        add(run, n, pb::Volume { origin, snapshot, group, group_size, ..Default::default() });
    }
}

fn add(run: &mut Run, source: usize, new: pb::Volume) {
    let pb::Volume { origin, snapshot, group, group_size, .. } = new;
    let (id, hidden) = (run.cluster.rng.random_range(256..u64::MAX), run.cluster.rng.random::<u64>());
    let no_dedupe = run.cluster.rng.random_ratio(1, 4);
    let mut volume = pb::Volume {
        id,
        uuid: id.to_string(),
        origin,
        snapshot,
        group,
        group_size,
        no_dedupe,
        ..run.template.clone()
    };
    put_on_map(&mut volume, run.api().catalog.volumes[source].map);
    volume.attachments.truncate(if snapshot { 1 } else { 1 + run.plan.writers });
    run.hosts.derive(source, &volume, run.cluster.now);
    // Some agents never see it, so their engines may hear of later orders first.
    let (api, hidden) = (run.api(), if group == 0 { hidden } else { group });
    let sees = if is_pinned(&volume) { 0 } else { (hidden >> 32) as usize % api.agents.len() };
    for (_, agent) in api.agents.iter_mut().enumerate().filter(|&(n, _)| n != sees && hidden >> n & 1 == 1) {
        agent.unseen.push(id);
    }
    api.catalog.volumes.push(volume);
}
