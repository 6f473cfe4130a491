//! The store's map gets the memory that it needs, whatever becomes of the drives.

use orlop_node::{Budget, HostOp, Tuning, pb};
use orlop_sim::{Drive, SECOND, Shape};
use orlop_types::checksum;

use crate::rig::{MIB, Rig, shape, unique};

/// The map has no share of its own to speak of, as on a large node.
fn lean(shape: Shape) -> Shape {
    let store = Budget { map: 1 << 10, block_cache: 96 << 10, page_cache: 96 << 10, ..shape.tuning.store };
    Shape { tuning: Tuning { store, ..shape.tuning }, ..shape }
}

#[test]
fn drives_that_are_added_give_their_room_with_no_restart() {
    let mut rig = Rig::new(lean(shape(1)));
    rig.write(0, 0, unique(0..2048, 0)).unwrap();
    let cluster = &mut rig.cluster;
    cluster.machines[0].drives.push((pb::Role::Capacity, Drive::new(2048 * MIB, 4096, None)));
    cluster.machines[0].plug(3, &cluster.shape).unwrap();
    for version in 1..20 {
        rig.write(0, 1024, unique(1024..2048, version)).unwrap();
        assert!(rig.read(0, 0..1024).unwrap() == unique(0..1024, 0));
        rig.cluster.run_for(SECOND / 20);
    }
    rig.settle();
    assert!(rig.read(0, 1024..2048).unwrap() == unique(1024..2048, 19));
    assert!(rig.pool(0).available_bytes > 1800 * MIB as u64, "{:?}", rig.pool(0));
}

#[test]
fn data_that_shrinks_well_is_not_refused_while_the_drives_have_room() {
    let mut rig = Rig::new(lean(Shape { capacity: vec![128 * MIB], ..shape(1) }));
    for mib in 0..512 {
        rig.write(0, mib * 256, vec![1; MIB]).unwrap();
    }
    rig.settle();
    assert!(rig.pool(0).available_bytes > 64 * MIB as u64, "{:?}", rig.pool(0));
}

#[test]
fn a_store_opens_without_the_drive_that_most_of_its_map_was_for() {
    let mut rig = Rig::new(lean(Shape { capacity: vec![128 * MIB, 4096 * MIB], ..shape(3) }));
    rig.start_api();
    // Scattered, so that their changes stay in RAM.
    for round in 0..400_u64 {
        let block = |n| checksum(n, &round.to_le_bytes()) % (1 << 20);
        let writes = (0..256).map(|n| (block(n), HostOp::Write { data: vec![1; 4096] }));
        assert!(rig.run(0, writes).iter().all(Result::is_ok));
    }
    rig.write(0, 0, unique(0..256, 0)).unwrap();
    rig.settle();
    rig.evict(0);
    let store = rig.cluster.machines[0].store;
    rig.cluster.machines[0].drives.remove(2);
    rig.cluster.machines[0].is_damaged = true;
    rig.heal();
    assert_eq!(rig.cluster.machines[0].store, store);
    assert!(rig.read(0, 0..256).unwrap() == unique(0..256, 0));
}
