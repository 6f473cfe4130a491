//! What a run does to its cluster. Every fault ends by itself.

use orlop_node::pb;
use orlop_types::PINNED_MAP;
use rand::Rng as _;
use rand::seq::{IndexedMutRandom, IndexedRandom, SliceRandom};

use crate::scenario::Run;
use crate::{Api, Cluster, Drive, MS, Machine, SECOND, Time};

impl Run {
    /// When a fault that begins now ends: too soon for anyone to notice, or long after.
    fn end_of_fault(&mut self) -> Time {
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

    pub fn fault(&mut self) -> Result<(), String> {
        let (nodes, rng) = (self.nodes(), &mut self.cluster.rng);
        let (a, b, volume) = (rng.random_range(nodes.clone()), rng.random_range(nodes), self.writable());
        match self.cluster.rng.random_range(0..38) {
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
            6 | 7 => self.cluster.cut(a, b, 20 * MS),
            8..11 => {
                let end = self.end_of_fault();
                self.cluster.freeze(a, end);
            }
            11..15 => self.partition(a, b),
            15 => self.cluster.network.loss = (self.cluster.rng.random_range(0.0..=0.3), self.end_of_fault()),
            16 => self.cluster.machines[a].drives_hang_until = self.end_of_fault(),
            17 => {
                if let Some(engine) = self.cluster.engine(a) {
                    engine.begin_stopping();
                    self.cluster.machines[a].stop_by = Some(self.cluster.now + 5 * SECOND);
                }
            }
            18 => self.api().down_until = self.end_of_fault(),
            19 => self.api().agents[a].down_until = self.end_of_fault(),
            20 => self.detach(volume),
            30 => {
                // The old host's writes are then on some copies and not on others.
                self.stall(a, b);
                for _ in 0..8 {
                    self.hosts.issue_random(&mut self.cluster, &self.plan);
                }
                self.detach(volume);
            }
            31 | 32 if !self.plan.may_fill => self.move_primaries_and_back(a, b),
            36 if !self.plan.may_fill => self.delay_writes_past_a_round_trip_of_primaries(volume)?,
            37 if !self.plan.may_fill && a != b => self.strand_a_copy_and_a_gateway(volume, a, b)?,
            21 | 22 => {
                let (delay, writer) = (self.end_of_fault() - self.cluster.now, self.writer());
                self.hosts.drop_path(&mut self.cluster, (volume, writer), delay);
            }
            23 | 24 if !self.plan.may_fill => self.replan(),
            26 | 29 if self.plan.may_lose_nodes && (a > 0 || self.plan.other_map != Some(PINNED_MAP)) => {
                self.lose_data(a)?
            }
            28 => self.restore_api()?,
            33 => {
                let size = self.api().catalog.volumes[0].size_bytes;
                self.grow((size << 6).min(self.template.size_bytes));
            }
            25 | 27 | 34 if self.plan.spare_drive && self.cluster.rng.random() => self.drain(),
            27 | 34 if self.cluster.rng.random_ratio(1, 3) => self.move_log(a),
            25 => self.take_images(),
            27 => self.pause(3 * SECOND / 2)?,
            _ if self.plan.noise => self.make_noise(),
            _ => {}
        }
        Ok(())
    }

    /// Orders each node to drain its spare drive, or takes that back. One that is out of the store is wiped and added.
    fn drain(&mut self) {
        for node in self.nodes() {
            let spare = self.cluster.machines[node].drives.len() - 1;
            let (path, undo) =
                (self.cluster.machines[node].path_of(spare), self.cluster.rng.random_ratio(1, 5));
            let Some(engine) = self.cluster.engine(node) else { continue };
            if !engine.status().drives.iter().any(|drive| drive.in_use && drive.path == path) {
                let machine = &mut self.cluster.machines[node];
                machine.drives[spare].1.medium.fill(0);
                // It is refused when the store has had too many.
                let _ = machine.plug(spare, &self.plan.shape);
            } else if engine.drain(if undo { "" } else { &path }).is_ok() {
                self.cluster.coverage.add(if undo { "drains taken back" } else { "drains begun" }, 1);
            }
        }
    }

    /// To a drive that may be larger or smaller.
    fn move_log(&mut self, node: usize) {
        let size = self.plan.shape.log_end() + self.cluster.rng.random_range(56..256) * 4096;
        if self.cluster.engine(node).is_some() && self.cluster.machines[node].drives.len() < 8 {
            self.images.remove(&node);
            // It is refused while the log is moving.
            let _ = self.cluster.machines[node]
                .plug_cache(Drive::new(size, 512, self.plan.shape.sabotage), &self.plan.shape);
        }
    }

    pub fn grow(&mut self, size_bytes: u64) {
        let volume = &mut self.api().catalog.volumes[0];
        if volume.size_bytes < size_bytes && !volume.deleted {
            (volume.size_bytes, volume.revision) = (size_bytes, volume.revision + 1);
            self.cluster.coverage.add("volumes grown", 1);
        }
    }

    fn writer(&mut self) -> usize {
        usize::from(self.plan.writers > 1 && self.cluster.rng.random())
    }

    fn detach(&mut self, volume: usize) {
        let writer = self.writer();
        let volume = &mut self.api().catalog.volumes[volume];
        volume.revision += 1;
        volume.attach_epoch += 1;
        volume.attachments[1 + writer].epoch = volume.attach_epoch;
    }

    /// Holds up one direction of a link, for too short a time to evict anyone.
    pub fn stall(&mut self, from: usize, to: usize) {
        let end = self.cluster.now + Time::from(self.plan.failure_timeout_ms) * MS * 45 / 100;
        self.cluster.network.blocked.insert((from, to), end);
        self.calm_at = self.calm_at.max(end);
    }

    /// A write in the stalled link may reach its primary after that has lost the shard and got it back.
    fn move_primaries_and_back(&mut self, from: usize, to: usize) {
        self.stall(from, to);
        self.api().reverse_homes();
        self.move_back_at = Some(self.cluster.now + 2 * SECOND / 3);
    }

    /// Writes stay in the link to their primary while another takes them and later ones, and gives the shard back.
    fn delay_writes_past_a_round_trip_of_primaries(&mut self, volume: usize) -> Result<(), String> {
        let Some(gateway) = self.hosts.gateway(&mut self.cluster, volume) else { return Ok(()) };
        let pb::Catalog { plans, peers, .. } = &self.api().catalog;
        // Neither of the two primaries may be the gateway's node.
        let primary = plans[0].shards.iter().find_map(|homes| match homes.stores[..] {
            [first, .., last] if ![first, last].contains(&peers[gateway].store) => {
                peers.iter().position(|peer| peer.store == first)
            }
            _ => None,
        });
        let Some(primary) = primary else { return Ok(()) };
        let (began, version) = (self.cluster.now, self.api().map().version);
        self.cluster.network.blocked.insert((gateway, primary), began + 2 * SECOND);
        self.calm_at = self.calm_at.max(began + 4 * SECOND);
        (0..2).for_each(|_| self.hosts.write_each_stripe(&mut self.cluster, volume));

        // The primary's agent has the API to itself, so that the shards move before anyone is evicted.
        for node in self.nodes().filter(|&node| node != primary) {
            self.api().agents[node].down_until = began + SECOND;
        }
        self.api().reverse_homes();
        while self.api().map().version == version && self.cluster.now < began + SECOND {
            self.pause(20 * MS)?;
        }
        // From here on, those two would evict each other.
        [gateway, primary]
            .into_iter()
            .for_each(|node| self.api().agents[node].down_until = began + 4 * SECOND);
        self.api().reverse_homes();
        self.pause(began + 3 * SECOND + SECOND / 2 - self.cluster.now)?;
        self.hosts.read_each_stripe(&mut self.cluster, volume, gateway);
        self.cluster.coverage.add("writes delayed while their primary changed", 1);
        Ok(())
    }

    /// Two nodes are cut off together, and miss writes. One then reaches the others, but cannot store their map. So it
    /// asks for leases under its old one, by which the other node still sends it reads.
    fn strand_a_copy_and_a_gateway(
        &mut self,
        volume: usize,
        copy: usize,
        gateway: usize,
    ) -> Result<(), String> {
        let others: Vec<usize> = self.nodes().filter(|node| ![copy, gateway].contains(node)).collect();
        if others.len() < 2 {
            return Ok(());
        }
        let evicted_by = self.cluster.now + 3 * SECOND;
        let (linked_at, end) = (evicted_by + SECOND / 2, evicted_by + 2 * SECOND);
        for (node, until) in [(copy, linked_at), (gateway, end)] {
            self.api().agents[node].down_until = end;
            for &other in &others {
                self.cluster.cut(node, other, 20 * MS);
                self.cluster.network.blocked.extend([((node, other), until), ((other, node), until)]);
            }
        }
        self.calm_at = self.calm_at.max(end);
        self.pause(evicted_by - self.cluster.now)?;
        self.hosts.write_each_stripe(&mut self.cluster, volume);
        self.cluster.machines[copy].drives_hang_until = end;
        self.pause(SECOND)?;
        self.hosts.read_each_stripe(&mut self.cluster, volume, gateway);
        self.cluster.coverage.add("copies stranded with a gateway", 1);
        Ok(())
    }

    /// Between two nodes or around one, in one direction or both.
    fn partition(&mut self, a: usize, b: usize) {
        let (end, nodes, rng) = (self.end_of_fault(), self.nodes(), &mut self.cluster.rng);
        let (others, directions) = (if rng.random() { nodes } else { b..b + 1 }, rng.random_range(1..=4));
        for other in others {
            let pairs = [(directions != 1, (a, other)), (directions != 2, (other, a))];
            self.cluster
                .network
                .blocked
                .extend(pairs.into_iter().filter(|(cut, _)| *cut).map(|(_, pair)| (pair, end)));
        }
        if self.cluster.rng.random() {
            self.api().agents[a].down_until = end;
        }
        self.cluster.coverage.add("partitions", 1);
    }

    fn replan(&mut self) {
        let mut stores: Vec<u64> = self.api().catalog.peers.iter().map(|peer| peer.store).collect();
        stores.shuffle(&mut self.cluster.rng);
        stores.truncate(self.cluster.rng.random_range(self.plan.copies..=stores.len()));
        self.api().replan(&stores);
    }

    fn take_images(&mut self) {
        let machines = self.cluster.machines.iter().enumerate();
        for (node, machine) in machines.filter(|(_, machine)| self.plan.may_lose_nodes && !machine.is_damaged)
        {
            self.images.insert(node, machine.drives.iter().map(|(_, drive)| drive.medium.clone()).collect());
        }
    }

    /// Takes some or all of a node's data, once every shard has another whole copy.
    fn lose_data(&mut self, node: usize) -> Result<(), String> {
        // A swap on its way may evict the other copy, which would make two failures.
        let is_calm = |run: &Run| !run.cluster.api.as_ref().is_some_and(Api::awaits_swaps);
        self.run_until("the cluster healed", |run| is_calm(run) && run.is_healed())?;
        self.cluster.machines.iter_mut().for_each(|machine| machine.is_damaged = false);
        self.crash(node);
        let Cluster { machines, rng, coverage, .. } = &mut self.cluster;
        let Machine { drives, is_damaged, .. } = &mut machines[node];
        let what = match (self.images.remove(&node), rng.random_range(0..4)) {
            (Some(image), _) => {
                drives.iter_mut().zip(image).for_each(|((_, drive), old)| drive.medium = old);
                "old images put back"
            }
            (None, 0) if drives[0].0 == pb::Role::Cache => {
                let log = &mut drives[0].1.medium[self.plan.shape.log_end()..];
                for _ in 0..8 {
                    let at = rng.random_range(0..log.len() - 600);
                    rng.fill(&mut log[at..at + 600]);
                }
                *is_damaged = true;
                "logs damaged"
            }
            (None, 1 | 2) if drives.len() > 1 => {
                drives.choose_mut(rng).expect("it has drives").1.medium.fill(0);
                *is_damaged = true;
                "drives replaced"
            }
            _ => {
                machines[node].wipe();
                "nodes wiped"
            }
        };
        coverage.add(what, 1);
        Ok(())
    }

    /// The API goes back to an earlier map, while the engines that run agree on the latest.
    fn restore_api(&mut self) -> Result<(), String> {
        let (now, Cluster { api: Some(api), machines, rng, .. }) = (self.cluster.now, &mut self.cluster)
        else {
            unreachable!("a run has an API")
        };
        let mut running = machines.iter().zip(&api.agents).filter(|(machine, _)| machine.engine.is_some());
        if api.down_until <= now
            && running
                .clone()
                .all(|(machine, _)| api.catalog.maps.iter().all(|map| machine.catalog.maps.contains(map)))
            && running.any(|(machine, agent)| machine.serves() && agent.down_until <= now)
        {
            api.restore(rng.random_range(0..api.history.len()));
            self.pause(200 * MS)?;
        }
        Ok(())
    }

    /// Always on the same drive, which leaves its mirror and the other nodes whole.
    fn make_noise(&mut self) {
        let log_end = self.plan.shape.log_end();
        let (role, drive) = self.cluster.machines[0].drives.last_mut().expect("it has drives");
        assert_eq!(*role, pb::Role::Capacity);
        for _ in 0..8 {
            let at = self.cluster.rng.random_range(log_end..drive.medium.len() - 600);
            self.cluster.rng.fill(&mut drive.medium[at..at + 600]);
        }
    }
}
