//! Drives for crash tests, on which SIGKILL acts as a power cut.
//!
//! The file stands for the medium, and this process's memory for the drive's volatile cache. Each
//! I/O takes a few turns and they finish in any order. Some of a write's sectors reach the file as
//! it starts, and the rest only once they have to be durable. A file that loses its write
//! permission fails every write, as a worn-out drive does.

use std::collections::BTreeMap;
use std::io;
use std::os::unix::fs::FileExt;

use orlop_node::{DriveIo, DriveOp};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use rustix::fs::{OFlags, fcntl_setfl};

use crate::drives::{Drive, Drives, Table};
use crate::poller::{Bell, Poller, Source};

const SECTOR: usize = 512;
/// A drive with more than this in its cache writes the older half out, as a real one would.
const CACHE_SECTORS: usize = (16 << 20) / SECTOR;

/// A fault to plant, which the crash tests must catch.
#[derive(Clone, Copy, PartialEq)]
pub enum Omission {
    DurableWrites,
    Flushes,
}

struct Cached {
    drive: Drive,
    /// By offset: the number of the write, and its bytes.
    sectors: BTreeMap<u64, (u64, Box<[u8]>)>,
    writes: u64,
}

impl Cached {
    fn read(&self, offset: u64, buf: &mut [u8]) -> io::Result<()> {
        self.drive.file().read_exact_at(buf, offset)?;
        for (at, (_, sector)) in self.sectors.range(offset..offset + buf.len() as u64) {
            buf[(at - offset) as usize..][..SECTOR].copy_from_slice(sector);
        }
        Ok(())
    }

    fn write_through(&mut self, offset: u64, buf: &[u8]) -> io::Result<()> {
        self.sectors.extract_if(offset..offset + buf.len() as u64, |_, _| true).for_each(drop);
        self.drive.file().write_all_at(buf, offset)
    }

    fn write_back(&mut self, offset: u64, buf: &[u8]) -> io::Result<()> {
        self.writes += 1;
        for (at, sector) in (offset..).step_by(SECTOR).zip(buf.chunks(SECTOR)) {
            self.sectors.insert(at, (self.writes, sector.into()));
        }
        if self.sectors.len() <= CACHE_SECTORS {
            return Ok(());
        }
        let mut ages: Vec<u64> = self.sectors.values().map(|(write, _)| *write).collect();
        self.persist(*ages.select_nth_unstable(CACHE_SECTORS / 2).1)
    }

    /// Writes out what is left of the writes up to that one.
    fn persist(&mut self, last: u64) -> io::Result<()> {
        let (mut start, mut run) = (0, Vec::new());
        for (at, (_, sector)) in self.sectors.extract_if(.., |_, (write, _)| *write <= last) {
            if at != start + run.len() as u64 {
                self.drive.file().write_all_at(&run, start)?;
                run.clear();
                start = at;
            }
            run.extend_from_slice(&sector);
        }
        self.drive.file().write_all_at(&run, start)
    }

    fn discard(&mut self, offset: u64, len: u64) -> bool {
        self.sectors.extract_if(offset..offset + len, |_, _| true).for_each(drop);
        self.drive.discard(offset, len)
    }

    /// Lets a few runs of a write's sectors reach the file early.
    fn leak(&mut self, offset: u64, buf: &[u8], random: &mut SmallRng) -> io::Result<()> {
        if self.drive.file().metadata()?.permissions().readonly() {
            return Err(io::ErrorKind::ReadOnlyFilesystem.into());
        }
        let sectors = buf.len() / SECTOR;
        for _ in 0..random.random_range(0..=sectors.min(3)) {
            let first = random.random_range(0..sectors);
            let end = random.random_range(first..sectors) + 1;
            self.write_through(offset + (first * SECTOR) as u64, &buf[first * SECTOR..end * SECTOR])?;
        }
        Ok(())
    }
}

struct Flying {
    io: DriveIo,
    ok: bool,
    /// A flush covers only the writes that had completed when it started.
    writes_before: u64,
    /// How many more times it is passed over.
    delay: u8,
}

pub struct Forgetful {
    table: Table,
    drives: Vec<Cached>,
    flying: Vec<Flying>,
    bell: Bell,
    omission: Option<Omission>,
    random: SmallRng,
}

impl Forgetful {
    pub fn new(
        table: Table,
        poller: &Poller,
        omission: Option<Omission>,
        seed: u64,
    ) -> io::Result<Forgetful> {
        let bell = Bell::new(poller, Source::Drives)?;
        let (drives, flying) = Default::default();
        Ok(Forgetful { table, drives, flying, bell, omission, random: SmallRng::seed_from_u64(seed) })
    }
}

impl Drives for Forgetful {
    fn queue(&mut self, io: DriveIo) {
        for index in self.drives.len()..=io.drive {
            let drive = self.table[index].clone();
            // The page cache outlives a killed process, so it serves as the medium.
            fcntl_setfl(drive.file(), OFlags::empty()).expect("any file can be buffered");
            self.drives.push(Cached { drive, sectors: BTreeMap::new(), writes: 0 });
        }
        let drive = &mut self.drives[io.drive];
        let ok = match &io.op {
            DriveOp::Write { offset, buf, .. } => drive.leak(*offset, buf, &mut self.random).is_ok(),
            // A crash finds it done, which is the worst case.
            DriveOp::Discard { offset, len } => drive.discard(*offset, *len),
            _ => true,
        };
        if self.flying.is_empty() {
            self.bell.ring();
        }
        self.flying.push(Flying {
            io,
            ok,
            writes_before: drive.writes,
            delay: self.random.random_range(0..4),
        });
    }

    fn submit(&mut self) -> bool {
        false
    }

    fn reap(&mut self, done: &mut Vec<(DriveIo, bool)>) {
        let due = |flying: &mut Flying| flying.delay.checked_sub(1).map(|less| flying.delay = less).is_none();
        for Flying { mut io, ok, writes_before, .. } in self.flying.extract_if(.., due) {
            let drive = &mut self.drives[io.drive];
            let result = match &mut io.op {
                _ if !ok => Ok(()),
                DriveOp::Read { offset, buf } => drive.read(*offset, buf),
                DriveOp::Write { offset, buf, durable: true }
                    if self.omission != Some(Omission::DurableWrites) =>
                {
                    drive.write_through(*offset, buf)
                }
                DriveOp::Write { offset, buf, .. } => drive.write_back(*offset, buf),
                DriveOp::Discard { .. } => Ok(()),
                DriveOp::Flush if self.omission == Some(Omission::Flushes) => Ok(()),
                DriveOp::Flush => drive.persist(writes_before),
            };
            done.push((io, ok && result.is_ok()));
        }
        if self.flying.is_empty() {
            self.bell.take();
        }
    }

    fn idle(&self) -> bool {
        self.flying.is_empty()
    }
}
