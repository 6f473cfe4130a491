//! What a serving node reports, in the terms of the agent's socket.

use orlop_catalog::{MapVersion, Volume};
use orlop_control::Proposal;
use orlop_partition::{Changes, Content, Flaw, ScrubStatus};
use orlop_proto as pb;
use orlop_replication::Counts;
use orlop_types::BLOCK;

use crate::node::Node;

/// Counts of rare events since the start, by which tests prove that each has happened.
pub type Stats = Vec<(&'static str, u64)>;

pub(crate) fn fill(status: &mut pb::Status, node: &Node) {
    let (partition, links, catalog) = (node.partition(), node.links(), node.control().catalogs().stored());
    let (store, replicator) = (partition.store(), partition.replicator());
    let (pool, stats) = (partition.pool_report(), partition.stats());
    let is_behind = |map: &MapVersion| replicator.counts(map.id.short()).resyncing > 0;
    status.pool = Some(pb::PoolStatus {
        capacity_bytes: store.space().capacity_bytes(),
        available_bytes: pool.available,
        stored_bytes: store.space().stored_bytes(),
        metadata_bytes: store.space().metadata_bytes(),
        full: replicator.is_full()
            || (pool.is_too_full_to_resync && catalog.map_versions().iter().any(is_behind)),
        damaged_blocks: stats.damaged_blocks,
        repaired_blocks: stats.repaired_blocks,
        kept_bytes: pool.kept,
        reserved_bytes: catalog.volumes().filter(|one| one.reserve).map(|one| one.size_bytes).sum(),
        read_cache_hits: store.read_cache_hits(),
        destaged_bytes: store.stats().destaged_bytes,
        written_bytes: store.written_bytes(),
    });
    status.maps.extend(catalog.shared_maps().map(|map| {
        let Counts { led, writable, diverged, resyncing, shedding } = replicator.counts(map.id.short());
        pb::MapStatus {
            id: map.id.0,
            version: map.version,
            led,
            writable,
            diverged,
            plan: catalog.plan(map.id).map_or(0, |plan| plan.version),
            stamp: map.stamp(),
            resyncing,
            fetched_bytes: stats.fetched_bytes,
            shedding,
        }
    }));
    status.peers.extend(catalog.peers().iter().filter(|peer| peer.store != links.me()).map(|peer| {
        pb::PeerStatus {
            store: peer.store.0,
            linked: links.session(peer.store).is_some(),
            ..Default::default()
        }
    }));
    status.volumes = volumes(node);
    status.slow = replicator.is_slow();
    let ScrubStatus { number, percent, bytes_per_second } = partition.scrub_status();
    status.scrub = Some(pb::ScrubStatus { number, percent, bytes_per_second });
    status.backlog_bytes = pool.unstored;
}

fn volumes(node: &Node) -> Vec<pb::VolumeStatus> {
    let (control, partition) = (node.control(), node.partition());
    let catalog = control.catalogs().stored();
    let unfenced = control.unfenced_volumes(partition.replicator());
    let taken = control.taken_snapshots(partition.replicator());
    let flaws = |Flaw { count, first_offset }| pb::Flaws { count, first_offset };
    let content = |Content { data_bytes, exclusive_bytes, sampled, lag_seconds }| pb::Content {
        data_bytes,
        exclusive_bytes,
        sampled,
        lag_seconds,
    };
    let status = |volume: &Volume| {
        let (id, report) = (volume.id, partition.volume_report(volume, catalog));
        pb::VolumeStatus {
            id: id.0,
            map: volume.map.0,
            // With 0 the agent sends the volume again, if the API has it.
            revision: if catalog.is_set_aside(id) && !volume.deleted { 0 } else { volume.revision },
            fenced_revision: if unfenced.contains(&id) { 0 } else { volume.revision },
            mapped_bytes: report.mapped_bytes,
            recent_bytes: report.recent.blocks * BLOCK as u64,
            recent_compressed_bytes: report.recent.bytes,
            content: report.content.map(content),
            purged: report.purged,
            refused_writes: node.refused_writes(id),
            lost_blocks: report.lost_blocks.map(flaws),
            differing_stripes: report.differing_stripes.map(flaws),
            generation: catalog.generation(volume).raised,
            taken: taken.contains(&id),
            late: catalog.is_late(id),
        }
    };
    catalog.volumes().map(status).collect()
}

pub(crate) fn proposals(node: &Node) -> Vec<pb::Proposal> {
    let convert = |Proposal { map, reason, lone }| pb::Proposal { map: Some(map.into()), reason, lone };
    node.control().proposals(node.partition().replicator()).into_iter().map(convert).collect()
}

pub(crate) fn changes(Changes { ranges, end, current }: Changes) -> pb::Changes {
    let ranges =
        ranges.into_iter().map(|range| pb::Range { offset: range.start, length: range.end - range.start });
    pb::Changes { ranges: ranges.collect(), end, current }
}

pub(crate) fn stats(node: &Node) -> Stats {
    let (control, partition) = (node.control().stats(), node.partition().stats());
    let (replication, store) = (node.partition().replicator().stats(), node.partition().store());
    vec![
        ("records logged", replication.logged_records),
        ("records taken from a longer log", replication.taken_records),
        ("waits for a lease to run out", replication.lease_waits),
        ("primaries found to lack records", replication.lacking_primaries),
        ("copies found to lack records", replication.lacking_copies),
        ("joining copies dismissed", replication.dismissals),
        ("shards resynced", replication.resyncs),
        ("stripes resynced", partition.resynced_stripes),
        ("shards shed", replication.sheds),
        ("blocks repaired", partition.repaired_blocks),
        ("scrubs ended", partition.ended_scrubs),
        ("stripes compared", partition.compared_stripes),
        ("segments of leaves rewritten", store.stats().rewritten_segments),
        ("labels rewritten", store.stats().rewritten_labels),
        ("drives added while serving", store.stats().added_drives),
        ("drives grown", store.stats().grown_drives),
        ("logs moved", store.stats().moved_logs),
        ("drives drained", store.stats().drained_drives),
        ("direct reads that failed", partition.failed_direct_reads),
        ("tokens claimed", control.tokens_claimed),
        ("tokens lost", control.tokens_lost),
        ("records dropped in a takeover", replication.dropped_records),
        ("dropped records' places filled", replication.fillers),
        ("records sent again in a takeover", replication.resent_records),
        ("partial blocks merged", replication.merged_blocks),
        ("records carried by a checkpoint", partition.carried_records),
        ("checkpoints without room to carry records", partition.checkpoints_held_back),
        ("blocks read back from the log", partition.blocks_read_from_log),
        ("segments cleaned", store.stats().cleaned_segments),
        ("blocks swept from damaged segments", store.stats().swept_blocks),
        ("segments discarded", store.stats().discarded_segments),
        ("segments shelved", store.stats().shelved_segments),
        ("stripes listed", store.stats().listings),
        ("stripes collected", partition.collected_stripes),
        ("rows pruned", store.stats().pruned_rows),
        ("generations opened", control.generations_opened),
        ("read cache hits", store.read_cache_hits()),
        ("leaves folded", store.stats().folds),
        ("leaves moved", store.stats().moved_leaves),
        ("duplicates shared", store.stats().duplicates),
    ]
}
