//! Whether this machine can hold a run.

use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use crate::plan::Plan;

/// What the stand-in drives come to hold for each block. Each run prints its own figure.
const KEPT_BYTES: u64 = 40;
const KEPT_BYTES_FROM_EMPTY: u64 = 65;
/// Of both RAM and disk, this much is left to others.
const SPARE_BYTES: u64 = 1 << 30;

/// What the stand-in drives may use.
pub struct Room {
    pub disk: u64,
    pub file: File,
}

fn available_ram() -> Result<u64> {
    let text = std::fs::read_to_string("/proc/meminfo").context("cannot read /proc/meminfo")?;
    let line = text.lines().find_map(|line| line.strip_prefix("MemAvailable:"));
    let kib = line.and_then(|line| line.split_whitespace().next()?.parse::<u64>().ok());
    Ok(kib.context("/proc/meminfo has no MemAvailable")? << 10)
}

impl Room {
    pub fn find(plan: &Plan, folder: &Path) -> Result<Room> {
        let file = tempfile::tempfile_in(folder).with_context(|| {
            format!("cannot make a file in {}; choose another --folder", folder.display())
        })?;
        rustix::fs::fadvise(&file, 0, None, rustix::fs::Advice::Random)?;
        let stats = rustix::fs::fstatvfs(&file)?;
        let disk = (stats.f_bavail * stats.f_frsize).saturating_sub(SPARE_BYTES);
        let free = available_ram()?.saturating_sub(SPARE_BYTES);
        // The workload has a byte for each block, and the drives about as much to find what they keep.
        let fixed = plan.ram as u64 + 2 * plan.blocks;
        let kept = plan.blocks * if plan.from_empty { KEPT_BYTES_FROM_EMPTY } else { KEPT_BYTES };
        let gb = |bytes: u64| bytes as f64 / 1e9;
        ensure!(
            fixed <= free && kept <= disk,
            "the run needs {:.1} GB of RAM and about {:.1} GB of disk, but there are {:.1} GB of RAM \
             and {:.1} GB in {}. Choose fewer --blocks or another --folder.",
            gb(fixed),
            gb(kept),
            gb(free),
            gb(disk),
            folder.display(),
        );
        Ok(Room { disk, file })
    }
}
