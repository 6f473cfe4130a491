//! Where one volume's blocks lie after endless random overwrites. It is worked out on demand, and so takes no room.
//!
//! Every block is as likely to be overwritten as any other. So a segment's blocks are a random pick, and the share of
//! them that is live falls exponentially with its age, until it is the oldest and is cleaned.

use anyhow::{Result, ensure};
use orlop_store::made_up::{self, CHUNK_BYTES};
use orlop_types::{BlockInfo, DriveAddress, HashMap, Position, checksum};

use crate::payload::{MARK, content};
use crate::plan::{Plan, VOLUME};
use crate::shuffle::Shuffle;
use crate::squeeze::copy_overlap;

pub struct Aged {
    blocks: u64,
    /// From a block to its *rank* among the live ones, which lie in that order.
    ranks: Shuffle,
    /// The youngest first.
    segments: Vec<DriveAddress>,
    ages: HashMap<DriveAddress, usize>,
    /// Each segment's first rank, and then the end of the last.
    firsts: Vec<u64>,
    /// Of any block, but for its hash.
    info: BlockInfo,
    block_bytes: usize,
    slots_in_chunk: u64,
    slots: u64,
}

/// How fast the live share must fall over a segment's life, for this mean.
fn decay(mean: f64) -> f64 {
    let (mut low, mut high) = (0.0, 1.0 / mean);
    for _ in 0..40 {
        let middle = (low + high) / 2.0;
        *(if -f64::exp_m1(-middle) / middle > mean { &mut low } else { &mut high }) = middle;
    }
    low
}

impl Aged {
    pub fn new(plan: &Plan, info: BlockInfo) -> Result<Self> {
        let (geometry, blocks) = (&plan.geometry, plan.blocks);
        let (block_bytes, slots_in_chunk) = made_up::size(Position::new(VOLUME, 0), info);
        let slots = (geometry.segment_bytes as usize / CHUNK_BYTES * slots_in_chunk) as u64;
        let (drives, order) = (geometry.drives.len() as u64, Shuffle::new(geometry.segments() as u64));
        let start = |n: u64| geometry.start((n % drives) as usize, (n / drives) as usize);
        let segments: Vec<_> = (0..plan.data_segments()).map(|age| start(order.forth(age))).collect();
        let count = segments.len() as f64;
        let mean = blocks as f64 / (count * slots as f64);
        ensure!(mean < 1.0, "the metadata leaves no room for the blocks. Choose a larger --payload.");
        let decay = decay(mean);
        let first =
            |age| (f64::exp_m1(-decay * (age as f64 / count)) / f64::exp_m1(-decay) * blocks as f64) as u64;
        Ok(Aged {
            blocks,
            ranks: Shuffle::new(blocks),
            ages: segments.iter().copied().zip(0..).collect(),
            firsts: (0..=segments.len()).map(first).collect(),
            segments,
            info,
            block_bytes,
            slots_in_chunk: slots_in_chunk as u64,
            slots,
        })
    }

    fn live(&self, age: usize) -> u64 {
        self.firsts[age + 1] - self.firsts[age]
    }

    /// Each segment with its live bytes.
    pub fn live_bytes(&self) -> Vec<(DriveAddress, u32)> {
        let bytes = |age| (self.live(age) * self.block_bytes as u64) as u32;
        self.segments.iter().enumerate().map(|(age, &start)| (start, bytes(age))).collect()
    }

    /// Of a segment's `n`th live block. They are spread evenly.
    fn slot(&self, age: usize, n: u64) -> u64 {
        (n * self.slots).div_ceil(self.live(age))
    }

    fn offset(&self, slot: u64) -> usize {
        (slot / self.slots_in_chunk) as usize * CHUNK_BYTES
            + (slot % self.slots_in_chunk) as usize * self.block_bytes
    }

    /// A block's sequence, which is at most the number of blocks, and the address of its payload.
    pub fn place(&self, block: u64) -> (u64, DriveAddress) {
        let rank = self.ranks.forth(block);
        let age = self.firsts.partition_point(|&first| first <= rank) - 1;
        let end = self.offset(self.slot(age, rank - self.firsts[age])) + self.block_bytes;
        (self.blocks - rank, self.segments[age].plus(end - usize::from(self.info.len)))
    }

    /// Copies what a segment has in common with `to`, which must hold zeros.
    pub fn read(&self, segment: DriveAddress, (start, to): (usize, &mut [u8])) {
        let Some(&age) = self.ages.get(&segment) else { return };
        let (base, mut bytes) = (segment.offset() as usize, Vec::new());
        let (first, end) = ((start.saturating_sub(base) / CHUNK_BYTES) as u64, start + to.len());
        for slot in first * self.slots_in_chunk..self.slots {
            let at = base + self.offset(slot);
            if at >= end {
                break;
            } else if at + self.block_bytes <= start {
                continue;
            }
            let n = slot * self.live(age) / self.slots;
            let block = if self.slot(age, n) == slot {
                self.ranks.back(self.firsts[age] + n)
            } else {
                checksum(segment.0, &slot.to_le_bytes()) % self.blocks
            };
            bytes.clear();
            made_up::put_header(Position::new(VOLUME, block), self.info, &mut bytes);
            bytes.extend(content(block, 0).to_le_bytes().iter().chain(&MARK));
            copy_overlap((at, &bytes), (start, to));
        }
    }
}
