//! The operations that are measured, in their order, and what each block should hold.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use orlop_types::{BLOCK, HashSet, MAX_PIECE, VolumeId};
use rand::rngs::SmallRng;
use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};

use crate::payload::content;
use crate::plan::{MIRRORS, Plan, VOLUME};
use crate::report::{self, Cost};
use crate::rig::Rig;
use crate::room::Room;

const MIB_BLOCKS: u64 = (1 << 20) / BLOCK as u64;
/// The longest record, into which a sequential write is split.
const PIECE_BLOCKS: usize = MAX_PIECE / BLOCK;
const MAX_READS: u64 = 1 << 18;
const MAX_COPIED_BLOCKS: u64 = 1 << 21;
const MAX_ROUNDS: u64 = 64;
/// In a steady state, two rounds write the same data within this share.
const STEADY_DATA: f64 = 0.01;
/// After this many for each block, under 2% of the blocks still lie as the fill left them. The cleaner finds such
/// neighbours in one leaf, which makes them far cheaper.
const WRITES_TO_SCATTER: u64 = 4;
/// Metadata is moved in batches, so rounds differ more.
const STEADY_METADATA: f64 = 0.03;

struct Workload<'a> {
    plan: &'a Plan,
    rig: Rig<'a>,
    random: SmallRng,
    /// How often each block has been overwritten.
    versions: Vec<u8>,
    /// The MiBs of the volume that a second copy has shared.
    copied: HashSet<u64>,
    notes: Vec<String>,
}

pub fn run(plan: &Plan, room: Room) -> Result<()> {
    let start = Instant::now();
    let mut workload = Workload {
        plan,
        rig: Rig::new(plan, room)?,
        random: SmallRng::seed_from_u64(0),
        versions: vec![0; plan.blocks as usize],
        copied: HashSet::default(),
        notes: Vec::new(),
    };
    report::heading(plan);
    let outcome = workload.run();
    println!("\n{}", workload.notes.join("\n"));
    println!(
        "The run took {:.0?}. The stand-in drives held at most {:.1} bytes for each block.",
        start.elapsed(),
        workload.rig.drives().most_bytes() as f64 / plan.blocks as f64
    );
    outcome
}

impl<'a> Workload<'a> {
    fn run(&mut self) -> Result<()> {
        let blocks = self.plan.blocks;
        if self.plan.from_empty {
            self.rig.open()?;
            self.rig.settle()?;
            self.measure("sequential fill", blocks, |rig| {
                rig.write(VOLUME, PIECE_BLOCKS, (0..blocks).map(|block| (block, content(block, 0))))?;
                rig.settle()
            })?;
        } else {
            self.rig.seed()?;
            self.rig.open()?;
        }
        let space = self.rig.store().space();
        let full = 100.0 * space.stored_bytes() as f64 / space.capacity_bytes() as f64;
        self.notes.push(format!("The pool is {full:.1}% full."));

        // These come first, since overwrites leave no runs.
        self.copy(VolumeId(VOLUME.0 + 1), 16)?;
        self.copy(VolumeId(VOLUME.0 + 2), 1)?;

        self.overwrite("random overwrite", |random| random.random_range(0..blocks))?;
        self.rig.settle()?;
        self.rig.close();
        self.measure("reopen", 1, Rig::open)?;
        self.measure("background after reopen", 1, Rig::warm_up)?;
        self.read_cold()?;
        self.measure("list", blocks, |rig| rig.list(VOLUME, blocks))?;
        self.overwrite_in_order()?;

        if self.plan.from_empty {
            self.overwrite("90/10 overwrite", |random| {
                let part = if random.random_ratio(9, 10) { 0..blocks / 10 } else { blocks / 10..blocks };
                random.random_range(part)
            })?;
        }
        self.restart()?;
        for block in self.sample(blocks) {
            self.rig.read(VOLUME, block, content(block, self.versions[block as usize]))?;
        }

        self.delete("delete", VOLUME, blocks)?;
        let left = self.rig.store().space().stored_bytes();
        ensure!(left == 0, "{left} bytes are still stored after every volume was deleted");
        Ok(())
    }

    fn measure(
        &mut self,
        name: &str,
        count: u64,
        operation: impl FnOnce(&mut Rig<'a>) -> Result<()>,
    ) -> Result<()> {
        self.rig.take_cost();
        operation(&mut self.rig).with_context(|| name.to_string())?;
        report::row(self.plan, name, count, self.rig.take_cost());
        Ok(())
    }

    fn restart(&mut self) -> Result<()> {
        self.rig.settle()?;
        self.rig.close();
        self.rig.open()?;
        self.rig.warm_up()
    }

    /// Some blocks below `end`, in random order and each at most once.
    fn sample(&mut self, end: u64) -> Vec<u64> {
        let picked =
            rand::seq::index::sample(&mut self.random, end as usize, (end / 16).min(MAX_READS) as usize);
        picked.into_iter().map(|block| block as u64).collect()
    }

    fn delete(&mut self, name: &str, volume: VolumeId, blocks: u64) -> Result<()> {
        self.measure(name, blocks, |rig| {
            rig.delete(volume)?;
            rig.settle()
        })?;
        self.rig.list(volume, 0)
    }

    /// Writes runs from all over the volume to another, and deletes that. They fit even if no duplicate is found.
    fn copy(&mut self, copy: VolumeId, run_mib: u64) -> Result<()> {
        let run = run_mib * MIB_BLOCKS;
        let mibs = |number: u64| number * run_mib..(number + 1) * run_mib;
        let mut runs: Vec<u64> = (0..self.plan.blocks / run).collect();
        runs.retain(|&number| mibs(number).all(|mib| !self.copied.contains(&mib)));
        runs.shuffle(&mut self.random);
        runs.truncate(((self.plan.blocks / 16).min(MAX_COPIED_BLOCKS) / run) as usize);
        self.copied.extend(runs.iter().copied().flat_map(mibs));
        let blocks = runs.len() as u64 * run;
        let copied = |block: u64| content(runs[(block / run) as usize] * run + block % run, 0);

        self.restart()?;
        let before = self.rig.store().stats().duplicates;
        self.measure(&format!("second copy, {run_mib} MiB runs"), blocks, |rig| {
            rig.write(copy, PIECE_BLOCKS, (0..blocks).map(|block| (block, copied(block))))?;
            rig.settle()
        })?;
        let found = 100.0 * (self.rig.store().stats().duplicates - before) as f64 / blocks as f64;
        self.notes.push(format!("In runs of {run_mib} MiB, {found:.1}% of the duplicates were found."));
        for block in self.sample(blocks) {
            self.rig.read(copy, block, copied(block))?;
        }
        self.delete("delete that copy", copy, blocks)
    }

    /// In blocks. A seeded store has only its metadata left to settle, which takes fewer writes.
    fn round(&self) -> u64 {
        let blocks = self.plan.blocks;
        if self.plan.from_empty { blocks / 8 } else { (blocks / 8).min(1 << 20).max(blocks / 100) }
    }

    fn write(&mut self, record_blocks: usize, blocks: impl Iterator<Item = u64>) -> Result<Cost> {
        let writes = blocks.map(|block| {
            let version = &mut self.versions[block as usize];
            *version = version.wrapping_add(1);
            (block, content(block, *version))
        });
        self.rig.take_cost();
        self.rig.write(VOLUME, record_blocks, writes)?;
        Ok(self.rig.take_cost())
    }

    /// Reports the first round in a steady state. Before it, all of the metadata's room must have been written over,
    /// and the blocks scattered.
    fn overwrite(&mut self, name: &str, pick: impl Fn(&mut SmallRng) -> u64) -> Result<()> {
        let count = self.round();
        let least_writes = if self.plan.from_empty { WRITES_TO_SCATTER * self.plan.blocks } else { 0 };
        let (mut total, mut previous, mut longest) = (0, [0; 2], Default::default());
        let mut random = SmallRng::from_rng(&mut self.random);
        for round in 1..=MAX_ROUNDS {
            let mut cost =
                self.write(1, (0..count).map(|_| pick(&mut random))).with_context(|| name.to_string())?;
            longest = cost.effort.longest.max(longest);
            let written @ [data, metadata] = [cost.traffic.data_bytes, cost.traffic.metadata_bytes];
            eprintln!(
                "{name}, round {round}: {} B data, {} B metadata, {:.1} µs, longest {:.0?} in {}, {} calls over 1 ms",
                data / count,
                metadata / MIRRORS / count,
                cost.effort.cpu.as_secs_f64() * 1e6 / count as f64,
                cost.effort.longest.0,
                cost.effort.longest.1,
                cost.effort.long_calls,
            );
            let is_like =
                |n: usize, share| written[n].abs_diff(previous[n]) as f64 <= share * written[n] as f64;
            let is_steady = round * count >= least_writes
                && total >= self.rig.store().space().metadata_bytes()
                && is_like(0, STEADY_DATA)
                && is_like(1, STEADY_METADATA);
            if is_steady || round == MAX_ROUNDS {
                cost.effort.longest = longest;
                report::row(self.plan, name, count, cost);
                let state = if is_steady { "steady" } else { "NOT steady" };
                let passes = (round * count) as f64 / self.plan.blocks as f64;
                let wear = (data + metadata) as f64 / (count * self.plan.payload as u64) as f64;
                self.notes.push(format!(
                    "The {name} was {state} after {passes:.3} writes for each block. The drives took {wear:.2} bytes for each."
                ));
                break;
            }
            (total, previous) = (total + metadata, written);
        }
        Ok(())
    }

    fn overwrite_in_order(&mut self) -> Result<()> {
        let count = self.round() / 4;
        let cost = self.write(PIECE_BLOCKS, 0..count).context("sequential overwrite")?;
        report::row(self.plan, "sequential overwrite", count, cost);
        Ok(())
    }

    /// Of blocks that were never shared, one at a time.
    fn read_cold(&mut self) -> Result<()> {
        let blocks = self.sample(self.plan.blocks).into_iter();
        let unshared = blocks.filter(|block| !self.copied.contains(&(block / MIB_BLOCKS)));
        let reads: Vec<_> =
            unshared.map(|block| (block, content(block, self.versions[block as usize]))).collect();
        self.measure("cold random read", reads.len() as u64, |rig| {
            reads.iter().try_for_each(|&(block, content)| rig.read(VOLUME, block, content))
        })
    }
}
