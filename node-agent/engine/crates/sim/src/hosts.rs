//! Random I/O, checked against the model.
//!
//! A volume's writes go through one gateway, as a kernel host's do. Its reads go through any.

use std::collections::BTreeMap;
use std::ops::Range;

use orlop_node::{HostIo, HostOp, IoError};
use rand::Rng as _;

use crate::model::{Block, Pattern, SECTOR, SECTORS, fill, pattern_of};
use crate::plan::Plan;
use crate::{Cluster, Time};

const BLOCK_SECTORS: u64 = SECTORS as u64;

pub(crate) struct Volume {
    pub id: u64,
    /// The attachment that the host uses, which may have been removed already.
    pub epoch: u64,
    pub gateway: usize,
    /// The sectors in use lie around the boundaries of some stripes.
    zones: Vec<Range<u64>>,
    blocks: BTreeMap<u64, Block>,
}

struct Open {
    volume: usize,
    gateway: usize,
    epoch: u64,
    sectors: Range<u64>,
    is_read: bool,
    began: Time,
}

pub(crate) struct Hosts {
    pub volumes: Vec<Volume>,
    open: BTreeMap<u64, Open>,
    next_tag: u64,
    may_fill: bool,
    may_be_damaged: bool,
}

impl Volume {
    pub fn new(id: u64, plan: &Plan, cluster: &mut Cluster) -> Self {
        let half = plan.zone_blocks / 2 * BLOCK_SECTORS;
        // Far apart in the last zone, so that long trims and high block numbers occur.
        let stripes = (1..plan.zones).chain([1 << 12]);
        let zones: Vec<_> = stripes.map(|stripe| stripe * 2048 - half..stripe * 2048 + half).collect();
        let numbers = zones.iter().flat_map(|zone| zone.start / BLOCK_SECTORS..zone.end / BLOCK_SECTORS);
        let blocks = numbers.map(|number| (number, Block::default())).collect();
        Volume { id, epoch: 1, gateway: cluster.rng.random_range(0..plan.shape.nodes), zones, blocks }
    }

    /// The blocks in use within `sectors`, each with a bit for each sector that is covered.
    fn covered(&mut self, sectors: Range<u64>) -> impl Iterator<Item = (u64, &mut Block, u8)> {
        self.blocks.range_mut(sectors.start / BLOCK_SECTORS..sectors.end.div_ceil(BLOCK_SECTORS)).map(
            move |(&number, block)| {
                let bits = (0..BLOCK_SECTORS).filter(|n| sectors.contains(&(number * BLOCK_SECTORS + n)));
                (number, block, bits.fold(0, |mask, n| mask | 1 << n))
            },
        )
    }
}

impl Hosts {
    pub fn new(volumes: Vec<Volume>, plan: &Plan) -> Self {
        Hosts {
            volumes,
            open: BTreeMap::new(),
            next_tag: 1,
            may_fill: plan.may_fill,
            may_be_damaged: plan.noise,
        }
    }

    pub fn in_flight(&self) -> usize {
        self.open.len()
    }

    fn submit(
        &mut self,
        cluster: &mut Cluster,
        volume: usize,
        gateway: usize,
        sectors: Range<u64>,
        op: HostOp,
    ) -> Option<u64> {
        let Volume { id, epoch, .. } = self.volumes[volume];
        let (tag, is_read) = (self.next_tag, matches!(op, HostOp::Read { .. }));
        self.next_tag += 1;
        let io = HostIo { tag, volume: id, attach_epoch: epoch, offset: sectors.start * SECTOR as u64, op };
        cluster.submit(gateway, io).then(|| {
            self.open.insert(tag, Open { volume, gateway, epoch, sectors, is_read, began: cluster.now });
            tag
        })
    }

    fn read(&mut self, cluster: &mut Cluster, volume: usize, gateway: usize, sectors: Range<u64>) {
        let len = (sectors.end - sectors.start) as u32 * SECTOR as u32;
        self.submit(cluster, volume, gateway, sectors, HostOp::Read { len });
    }

    /// With no pattern, it is a trim.
    fn write(
        &mut self,
        cluster: &mut Cluster,
        volume: usize,
        sectors: Range<u64>,
        pattern: Option<impl Fn(u64) -> Pattern>,
    ) {
        if self.volumes[volume].covered(sectors.clone()).any(|(_, block, _)| block.is_crowded()) {
            return;
        }
        let len = (sectors.end - sectors.start) * SECTOR as u64;
        let op = pattern.as_ref().map_or(HostOp::Zero { len }, |pattern| {
            let mut data = vec![0; len as usize];
            for (sector, out) in sectors.clone().zip(data.chunks_mut(SECTOR)) {
                fill(pattern(sector / BLOCK_SECTORS), sector as usize % SECTORS, out);
            }
            HostOp::Write { data }
        });
        if let Some(tag) = self.submit(cluster, volume, self.volumes[volume].gateway, sectors.clone(), op) {
            for (number, block, mask) in self.volumes[volume].covered(sectors) {
                block.write(tag, mask, pattern.as_ref().map_or(0, |pattern| pattern(number)));
            }
        }
    }

    pub fn issue_random(&mut self, cluster: &mut Cluster, plan: &Plan) {
        let rng = &mut cluster.rng;
        let volume = rng.random_range(0..self.volumes.len());
        let zones = &self.volumes[volume].zones;
        let first_zone = rng.random_range(0..zones.len());
        let mut zone = zones[first_zone].clone();
        if rng.random_bool(plan.hot_share) {
            zone = (zones[0].start + zones[0].end) / 2 - 16..(zones[0].start + zones[0].end) / 2 + 16;
        }
        let unit = if rng.random_ratio(1, 5) { 1 } else { BLOCK_SECTORS };
        let start = rng.random_range(zone.clone()) / unit * unit;
        let sectors = start..zone.end.min(start + unit * rng.random_range(1..=8));
        let (unique, gateway) = (self.next_tag as Pattern * 16, rng.random_range(0..plan.shape.nodes));
        let trim = None::<fn(u64) -> Pattern>;
        match rng.random_range(0..400) {
            0..100 => self.read(cluster, volume, gateway, sectors),
            100..110 => self.write(cluster, volume, sectors, trim),
            110 => {
                let last_zone = rng.random_range(first_zone..zones.len());
                let end = rng.random_range(zones[last_zone].clone());
                self.write(cluster, volume, start..end.max(sectors.end), trim);
            }
            // A few patterns, zeros among them, make duplicates.
            111..170 => {
                self.write(cluster, volume, sectors, Some(|block| (unique / 16 + block as Pattern) % 12))
            }
            _ => self.write(cluster, volume, sectors, Some(|block| unique + block as Pattern % 16)),
        }
    }

    pub fn read_everything(&mut self, cluster: &mut Cluster, gateway: usize) {
        for volume in 0..self.volumes.len() {
            self.volumes[volume]
                .zones
                .clone()
                .into_iter()
                .for_each(|zone| self.read(cluster, volume, gateway, zone));
        }
    }

    fn give_up_where(&mut self, lost: impl Fn(&Open) -> bool) {
        for (tag, open) in self.open.extract_if(.., |_, open| lost(open)).filter(|(_, open)| !open.is_read) {
            self.volumes[open.volume].covered(open.sectors).for_each(|(_, block, _)| block.give_up(tag));
        }
    }

    pub fn lose_gateway(&mut self, gateway: usize) {
        self.give_up_where(|open| open.gateway == gateway);
    }

    /// Every node has reported the old attachment fenced, so a new host takes the volume.
    pub fn hand_over(&mut self, volume: usize, epoch: u64, gateway: usize) {
        self.give_up_where(|open| open.volume == volume);
        let volume = &mut self.volumes[volume];
        volume.blocks.values_mut().for_each(Block::fence);
        (volume.epoch, volume.gateway) = (epoch, gateway);
    }

    /// Checks the I/O that has ended. `is_detached` says whether an attachment has been removed.
    pub fn collect(
        &mut self,
        cluster: &mut Cluster,
        is_detached: impl Fn(usize, u64) -> bool,
    ) -> Result<(), String> {
        for (tag, result) in std::mem::take(&mut cluster.done) {
            let oldest_read =
                self.open.values().find(|open| open.is_read).map_or(cluster.now, |open| open.began);
            let Some(open) = self.open.remove(&tag) else { continue };
            let volume = &mut self.volumes[open.volume];
            let covered = volume.covered(open.sectors.clone());
            match result {
                Ok(data) if open.is_read => check_read(covered, &open, &data, cluster.now)?,
                Ok(_) => {
                    covered.for_each(|(_, block, _)| block.acknowledge(tag, cluster.now, oldest_read));
                    cluster.coverage.add("writes acknowledged", 1);
                }
                Err(error) => {
                    let excuse = match error {
                        IoError::Full if self.may_fill && !open.is_read => "writes refused by a full pool",
                        IoError::Damaged if self.may_be_damaged && !open.is_read => {
                            "partial writes to damaged blocks"
                        }
                        IoError::Fenced if is_detached(open.volume, open.epoch) => "I/O fenced",
                        _ => return Err(format!("I/O to sectors {:?} failed: {error:?}", open.sectors)),
                    };
                    cluster.coverage.add(excuse, 1);
                    covered.filter(|_| !open.is_read).for_each(|(_, block, _)| block.give_up(tag));
                }
            }
        }
        Ok(())
    }
}

fn check_read<'a>(
    covered: impl Iterator<Item = (u64, &'a mut Block, u8)>,
    open: &Open,
    data: &[u8],
    now: Time,
) -> Result<(), String> {
    for (number, block, mask) in covered {
        let mut seen = [None; SECTORS];
        for sector in (0..SECTORS).filter(|n| mask & 1 << n != 0) {
            let at = (number * BLOCK_SECTORS + sector as u64 - open.sectors.start) as usize * SECTOR;
            let pattern = data.get(at..at + SECTOR).and_then(|bytes| pattern_of(sector, bytes));
            seen[sector] =
                Some(pattern.ok_or_else(|| format!("block {number} holds bytes that nobody wrote"))?);
        }
        block
            .read(seen, open.began, now)
            .map_err(|why| format!("block {number} through node {}: {why}", open.gateway))?;
    }
    Ok(())
}
