//! Prints a run's table, a row at a time, since a large run takes hours.

use crate::drives::Traffic;
use crate::meter::Effort;
use crate::plan::{DRIVES, MIRRORS, Plan, terabytes};

/// What an operation took, with the background work that it caused.
#[derive(Clone, Copy)]
pub struct Cost {
    pub traffic: Traffic,
    pub effort: Effort,
    pub checkpoints: u64,
}

const COLUMNS: [(&str, usize); 13] = [
    ("count", 10),
    ("reads", 9),
    ("writes", 8),
    ("flushes", 7),
    ("B read", 12),
    ("B data", 8),
    ("B metadata", 10),
    ("CPU µs", 11),
    ("longest µs", 10),
    ("in", 16),
    ("RAM MB", 7),
    ("MB/TB", 7),
    ("checkpoints", 11),
];

fn line(name: &str, cells: [String; COLUMNS.len()]) {
    let cells = cells.iter().zip(COLUMNS).map(|(cell, (_, width))| format!("{cell:>width$}"));
    println!("| {name:<26} | {} |", cells.collect::<Vec<_>>().join(" | "));
}

pub fn heading(plan: &Plan) {
    let (ram, tb) = (plan.ram as f64 / 1e6, terabytes(plan.blocks));
    println!(
        "\n{} blocks ({tb:.4} TB) of {} bytes each, on {DRIVES} drives with {} segments of {} KiB.",
        plan.blocks,
        plan.payload,
        plan.geometry.segments(),
        plan.geometry.segment_bytes >> 10
    );
    println!(
        "The store's budget is {ram:.1} MB ({:.0} MB/TB). A checkpoint comes at least every {} blocks.",
        ram / tb,
        plan.checkpoint_blocks
    );
    println!(
        "Requests, bytes and CPU are divided by the count. Metadata is for each of its {MIRRORS} copies.\n"
    );
    line("operation", COLUMNS.map(|(name, _)| name.to_string()));
    println!("|{:-<28}|{}", "", COLUMNS.map(|(_, width)| format!("{:->1$}|", ":", width + 2)).concat());
}

pub fn row(plan: &Plan, name: &str, count: u64, Cost { traffic, effort, checkpoints }: Cost) {
    let each = |total: u64, decimals: usize| format!("{:.decimals$}", total as f64 / count as f64);
    let ram = effort.ram as f64 / 1e6;
    let cells = [
        count.to_string(),
        each(traffic.reads, 3),
        each(traffic.writes, 3),
        each(traffic.flushes, 4),
        each(traffic.read_bytes, 1),
        each(traffic.data_bytes, 1),
        each(traffic.metadata_bytes / MIRRORS, 1),
        format!("{:.3}", effort.cpu.as_secs_f64() * 1e6 / count as f64),
        effort.longest.0.as_micros().to_string(),
        effort.longest.1.to_string(),
        format!("{ram:.1}"),
        format!("{:.1}", ram / terabytes(plan.blocks)),
        checkpoints.to_string(),
    ];
    line(name, cells);
}
