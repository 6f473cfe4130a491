//! A node with the only copy of its data empties one of its drives, or takes another, while it serves.

use orlop_node::pb;
use orlop_sim::{Cluster, Drive, MS, Shape};

use crate::rig::{MIB, Rig, shape, unique};

const BLOCKS: u64 = 16 << 10;

fn filled(shape: Shape, blocks: u64) -> Rig {
    let mut rig = Rig::new(shape);
    (0..blocks).step_by(1024).for_each(|at| rig.write(0, at, unique(at..at + 1024, 0)).unwrap());
    rig.settle();
    assert!(blocks == 0 || rig.pool(0).metadata_bytes > 0);
    rig
}

fn order(rig: &mut Rig, drive: usize) -> Result<(), String> {
    let path = rig.cluster.machines[0].path_of(drive);
    rig.cluster.engine(0).unwrap().drain(&path)
}

fn is_drained(cluster: &mut Cluster) -> bool {
    cluster.status(0).unwrap().drives.iter().any(|drive| !drive.in_use)
}

fn pull(rig: &mut Rig, drive: usize) {
    rig.cluster.crash(0);
    rig.cluster.machines[0].drives.remove(drive);
    rig.restart(0).unwrap();
}

fn plug(rig: &mut Rig) -> Result<(), &'static str> {
    rig.cluster.engine(0).unwrap();
    let machine = &mut rig.cluster.machines[0];
    machine.drives.push((pb::Role::Capacity, Drive::new(128 * MIB, 4096, None)));
    machine.plug(machine.drives.len() - 1, &shape(1))
}

fn has_its_metadata_without(rig: &mut Rig, drive: usize) {
    rig.cluster.crash(0);
    rig.medium(0, drive)[MIB..].fill(0x55);
    rig.restart(0).unwrap();
    assert_eq!(rig.status(0).volumes[0].mapped_bytes, 4096 * 4096);
    assert_eq!(rig.read(0, 4096..4097), Ok(vec![0; 4096]));
}

#[test]
fn it_ends_under_overwrites_in_a_pool_that_has_few_free_segments() {
    let mut rig = filled(Shape { capacity: vec![128 * MIB; 2], ..shape(1) }, BLOCKS);
    let mut versions = vec![0; BLOCKS as usize / 8];
    let mut overwrite = |rig: &mut Rig, round: u64| {
        let ios = (0..256).map(|n| {
            // Odd runs of blocks are seldom written, so that no segment empties by itself.
            let (number, pairs) = (round * 256 + n, BLOCKS / 16);
            let run = if n % 8 == 0 { number / 8 * 389 % pairs * 2 + 1 } else { number * 389 % pairs * 2 };
            versions[run as usize] = round;
            (run * 8, orlop_node::HostOp::Write { data: unique(run * 8..run * 8 + 8, round) })
        });
        assert!(rig.run(0, ios.collect::<Vec<_>>()).iter().all(Result::is_ok));
    };
    for round in 1..40 {
        overwrite(&mut rig, round);
        rig.settle();
    }
    assert!(rig.stat(0, "segments cleaned") > 0);
    let capacity = rig.pool(0).capacity_bytes;

    rig.settle();
    order(&mut rig, 1).unwrap();
    for round in 40.. {
        assert!(round < 200, "it does not end");
        overwrite(&mut rig, round);
        rig.cluster.run_for(100 * MS);
        if is_drained(&mut rig.cluster) {
            break;
        }
    }
    assert_eq!(rig.pool(0).capacity_bytes, capacity / 2);
    pull(&mut rig, 1);
    let expected = (0..).zip(versions).flat_map(|(run, version)| unique(run * 8..run * 8 + 8, version));
    assert!(rig.read(0, 0..BLOCKS).unwrap().into_iter().eq(expected));
}

#[test]
fn a_crash_at_any_moment_loses_nothing_and_the_order_can_be_given_again() {
    let mut rig = filled(Shape { capacity: vec![128 * MIB; 3], ..shape(1) }, 4096);
    for (moment, delay) in std::iter::successors(Some(50), |delay| Some(delay * 5 / 4)).enumerate() {
        assert!(delay < 10_000 * MS, "it does not end");
        order(&mut rig, 2).unwrap();
        rig.cluster.run_for(delay);
        rig.restart(0).unwrap();
        assert!(rig.read(0, 0..4096).unwrap() == unique(0..4096, 0));
        if is_drained(&mut rig.cluster) {
            assert!(moment > 10, "few moments were tried");
            break;
        }
    }
    pull(&mut rig, 2);
    assert!(rig.read(0, 0..4096).unwrap() == unique(0..4096, 0));
}

#[test]
fn a_drive_that_takes_its_place_gets_a_copy_of_the_metadata() {
    let mut rig = filled(shape(1), 4096);
    order(&mut rig, 2).unwrap();
    rig.cluster.run_until("it was drained", is_drained).unwrap();
    plug(&mut rig).unwrap();
    rig.settle();
    has_its_metadata_without(&mut rig, 1);
}

#[test]
fn an_order_that_is_taken_back_leaves_the_room_as_it_was() {
    let mut rig = filled(shape(1), 4096);
    let before = rig.pool(0).available_bytes;
    order(&mut rig, 1).unwrap();
    rig.cluster.run_for(MS);
    assert!(rig.pool(0).available_bytes < before / 2);
    rig.cluster.engine(0).unwrap().drain("").unwrap();
    rig.settle();
    // The maps may have a run more.
    let after = rig.pool(0).available_bytes;
    assert!(after.abs_diff(before) < 4 * MIB as u64 && !is_drained(&mut rig.cluster), "{before}, {after}");
    (4..40).for_each(|n| rig.write(0, n << 10, unique(n << 10..(n + 1) << 10, 0)).unwrap());
}

#[test]
fn what_cannot_be_drained_is_refused() {
    for (shape, blocks, drive, why) in [
        (shape(1), 0, 0, "write log"),
        (Shape { cache: Vec::new(), ..shape(1) }, 0, 1, "write log"),
        (Shape { capacity: vec![128 * MIB], ..shape(1) }, 0, 1, "last capacity drive"),
        (shape(1), 2 * BLOCKS, 1, "other drives lack"),
    ] {
        let mut rig = filled(shape, blocks);
        let room = rig.pool(0).available_bytes;
        assert!(order(&mut rig, drive).unwrap_err().contains(why));
        assert_eq!(rig.pool(0).available_bytes, room);
    }
}

#[test]
fn metadata_is_on_two_drives_again_after_an_order_is_taken_back() {
    let mut rig = filled(shape(1), 4096);
    let moved = rig.stat(0, "leaves moved");
    order(&mut rig, 1).unwrap();
    for waited in 0.. {
        if rig.stat(0, "leaves moved") > moved {
            break;
        }
        assert!(waited < 10_000, "no leaf has left the drive");
        rig.cluster.run_for(MS);
    }
    rig.cluster.engine(0).unwrap().drain("").unwrap();
    rig.settle();
    assert!(!is_drained(&mut rig.cluster) && rig.stat(0, "segments of leaves rewritten") > 0);
    has_its_metadata_without(&mut rig, 2);
}

#[test]
fn a_drive_is_in_the_store_after_a_crash_at_any_moment_of_its_addition() {
    for delay in (0..1500).step_by(70) {
        let mut rig = filled(Shape { capacity: vec![128 * MIB], ..shape(1) }, 1024);
        let capacity = rig.pool(0).capacity_bytes;
        plug(&mut rig).unwrap();
        rig.cluster.run_for(delay);
        rig.restart(0).unwrap();
        assert_eq!(rig.pool(0).capacity_bytes, 2 * capacity);
        assert!(rig.read(0, 0..1024).unwrap() == unique(0..1024, 0));
    }
}
