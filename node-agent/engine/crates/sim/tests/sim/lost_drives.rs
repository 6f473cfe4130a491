//! A node goes on without one of its drives, once the others have gone on without the node.

use orlop_node::pb;
use orlop_sim::{Cluster, Drive, SECOND, Shape};

use crate::rig::{MIB, Rig, shape, unique};

const BLOCKS: u64 = 8192;

fn filled(shape: Shape) -> Rig {
    let mut rig = Rig::new(shape);
    rig.start_api();
    rig.write(0, 0, unique(0..BLOCKS, 0)).unwrap();
    rig.settle();
    rig.cluster.crash(0);
    rig.cluster.machines[0].is_damaged = true;
    rig
}

/// Returns the share of the volume that was fetched, in percent.
fn heal(rig: &mut Rig) -> u64 {
    rig.cluster.run_for(5 * SECOND);
    rig.cluster.start_all().unwrap();
    rig.cluster.run_for(SECOND);
    rig.cluster.run_until("it healed", |cluster| cluster.api.as_ref().unwrap().follows_plan()).unwrap();
    rig.settle();
    let fetched = rig.status(0).maps[0].fetched_bytes * 100 / (BLOCKS * 4096);
    rig.cluster.machines[0].is_damaged = false;
    rig.restart(0).unwrap();
    assert!(rig.read(0, 0..BLOCKS).unwrap() == unique(0..BLOCKS, 0));
    assert_eq!((rig.pool(0).damaged_blocks, rig.pool(0).stored_bytes), (0, rig.pool(1).stored_bytes));
    fetched
}

#[test]
fn only_a_capacity_drives_own_blocks_are_fetched_and_another_drive_can_take_its_place() {
    let mut rig = filled(shape(3));
    let (store, old) = (rig.cluster.machines[0].store, rig.cluster.machines[0].drives.remove(1));
    let fetched = heal(&mut rig);
    assert!((45..=55).contains(&fetched), "{fetched}");
    assert_eq!(rig.pool(0).capacity_bytes * 2, rig.pool(1).capacity_bytes);

    rig.cluster.crash(0);
    let new = (pb::Role::Capacity, Drive::new(128 * MIB, 4096, None));
    rig.cluster.machines[0].drives.extend([old, new]);
    rig.restart(0).unwrap();
    rig.settle();
    assert_eq!(rig.status(0).drives.iter().filter(|drive| drive.in_use).count(), 3);
    assert_eq!(rig.pool(0).capacity_bytes, rig.pool(1).capacity_bytes);

    // The new drive has got a copy of the metadata.
    rig.cluster.crash(0);
    rig.cluster.machines[0].drives.remove(1);
    rig.cluster.machines[0].is_damaged = true;
    heal(&mut rig);
    assert_eq!(rig.cluster.machines[0].store, store);
}

#[test]
fn a_root_that_reached_one_drive_is_on_all_before_the_store_serves() {
    let (mut rig, roots) = (Rig::new(shape(1)), 4096..3 * 4096);
    rig.write(0, 0, unique(0..64, 0)).unwrap();
    rig.settle();
    rig.cluster.crash(0);
    let whole = rig.medium(0, 1)[roots.clone()].to_vec();
    let generation = |page: &[u8]| page[13];
    let newest = 4096 * (1 + usize::from(generation(&whole[4096..]) > generation(&whole)));
    [0, 2].into_iter().for_each(|drive| rig.medium(0, drive)[newest..][..4096].fill(0));
    rig.cluster.start(0);
    while !rig.cluster.machines[0].serves() {
        rig.cluster.run_for(5);
    }
    assert!((0..3).all(|drive| rig.medium(0, drive)[roots.clone()] == whole));
}

#[test]
fn without_its_log_a_node_makes_a_new_store() {
    for shape in [shape(3), Shape { cache: Vec::new(), ..shape(3) }] {
        let mut rig = filled(shape);
        let store = rig.cluster.machines[0].store;
        rig.cluster.machines[0].drives.remove(0);
        assert!(heal(&mut rig) >= 100 && rig.cluster.machines[0].store != store);
    }
}

#[test]
fn so_it_does_with_both_copies_of_its_metadata_damaged() {
    let mut rig = filled(shape(3));
    (1..3).for_each(|drive| rig.medium(0, drive)[MIB..64 * MIB].fill(0x55));
    assert!(heal(&mut rig) >= 100);
}

#[test]
fn nothing_is_given_up_while_a_shard_counts_on_it() {
    let mut rig = filled(shape(2));
    rig.cluster.crash(1);
    let drive = rig.cluster.machines[0].drives.remove(1);
    rig.cluster.start(0);
    rig.cluster.run_for(30 * SECOND);
    assert_eq!(rig.status(0).salvage(), pb::Salvage::WithoutMissingDrives);
    rig.cluster.crash(0);
    rig.cluster.machines[0].drives.push(drive);
    assert_eq!(heal(&mut rig), 0);
}

#[test]
fn a_crash_at_any_moment_of_a_discard_leaves_drives_that_a_store_can_be_made_on() {
    for delay in (0..700).step_by(35) {
        let mut rig = filled(shape(3));
        rig.medium(0, 0).fill(0);
        rig.cluster.run_for(5 * SECOND);
        rig.cluster.start(0);
        let has_begun = |cluster: &Cluster| cluster.coverage.0.contains_key("stores discarded");
        while !has_begun(&rig.cluster) {
            rig.cluster.run_for(5);
        }
        rig.cluster.run_for(delay);
        rig.cluster.crash(0);
        rig.cluster.start_all().unwrap();
        assert!(rig.status(0).drives.iter().all(|drive| drive.in_use));
    }
}
