//! What a copy that has been away must lose and gain.

use orlop_node::HostOp;
use orlop_sim::SECOND;

use crate::rig::{Rig, VOLUME, shape, snapshot, unique};

#[test]
fn a_trimmed_block_goes_also_where_the_primary_has_more_rows_than_one_listing() {
    let mut rig = Rig::new(shape(3));
    rig.write(0, 0, unique(0..128, 0)).unwrap();
    rig.write(0, 200, unique(200..201, 0)).unwrap();
    rig.settle();
    rig.start_api();
    rig.evict(2);
    assert!(rig.run(0, [(200, HostOp::Zero { len: 4096 })])[0].is_ok());
    rig.cluster.run_for(4 * SECOND);
    rig.api().catalog.volumes.push(snapshot(VOLUME + 1, 3, 0));
    rig.cluster.run_for(2 * SECOND);
    rig.write(0, 0, unique(0..128, 1)).unwrap();
    rig.cluster.run_for(4 * SECOND);
    rig.heal();
    rig.settle();
    for node in 0..3 {
        assert_eq!(rig.status(node).volumes[0].mapped_bytes, 256 * 4096, "node {node}");
        assert!(rig.read(node, 200..201).unwrap() == [0; 4096], "node {node}");
    }
}
