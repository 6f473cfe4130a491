//! A store that has itself evicted, because it is slow or is told to hand over.

use orlop_node::HostOp;
use orlop_sim::{MS, SECOND};

use crate::rig::{Rig, shape, unique};

fn cluster(nodes: usize) -> Rig {
    let mut rig = Rig::new(shape(nodes));
    rig.start_api();
    rig
}

impl Rig {
    /// Stops these nodes for 150 ms in every 200, each `apart` after the one before it.
    fn stutter(&mut self, nodes: &[usize], apart: u64, seconds: u64) {
        for _ in 0..5 * seconds {
            for &node in nodes {
                self.cluster.freeze(node, self.cluster.now + 150 * MS);
                self.cluster.run_for(apart);
            }
            self.cluster.run_for(200 * MS - apart * nodes.len() as u64);
        }
    }

    fn evictions(&mut self, node: usize) -> usize {
        let store = self.store(node);
        self.api()
            .history
            .windows(2)
            .filter(|two| two[0].active.contains(&store) && !two[1].active.contains(&store))
            .count()
    }

    fn slow_nodes(&self) -> Vec<usize> {
        (0..self.cluster.machines.len())
            .filter(|&n| self.cluster.status(n).is_some_and(|status| status.slow))
            .collect()
    }
}

#[test]
fn a_slow_node_is_evicted_once_and_returns_when_it_runs_well() {
    let mut rig = cluster(3);
    rig.stutter(&[2], 0, 15);
    assert!(!rig.is_active(2) && rig.slow_nodes() == [2]);
    rig.cluster.freeze(2, rig.cluster.now + SECOND);
    let began = rig.cluster.now;
    assert!(
        rig.run(0, (0..64).map(|n| (n * 256, HostOp::Write { data: unique(0..1, 0) })))
            .iter()
            .all(Result::is_ok)
    );
    assert!(rig.cluster.now < began + 50 * MS);

    rig.stutter(&[2], 0, 120);
    assert!(!rig.is_active(2));
    rig.heal();
    assert!(rig.evictions(2) == 1 && rig.slow_nodes().is_empty());
}

#[test]
fn a_node_that_keeps_relapsing_stays_out_for_longer_each_time() {
    let mut rig = cluster(3);
    for _ in 0..10 {
        rig.stutter(&[2], 0, 15);
        rig.cluster.run_for(45 * SECOND);
    }
    assert!((1..=3).contains(&rig.evictions(2)) && !rig.is_active(2));
}

#[test]
fn it_returns_while_a_shard_needs_it() {
    let mut rig = cluster(3);
    rig.write(0, 0, unique(0..1, 0)).unwrap();
    rig.stutter(&[2], 0, 15);
    rig.cluster.crash(1);
    rig.stutter(&[2], 0, 30);
    let store = rig.store(2);
    assert!(rig.api().map().shards.iter().all(|shard| shard.in_sync.contains(&store)));
    assert!(rig.evictions(2) == 1 && rig.slow_nodes() == [2]);
}

#[test]
fn it_is_named_and_stays_where_one_copy_would_be_left_or_a_host_has_no_other_gateway() {
    let mut only_gateway = cluster(3);
    only_gateway.attach(&[&[1]]);
    for mut rig in [cluster(2), only_gateway] {
        rig.stutter(&[1], 0, 30);
        assert!(rig.api().map().version == 1 && rig.slow_nodes() == [1]);
    }
}

#[test]
fn no_node_is_slow_when_all_are() {
    for apart in [0, 60 * MS] {
        let mut rig = cluster(3);
        rig.stutter(&[0, 1, 2], apart, 60);
        assert!(rig.api().map().version == 1 && rig.slow_nodes().is_empty());
        rig.cluster.run_for(20 * SECOND);
        assert_eq!(rig.api().map().version, 1);
    }
}

#[test]
fn one_long_stall_does_not_make_a_node_slow() {
    let mut rig = cluster(3);
    rig.cluster.freeze(2, rig.cluster.now + 30 * SECOND);
    rig.cluster.run_for(32 * SECOND);
    assert!(rig.is_active(2) && rig.slow_nodes().is_empty());
}

#[test]
fn a_node_that_is_told_to_hand_over_stays_out_unless_it_is_needed() {
    let mut rig = cluster(3);
    rig.api().catalog.peers[2].hand_over = true;
    rig.cluster.run_for(SECOND);
    assert!(!rig.is_active(2));
    rig.restart(2).unwrap();
    rig.cluster.run_for(20 * SECOND);
    assert!(!rig.is_active(2) && rig.evictions(2) == 1);

    rig.evict(1);
    rig.write(0, 0, unique(0..1, 0)).unwrap();
    rig.api().catalog.peers[2].hand_over = false;
    rig.heal();
}
