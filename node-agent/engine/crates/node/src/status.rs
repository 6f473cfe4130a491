//! What the engine reports to its agent.

use orlop_replication::Counts;
use orlop_types::{BLOCK, Cost, HashMap, HashSet, StoreId, VolumeId};

use crate::catalog::Catalog;
use crate::node::Node;
use crate::pinned::shared_maps;
use crate::{Engine, Stage, pb};

/// For each volume, its revision and where the log was when that or the latest map took effect.
///
/// A fence holds here once every record from before then has been committed or dropped. A map
/// counts because the primary that it evicts may not have known of the fence.
#[derive(Default)]
pub(crate) struct Fences {
    view: u64,
    volumes: HashMap<VolumeId, (u64, u64)>,
}

impl Fences {
    pub fn adopt(&mut self, catalog: &Catalog, log_head: u64) {
        if std::mem::replace(&mut self.view, catalog.maps.view()) != self.view {
            self.volumes.clear();
        }
        let fences = catalog.stored.volumes.iter().map(|volume| {
            let known =
                self.volumes.get(&VolumeId(volume.id)).filter(|(revision, _)| *revision == volume.revision);
            (VolumeId(volume.id), known.copied().unwrap_or((volume.revision, log_head)))
        });
        self.volumes = fences.collect();
    }
}

/// Counts of rare events since the start, by which tests prove that each has run.
pub type Stats = Vec<(&'static str, u64)>;

impl Node {
    fn volumes(&self) -> Vec<pb::VolumeStatus> {
        let unfenced: HashSet<VolumeId> = (self.replicator.uncommitted())
            .map(|logged| (logged.record.head.volume(), logged.at.position))
            .filter(|(volume, position)| {
                self.fences.volumes.get(volume).is_some_and(|(_, head)| position <= head)
            })
            .map(|(volume, _)| volume)
            .collect();
        let (catalog, mut oldest) = (&self.local.catalog, HashMap::<u64, u32>::default());
        for head in self.replicator.uncommitted().map(|logged| logged.record.head) {
            let generation = oldest.entry(head.volume().0).or_insert(u32::MAX);
            *generation = head.layer.generation.min(*generation);
        }
        let is_taken = |origin: pb::Origin| {
            self.has_ended(origin)
                && oldest.get(&origin.volume).is_none_or(|&generation| generation > origin.generation)
        };
        let late: HashSet<u64> = catalog.stored.late.iter().copied().collect();
        let status = |volume: &pb::Volume| {
            let id = VolumeId(volume.id);
            let (mapped, recent) = (self.local.mapped_blocks(id), self.local.recent_usage(volume));
            pb::VolumeStatus {
                id: volume.id,
                map: volume.map,
                // So that the agent sends it again, if the API has it.
                revision: if catalog.is_set_aside(id) && !volume.deleted { 0 } else { volume.revision },
                fenced_revision: if unfenced.contains(&id) { 0 } else { volume.revision },
                mapped_bytes: mapped * BLOCK as u64,
                recent_bytes: recent.blocks * BLOCK as u64,
                recent_compressed_bytes: recent.bytes,
                content: self.census.content(volume, &self.local),
                purged: self.local.is_purged(id),
                refused_writes: self.refused_writes.get(&id).copied().unwrap_or(0),
                lost_blocks: self.scrub.mend.lost.of(id),
                differing_stripes: self
                    .scrub
                    .compare
                    .differing
                    .of(catalog.lineage(id))
                    .filter(|_| !volume.deleted),
                generation: catalog.generation(volume).raised,
                taken: !volume.deleted && !late.contains(&volume.id) && volume.origin.is_some_and(is_taken),
                late: late.contains(&volume.id),
            }
        };
        self.local.catalog.stored.volumes.iter().map(status).collect()
    }

    fn fill_status(&self, status: &mut pb::Status) {
        let (store, catalog, links) = (&self.local.store, &self.local.catalog.stored, &self.local.links);
        let is_behind = |map: &pb::ShardMap| self.replicator.counts(map.id as u16).resyncing > 0;
        status.pool = Some(pb::PoolStatus {
            capacity_bytes: store.capacity_bytes(),
            available_bytes: (store.room() - self.headroom()).max(0) as u64,
            stored_bytes: store.stored_bytes(),
            metadata_bytes: store.metadata_bytes(),
            full: self.replicator.is_full() || (self.resync.lacks_room && catalog.maps.iter().any(is_behind)),
            damaged_blocks: self.local.damaged_blocks,
            repaired_blocks: self.local.repairs.repaired,
            kept_bytes: self.pace.kept as u64,
            reserved_bytes: catalog.volumes.iter().filter(|one| one.reserve).map(|one| one.size_bytes).sum(),
            read_cache_hits: store.read_cache_hits(),
            destaged_bytes: store.stats.destaged_bytes,
            written_bytes: store.written_bytes(),
        });
        status.maps.extend(shared_maps(catalog).map(|map| {
            let Counts { led, writable, diverged, resyncing, shedding } =
                self.replicator.counts(map.id as u16);
            pb::MapStatus {
                id: map.id,
                version: map.version,
                led,
                writable,
                diverged,
                plan: catalog.plans.iter().find(|plan| plan.map == map.id).map_or(0, |plan| plan.version),
                stamp: map.lineage.first().copied().unwrap_or(0),
                resyncing,
                fetched_bytes: self.resync.fetched_bytes,
                shedding,
            }
        }));
        status.peers.extend(catalog.peers.iter().filter(|peer| peer.store != links.me.0).map(|peer| {
            pb::PeerStatus {
                store: peer.store,
                linked: links.session(StoreId(peer.store)).is_some(),
                ..Default::default()
            }
        }));
        status.volumes = self.volumes();
        status.slow = self.replicator.is_slow();
        status.scrub = Some(self.scrub_status());
        let uncommitted: u64 = self.replicator.uncommitted().map(|logged| logged.record.cost.flow).sum();
        let trims = self.local.backlog.trims.sweeping() as u64 * Cost::TRIM.flow;
        status.backlog_bytes = self.local.backlog.cost.flow + uncommitted + trims;
    }
}

impl Engine {
    pub fn status(&self) -> pb::Status {
        let drives = self.config.drives.iter().enumerate().map(|(index, drive)| pb::DriveStatus {
            path: drive.path.clone(),
            role: drive.role.into(),
            in_use: self.store.is_some() && self.uses(index),
            size_bytes: drive.size,
            bytes_to_drain: self.left_to_drain(index),
            smart_log: Vec::new(),
        });
        let mut status = pb::Status {
            state: self.state().into(),
            cluster: self.config.cluster.clone(),
            store: self.store.map_or(0, |store| store.0),
            drives: drives.collect(),
            ..Default::default()
        };
        match &self.stage {
            Stage::Opening(_) => {}
            Stage::Serving(node) => node.fill_status(&mut status),
            Stage::Failed(failure) => {
                (status.error, status.failed_drive) = (failure.message.clone(), failure.drive.clone());
                status.set_salvage(failure.salvage);
            }
        }
        status
    }

    /// Writes whose blocks are kept for a peer's answer.
    pub fn unanswered_puts(&self) -> usize {
        self.node().map_or(0, |node| node.local.links.unanswered_puts())
    }

    pub fn stats(&self) -> Option<Stats> {
        let Node { local, replicator, checkpoints, cuts, paths, reads, scrub, .. } = self.node()?;
        Some(vec![
            ("records logged", replicator.stats().logged_records),
            ("records taken from a longer log", replicator.stats().taken_records),
            ("waits for a lease to run out", replicator.stats().lease_waits),
            ("primaries found to lack records", replicator.stats().lacking_primaries),
            ("copies found to lack records", replicator.stats().lacking_copies),
            ("joining copies dismissed", replicator.stats().dismissals),
            ("shards resynced", replicator.stats().resyncs),
            ("shards shed", replicator.stats().sheds),
            ("blocks repaired", local.repairs.repaired),
            ("scrubs ended", scrub.ended),
            ("stripes compared", scrub.compare.compared),
            ("runs rewritten", local.store.stats.rewritten_runs),
            ("labels rewritten", local.store.stats.rewritten_labels),
            ("drives added while serving", local.store.stats.added_drives),
            ("logs moved", local.store.stats.moved_logs),
            ("drives drained", local.store.stats.drained_drives),
            ("direct reads that failed", reads.direct.failures),
            ("tokens claimed", paths.claims),
            ("tokens lost", paths.losses),
            ("records dropped in a takeover", replicator.stats().dropped_records),
            ("dropped records' places filled", replicator.stats().fillers),
            ("records sent again in a takeover", replicator.stats().resent_records),
            ("partial blocks merged", replicator.stats().merged_blocks),
            ("records carried by a checkpoint", checkpoints.carried_records),
            ("blocks read back from the log", local.backlog.read_back),
            ("segments cleaned", local.store.stats.cleaned_segments),
            ("blocks swept from damaged segments", local.store.stats.swept_blocks),
            ("segments shelved", local.store.stats.shelved_segments),
            ("rows pruned", local.store.stats.pruned_rows),
            ("generations opened", cuts.opened),
            ("read cache hits", local.store.read_cache_hits()),
            ("runs merged", local.store.stats.merges),
            ("merges installed in part", local.store.stats.merge_slices),
            ("duplicates shared", local.store.stats.duplicates),
        ])
    }
}
