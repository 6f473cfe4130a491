//! Counts the instructions and allocations that three engines spend on a read and on a write, under Valgrind.

use std::process::Command;

use orlop_node::HostOp;
use orlop_sim::Rng;
use rand::{Rng as _, SeedableRng};

use crate::rig::{Rig, shape, unique};

/// For 8 KiB, in the tests' profile. A change that is meant to move them sets them anew.
const BUDGETS: [(&str, Cost); 2] = [
    ("write", Cost { instructions: 256_000.0, allocations: 11.4 }),
    ("read", Cost { instructions: 38_100.0, allocations: 3.6 }),
];
const ENTRIES: [&str; 5] = ["submit", "receive", "drive_done", "tick", "poll"];
const ALLOCATORS: [&str; 4] = ["malloc", "calloc", "realloc", "posix_memalign"];
const BLOCKS: u64 = 8192;
const DEPTH: u64 = 64;
const IOS: u64 = BLOCKS / 2;
const CHILD: &str = "ORLOP_TEST_UNDER_VALGRIND";

#[derive(Debug)]
struct Cost {
    instructions: f64,
    allocations: f64,
}

impl Cost {
    /// For each I/O. In Callgrind's format, a line with a count of calls follows the line that names their target.
    fn parse(dump: &str) -> Cost {
        let number = |text: &str| text.split(' ').next().unwrap().parse::<f64>().unwrap() / IOS as f64;
        let allocates = |line: &str| ALLOCATORS.iter().any(|name| line.strip_prefix("cfn=") == Some(name));
        let calls = dump.lines().zip(dump.lines().skip(1)).filter(|(target, _)| allocates(target));
        Cost {
            instructions: number(dump.lines().find_map(|line| line.strip_prefix("totals: ")).unwrap()),
            allocations: calls.map(|(_, line)| number(line.strip_prefix("calls=").unwrap())).sum(),
        }
    }
}

/// Valgrind writes its counts out, and starts anew, at each call.
#[inline(never)]
fn mark() {
    std::hint::black_box(());
}

/// As in the benchmark, 30% of each block is zeros.
fn write(block: u64, version: u64) -> HostOp {
    let mut data = unique(block..block + 2, version);
    data.chunks_mut(4096).for_each(|block| block[2867..].fill(0));
    HostOp::Write { data }
}

fn workload() {
    let mut shape = shape(3);
    // Reads come from the drives, as they do where the data is larger than RAM.
    shape.tuning.store.block_cache = 1 << 20;
    let (mut rig, mut rng) = (Rig::new(shape), Rng::seed_from_u64(1));
    let mut phase = |ios: &mut dyn FnMut(u64) -> (u64, HostOp)| {
        for first in (0..IOS).step_by(DEPTH as usize) {
            assert!(rig.run(0, (first..first + DEPTH).map(&mut *ios)).iter().all(Result::is_ok));
        }
        rig.settle();
        mark();
    };
    let mut random = || 2 * rng.random_range(0..BLOCKS / 2);
    phase(&mut |n| (2 * n, write(2 * n, 0)));
    phase(&mut |n| (random(), write(0, 1 + n)));
    phase(&mut |_| (random(), HostOp::Read { len: 8192 }));
}

#[test]
fn a_read_and_a_write_keep_to_their_budgets() {
    if std::env::var_os(CHILD).is_some() {
        return workload();
    }
    let folder = tempfile::tempdir().unwrap();
    let output = Command::new("valgrind")
        .args(["--tool=callgrind", "--callgrind-out-file=counts", "--dump-before=sim::cost::mark*"])
        .arg("--compress-strings=no")
        .args(ENTRIES.map(|entry| format!("--toggle-collect=orlop_node::engine::Engine::{entry}")))
        .arg(std::env::current_exe().unwrap())
        .args(["--exact", "cost::a_read_and_a_write_keep_to_their_budgets"])
        .env(CHILD, "1")
        // Valgrind counts each byte of a string instruction as one.
        .env(
            "GLIBC_TUNABLES",
            "glibc.cpu.x86_rep_stosb_threshold=0x1000000:glibc.cpu.x86_rep_movsb_threshold=0x1000000",
        )
        .current_dir(&folder)
        .output()
        .expect("valgrind runs. make test-rust installs it");
    assert!(output.status.success(), "{output:?}");
    let read = |dump| std::fs::read_to_string(folder.path().join(format!("counts.{dump}"))).unwrap();
    let costs = [2, 3].map(|dump| Cost::parse(&read(dump)));
    println!("a write and a read: {costs:.1?}");
    for ((kind, budget), cost) in BUDGETS.into_iter().zip(costs) {
        for (what, count, budget) in [
            ("instructions", cost.instructions, budget.instructions),
            ("allocations", cost.allocations, budget.allocations),
        ] {
            assert!(count < 1.1 * budget, "a {kind} takes {count:.1} {what}, a tenth over its {budget}");
            assert!(count > 0.9 * budget, "a {kind} takes only {count:.1} {what}. Lower its budget to that");
        }
    }
}
