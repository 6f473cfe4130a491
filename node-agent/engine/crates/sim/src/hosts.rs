//! Random I/O, checked against the model.
//!
//! A volume's writes go through the controller that has its token. Reads go through any gateway, by
//! another attachment, so that each copy is asked while it may be stale. A shared volume has two hosts that
//! write, and one takes a block over only once the other's writes to it have ended.

use std::collections::BTreeMap;
use std::ops::Range;

use orlop_node::{HostIo, HostOp, IoError, pb};
use rand::Rng as _;

use crate::api::is_pinned;
use crate::cluster::Cluster;
use crate::controllers::Controllers;
use crate::event::Command;
use crate::model::{ANY_TIME, Block, Content, Instant, Pattern, SECTOR, SECTORS, fill, pattern_of};
use crate::plan::Plan;
use crate::random::Rng;
use crate::time::Time;

const BLOCK_SECTORS: u64 = SECTORS as u64;
/// The epoch of the attachment that only reads.
pub(crate) const READERS: u64 = 1;
/// Reads are skipped past this, so that those which wait never keep writes from being issued.
const MAX_READS: usize = 64;
const REFUSED: &str = "writes refused by a full pool";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stage {
    Ordered { source: usize, at: Time },
    Ready,
    Deleted,
}

pub(crate) struct Volume {
    pub stage: Stage,
    /// Until it is written, the cut that it shares with the rest of its group.
    cut: Option<u64>,
    /// Until it is cut, since the pool may be full by then.
    has_reserve: bool,
    /// To the first node.
    is_pinned: bool,
    id: u64,
    /// The attachments that write, which may have been removed already.
    writers: Vec<Controllers>,
    /// The sectors in use lie around the boundaries of some stripes.
    zones: Vec<Range<u64>>,
    blocks: BTreeMap<u64, Block>,
}

#[derive(Debug)]
pub(crate) struct Open {
    volume: usize,
    gateway: usize,
    /// The gateway's.
    life: u64,
    /// A writer and its controller. `None` for a read.
    controller: Option<(usize, u64)>,
    sectors: Range<u64>,
    pub began: Time,
}

pub(crate) struct Hosts {
    pub volumes: Vec<Volume>,
    open: BTreeMap<u64, Open>,
    /// When each cut may have been made.
    instants: BTreeMap<u64, Instant>,
    next_tag: u64,
    next_controller: u64,
    may_fill: bool,
    may_be_damaged: bool,
}

impl Open {
    fn is_read(&self) -> bool {
        self.controller.is_none()
    }
}

fn writers(volume: &pb::Volume) -> Vec<Controllers> {
    let writers = volume.attachments[1..].iter();
    writers.map(|writer| Controllers::new((volume.id, writer.epoch), writer.gateways.len())).collect()
}

impl Volume {
    pub fn new(volume: &pb::Volume, plan: &Plan) -> Self {
        let half = plan.zone_blocks / 2 * BLOCK_SECTORS;
        // Far apart in the last zone, so that long trims and high block numbers occur.
        let stripes = (1..plan.zones).chain([1 << 12]);
        let mut zones: Vec<_> = stripes.map(|stripe| stripe * 2048 - half..stripe * 2048 + half).collect();
        if volume.reserve {
            zones = Vec::from_iter(Some(0..volume.size_bytes / SECTOR as u64));
        }
        let numbers = zones.iter().flat_map(|zone| zone.start / BLOCK_SECTORS..zone.end / BLOCK_SECTORS);
        let blocks = numbers.map(|number| (number, Block::default())).collect();
        Volume {
            stage: Stage::Ready,
            cut: None,
            has_reserve: volume.reserve,
            is_pinned: is_pinned(volume),
            id: volume.id,
            writers: writers(volume),
            zones,
            blocks,
        }
    }

    pub fn is_served_by(&self, node: usize) -> bool {
        !self.is_pinned || node == 0
    }

    pub fn content(&self, block: u64) -> Option<Content> {
        self.blocks.get(&block)?.content()
    }

    /// The blocks whose content is known.
    pub fn settled(&self) -> impl Iterator<Item = (u64, Content)> {
        self.blocks.iter().filter_map(|(&number, block)| Some((number, block.content()?)))
    }

    /// Whether one of its writers has been detached.
    pub fn lags(&self, volume: &pb::Volume) -> bool {
        let epochs = self.writers.iter().map(|writer| writer.attachment.1);
        epochs.ne(volume.attachments[1..].iter().map(|writer| writer.epoch))
    }

    /// None once it is deleted.
    fn block_in_each_stripe(&self) -> Vec<Range<u64>> {
        let zones = self.zones.iter().filter(|_| self.stage == Stage::Ready);
        let starts = zones.flat_map(|zone| [zone.start, zone.end - BLOCK_SECTORS]);
        starts.map(|start| start..start + BLOCK_SECTORS).collect()
    }

    /// Who may write there. Nothing orders the writes of two hosts, so neither may while both have some open.
    fn writer_for(&mut self, sectors: Range<u64>, rng: &mut Rng) -> Option<usize> {
        if self.writers.len() < 2 {
            return self.writers.len().checked_sub(1);
        }
        let mut holders = self.covered(sectors).filter_map(|(_, block, _)| block.holder());
        let writer = holders.next().unwrap_or_else(|| rng.random_range(0..2));
        holders.all(|holder| holder == writer).then_some(writer)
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
            instants: BTreeMap::new(),
            next_tag: 1,
            next_controller: 0,
            may_fill: plan.may_fill,
            may_be_damaged: plan.noise,
        }
    }

    pub fn derive(&mut self, source: usize, new: &pb::Volume, at: Time) {
        let is_cut = new.origin.is_some_and(|origin| origin.cut);
        self.volumes[source].has_reserve = false;
        let Volume { zones, blocks, .. } = &self.volumes[source];
        self.volumes.push(Volume {
            stage: Stage::Ordered { source, at },
            cut: is_cut.then_some(if new.group == 0 { new.id } else { new.group }),
            has_reserve: false,
            is_pinned: is_pinned(new),
            id: new.id,
            writers: writers(new),
            zones: zones.clone(),
            blocks: blocks.clone(),
        });
    }

    pub fn take(&mut self, n: usize) {
        if let Stage::Ordered { source, at } = std::mem::replace(&mut self.volumes[n].stage, Stage::Ready)
            && self.volumes[n].cut.is_some()
        {
            let blocks = self.volumes[source].blocks.iter().map(|(&number, block)| (number, block.cut(at)));
            self.volumes[n].blocks = blocks.collect();
        }
    }

    pub fn delete(&mut self, n: usize) {
        self.volumes[n].stage = Stage::Deleted;
        self.give_up_where(|open, _| open.volume == n);
    }

    fn ready(&self) -> Vec<usize> {
        (0..self.volumes.len()).filter(|&n| self.volumes[n].stage == Stage::Ready).collect()
    }

    pub fn in_flight(&self) -> usize {
        self.open.len()
    }

    pub fn oldest(&self) -> Option<&Open> {
        self.open.values().next()
    }

    pub fn writing(&self) -> usize {
        self.open.values().filter(|open| !open.is_read()).count()
    }

    fn submit(
        &mut self,
        cluster: &mut Cluster,
        volume: usize,
        (gateway, controller): (usize, Option<(usize, u64)>),
        sectors: Range<u64>,
        op: HostOp,
    ) -> Option<u64> {
        let (Volume { id, writers, .. }, machine) = (&self.volumes[volume], &cluster.machines[gateway]);
        let path = controller.map(|(writer, controller)| (writers[writer].attachment, controller));
        let (tag, life, attach_epoch) =
            (self.next_tag, machine.life, path.map_or(READERS, |(attachment, _)| attachment.1));
        self.next_tag += 1;
        machine
            .catalog
            .volumes
            .iter()
            .find(|exported| exported.id == *id && sectors.end * SECTOR as u64 <= exported.size_bytes)?;
        let io = HostIo { tag, volume: *id, attach_epoch, offset: sectors.start * SECTOR as u64, op };
        cluster.command(gateway, path, Command::Io(io), 0);
        self.open.insert(tag, Open { volume, gateway, life, controller, sectors, began: cluster.now });
        Some(tag)
    }

    fn read(&mut self, cluster: &mut Cluster, volume: usize, gateway: usize, sectors: Range<u64>) {
        let len = (sectors.end - sectors.start) as u32 * SECTOR as u32;
        self.submit(cluster, volume, (gateway, None), sectors, HostOp::Read { len });
    }

    /// With no pattern, it is a trim.
    fn write(
        &mut self,
        cluster: &mut Cluster,
        volume: usize,
        sectors: Range<u64>,
        pattern: Option<impl Fn(u64) -> Pattern>,
    ) {
        let is_crowded =
            self.volumes[volume].covered(sectors.clone()).any(|(_, block, _)| block.is_crowded());
        if is_crowded && !self.volumes[volume].zones.contains(&sectors) {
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
        let Some(writer) = self.volumes[volume].writer_for(sectors.clone(), &mut cluster.rng) else { return };
        let Some((gateway, id)) = self.volumes[volume].writers[writer].choose(cluster) else { return };
        if let Some(tag) = self.submit(cluster, volume, (gateway, Some((writer, id))), sectors.clone(), op) {
            self.volumes[volume].cut = None;
            for (number, block, mask) in self.volumes[volume].covered(sectors) {
                if std::mem::replace(&mut block.writer, writer) > writer {
                    cluster.coverage.add("blocks of a shared volume that changed hands", 1);
                }
                block.write((tag, cluster.now), mask, pattern.as_ref().map_or(0, |pattern| pattern(number)));
            }
        }
    }

    pub fn issue_random(&mut self, cluster: &mut Cluster, plan: &Plan) {
        let rng = &mut cluster.rng;
        let ready = self.ready();
        let volume = ready[rng.random_range(0..ready.len())];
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
            0..100 if self.in_flight() - self.writing() >= MAX_READS => {}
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

    /// Writes one block in each stripe that is in use.
    pub fn write_each_stripe(&mut self, cluster: &mut Cluster, volume: usize) {
        for sectors in self.volumes[volume].block_in_each_stripe() {
            let unique = self.next_tag as Pattern * 16;
            self.write(cluster, volume, sectors, Some(|_| unique));
        }
    }

    /// Reads those blocks one by one, so that a shard which waits holds up no other's answer.
    pub fn read_each_stripe(&mut self, cluster: &mut Cluster, volume: usize, gateway: usize) {
        for sectors in self.volumes[volume].block_in_each_stripe() {
            self.read(cluster, volume, gateway, sectors);
        }
    }

    /// The gateway through which a volume's first host writes.
    pub fn gateway(&self, cluster: &mut Cluster, volume: usize) -> Option<usize> {
        self.volumes[volume].writers[0].choose(cluster).map(|(gateway, _)| gateway)
    }

    pub fn trim_everything(&mut self, cluster: &mut Cluster) {
        for volume in self.ready() {
            for zone in self.volumes[volume].zones.clone() {
                self.write(cluster, volume, zone, None::<fn(u64) -> Pattern>);
            }
        }
    }

    pub fn read_everything(&mut self, cluster: &mut Cluster, gateway: usize) {
        self.ready().into_iter().for_each(|volume| self.read_volume(cluster, volume, gateway));
    }

    pub fn read_volume(&mut self, cluster: &mut Cluster, volume: usize, gateway: usize) {
        for zone in self.volumes[volume].zones.clone() {
            self.read(cluster, volume, gateway, zone);
        }
    }

    fn give_up_where(&mut self, lost: impl Fn(&Open, &Volume) -> bool) {
        let lost: Vec<_> =
            self.open.extract_if(.., |_, open| lost(open, &self.volumes[open.volume])).collect();
        for (tag, open) in lost.into_iter().filter(|(_, open)| !open.is_read()) {
            self.volumes[open.volume].covered(open.sectors).for_each(|(_, block, _)| block.give_up(tag));
        }
    }

    pub fn have_paths(&self) -> bool {
        let ready = self.volumes.iter().filter(|volume| volume.stage == Stage::Ready);
        ready.flat_map(|volume| &volume.writers).all(Controllers::have_one_path)
    }

    /// Connects and drops controllers, and gives up the I/O of those that are gone.
    pub fn maintain(&mut self, cluster: &mut Cluster) {
        for (id, state) in cluster.paths.drain(..) {
            self.volumes
                .iter_mut()
                .flat_map(|volume| &mut volume.writers)
                .for_each(|writer| writer.hear(id, state));
        }
        for volume in self.volumes.iter_mut().filter(|volume| volume.stage == Stage::Ready) {
            volume.writers.iter_mut().for_each(|writer| writer.maintain(cluster, &mut self.next_controller));
        }
        self.give_up_where(|open, volume| {
            open.life != cluster.machines[open.gateway].life
                || open.controller.is_some_and(|(writer, id)| !volume.writers[writer].has(id))
        });
    }

    /// The host gives up on the controller that serves, whose gateway notices after `delay`.
    pub fn drop_path(&mut self, cluster: &mut Cluster, (volume, writer): (usize, usize), delay: Time) {
        let controllers = &mut self.volumes[volume].writers[writer];
        if let Some((gateway, _)) = controllers.choose(cluster) {
            controllers.disconnect(cluster, gateway, delay);
        }
    }

    /// The old attachment is fenced, so a new host takes the volume.
    pub fn hand_over(&mut self, volume: usize, attached: &pb::Volume) {
        for (n, new) in writers(attached).into_iter().enumerate() {
            if self.volumes[volume].writers[n].attachment != new.attachment {
                self.give_up_where(|open, _| {
                    open.volume == volume && open.controller.is_none_or(|(writer, _)| writer == n)
                });
                let Volume { blocks, writers, .. } = &mut self.volumes[volume];
                blocks.values_mut().filter(|block| block.writer == n).for_each(Block::fence);
                writers[n] = new;
            }
        }
    }

    /// Checks the I/O that has ended.
    pub fn collect(&mut self, cluster: &mut Cluster) -> Result<(), String> {
        for (tag, result) in std::mem::take(&mut cluster.done) {
            let cuts = self.volumes.iter().filter_map(|volume| match volume.stage {
                Stage::Ordered { at, .. } => Some(at),
                _ => None,
            });
            let reads = self.open.values().find(|open| open.is_read()).map(|open| open.began);
            let oldest_read = cuts.chain(reads).fold(cluster.now, Time::min);
            let Some(open) = self.open.remove(&tag) else { continue };
            let volume = &mut self.volumes[open.volume];
            let has_reserve = volume.has_reserve;
            let covered = volume.covered(open.sectors.clone());
            match result {
                Ok(data) if open.is_read() => {
                    check_read(covered, &open, &data, cluster.now)?;
                    if let Some(cut) = volume.cut {
                        narrow(self.instants.entry(cut).or_insert(ANY_TIME), volume.covered(open.sectors))?;
                    }
                }
                Ok(_) => {
                    covered.for_each(|(_, block, _)| block.acknowledge(tag, cluster.now, oldest_read));
                    cluster.coverage.add("writes acknowledged", 1);
                    let was_full = cluster.coverage.0.contains_key(REFUSED);
                    cluster
                        .coverage
                        .add("writes to a reserve in a full pool", u64::from(has_reserve && was_full));
                }
                Err(error) => {
                    let excuse = match error {
                        IoError::Full if self.may_fill && !open.is_read() && !has_reserve => REFUSED,
                        IoError::Damaged if self.may_be_damaged && was_sole_copy(cluster, 0) => {
                            "I/O to blocks with no good copy"
                        }
                        // A path status, which a host never passes on to its applications.
                        IoError::Fenced if !open.is_read() => "I/O fenced",
                        _ => return Err(format!("I/O to sectors {:?} failed: {error:?}", open.sectors)),
                    };
                    cluster.coverage.add(excuse, 1);
                    covered.filter(|_| !open.is_read()).for_each(|(_, block, _)| block.give_up(tag));
                }
            }
        }
        Ok(())
    }
}

fn was_sole_copy(cluster: &Cluster, node: usize) -> bool {
    let mut shards = cluster.api.iter().flat_map(|api| &api.history).flat_map(|map| &map.shards);
    cluster.machines[node].store.is_some_and(|store| shards.any(|shard| shard.in_sync == [store.0]))
}

fn narrow<'a>(cut: &mut Instant, read: impl Iterator<Item = (u64, &'a mut Block, u8)>) -> Result<(), String> {
    *cut = read.map(|(_, block, _)| block.instant()).fold(*cut, |a, b| (a.0.max(b.0), a.1.min(b.1)));
    let (begun, acknowledged) = *cut;
    if begun > acknowledged {
        return Err(format!(
            "a cut has a write from {begun}, and lacks one that had ended at {acknowledged}"
        ));
    }
    Ok(())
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
        block.read(seen, open.began, now).map_err(|why| {
            format!("volume {}, block {number} through node {}: {why}", open.volume, open.gateway)
        })?;
    }
    Ok(())
}
