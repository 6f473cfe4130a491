//! Control's verdicts on shard maps, in the terms of the agent's socket.

use orlop_catalog::MapVersion;
use orlop_control::{Swap, Verdict};
use orlop_proto as pb;

use crate::node::Node;

pub(crate) fn judge_swap(node: &mut Node, swap: pb::Swap) -> Result<pb::Judgement, &'static str> {
    let pb::Swap {
        stored: Some(stored),
        proposal: Some(pb::Proposal { map: Some(next), lone, .. }),
        after_failure,
    } = swap
    else {
        return Err("A swap needs the API's map and a proposal.");
    };
    Ok(judgement(node.judge_swap(Swap { stored: &stored.into(), next: &next.into(), lone, after_failure })))
}

pub(crate) fn judge_restore(node: &Node, restore: pb::Restore) -> Result<pb::Judgement, &'static str> {
    let held = restore.held.ok_or("A restore needs the engine's map.")?.into();
    let stored = restore.stored.map(MapVersion::from);
    Ok(judgement(node.control().judge_restore(stored.as_ref(), &held, node.links())))
}

fn judgement(verdict: Verdict) -> pb::Judgement {
    let (verdict, awaited) = match verdict {
        Verdict::Store => (pb::Verdict::Store, Vec::new()),
        Verdict::Wait => (pb::Verdict::Wait, Vec::new()),
        Verdict::Awaits(stores) => (pb::Verdict::Wait, stores.iter().map(|store| store.0).collect()),
        Verdict::Superseded => (pb::Verdict::Superseded, Vec::new()),
        Verdict::ApiBehind => (pb::Verdict::ApiBehind, Vec::new()),
        Verdict::Forked => (pb::Verdict::Forked, Vec::new()),
    };
    pb::Judgement { verdict: verdict.into(), awaited }
}
