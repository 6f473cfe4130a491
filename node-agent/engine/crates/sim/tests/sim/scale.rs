use orlop_node::{HostOp, IoError};
use orlop_sim::{Rng, SECOND};
use rand::{Rng as _, SeedableRng};

use crate::rig::{MIB, Rig, shape, unique};

const RUN: u64 = 1024;

#[test]
fn a_pool_80_percent_full_takes_random_overwrites_and_a_full_one_recovers() {
    let mut shape = shape(1);
    shape.capacity = vec![256 * MIB; 2];
    let mut rig = Rig::new(shape);
    let blocks = (512 * MIB as u64 / 4096 * 80 / 100).next_multiple_of(RUN);
    for start in (0..blocks).step_by(RUN as usize) {
        rig.write(0, start, unique(start..start + RUN, 0)).unwrap();
    }
    let (mut rng, mut versions) = (Rng::seed_from_u64(1), vec![0; blocks as usize]);
    for version in 1..=blocks / RUN * 3 / 2 {
        let targets: Vec<u64> = (0..RUN).map(|_| rng.random_range(0..blocks)).collect();
        targets.iter().for_each(|&block| versions[block as usize] = version);
        let writes = targets
            .into_iter()
            .map(|block| (block, HostOp::Write { data: unique(block..block + 1, version) }));
        assert!(rig.run(0, writes).iter().all(Result::is_ok), "round {version}");
    }
    assert!(rig.stat(0, "segments cleaned") > 2048);

    let refused = (blocks..)
        .step_by(32)
        .find(|&start| rig.write(0, start, unique(start..start + 32, 0)).is_err())
        .unwrap();
    assert_eq!(rig.write(0, refused, unique(0..1024, 999)), Err(IoError::Full));
    assert!(rig.pool(0).full && rig.status(0).volumes[0].refused_writes == 2);

    rig.restart(0).unwrap();
    for (block, data) in (0..).zip(rig.read(0, 0..blocks).unwrap().chunks(4096)) {
        assert!(data == unique(block..block + 1, versions[block as usize]), "block {block}");
    }
    assert!(rig.run(0, [(0, HostOp::Zero { len: 32 * MIB as u64 + 512 })])[0].is_ok());
    rig.write(0, refused, unique(0..1024, 999)).unwrap();
}

#[test]
fn maps_larger_than_the_page_cache_are_paged_and_a_whole_trim_frees_them() {
    let mut shape = shape(1);
    shape.tuning.store.page_cache = 256 << 10;
    let mut rig = Rig::new(shape);
    // Four times the drives' size, spread over the whole volume.
    let starts = || (0..256).map(|n| n * ((64 << 40) / 4096 / 256) + n);
    let data = unique(0..RUN, 0);
    for start in starts() {
        rig.write(0, start, data.clone()).unwrap();
        if start == 0 {
            // Duplicates of what an earlier run stored are found too.
            rig.settle();
            rig.restart(0).unwrap();
        }
    }
    rig.settle();
    assert_eq!(rig.pool(0).stored_bytes, RUN * (4096 + 20));
    assert_eq!(rig.status(0).volumes[0].mapped_bytes, 1 << 30);
    rig.restart(0).unwrap();
    assert!(starts().step_by(9).all(|start| rig.read(0, start..start + RUN).unwrap() == data));

    assert!(rig.run(0, [(0, HostOp::Zero { len: 64 << 40 })])[0].is_ok());
    assert!(rig.read(0, 0..RUN).unwrap() == vec![0; data.len()]);
    rig.cluster.run_for(20 * SECOND);
    assert_eq!((rig.pool(0).stored_bytes, rig.status(0).volumes[0].mapped_bytes), (0, 0));
    assert!(rig.pool(0).metadata_bytes <= 4 * MIB as u64, "{:?}", rig.pool(0));
}

#[test]
fn an_idle_node_leaves_its_drives_alone() {
    let mut rig = Rig::new(shape(3));
    rig.write(0, 0, unique(0..RUN, 0)).unwrap();
    // Until the segments that checkpoints have freed are discarded.
    rig.cluster.run_for(20 * SECOND);
    let requests = |rig: &Rig| -> u64 {
        rig.cluster.machines.iter().flat_map(|m| &m.drives).map(|(_, d)| d.requests).sum()
    };
    let before = requests(&rig);
    rig.cluster.run_for(60 * SECOND);
    assert_eq!(requests(&rig), before);
}

#[test]
fn segments_that_stay_free_are_discarded() {
    let mut rig = Rig::new(shape(1));
    rig.write(0, 0, unique(0..4 * RUN, 0)).unwrap();
    rig.settle();
    assert!(rig.run(0, [(RUN, HostOp::Zero { len: 3 * RUN * 4096 })])[0].is_ok());
    rig.cluster.run_for(20 * SECOND);
    let block = unique(2 * RUN..2 * RUN + 1, 0);
    assert_eq!(rig.damage(0, 1, &block) + rig.damage(0, 2, &block), 0);
    rig.restart(0).unwrap();
    assert!(rig.read(0, 0..RUN).unwrap() == unique(0..RUN, 0));
}
