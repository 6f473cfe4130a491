//! For the benchmark: its headline workload from inside the process, with no network in the way.

use std::time::Duration;

use orlop_node::{Engine, HostIo, HostOp, IoError, pb};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use crate::system;

/// Names the volume to overwrite. It needs an attachment without tokens.
const VARIABLE: &str = "ORLOP_TEST_LOAD";
/// No host's command has a tag this high.
const FIRST_TAG: u64 = 1 << 63;
const DEPTH: usize = 64;
const BLOCK: usize = 4096;
const LEN: usize = 2 * BLOCK;

pub struct Load {
    name: String,
    /// The volume's id and size, and the attachment's epoch.
    target: Option<(u64, u64, u64)>,
    rng: SmallRng,
    /// 30% of each block is zeros.
    data: Vec<u8>,
    next_tag: u64,
    under_way: usize,
    /// Those that ended well and badly, and since when.
    counts: ([u64; 2], Duration),
}

impl Load {
    pub fn from_environment() -> Option<Load> {
        let name = std::env::var(VARIABLE).ok()?;
        tracing::warn!("{VARIABLE} is set: this engine overwrites the volume {name:?}");
        let (mut rng, mut data) = (SmallRng::from_seed(system::random()), vec![0; LEN]);
        data.chunks_mut(BLOCK).for_each(|block| rng.fill(&mut block[..BLOCK * 7 / 10]));
        Some(Load {
            name,
            target: None,
            rng,
            data,
            next_tag: FIRST_TAG,
            under_way: 0,
            counts: ([0; 2], system::now()),
        })
    }

    pub fn owns(tag: u64) -> bool {
        tag >= FIRST_TAG
    }

    pub fn follow(&mut self, volumes: &[pb::Volume]) {
        self.target = volumes.iter().filter(|volume| volume.name == self.name).find_map(|volume| {
            Some((volume.id, volume.size_bytes, volume.attachments.iter().find(|one| one.any_path)?.epoch))
        });
    }

    pub fn has_room(&self) -> bool {
        self.target.is_some() && self.under_way < DEPTH
    }

    pub fn admit(&mut self, engine: &mut Engine) {
        let Some((volume, size, attach_epoch)) = self.target else { return };
        while self.has_room() {
            let op =
                if self.rng.random_ratio(7, 10) { HostOp::Read { len: LEN as u32 } } else { self.write() };
            let offset = self.rng.random_range(0..size / LEN as u64) * LEN as u64;
            engine.submit(HostIo { tag: self.next_tag, volume, attach_epoch, offset, op });
            (self.next_tag, self.under_way) = (self.next_tag + 1, self.under_way + 1);
        }
    }

    /// One in five repeats the last.
    fn write(&mut self) -> HostOp {
        if self.rng.random_ratio(4, 5) {
            self.data.chunks_mut(BLOCK).for_each(|block| self.rng.fill(&mut block[..8]));
        }
        HostOp::Write { data: self.data.clone() }
    }

    pub fn done(&mut self, result: Result<Vec<u8>, IoError>) {
        self.under_way -= 1;
        self.counts.0[usize::from(result.is_err())] += 1;
    }

    pub fn tick(&mut self, now: Duration) {
        let ([ended, failed], since) = self.counts;
        if now - since >= Duration::from_secs(1) {
            tracing::info!("Load: {:.0} IOPS, {failed} errors", ended as f64 / (now - since).as_secs_f64());
            self.counts = ([0; 2], now);
        }
    }
}
