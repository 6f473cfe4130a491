//! Measures the real store at sizes whose data no test machine could hold.
//!
//! `workload` says what is done, `rig` does it to a store as a node would, and `drives` stands in for the drives.
#![forbid(unsafe_code)]

mod aged;
mod drives;
mod meter;
mod payload;
mod plan;
mod queue;
mod report;
mod rig;
mod room;
mod seed;
mod shelf;
mod shuffle;
mod squeeze;
mod workload;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, value_parser};

use crate::plan::Plan;
use crate::room::Room;

/// Prints what each operation costs a store whose pool is 80% full.
#[derive(Parser)]
struct Options {
    /// The sizes to run, in blocks. k, M and G are powers of 1,000
    #[arg(long, value_delimiter = ',', default_value = "1M,100M,1G", value_parser = parse_blocks)]
    blocks: Vec<u64>,
    /// The store's RAM, in MB for each TB that is mapped
    #[arg(long, default_value_t = 150, value_parser = value_parser!(u64).range(1..=100_000))]
    ram: u64,
    /// The bytes that a block takes after compression
    #[arg(long, default_value_t = 4096, value_parser = value_parser!(u16).range(256..=4096))]
    payload: u16,
    /// The most blocks that are written between checkpoints [default: what fills 3/8 of a node's log]
    #[arg(long, value_parser = value_parser!(u64).range(1..))]
    checkpoint_blocks: Option<u64>,
    /// Fill and age the store by writes, and add the 90/10 overwrites. It takes some ten times as long
    #[arg(long)]
    from_empty: bool,
    /// Where the stand-in drives keep their temporary file
    #[arg(long, default_value = "/var/tmp")]
    folder: PathBuf,
}

fn parse_blocks(text: &str) -> Result<u64, String> {
    let (least, most) = (plan::BLOCKS.start(), plan::BLOCKS.end());
    let blocks = parse_size::parse_size(text).ok().filter(|blocks| plan::BLOCKS.contains(blocks));
    blocks.ok_or(format!("give a number from {least} to {most}, such as 10M"))
}

fn main() -> ExitCode {
    let options = Options::parse();
    let mut code = ExitCode::SUCCESS;
    let mut fail = |blocks: u64, error: anyhow::Error| {
        eprintln!("{blocks} blocks: {error:#}");
        code = ExitCode::FAILURE;
    };
    // Every size is judged first, so that a refusal does not come after hours of other runs.
    let mut runs = Vec::new();
    for &blocks in &options.blocks {
        let ram = plan::terabytes(blocks) * options.ram as f64 * 1e6;
        let plan = Plan::new(blocks, options.payload.into(), ram as usize, options.checkpoint_blocks);
        let plan = Plan { from_empty: options.from_empty, ..plan };
        match Room::find(&plan, &options.folder) {
            Ok(room) => runs.push((plan, room)),
            Err(error) => fail(blocks, error),
        }
    }
    for (plan, room) in runs {
        if let Err(error) = workload::run(&plan, room) {
            fail(plan.blocks, error);
        }
    }
    code
}
