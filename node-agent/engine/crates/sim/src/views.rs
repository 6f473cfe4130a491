//! Orders snapshots, clones and deletes as the CSI controller does, and as it would after a restore of etcd.

use orlop_node::pb;
use rand::Rng as _;
use rand::seq::IteratorRandom;

use crate::api::{is_pinned, put_on_map};
use crate::hosts::Stage;
use crate::scenario::Run;

/// The pools have room for this many.
pub(crate) const MAX_VIEWS: usize = 7;

impl Run {
    fn choose(&mut self, wanted: impl Fn(&pb::Volume, &Stage) -> bool) -> Option<usize> {
        let volumes = &self.cluster.api.as_ref().expect("a run has an API").catalog.volumes;
        let fits = |&n: &usize| !volumes[n].deleted && wanted(&volumes[n], &self.hosts.volumes[n].stage);
        (0..volumes.len()).filter(fits).choose(&mut self.cluster.rng)
    }

    pub fn writable(&mut self) -> usize {
        self.choose(|volume, stage| !volume.snapshot && *stage == Stage::Ready).expect("one always stays")
    }

    pub fn change_views(&mut self) {
        let live = self.api().catalog.volumes.iter().filter(|volume| !volume.deleted).count();
        let (source, other) = (self.writable(), self.writable());
        match self.cluster.rng.random_range(0..10) {
            choice if choice < 2 || live + 2 > MAX_VIEWS => {
                if let Some(n) = self.choose(|_, _| true).filter(|&n| n != source) {
                    self.delete(n);
                }
            }
            2..5 => self.cut(&[source], true),
            5 | 6
                if source != other
                    && self.api().catalog.volumes[source].map == self.api().catalog.volumes[other].map =>
            {
                self.cut(&[source, other], true)
            }
            7 => self.cut(&[source], false),
            _ => {
                if let Some(n) = self.choose(|volume, stage| volume.snapshot && *stage == Stage::Ready) {
                    let origin =
                        self.api().catalog.volumes[n].origin.map(|cut| pb::Origin { cut: false, ..cut });
                    self.add(n, pb::Volume { origin, ..Default::default() });
                    if self.cluster.rng.random_ratio(1, 3) {
                        self.doomed
                            .push((self.cluster.now + self.cluster.rng.random_range(0..300 * crate::MS), n));
                    }
                }
            }
        }
    }

    fn cut(&mut self, sources: &[usize], snapshot: bool) {
        let group_size = sources.len() as u32;
        let group = if group_size > 1 { self.cluster.rng.random() } else { 0 };
        if group != 0 && self.cluster.rng.random() {
            // Any other node's word would halt it, so it must hear of the cut from its agent alone.
            let deaf = self.cluster.rng.random_range(self.nodes());
            self.nodes().for_each(|from| self.stall(from, deaf));
        }
        for &n in sources {
            let is_stale = self.cluster.rng.random_ratio(1, 8);
            let volumes = &self.api().catalog.volumes;
            let cuts = volumes.iter().filter_map(|one| one.origin).filter(|cut| cut.volume == volumes[n].id);
            let first = volumes[n].origin.map_or(0, |origin| origin.generation + 1);
            let generation = cuts.map(|cut| cut.generation + u32::from(!is_stale)).max().unwrap_or(first);
            let origin = Some(pb::Origin { volume: volumes[n].id, generation, cut: true });
            self.add(n, pb::Volume { origin, snapshot, group, group_size, ..Default::default() });
        }
    }

    fn add(&mut self, source: usize, new: pb::Volume) {
        let pb::Volume { origin, snapshot, group, group_size, .. } = new;
        let (id, hidden) = (self.cluster.rng.random_range(256..u64::MAX), self.cluster.rng.random::<u64>());
        let no_dedupe = self.cluster.rng.random_ratio(1, 4);
        let mut volume = pb::Volume {
            id,
            uuid: id.to_string(),
            origin,
            snapshot,
            group,
            group_size,
            no_dedupe,
            ..self.template.clone()
        };
        put_on_map(&mut volume, self.api().catalog.volumes[source].map);
        volume.attachments.truncate(if snapshot { 1 } else { 1 + self.plan.writers });
        self.hosts.derive(source, &volume, self.cluster.now);
        // Some agents never see it, so their engines may hear of later orders first.
        let (api, hidden) = (self.api(), if group == 0 { hidden } else { group });
        let sees = if is_pinned(&volume) { 0 } else { (hidden >> 32) as usize % api.agents.len() };
        for (_, agent) in
            api.agents.iter_mut().enumerate().filter(|&(n, _)| n != sees && hidden >> n & 1 == 1)
        {
            agent.unseen.push(id);
        }
        api.catalog.volumes.push(volume);
    }

    pub fn delete(&mut self, n: usize) {
        let volume = &mut self.api().catalog.volumes[n];
        if !volume.deleted {
            (volume.deleted, volume.revision) = (true, volume.revision + 1);
            self.hosts.delete(n);
        }
    }

    /// Uses what every store has taken, and deletes what one will never take.
    pub fn review_views(&mut self) {
        let now = self.cluster.now;
        for (_, n) in self.doomed.extract_if(.., |(at, _)| *at <= now).collect::<Vec<_>>() {
            self.delete(n);
        }
        for n in 0..self.hosts.volumes.len() {
            let Stage::Ordered { .. } = self.hosts.volumes[n].stage else { continue };
            let api = self.cluster.api.as_ref().expect("a run has an API");
            let (volumes, new) = (&api.catalog.volumes, &api.catalog.volumes[n]);
            let members = || {
                volumes.iter().filter(|one| one.id == new.id || (new.group != 0 && one.group == new.group))
            };
            let reports = || {
                api.agents.iter().filter_map(|agent| agent.report.as_ref()).flat_map(|report| &report.volumes)
            };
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
                self.cluster.coverage.add(what, 1);
                self.hosts.take(n);
                self.api().catalog.volumes[n].taken = true;
                let gateway = self.cluster.rng.random_range(0..self.plan.shape.nodes);
                self.hosts.read_volume(&mut self.cluster, n, gateway);
            } else if members().any(has_failed) {
                self.cluster.coverage.add("snapshots or clones that came late", 1);
                self.delete(n);
            }
        }
    }
}
