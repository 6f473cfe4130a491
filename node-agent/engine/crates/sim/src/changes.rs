//! Checks the engines' lists of changed blocks against what hosts have read of the snapshots.

use orlop_node::pb;
use orlop_types::{BLOCK, Striping, VolumeId};

use crate::hosts::Stage;
use crate::run::Run;
use crate::time::MS;

/// Takes each snapshot against none, and against the one before it of its volume.
pub(crate) fn check_changes(run: &mut Run) -> Result<(), String> {
    let volumes = run.api().catalog.volumes.clone();
    let ready = (0..volumes.len()).filter(|&n| run.hosts.volumes[n].stage == Stage::Ready);
    let snapshots: Vec<usize> = ready.filter(|&n| volumes[n].snapshot).collect();
    let source = |n: usize| volumes[n].origin.map(|origin| origin.volume);
    for (count, &n) in snapshots.iter().enumerate() {
        let base = snapshots[..count].iter().copied().rfind(|&other| source(other) == source(n));
        let mut first = &volumes[n];
        while let Some(origin) = first.origin {
            first = volumes.iter().find(|one| one.id == origin.volume).expect("the API keeps them all");
        }
        let query =
            pb::GetChanges { snapshot: volumes[n].id, base: base.map_or(0, |n| volumes[n].id), offset: 0 };
        // An engine may call it late until its agent says otherwise.
        let agents = run.api().agents.clone();
        let sees =
            |node: usize| !agents[node].unseen.iter().any(|id| [query.snapshot, query.base].contains(id));
        for node in run
            .nodes()
            .filter(|&node| run.hosts.volumes[n].is_served_by(node) && sees(node))
            .collect::<Vec<_>>()
        {
            check_list(run, node, query, (VolumeId(first.id), volumes[n].size_bytes), (base, n))?;
        }
    }
    Ok(())
}

fn check_list(
    run: &mut Run,
    node: usize,
    mut query: pb::GetChanges,
    (lineage, size): (VolumeId, u64),
    (base, target): (Option<usize>, usize),
) -> Result<(), String> {
    let deadline = run.cluster.now + 60_000 * MS;
    while query.offset < size {
        let answer =
            run.cluster.engine(node).ok_or("it does not serve").and_then(|engine| engine.changes(query));
        // Where the pool has no room for a trim's holes, the list waits for good.
        if run.cluster.now > deadline {
            return if run.plan.may_fill {
                Ok(())
            } else {
                Err(run.describe(&format!("node {node} gave no list for {query:?}: {answer:?}")))
            };
        }
        let Some(pb::Changes { ranges, end, current }) =
            answer.ok().filter(|changes| changes.end > query.offset)
        else {
            run.pause(10 * MS)?;
            continue;
        };
        let blocks = query.offset / BLOCK as u64..end / BLOCK as u64;
        for (block, content) in
            run.hosts.volumes[target].settled().filter(|(block, _)| blocks.contains(block))
        {
            let before = base.map_or(Some(Default::default()), |base| run.hosts.volumes[base].content(block));
            let is_listed = ranges
                .iter()
                .any(|range| (range.offset..range.offset + range.length).contains(&(block * BLOCK as u64)));
            let is_wrong = match before {
                Some(before) if before != content => !is_listed,
                // Equal data may have been stored twice.
                Some(before) => is_listed && before == [0; 8],
                None => false,
            };
            let striping = Striping { map: 0, shards: current.len(), is_aligned: run.plan.is_aligned };
            if is_wrong && current[usize::from(striping.shard_of_block(lineage, block).index())] {
                return Err(format!(
                    "node {node} has block {block} wrong in {query:?}: {before:?}, then {content:?}"
                ));
            }
            run.cluster.coverage.add("changed blocks listed", u64::from(is_listed));
        }
        query.offset = end;
    }
    Ok(())
}
