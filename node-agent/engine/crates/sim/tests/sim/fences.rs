//! Holds the simulator's model of a fence's completion to the cases that the operator's rule passes.

use orlop_node::pb;
use orlop_sim::Api;

use crate::rig::{VOLUME, volume};

const TABLE: &str = include_str!("../../../../../../operator/internal/assess/testdata/fences.txt");

fn stores(nodes: &str) -> Vec<u64> {
    nodes.bytes().map(u64::from).collect()
}

fn report(mut store: u64, word: &str) -> Option<pb::Status> {
    let mut map = pb::MapStatus { id: 3, version: 2, stamp: 7, ..Default::default() };
    let mut volume = pb::VolumeStatus { id: VOLUME, fenced_revision: 1, ..Default::default() };
    match word {
        "no" => volume.fenced_revision = 0,
        "unknown" => volume.id += 1,
        "silent" => return None,
        "earlier" => map.version -= 1,
        "later" => map.version += 1,
        "forked" => map.stamp += 1,
        "another" => store = b'y'.into(),
        _ => assert_eq!(word, "yes"),
    }
    Some(pb::Status { store, maps: vec![map], volumes: vec![volume], ..Default::default() })
}

#[test]
fn the_model_completes_a_fence_when_the_operator_does() {
    let rows: Vec<&str> = TABLE.lines().filter(|line| !line.is_empty() && !line.starts_with('#')).collect();
    assert!(!rows.is_empty());
    for row in rows {
        let [active, in_sync, a, b, c, complete] = row.split_whitespace().collect::<Vec<_>>()[..] else {
            panic!("{row:?} does not have six columns")
        };
        let shards =
            ["a", in_sync].map(|nodes| pb::Shard { in_sync: stores(nodes), ..Default::default() }).into();
        let maps = vec![pb::ShardMap { id: 3, version: 2, shards, active: stores(active), lineage: vec![7] }];
        let mut api =
            Api::new(pb::Catalog { maps, peers: vec![Default::default(); 3], ..Default::default() });
        for ((agent, store), word) in api.agents.iter_mut().zip(stores("abc")).zip([a, b, c]) {
            agent.report = report(store, word);
        }
        assert_eq!(
            api.all_report(&volume(3), |status| status.fenced_revision == 1).to_string(),
            complete,
            "{row}"
        );
    }
}
