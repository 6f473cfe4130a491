//! Runs the benchmark at its least size. It checks every read itself.

use std::process::{Command, Output};

fn bench(flags: &[&str]) -> (Output, String, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_orlop-store-bench"));
    let output = command.args(["--folder", env!("CARGO_TARGET_TMPDIR")]).args(flags).output().unwrap();
    let [out, err] =
        [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes).into_owned());
    (output, out, err)
}

fn figure(table: &str, operation: &str, column: &str) -> f64 {
    let row = |name: &str| {
        let mut rows = table.lines().map(|line| line.split('|').map(str::trim).collect::<Vec<_>>());
        rows.find(|cells| cells.get(1) == Some(&name)).unwrap_or_else(|| panic!("no {name} in {table}"))
    };
    row(operation)[row("operation").iter().position(|name| *name == column).unwrap()].parse().unwrap()
}

#[test]
fn a_small_run_gives_figures_that_a_store_can_have_whether_it_is_written_or_seeded() {
    let [table, seeded] = [&["--blocks", "65536", "--from-empty"][..], &["--blocks", "65536"]].map(|flags| {
        let (output, table, errors) = bench(flags);
        assert!(output.status.success(), "{table}{errors}");
        table
    });
    for column in ["reads", "B data", "B metadata"] {
        let ratio = figure(&seeded, "random overwrite", column) / figure(&table, "random overwrite", column);
        assert!((0.9..1.1).contains(&ratio), "{column} of a seeded store in {seeded}, against {table}");
    }
    for (operation, column, range) in [
        ("sequential fill", "B data", 4096.0..4300.0),
        ("sequential fill", "B metadata", 1.0..1000.0),
        // The cleaner's moves are data too.
        ("random overwrite", "B data", 8192.0..40_000.0),
        ("random overwrite", "RAM MB", 0.5..20.0),
        ("90/10 overwrite", "B data", 4096.0..40_000.0),
        // A duplicate is compared with its original.
        ("second copy, 16 MiB runs", "B read", 3900.0..8192.0),
        ("cold random read", "reads", 0.99..3.0),
        ("cold random read", "B read", 4096.0..16_384.0),
        ("cold random read", "writes", 0.0..0.001),
        ("reopen", "reads", 1.0..1000.0),
        ("list", "count", 65536.0..65537.0),
        ("delete", "count", 65536.0..65537.0),
    ] {
        assert!(range.contains(&figure(&table, operation, column)), "{column} of {operation} in {table}");
    }
    let found = table.lines().filter_map(|line| line.split_once(" MiB, ")?.1.split_once('%')?.0.parse().ok());
    assert_eq!(found.filter(|share: &f64| (95.0..=100.0).contains(share)).count(), 2, "{table}");
}

#[test]
fn a_size_that_cannot_fit_is_refused_with_what_it_needs() {
    let (output, table, errors) = bench(&["--blocks", "60G", "--ram", "100000"]);
    assert!(!output.status.success() && table.is_empty(), "{table}");
    assert!(errors.contains("60000000000 blocks: the run needs 24696.0 GB of RAM"), "{errors}");
}
