//! A cluster with its hosts, and the chores that go on through every phase of a run.

use std::collections::BTreeMap;

use orlop_node::{Engine, pb};
use rand::Rng as _;
use rand::seq::{IndexedRandom, IteratorRandom};

use crate::api::{Api, is_pinned, put_on_map};
use crate::cluster::Cluster;
use crate::hosts::{Hosts, Open, READERS, Stage, Volume};
use crate::machine::{Machine, node_name};
use crate::plan::Plan;
use crate::provisioner;
use crate::time::{MS, SECOND, Time};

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

impl Run {
    pub fn new(seed: u64, plan: Plan) -> Result<Run, String> {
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
        for one in &mut catalog.plans {
            (one.failure_timeout_ms, one.aligned) = (plan.failure_timeout_ms, plan.is_aligned);
        }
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
        for (_, n) in self.doomed.extract_if(.., |(at, _)| *at <= now) {
            provisioner::delete(&mut self.cluster, &mut self.hosts, n);
        }
        provisioner::review(&mut self.cluster, &mut self.hosts);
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

    /// Waits until the cluster can lose any one node's data.
    pub fn heal(&mut self) -> Result<(), String> {
        // A swap on its way may evict the other copy, which would make two failures.
        let is_calm = |run: &Run| !run.cluster.api.as_ref().is_some_and(Api::awaits_swaps);
        self.run_until("the cluster healed", |run| is_calm(run) && run.is_healed())?;
        self.cluster.machines.iter_mut().for_each(|machine| machine.is_damaged = false);
        Ok(())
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

    pub fn describe(&mut self, failure: &str) -> String {
        let report = |node| self.cluster.status(node).map(|s| (s.store, s.pool, s.maps, s.backlog_bytes));
        let reports: String = self.nodes().map(|node| format!("\n{:?}", report(node))).collect();
        let pb::Catalog { maps, plans, .. } = self.api().catalog.clone();
        let map = pb::ShardMap { lineage: Vec::new(), ..maps[0].clone() };
        let oldest = self.hosts.oldest();
        format!("{failure}\n{:?}\n{map:?}\n{plans:?}{reports}\n{oldest:?} at {}", self.plan, self.cluster.now)
    }

    /// When a fault that begins now ends: too soon for anyone to notice, or long after.
    pub fn end_of_fault(&mut self) -> Time {
        let longest = *[5 * MS, 50 * MS, 2 * SECOND, 5 * SECOND, 15 * SECOND]
            .choose(&mut self.cluster.rng)
            .expect("there are some");
        let end = self.cluster.now + self.cluster.rng.random_range(0..longest);
        self.calm_at = self.calm_at.max(end);
        end
    }

    pub fn crash(&mut self, node: usize) {
        // A process that dies closes its sockets. A machine that loses power does not.
        let notice = if self.cluster.rng.random_ratio(1, 3) { 10 * SECOND } else { 20 * MS };
        self.cluster.halt(node, notice);
        let end = self.end_of_fault();
        self.restarts.push((end, node));
    }

    pub fn crash_all(&mut self) {
        self.nodes().for_each(|node| self.crash(node));
    }

    /// Holds up one direction of a link, for too short a time to evict anyone.
    pub fn stall(&mut self, from: usize, to: usize) {
        let end = self.cluster.now + Time::from(self.plan.failure_timeout_ms) * MS * 45 / 100;
        self.cluster.network.blocked.insert((from, to), end);
        self.calm_at = self.calm_at.max(end);
    }

    pub fn grow(&mut self, size_bytes: u64) {
        let volume = &mut self.api().catalog.volumes[0];
        if volume.size_bytes < size_bytes && !volume.deleted {
            (volume.size_bytes, volume.revision) = (size_bytes, volume.revision + 1);
            self.cluster.coverage.add("volumes grown", 1);
        }
    }

    pub fn choose(&mut self, wanted: impl Fn(&pb::Volume, &Stage) -> bool) -> Option<usize> {
        let volumes = &self.cluster.api.as_ref().expect("a run has an API").catalog.volumes;
        let fits = |&n: &usize| !volumes[n].deleted && wanted(&volumes[n], &self.hosts.volumes[n].stage);
        (0..volumes.len()).filter(fits).choose(&mut self.cluster.rng)
    }

    pub fn writable(&mut self) -> usize {
        self.choose(|volume, stage| !volume.snapshot && *stage == Stage::Ready).expect("one always stays")
    }

    pub fn delete(&mut self, n: usize) {
        provisioner::delete(&mut self.cluster, &mut self.hosts, n);
    }
}
