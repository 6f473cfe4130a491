//! One seed's run: I/O under faults, then healing and a check of every copy, and last that all space returns.

use std::collections::BTreeMap;

use orlop_node::{Engine, pb};
use rand::Rng as _;

use crate::api::{is_pinned, put_on_map};
use crate::hosts::{Hosts, Open, READERS, Stage, Volume};
use crate::plan::Plan;
use crate::{Api, Cluster, Coverage, MS, Machine, SECOND, Sabotage, Time, node_name};

const VOLUMES: u64 = 2;
/// After the last fault. A node that was evicted often is readmitted slowly.
const PATIENCE: Time = 300 * SECOND;

/// Many times what any run needs.
const MAX_EVENTS: u64 = 4_000_000;

pub(crate) struct Run {
    pub plan: Plan,
    pub cluster: Cluster,
    pub hosts: Hosts,
    pub restarts: Vec<(Time, usize)>,
    /// When the last fault so far ends.
    pub calm_at: Time,
    /// What some nodes' drives once held.
    pub images: BTreeMap<usize, Vec<Vec<u8>>>,
    /// When each shard's homes are turned round again.
    pub move_back_at: Option<Time>,
    /// What new volumes are like.
    pub template: pb::Volume,
    /// When which volumes are to be deleted.
    pub doomed: Vec<(Time, usize)>,
    next_chores: Time,
}

pub(crate) fn run(seed: u64, sabotage: Option<Sabotage>) -> Result<Coverage, String> {
    let mut run = Run::new(seed, Plan::new(seed, sabotage))?;
    run.stress()?;
    run.verify()?;
    run.check_changes()?;
    run.scrub()?;
    run.crash_all();
    run.verify()?;
    run.delete_volumes()?;
    run.crash_all();
    run.cluster.coverage.add("runs with two to five nodes", u64::from(run.plan.shape.nodes > 1));
    Ok(run.cluster.coverage)
}

impl Run {
    fn new(seed: u64, plan: Plan) -> Result<Run, String> {
        let mut cluster = Cluster::new(seed, plan.shape.clone());
        // A format may be cut short too.
        cluster.start(0);
        let cut_after = cluster.rng.random_range(0..10 * plan.shape.drive_delay);
        cluster.run_for(cut_after);
        cluster.crash(0);
        cluster.start_all()?;
        let mut catalog = cluster.catalog(plan.copies, plan.shards);
        if plan.other_map == Some(2) {
            let second = cluster.catalog(2, plan.shards);
            catalog.maps.extend(second.maps);
            catalog.plans.extend(second.plans);
        }
        catalog.plans.iter_mut().for_each(|one| one.failure_timeout_ms = plan.failure_timeout_ms);
        let mut attachments = vec![pb::Attachment { epoch: READERS, any_path: true, ..Default::default() }];
        attachments.extend((0..plan.writers).map(|n| pb::Attachment {
            epoch: READERS + 1 + n as u64,
            gateways: (n..n + plan.shape.nodes).map(|node| node_name(node % plan.shape.nodes)).collect(),
            ..Default::default()
        }));
        catalog.volumes.extend((0..VOLUMES).map(|n| pb::Volume {
            id: 1000 + n,
            revision: 1,
            uuid: n.to_string(),
            size_bytes: 64 << 40,
            sector_size: 512,
            map: plan.copies as u32,
            compression: [0, 0, 0, 1, 2][cluster.rng.random_range(0..5)],
            attach_epoch: READERS + plan.writers as u64,
            attachments: attachments.clone(),
            ..Default::default()
        }));
        let template = catalog.volumes[0].clone();
        catalog.volumes[0].size_bytes = plan.first_size;
        if let Some(map) = plan.other_map {
            put_on_map(&mut catalog.volumes[1], map.into());
            cluster
                .coverage
                .add(if map == 2 { "runs with two maps" } else { "runs with a pinned volume" }, 1);
        }
        catalog.volumes.extend(plan.reserve.then(|| pb::Volume {
            id: 1000 + VOLUMES,
            uuid: "reserve".into(),
            size_bytes: 16 * 4096,
            reserve: true,
            no_dedupe: true,
            ..template.clone()
        }));
        let hosts =
            Hosts::new(catalog.volumes.iter().map(|volume| Volume::new(volume, &plan)).collect(), &plan);
        cluster.api.insert(Api::new(catalog)).scrub.bytes_per_second = 16 << 20;
        let (restarts, images, doomed) = Default::default();
        let mut run = Run {
            plan,
            cluster,
            hosts,
            restarts,
            calm_at: 0,
            images,
            move_back_at: None,
            template,
            doomed,
            next_chores: 0,
        };
        run.run_until("the cluster formed", |run| run.is_healed() && run.hosts.have_paths())?;
        Ok(run)
    }

    pub fn nodes(&self) -> std::ops::Range<usize> {
        0..self.plan.shape.nodes
    }

    pub fn api(&mut self) -> &mut Api {
        self.cluster.api.as_mut().expect("a run has an API")
    }

    /// Restarts engines, keeps hosts connected, and ends a detach as the operator does.
    fn do_chores(&mut self) -> Result<(), String> {
        let now = self.cluster.now;
        self.next_chores = now + 20 * MS;
        self.cluster.check_engines()?;
        if self.cluster.scheduled > MAX_EVENTS {
            return Err(self.describe("an engine never rests"));
        }
        for (_, node) in self.restarts.extract_if(.., |(at, _)| *at <= now) {
            self.cluster.start(node);
        }
        for node in self.nodes() {
            let Machine { engine, stop_by, .. } = &self.cluster.machines[node];
            if engine.as_ref().is_some_and(|engine| engine.may_stop()) || stop_by.is_some_and(|by| by <= now)
            {
                self.crash(node);
                self.cluster.coverage.add("planned stops", 1);
            }
        }
        self.review_views();
        self.hosts.maintain(&mut self.cluster);
        self.lower_min_copies();
        self.wipe_stuck_stores();
        let api = self.cluster.api.as_mut().expect("a run has an API");
        if self.move_back_at.take_if(|at| *at <= now).is_some() {
            api.reverse_homes();
        }
        api.scrub.number = self.plan.scrub_gap.map_or(api.scrub.number, |gap| now / gap * gap);
        let reports = api.agents.iter().filter_map(|agent| agent.report.as_ref());
        if let Some(volume) = reports.flat_map(|report| &report.volumes).find(|volume| {
            volume.differing_stripes.is_some() || (volume.lost_blocks.is_some() && !self.plan.noise)
        }) {
            return Err(format!("scrub found {volume:?}"));
        }
        let mut handed_over = Vec::new();
        for (n, volume) in api.catalog.volumes.iter().enumerate() {
            if !volume.deleted
                && self.hosts.volumes[n].lags(volume)
                && api.all_report(volume, |status| status.fenced_revision == volume.revision)
            {
                self.hosts.hand_over(n, volume);
                handed_over.push(n);
            }
        }
        let refusal = api.refusal.take();
        // What a new host reads first must stay, whatever the old one had sent.
        for volume in handed_over {
            self.cluster.coverage.add("volumes handed to another host", 1);
            self.nodes().for_each(|node| self.hosts.read_volume(&mut self.cluster, volume, node));
        }
        refusal.map_or(Ok(()), Err)
    }

    /// Handles events until an I/O ends, or until `limit`. So each answer is checked at its own time.
    fn advance(&mut self, limit: Time) -> Result<(), String> {
        let limit = limit.min(self.next_chores).max(self.cluster.now);
        while self.cluster.done.is_empty() && self.cluster.now < limit {
            self.cluster.step(limit);
        }
        self.hosts.collect(&mut self.cluster).map_err(|why| self.describe(&why))?;
        if self.cluster.now >= self.next_chores { self.do_chores() } else { Ok(()) }
    }

    pub fn pause(&mut self, time: Time) -> Result<(), String> {
        let end = self.cluster.now + time;
        while self.cluster.now < end {
            self.advance(end)?;
        }
        Ok(())
    }

    pub fn run_until(&mut self, what: &str, holds: impl Fn(&Run) -> bool) -> Result<(), String> {
        let began = self.cluster.now;
        while !holds(self) {
            if self.cluster.now > began.max(self.calm_at) + PATIENCE {
                return Err(self.describe(&format!("five minutes passed before {what}")));
            }
            self.advance(Time::MAX)?;
        }
        Ok(())
    }

    fn stress(&mut self) -> Result<(), String> {
        self.cluster.corrupt_reads =
            if self.plan.noise { self.cluster.rng.random_range(0.0..=0.1) } else { 0.0 };
        for _ in 0..self.plan.ios {
            self.run_until("an I/O ended", |run| run.hosts.writing() < run.plan.depth)?;
            self.hosts.issue_random(&mut self.cluster, &self.plan);
            // Slowly while there is a fault, so that I/O goes on through all of its phases.
            let is_slow = self.cluster.now < self.calm_at + 3 * SECOND && self.cluster.rng.random_ratio(1, 4);
            let pause = self
                .cluster
                .rng
                .random_range(1..=if is_slow { self.plan.slow_gap } else { self.plan.shape.drive_delay });
            self.pause(pause)?;
            if self.cluster.rng.random_ratio(1, self.plan.fault_gap) {
                self.fault()?;
            }
            if self.plan.view_gap.is_some_and(|gap| self.cluster.rng.random_ratio(1, gap)) {
                self.change_views();
            }
        }
        Ok(())
    }

    /// Every node serves, with the API's map, and that is as the plan has it.
    pub fn is_healed(&self) -> bool {
        let api = self.cluster.api.as_ref().expect("a run has an API");
        let is_settled = |node: usize| {
            let machine = &self.cluster.machines[node];
            let is_idle = |map: &pb::MapStatus| map.writable == map.led && map.shedding == 0;
            machine.serves()
                && machine.store.map(|store| store.0) == Some(api.catalog.peers[node].store)
                && api.catalog.maps.iter().all(|map| machine.catalog.maps.contains(map))
                && api.catalog.plans.iter().all(|plan| machine.catalog.plans.contains(plan))
                && api.catalog.volumes.iter().filter(|volume| node == 0 || !is_pinned(volume)).all(|volume| {
                    machine
                        .catalog
                        .volumes
                        .iter()
                        .any(|has| (has.id, has.revision) == (volume.id, volume.revision))
                })
                && self.cluster.is_linked(node)
                && self.cluster.status(node).is_some_and(|status| status.maps.iter().all(is_idle))
        };
        self.cluster.now > self.calm_at && api.follows_plan() && self.nodes().all(is_settled)
    }

    /// Writes and trims wait for a copy that a full pool keeps out, until an administrator does this.
    fn lower_min_copies(&mut self) {
        let Cluster { now, machines, api: Some(api), coverage, .. } = &mut self.cluster else { return };
        let is_stuck = |open: &Open| *now > open.began.max(self.calm_at) + 60 * SECOND;
        let is_kept_out = |machine: &Machine| {
            machine.engine.as_ref().map(Engine::status).is_some_and(|status| {
                status.pool.is_some_and(|pool| pool.full) && status.maps.iter().any(|map| map.resyncing > 0)
            })
        };
        let plan = &mut api.catalog.plans[0];
        if plan.min_copies > 1
            && self.hosts.oldest().is_some_and(is_stuck)
            && machines.iter().any(is_kept_out)
        {
            (plan.min_copies, plan.version) = (1, plan.version + 1);
            coverage.add("minCopies lowered for a full pool", 1);
        }
    }

    /// The last other copy of a shard cannot drop a damaged one unless it has been checked since its start.
    fn wipe_stuck_stores(&mut self) {
        for node in self.nodes().filter(|_| self.cluster.now > self.calm_at + 60 * SECOND).collect::<Vec<_>>()
        {
            if self.cluster.machines[node].failure().is_some() {
                self.crash(node);
                self.cluster.machines[node].wipe();
                self.cluster.coverage.add("damaged stores wiped by hand", 1);
            }
        }
    }

    /// Every copy must equal its primary's, and one scrub must leave the next nothing to find.
    fn scrub(&mut self) -> Result<(), String> {
        (self.plan.scrub_gap, self.cluster.corrupt_reads) = (None, 0.0);
        let mut found = Vec::new();
        for _ in 0..1 + usize::from(self.plan.noise) {
            let number = self.cluster.now + 1;
            self.api().scrub.number = number;
            let has_ended =
                |status: pb::Status| status.scrub.is_some_and(|s| (s.number, s.percent) == (number, 100));
            self.run_until("the scrub ended", |run| {
                run.nodes().all(|node| run.cluster.status(node).is_some_and(has_ended))
            })?;
            self.pause(200 * MS)?;
            found.extend(
                self.cluster.status(0).and_then(|status| status.pool).map(|pool| pool.damaged_blocks),
            );
        }
        let volumes = self.cluster.status(0).map(|status| status.volumes).unwrap_or_default();
        if found.first() != found.last() && volumes.iter().all(|volume| volume.lost_blocks.is_none()) {
            return Err(format!("a second scrub found damage again: {found:?}"));
        }
        Ok(())
    }

    /// A copy whose pool is full cannot catch up, so its administrator frees some space.
    fn make_room(&mut self) -> Result<(), String> {
        let deadline = self.cluster.now.max(self.calm_at) + 60 * SECOND;
        self.run_until("a minute passed", |run| {
            !run.plan.may_fill || run.is_healed() || run.cluster.now > deadline
        })?;
        if self.cluster.now > deadline {
            let kept = self.writable();
            (0..self.hosts.volumes.len()).filter(|&n| n != kept).for_each(|n| self.delete(n));
            self.run_until("a path served", |run| run.hosts.have_paths())?;
            self.hosts.trim_everything(&mut self.cluster);
            self.run_until("the trim ended", |run| run.hosts.in_flight() == 0)?;
            self.cluster.coverage.add("pools emptied for a resync", 1);
        }
        Ok(())
    }

    pub fn describe(&mut self, failure: &str) -> String {
        let report = |node| self.cluster.status(node).map(|s| (s.store, s.pool, s.maps, s.backlog_bytes));
        let reports: String = self.nodes().map(|node| format!("\n{:?}", report(node))).collect();
        let pb::Catalog { maps, plans, .. } = self.api().catalog.clone();
        let map = pb::ShardMap { lineage: Vec::new(), ..maps[0].clone() };
        let oldest = self.hosts.oldest();
        format!("{failure}\n{:?}\n{map:?}\n{plans:?}{reports}\n{oldest:?} at {}", self.plan, self.cluster.now)
    }

    /// Reads everything through every node, which reads its own copy where it has one.
    fn verify(&mut self) -> Result<(), String> {
        self.run_until("the I/O ended", |run| run.hosts.in_flight() == 0)?;
        self.grow(self.template.size_bytes);
        self.make_room()?;
        let is_ordered = |volume: &Volume| matches!(volume.stage, Stage::Ordered { .. });
        self.run_until("every cut was taken", |run| !run.hosts.volumes.iter().any(is_ordered))?;
        self.run_until("the cluster healed", |run| run.is_healed() && run.hosts.have_paths())?;
        self.run_until("every write that was sent had its answer", |run| {
            run.cluster
                .machines
                .iter()
                .flat_map(|machine| &machine.engine)
                .all(|one| one.unanswered_puts() == 0)
        })?;
        for node in self.nodes() {
            self.hosts.read_everything(&mut self.cluster, node);
            self.run_until("everything was read", |run| run.hosts.in_flight() == 0)?;
        }
        Ok(())
    }

    fn delete_volumes(&mut self) -> Result<(), String> {
        (0..self.hosts.volumes.len()).for_each(|n| self.delete(n));
        self.pause(100 * MS)?;
        self.crash(0);
        let is_purged = |run: &Run, node| {
            let volumes = run.cluster.status(node).map(|status| status.volumes).unwrap_or_default();
            volumes.len() == run.hosts.volumes.iter().filter(|volume| volume.is_served_by(node)).count()
                && volumes.iter().all(|volume| volume.purged)
        };
        self.run_until("the volumes were purged", |run| run.nodes().all(|node| is_purged(run, node)))?;
        let pools: Vec<_> = self.nodes().filter_map(|node| self.cluster.status(node)?.pool).collect();
        match pools.iter().find(|pool| pool.stored_bytes > 0) {
            Some(pool) => {
                Err(self.describe(&format!("{} bytes are stored with no volume left", pool.stored_bytes)))
            }
            None => Ok(()),
        }
    }
}
