use orlop_sim::{Coverage, Sabotage, run};

#[test]
fn a_slice_of_seeds_keeps_the_promises_and_reaches_the_rare_branches() {
    let mut total = Coverage::default();
    for seed in 0..300 {
        let coverage = run(seed, None).unwrap_or_else(|why| panic!("seed {seed}: {why}"));
        coverage.0.into_iter().for_each(|(name, count)| total.add(name, count));
    }
    for name in [
        "I/O fenced",
        "blocks read back from the log",
        "crashes while opening",
        "duplicates shared",
        "blocks of a shared volume that changed hands",
        "partial blocks merged",
        "records carried by a checkpoint",
        "checkpoints without room to carry records",
        "records dropped in a takeover",
        "records sent again in a takeover",
        "read cache hits",
        "volumes grown",
        "writes to a reserve in a full pool",
        "changed blocks listed",
        "runs with two maps",
        "runs with a pinned volume",
        "dropped records' places filled",
        "leaves folded",
        "leaves moved",
        "segments cleaned",
        "segments discarded",
        "unflushed writes dropped",
        "unflushed writes torn",
        "volumes handed to another host",
        "writes compressed on another core",
        "writes refused by a full pool",
        "blocks repaired",
        "copies found to lack records",
        "copies stranded with a gateway",
        "writes delayed while their primary changed",
        "direct reads that failed",
        "drains taken back",
        "drives added while serving",
        "drives drained",
        "drives given up",
        "drives grown",
        "freezes",
        "logs damaged",
        "logs moved",
        "segments of leaves rewritten",
        "stores discarded",
        "stripes compared",
        "joining copies dismissed",
        "maps restored from an engine",
        "nodes wiped",
        "old images put back",
        "packets lost",
        "planned stops",
        "primaries found to lack records",
        "reads corrupted",
        "shards resynced",
        "shards shed",
        "swaps lost",
        "tokens lost",
        "waits for a lease to run out",
        "origins not known yet",
        "rows pruned",
        "snapshots or clones that came late",
        "snapshots restored",
        "snapshots taken",
        "snapshots taken in a group",
        "volumes cloned",
        "writes on both sides of a barrier",
        "snapshots deleted on a node that had forgotten their clone",
    ] {
        assert!(total.0.get(name).is_some_and(|&count| count > 0), "no seed had {name}");
    }
}

#[test]
fn a_seed_replays_exactly() {
    assert_eq!(run(7, None), run(7, None));
    assert_ne!(run(7, None), run(8, None));
}

#[test]
fn taking_a_flush_out_is_caught() {
    for sabotage in [Sabotage::NoLogFlush, Sabotage::NoStoreFlush] {
        let failed = (0..20).filter(|&seed| run(seed, Some(sabotage)).is_err()).count();
        assert!(failed > 10, "{sabotage:?} failed only {failed} of 20 seeds");
    }
}
