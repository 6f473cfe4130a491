//! A cluster with production tuning and one attached volume.

use std::ops::Range;

use orlop_node::{HostIo, HostOp, IoError, Tuning, pb};
use orlop_sim::{Api, Cluster, Command, SECOND, Shape, Time, node_name};
use orlop_types::{Striping, VolumeId, checksum};

pub const MIB: usize = 1 << 20;
pub const VOLUME: u64 = 1000;

/// Blocks that neither compress nor repeat, but for the same `version` of the same block.
pub fn unique(blocks: Range<u64>, version: u64) -> Vec<u8> {
    let mut data = Vec::with_capacity((blocks.end - blocks.start) as usize * 4096);
    for block in blocks {
        let mut word = checksum(version, &block.to_le_bytes());
        for _ in 0..512 {
            word = word.rotate_left(23).wrapping_mul(0x9e37_79b9_7f4a_7c15) ^ block;
            data.extend(word.to_le_bytes());
        }
    }
    data
}

/// The index of the shard that has a stripe of the volume.
pub fn shard_of(stripe: u64) -> usize {
    Striping { map: 0, shards: 256, is_aligned: false }.shard(VolumeId(VOLUME), stripe).index().into()
}

pub fn shape(nodes: usize) -> Shape {
    Shape {
        nodes,
        cache: vec![128 * MIB],
        capacity: vec![128 * MIB; 2],
        rotating: false,
        tuning: Tuning::for_memory(96 * MIB),
        drive_delay: 50,
        link_delay: 50,
        sabotage: None,
    }
}

pub fn volume(copies: usize) -> pb::Volume {
    pb::Volume {
        id: VOLUME,
        revision: 1,
        name: "data".into(),
        uuid: "0e4f7a52".into(),
        size_bytes: 64 << 40,
        sector_size: 512,
        map: copies as u32,
        attach_epoch: 1,
        attachments: vec![pb::Attachment { epoch: 1, any_path: true, ..Default::default() }],
        ..Default::default()
    }
}

pub fn snapshot(id: u64, copies: usize, generation: u32) -> pb::Volume {
    let origin = Some(pb::Origin { volume: VOLUME, generation, cut: true });
    pb::Volume { id, origin, snapshot: true, attachments: Vec::new(), ..volume(copies) }
}

pub struct Rig {
    pub cluster: Cluster,
    /// The volume and the attachment through which [`Rig::run`] goes.
    pub volume: u64,
    pub attach_epoch: u64,
}

impl Rig {
    pub fn new(shape: Shape) -> Rig {
        Rig::with_copies(shape.nodes.min(3), shape)
    }

    pub fn with_copies(copies: usize, shape: Shape) -> Rig {
        Rig::start(copies, Cluster::new(1, shape))
    }

    pub fn start(copies: usize, cluster: Cluster) -> Rig {
        Rig::start_with(copies, cluster, |_| {})
    }

    pub fn start_with(copies: usize, cluster: Cluster, change: impl FnOnce(&mut pb::Catalog)) -> Rig {
        let mut rig = Rig { cluster, volume: VOLUME, attach_epoch: 1 };
        rig.cluster.start_all().unwrap();
        let mut catalog = pb::Catalog { volumes: vec![volume(copies)], ..rig.cluster.catalog(copies, 256) };
        change(&mut catalog);
        for node in 0..rig.cluster.machines.len() {
            rig.cluster.engine(node).unwrap().apply(catalog.clone()).unwrap();
        }
        rig.cluster.run_for(SECOND);
        rig
    }

    /// From here on, agents swap the map.
    pub fn start_api(&mut self) {
        self.cluster.api = Some(Api::new(self.cluster.machines[1].catalog.clone()));
        let peers = &mut self.cluster.api.as_mut().unwrap().catalog.peers;
        peers.sort_by_key(|peer| peer.node.clone());
    }

    pub fn api(&mut self) -> &mut Api {
        self.cluster.api.as_mut().unwrap()
    }

    pub fn store(&self, node: usize) -> u64 {
        self.cluster.machines[node].store.unwrap().0
    }

    pub fn is_active(&self, node: usize) -> bool {
        self.cluster.api.as_ref().unwrap().map().active.contains(&self.store(node))
    }

    /// Starts every node, and waits until each has the copies that the plan gives it.
    pub fn heal(&mut self) {
        self.cluster.start_all().unwrap();
        self.cluster.run_until("it healed", |cluster| cluster.api.as_ref().unwrap().follows_plan()).unwrap();
        self.cluster.run_for(SECOND);
    }

    /// Kills a node, and waits until the others have gone on without it.
    pub fn evict(&mut self, node: usize) {
        self.cluster.crash(node);
        self.cluster.run_for(4 * SECOND);
        assert!(!self.is_active(node));
    }

    /// Gives the volume these attachments, with epochs from 2 on, and connects each host to its first gateway.
    pub fn attach(&mut self, hosts: &[&[usize]]) {
        let attachment = |(epoch, gateways): (u64, &&[usize])| pb::Attachment {
            epoch,
            gateways: gateways.iter().copied().map(node_name).collect(),
            ..Default::default()
        };
        let volume = &mut self.api().catalog.volumes[0];
        volume.attachments = (2..).zip(hosts).map(attachment).collect();
        (volume.revision, volume.attach_epoch) = (2, 1 + hosts.len() as u64);
        self.cluster.run_for(SECOND);
        for (epoch, gateways) in (2..).zip(hosts) {
            self.cluster.command(gateways[0], Some(((VOLUME, epoch), epoch)), Command::Connect, 0);
        }
        self.cluster.run_for(SECOND);
    }

    /// Whether every node says that a snapshot is taken.
    pub fn is_taken(&self, id: u64) -> bool {
        let mut reports = (0..self.cluster.machines.len()).filter_map(|node| self.cluster.status(node));
        reports.all(|report| report.volumes.iter().any(|volume| volume.id == id && volume.taken))
    }

    pub fn status(&self, node: usize) -> pb::Status {
        self.cluster.status(node).unwrap()
    }

    pub fn pool(&self, node: usize) -> pb::PoolStatus {
        self.status(node).pool.unwrap()
    }

    pub fn stat(&self, node: usize, name: &str) -> u64 {
        let stats = self.cluster.machines[node].engine.as_ref().unwrap().stats().unwrap();
        stats.into_iter().find(|(stat, _)| *stat == name).unwrap().1
    }

    /// Runs I/O at the given blocks all at once. The results are in the same order.
    pub fn run(
        &mut self,
        node: usize,
        ios: impl IntoIterator<Item = (u64, HostOp)>,
    ) -> Vec<Result<Vec<u8>, IoError>> {
        let mut count = 0;
        for (block, op) in ios {
            assert!(self.cluster.submit(
                node,
                HostIo {
                    tag: count,
                    volume: self.volume,
                    attach_epoch: self.attach_epoch,
                    offset: block * 4096,
                    op
                }
            ));
            count += 1;
        }
        self.cluster.run_until("the I/O ended", |cluster| cluster.done.len() == count as usize).unwrap();
        self.cluster.done.sort_by_key(|(tag, _)| *tag);
        self.cluster.done.drain(..).map(|(_, result)| result).collect()
    }

    pub fn write(&mut self, node: usize, block: u64, data: Vec<u8>) -> Result<(), IoError> {
        self.run(node, [(block, HostOp::Write { data })]).remove(0).map(drop)
    }

    pub fn read(&mut self, node: usize, blocks: Range<u64>) -> Result<Vec<u8>, IoError> {
        self.run(node, [(blocks.start, HostOp::Read { len: (blocks.end - blocks.start) as u32 * 4096 })])
            .remove(0)
    }

    /// Idles until everything is destaged and checkpointed.
    pub fn settle(&mut self) {
        self.cluster.run_for(4 * SECOND);
        assert!((0..self.cluster.machines.len()).all(|node| self.status(node).backlog_bytes == 0));
    }

    /// Returns how long it took.
    pub fn scrub(&mut self, node: usize, bytes_per_second: u64) -> Time {
        let began = self.cluster.now;
        self.cluster.engine(node).unwrap().scrub(pb::Scrub { number: began, bytes_per_second });
        self.await_scrub(node);
        self.cluster.now - began
    }

    pub fn await_scrub(&mut self, node: usize) {
        let has_ended = |cluster: &mut Cluster| cluster.status(node).unwrap().scrub.unwrap().percent == 100;
        self.cluster.run_until("the scrub ended", has_ended).unwrap();
    }

    /// Flips a bit of a block that [`unique`] made at version 0.
    pub fn damage_block(&mut self, node: usize, block: u64) {
        let bytes = unique(block..block + 1, 0);
        assert_eq!(self.damage(node, 1, &bytes) + self.damage(node, 2, &bytes), 1);
    }

    /// Returns the error if the node does not open.
    pub fn restart(&mut self, node: usize) -> Result<(), String> {
        self.cluster.crash(node);
        self.cluster.start_all()?;
        self.cluster.run_for(SECOND);
        Ok(())
    }

    pub fn medium(&mut self, node: usize, drive: usize) -> &mut Vec<u8> {
        &mut self.cluster.machines[node].drives[drive].1.medium
    }

    /// Flips a bit of `bytes` wherever a drive's first 32 MiB hold them, and returns how often.
    pub fn damage(&mut self, node: usize, drive: usize, bytes: &[u8]) -> usize {
        let medium = &mut self.medium(node, drive)[..32 * MIB];
        let found: Vec<usize> = (0..medium.len())
            .filter(|&at| medium[at] == bytes[0] && medium[at..].starts_with(&bytes[..64]))
            .collect();
        found.iter().for_each(|&at| medium[at + 100] ^= 1);
        found.len()
    }
}
