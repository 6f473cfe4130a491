//! The write log of a node with the only copy of its data moves to a new cache drive.

use orlop_node::{HostIo, HostOp};
use orlop_sim::{Cluster, Drive, MS, Shape};

use crate::rig::{MIB, Rig, VOLUME, shape, unique};

fn plug(rig: &mut Rig) -> Result<(), &'static str> {
    plug_sized(rig, 128 * MIB)
}

fn plug_sized(rig: &mut Rig, bytes: usize) -> Result<(), &'static str> {
    rig.cluster.engine(0).unwrap();
    rig.cluster.machines[0].plug_cache(Drive::new(bytes, 4096, None), &shape(1))
}

/// Returns within microseconds of the last, since a whole move takes less than one of the rig's steps.
fn await_answers(rig: &mut Rig, count: usize) {
    let deadline = rig.cluster.now + 500 * MS;
    while rig.cluster.done.len() < count {
        assert!(rig.cluster.now < deadline, "fewer than {count} answers came");
        rig.cluster.run_for(5);
    }
}

fn write(rig: &mut Rig, block: u64) {
    let op = HostOp::Write { data: unique(block..block + 1, 0) };
    rig.cluster.submit(0, HostIo { tag: 0, volume: VOLUME, attach_epoch: 1, offset: block * 4096, op });
    await_answers(rig, 1);
    rig.cluster.done.pop().unwrap().1.unwrap();
}

fn unused_drives(cluster: &mut Cluster) -> usize {
    cluster.status(0).unwrap().drives.iter().filter(|drive| !drive.in_use).count()
}

fn holds(rig: &mut Rig, drive: usize, block: u64) -> bool {
    let start = &unique(block..block + 1, 0)[..64];
    rig.medium(0, drive)[..16 * MIB].windows(64).any(|bytes| bytes == start)
}

#[test]
fn a_crash_at_any_moment_loses_no_write_and_the_move_goes_on() {
    let mut ended_before = Vec::new();
    for writes in 1..40 {
        let mut rig = Rig::new(shape(1));
        rig.write(0, 0, unique(0..256, 0)).unwrap();
        plug(&mut rig).unwrap();
        (256..256 + writes).for_each(|block| write(&mut rig, block));
        let op = HostOp::Write { data: unique(9000..9064, 0) };
        rig.cluster.submit(0, HostIo { tag: 0, volume: VOLUME, attach_epoch: 1, offset: 9000 * 4096, op });
        rig.cluster.run_for(writes % 5 * 15);
        ended_before.push(rig.stat(0, "logs moved") > 0);
        rig.restart(0).unwrap();
        rig.cluster.done.clear();
        // The node is never idle, which would end the move anyway.
        for _ in 0..10 {
            write(&mut rig, 8000);
            rig.cluster.run_for(200 * MS);
        }
        assert_eq!(unused_drives(&mut rig.cluster), 1, "after {writes}");

        rig.write(0, 256 + writes, unique(256 + writes..257 + writes, 0)).unwrap();
        rig.cluster.crash(0);
        rig.cluster.machines[0].drives.remove(1);
        rig.restart(0).unwrap();
        assert!(rig.read(0, 0..257 + writes).unwrap() == unique(0..257 + writes, 0), "after {writes}");
    }
    assert!(!ended_before[0] && ended_before.contains(&true), "not all moments were tried: {ended_before:?}");
}

#[test]
fn a_log_moves_to_a_much_larger_drive_in_a_burst_of_writes() {
    for answered in [40, 70, 100] {
        let mut small = Shape { cache: vec![24 * MIB], ..shape(1) };
        small.tuning.least_drive = 24 * MIB as u64;
        let mut rig = Rig::new(small);
        for tag in 0..160 {
            let op = HostOp::Write { data: unique(tag * 64..tag * 64 + 64, 0) };
            rig.cluster
                .submit(0, HostIo { tag, volume: VOLUME, attach_epoch: 1, offset: tag * 64 * 4096, op });
        }
        await_answers(&mut rig, answered);
        plug_sized(&mut rig, 512 * MIB).unwrap();
        rig.cluster.run_for(500 * MS);
        assert_eq!(
            rig.cluster.done.drain(..).filter(|(_, result)| result.is_ok()).count(),
            160,
            "after {answered}"
        );
        assert_eq!(unused_drives(&mut rig.cluster), 1, "after {answered}");
    }
}

#[test]
fn a_log_that_leaves_the_capacity_drives_lets_them_be_drained() {
    let mut rig = Rig::new(Shape { cache: Vec::new(), ..shape(1) });
    rig.write(0, 0, unique(0..256, 0)).unwrap();
    plug(&mut rig).unwrap();
    rig.settle();
    rig.write(0, 256, unique(256..257, 0)).unwrap();
    assert!(holds(&mut rig, 0, 256) && !holds(&mut rig, 1, 256) && !holds(&mut rig, 2, 256));
    rig.restart(0).unwrap();
    assert_eq!(unused_drives(&mut rig.cluster), 0);

    let path = rig.cluster.machines[0].path_of(1);
    rig.cluster.engine(0).unwrap().drain(&path).unwrap();
    rig.cluster.run_until("it was drained", |cluster| unused_drives(cluster) == 1).unwrap();
    rig.cluster.crash(0);
    rig.cluster.machines[0].drives.remove(1);
    rig.restart(0).unwrap();
    assert!(rig.read(0, 0..257).unwrap() == unique(0..257, 0));
}

#[test]
fn the_old_drive_shows_as_draining_and_a_second_move_waits() {
    let mut rig = Rig::new(shape(1));
    let old = rig.cluster.machines[0].path_of(0);
    plug(&mut rig).unwrap();
    rig.cluster.engine(0).unwrap().drain(&old).unwrap();
    let status = rig.status(0);
    let draining = status.drives.iter().filter(|drive| drive.bytes_to_drain.is_some());
    assert!(draining.map(|drive| &drive.path).eq([&old]));
    assert!(plug(&mut rig).unwrap_err().contains("is moving"));
    rig.cluster.run_for(500 * MS);
    assert_eq!(unused_drives(&mut rig.cluster), 1);

    // One that was never added only stands by.
    rig.restart(0).unwrap();
    assert_eq!(unused_drives(&mut rig.cluster), 2);
    assert!(orlop_types::is_zero(&rig.medium(0, 0)[..MIB]));
}

#[test]
fn damage_to_the_old_rings_last_batch_does_not_pass_for_the_end_of_the_log() {
    let mut rig = Rig::new(shape(1));
    rig.write(0, 0, unique(0..8192, 0)).unwrap();
    plug(&mut rig).unwrap();
    let mut block = 8192;
    while orlop_types::is_zero(&rig.medium(0, 0)[MIB..]) {
        write(&mut rig, block);
        block += 1;
    }
    (block..block + 2).for_each(|block| write(&mut rig, block));
    assert_eq!(unused_drives(&mut rig.cluster), 0);
    rig.cluster.crash(0);
    let old = rig.medium(0, 1);
    let last = old.iter().rposition(|&byte| byte != 0).unwrap();
    old[last] ^= 2;
    assert!(rig.restart(0).unwrap_err().contains("write log is damaged"));
}

#[test]
fn a_new_drive_that_goes_before_it_is_listed_costs_nothing() {
    let mut rig = Rig::new(shape(1));
    rig.write(0, 0, unique(0..256, 0)).unwrap();
    plug(&mut rig).unwrap();
    rig.cluster.engine(0).unwrap().drive_resized(3, 0);
    rig.cluster.run_for(500 * MS);
    rig.cluster.crash(0);
    rig.cluster.machines[0].drives.remove(0);
    rig.restart(0).unwrap();
    assert!(rig.read(0, 0..256).unwrap() == unique(0..256, 0));
}

#[test]
fn a_first_cache_drive_beside_rotating_ones_caches_reads_at_once() {
    let rotating = Shape { cache: Vec::new(), rotating: true, ..shape(1) };
    let mut rig = Rig::new(rotating.clone());
    rig.cluster.engine(0).unwrap();
    rig.cluster.machines[0].plug_cache(Drive::new(128 * MIB, 4096, None), &rotating).unwrap();
    rig.settle();
    rig.write(0, 0, unique(0..256, 0)).unwrap();
    rig.settle();
    assert!(rig.read(0, 0..256).unwrap() == unique(0..256, 0));
    assert!(rig.pool(0).read_cache_hits > 0);
}
