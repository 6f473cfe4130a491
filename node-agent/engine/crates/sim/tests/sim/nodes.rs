//! What a larger cluster costs.

use orlop_node::{HostIo, HostOp, pb};
use orlop_sim::{Cluster, MS, Rng, SECOND};
use rand::{Rng as _, SeedableRng};

use crate::rig::{MIB, Rig, VOLUME, shape, unique};

/// Each node's hosts send this many commands, one a millisecond.
const IOS: u64 = 1000;

#[derive(Debug)]
struct Costs {
    records: f64,
    bytes: f64,
    /// The busiest node's, against the mean.
    most_records: f64,
    most_bytes: f64,
    api_writes: u64,
}

/// Gives each node as many different partners as it can have, which costs the most messages.
fn spread(catalog: &mut pb::Catalog) {
    let stores = catalog.maps[0].active.clone();
    let (count, half) = (stores.len(), stores.len() / 2);
    let shards = catalog.maps[0].shards.iter_mut().zip(&mut catalog.plans[0].shards);
    for (n, (shard, homes)) in shards.enumerate() {
        let steps = [0, 1 + 5 * (n / count) % (half - 1), half + 3 * (n / count) % half];
        homes.stores = steps.map(|step| stores[(n + step) % count]).into();
        shard.in_sync.clone_from(&homes.stores);
    }
}

fn measure(nodes: usize) -> Costs {
    let mut shape = shape(nodes);
    (shape.tuning.store.extent_cache, shape.tuning.store.index) = (MIB, MIB);
    let mut rig = Rig::start_with(3, Cluster::new(1, shape), spread);
    let counts = |rig: &Rig| -> Vec<[u64; 2]> {
        (0..nodes).map(|n| [rig.stat(n, "records logged"), rig.cluster.machines[n].sent_bytes]).collect()
    };
    let (before, mut rng) = (counts(&rig), Rng::seed_from_u64(1));
    for step in 0..IOS {
        for node in 0..nodes {
            let block = 2 * rng.random_range(0..1 << 24);
            let op = match (step + node as u64) % 10 {
                0..7 => HostOp::Read { len: 8192 },
                _ => HostOp::Write { data: unique(block..block + 2, 0) },
            };
            let io = HostIo { tag: step, volume: VOLUME, attach_epoch: 1, offset: block * 4096, op };
            assert!(rig.cluster.submit(node, io));
        }
        rig.cluster.run_for(MS);
    }
    let ios = nodes * IOS as usize;
    rig.cluster.run_until("the I/O ended", |cluster| cluster.done.len() == ios).unwrap();
    assert!(rig.cluster.done.drain(..).all(|(_, result)| result.is_ok()));
    let after = counts(&rig);
    let [(records, most_records), (bytes, most_bytes)] = [0, 1].map(|kind| {
        let each = || before.iter().zip(&after).map(|(before, after)| (after[kind] - before[kind]) as f64);
        let sum: f64 = each().sum();
        (sum / ios as f64, each().fold(0.0, f64::max) * nodes as f64 / sum)
    });
    Costs { records, bytes, most_records, most_bytes, api_writes: fail_over(&mut rig) }
}

/// Counts the swaps that are sent, whether or not they win.
fn fail_over(rig: &mut Rig) -> u64 {
    let mut catalog = rig.cluster.machines[0].catalog.clone();
    catalog.peers = rig.cluster.catalog(3, 256).peers;
    rig.cluster.api = Some(orlop_sim::Api::new(catalog));
    rig.cluster.run_for(SECOND / 2);
    rig.cluster.crash(1);
    let writes = (0..1024).map(|stripe| (stripe * 256, HostOp::Write { data: unique(0..1, 0) }));
    assert!(rig.run(0, writes).iter().all(Result::is_ok));
    rig.cluster.run_for(3 * SECOND);
    let count = |name| rig.cluster.coverage.0.get(name).copied().unwrap_or(0);
    assert_eq!(count("swaps made"), 1);
    1 + count("swaps lost")
}

#[test]
fn an_io_and_a_failover_cost_little_more_on_64_nodes_than_on_8() {
    let [few, many] = [8, 64].map(measure);
    println!("8 nodes: {few:.2?}\n64 nodes: {many:.2?}");
    assert!(many.records < 1.5 * few.records && many.bytes < 1.5 * few.bytes);
    for costs in [few, many] {
        assert!(costs.most_records < 1.2 && costs.most_bytes < 1.2 && costs.api_writes <= 3, "{costs:?}");
    }
}
