//! One seed's run: I/O under faults, then a check of every copy, and last that all space returns.

use orlop_node::{LABEL_AREA, pb};
use rand::Rng as _;

use crate::hosts::{Hosts, Volume};
use crate::plan::Plan;
use crate::{Cluster, Coverage, MS, SECOND, Sabotage, Time};

const VOLUMES: u64 = 2;

struct Run {
    plan: Plan,
    cluster: Cluster,
    hosts: Hosts,
    /// What the API holds.
    catalog: pb::Catalog,
    restarts: Vec<(Time, usize)>,
    next_agents: Time,
}

pub(crate) fn run(seed: u64, sabotage: Option<Sabotage>) -> Result<Coverage, String> {
    let mut run = Run::new(seed, Plan::new(seed, sabotage))?;
    run.stress()?;
    run.verify()?;
    run.crash_all();
    run.verify()?;
    run.delete_volumes()?;
    run.crash_all();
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
        catalog.volumes.extend((0..VOLUMES).map(|n| pb::Volume {
            id: 1000 + n,
            revision: 1,
            size_bytes: 64 << 40,
            sector_size: 512,
            map: plan.copies as u32,
            compression: [0, 0, 0, 1, 2][cluster.rng.random_range(0..5)],
            attach_epoch: 1,
            attachments: vec![pb::Attachment { epoch: 1, ..Default::default() }],
            ..Default::default()
        }));
        let volumes =
            catalog.volumes.iter().map(|volume| Volume::new(volume.id, &plan, &mut cluster)).collect();
        let hosts = Hosts::new(volumes, &plan);
        let mut run = Run { plan, cluster, hosts, catalog, restarts: Vec::new(), next_agents: 0 };
        run.run_until("the volumes were attached", |run| {
            run.all_report(|volume, status| status.revision == volume.revision)
        })?;
        Ok(run)
    }

    fn nodes(&self) -> std::ops::Range<usize> {
        0..self.plan.shape.nodes
    }

    fn reports(&self, node: usize, volume: &pb::Volume, holds: impl Fn(&pb::VolumeStatus) -> bool) -> bool {
        self.cluster
            .status(node)
            .is_some_and(|status| status.volumes.iter().any(|s| s.id == volume.id && holds(s)))
    }

    fn all_report(&self, holds: impl Fn(&pb::Volume, &pb::VolumeStatus) -> bool) -> bool {
        let volumes = &self.catalog.volumes;
        self.nodes().all(|node| {
            volumes.iter().all(|volume| self.reports(node, volume, |status| holds(volume, status)))
        })
    }

    /// Agents apply the catalog at their own times, and a detach ends when every node has fenced it.
    fn run_agents(&mut self) -> Result<(), String> {
        self.next_agents = self.cluster.now + 5 * MS;
        self.cluster.check_engines()?;
        let now = self.cluster.now;
        for (_, node) in self.restarts.extract_if(.., |(at, _)| *at <= now) {
            self.cluster.start(node);
        }
        let node = self.cluster.rng.random_range(0..self.plan.shape.nodes);
        let behind = |volume| !self.reports(node, volume, |status| status.revision == volume.revision);
        if self.catalog.volumes.iter().any(behind)
            && let Some(engine) = self.cluster.engine(node)
        {
            engine.apply(self.catalog.clone()).map_err(|error| error.to_string())?;
        }
        for (n, volume) in self.catalog.volumes.iter().enumerate() {
            let fenced =
                |node| self.reports(node, volume, |status| status.fenced_revision == volume.revision);
            if self.hosts.volumes[n].epoch != volume.attach_epoch && self.nodes().all(fenced) {
                self.hosts.hand_over(
                    n,
                    volume.attach_epoch,
                    self.cluster.rng.random_range(0..self.plan.shape.nodes),
                );
                self.cluster.coverage.add("volumes handed to another host", 1);
            }
        }
        Ok(())
    }

    fn run_until(&mut self, what: &str, holds: impl Fn(&Run) -> bool) -> Result<(), String> {
        let deadline = self.cluster.now + 60 * SECOND;
        while !holds(self) {
            if self.cluster.now > deadline {
                let report = |node| self.cluster.status(node).map(|s| (s.pool, s.maps, s.backlog_bytes));
                let reports: String = self.nodes().map(|node| format!("\n{:?}", report(node))).collect();
                return Err(format!("a minute passed before {what}\n{:?}{reports}", self.plan));
            }
            while self.cluster.done.is_empty() && self.cluster.now < self.next_agents {
                self.cluster.step(self.next_agents);
            }
            self.collect()?;
            if self.cluster.now >= self.next_agents {
                self.run_agents()?;
            }
        }
        Ok(())
    }

    fn collect(&mut self) -> Result<(), String> {
        self.hosts
            .collect(&mut self.cluster, |volume, epoch| self.catalog.volumes[volume].attach_epoch != epoch)
    }

    fn stress(&mut self) -> Result<(), String> {
        for _ in 0..self.plan.ios {
            self.run_until("an I/O ended", |run| run.hosts.in_flight() < run.plan.depth)?;
            self.hosts.issue_random(&mut self.cluster, &self.plan);
            let pause = self.cluster.rng.random_range(1..=self.plan.shape.drive_delay);
            self.pause(pause)?;
            if self.cluster.rng.random_ratio(1, self.plan.fault_gap) {
                self.fault()?;
            }
        }
        Ok(())
    }

    /// In single steps, so that each answer is checked at its own time.
    fn pause(&mut self, time: Time) -> Result<(), String> {
        let end = self.cluster.now + time;
        while self.cluster.now < end {
            self.cluster.step(end.min(self.next_agents.max(self.cluster.now)));
            self.collect()?;
            if self.cluster.now >= self.next_agents {
                self.run_agents()?;
            }
        }
        Ok(())
    }

    fn crash(&mut self, node: usize) {
        self.cluster.crash(node);
        self.hosts.lose_gateway(node);
        let longest = [5 * MS, 50 * MS, 2 * SECOND][self.cluster.rng.random_range(0..3)];
        self.restarts.push((self.cluster.now + self.cluster.rng.random_range(0..longest), node));
    }

    fn crash_all(&mut self) {
        self.nodes().for_each(|node| self.crash(node));
    }

    fn fault(&mut self) -> Result<(), String> {
        let (nodes, rng) = (self.nodes(), &mut self.cluster.rng);
        let (a, b) = (rng.random_range(nodes.clone()), rng.random_range(nodes));
        match rng.random_range(0..12) {
            0..3 => self.crash(a),
            3 => [a, b].into_iter().for_each(|node| self.crash(node)),
            4 => self.crash_all(),
            5 => {
                // Again during the recovery or the takeover.
                self.crash(a);
                self.cluster.start(a);
                let time = self.cluster.rng.random_range(0..30 * self.plan.shape.drive_delay);
                self.pause(time)?;
                self.crash(b);
            }
            6 | 7 => self.cluster.cut(a, b),
            8 => {
                let volume = &mut self.catalog.volumes[a % VOLUMES as usize];
                volume.revision += 1;
                volume.attach_epoch += 1;
                volume.attachments[0].epoch = volume.attach_epoch;
            }
            9 => self.pause(3 * SECOND / 2)?,
            _ if self.plan.noise => self.make_noise(),
            _ => {}
        }
        // Hosts wait for their gateways, or the run would be over before the nodes were back.
        if self.cluster.rng.random_bool(0.7) {
            let up = |run: &Run, node: usize| {
                run.cluster.machines[node].engine.as_ref().is_some_and(|e| e.store_id().is_some())
            };
            self.run_until("the gateways served", |run| {
                run.hosts.volumes.iter().all(|volume| up(run, volume.gateway))
            })?;
        }
        Ok(())
    }

    /// Always on the same drive, which leaves its mirror and the other nodes whole.
    fn make_noise(&mut self) {
        let log_end = if self.plan.shape.cache.is_empty() { 32 * LABEL_AREA } else { 2 * LABEL_AREA };
        let (_, drive) = self.cluster.machines[0].drives.last_mut().expect("it has drives");
        for _ in 0..8 {
            let at = self.cluster.rng.random_range(log_end..drive.medium.len() - 600);
            self.cluster.rng.fill(&mut drive.medium[at..at + 600]);
        }
    }

    /// Reads everything through every node, which reads its own copy where it has one.
    fn verify(&mut self) -> Result<(), String> {
        self.run_until("the cluster healed", |run| {
            let attached = run
                .hosts
                .volumes
                .iter()
                .zip(&run.catalog.volumes)
                .all(|(used, given)| used.epoch == given.attach_epoch);
            let writable = |node| {
                run.cluster.status(node).is_some_and(|s| s.maps.iter().any(|map| map.writable == map.led))
            };
            attached && run.restarts.is_empty() && run.hosts.in_flight() == 0 && run.nodes().all(writable)
        })?;
        for node in self.nodes() {
            self.hosts.read_everything(&mut self.cluster, node);
            self.run_until("everything was read", |run| run.hosts.in_flight() == 0)?;
        }
        Ok(())
    }

    fn delete_volumes(&mut self) -> Result<(), String> {
        for volume in &mut self.catalog.volumes {
            (volume.deleted, volume.revision) = (true, volume.revision + 1);
        }
        self.pause(10 * MS)?;
        self.crash(0);
        self.run_until("the volumes were purged", |run| run.all_report(|_, status| status.purged))?;
        match self
            .nodes()
            .filter_map(|node| self.cluster.status(node)?.pool)
            .find(|pool| pool.stored_bytes > 0)
        {
            Some(pool) => Err(format!("{} bytes are stored with no volume left", pool.stored_bytes)),
            None => Ok(()),
        }
    }
}
