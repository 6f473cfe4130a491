//! A node's agent: it passes the API's objects to its engine, and stores that engine's maps in the API.

use orlop_node::pb;

use crate::api::{Api, is_pinned};
use crate::coverage::Coverage;
use crate::machine::Machine;
use crate::time::Time;

fn allows(judgement: Result<pb::Judgement, &str>) -> bool {
    judgement.expect("the engine serves").verdict() == pb::Verdict::Store
}

/// What a damaged store may give up when it is opened again, once no shard counts on it.
pub(crate) fn salvage(api: &Api, machine: &Machine) -> Option<pb::Salvage> {
    let is_spare = machine.is_damaged && machine.store.is_some_and(|store| !api.is_in_sync(store.0));
    machine.failure().filter(|_| is_spare).map(|status| status.salvage())
}

/// One round with an engine that serves. A swap takes `latency` to reach the API.
pub(crate) fn reconcile(
    api: &mut Api,
    (node, machine): (usize, &mut Machine),
    (now, latency): (Time, Time),
    coverage: &mut Coverage,
) {
    let engine = machine.engine.as_mut().expect("it serves");
    let report = engine.status();
    if report.store != api.catalog.peers[node].store {
        api.replace(node, report.store);
    }
    api.agents[node].report = Some(report);
    for held in &machine.catalog.maps {
        let stored = api.stored(held.id);
        let restore = || pb::Restore { stored: Some(stored.clone()), held: Some(held.clone()) };
        if stored.version < held.version && allows(engine.judge_restore(restore())) {
            api.store(held.clone());
            coverage.add("maps restored from an engine", 1);
        }
    }
    let mut update = api.catalog.clone();
    update.volumes.retain(|volume| volume.deleted || !api.agents[node].unseen.contains(&volume.id));
    update.volumes.retain(|volume| node == 0 || !is_pinned(volume));
    match engine.apply(update).map_err(|error| error.to_string()) {
        Err(error) if error.contains("its origin is not known") || error.contains("do not hold it") => {
            coverage.add("origins not known yet", 1)
        }
        outcome => api.refusal = api.refusal.take().or(outcome.err()),
    }
    engine.scrub(api.scrub);
    let after_failure = std::mem::take(&mut api.agents[node].has_failed);
    for proposal in engine.proposals() {
        let next = proposal.map.clone().expect("a proposal has a map");
        let swap =
            pb::Swap { stored: Some(api.stored(next.id).clone()), proposal: Some(proposal), after_failure };
        if allows(engine.judge_swap(swap)) {
            api.send_swap(now + latency, next);
        }
    }
}
