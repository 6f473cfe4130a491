use orlop_node::{HostIo, HostOp, IoError, pb};
use orlop_sim::{Rng, SECOND};
use rand::{Rng as _, SeedableRng};

use crate::rig::{MIB, Rig, VOLUME, shape, unique, volume};

const FAST: u64 = 1 << 30;

fn filled(nodes: usize, blocks: u64) -> Rig {
    let mut rig = Rig::new(shape(nodes));
    rig.write(0, 0, unique(0..blocks, 0)).unwrap();
    rig.settle();
    rig
}

fn flaws(count: u64, first_block: u64) -> Option<pb::Flaws> {
    Some(pb::Flaws { count, first_offset: first_block * 4096 })
}

#[test]
fn it_repairs_noise_over_a_whole_drive_so_that_the_other_may_be_next() {
    let (mut rig, mut rng) = (filled(3, 4096), Rng::seed_from_u64(1));
    for drive in [1, 2] {
        rng.fill(&mut rig.medium(0, drive)[..64 * MIB]);
        rig.scrub(0, FAST);
        let pool = rig.pool(0);
        assert!(pool.damaged_blocks > 1500 && pool.repaired_blocks == pool.damaged_blocks, "{pool:?}");
        assert!(rig.stat(0, "labels rewritten") == 2 && rig.stat(0, "segments of leaves rewritten") > 0);
        rig.restart(0).unwrap();
    }
    assert!(rig.read(0, 0..4096).unwrap() == unique(0..4096, 0) && rig.pool(0).damaged_blocks == 0);
}

#[test]
fn a_damaged_block_that_has_been_overwritten_is_counted_once() {
    let mut rig = filled(3, 8);
    rig.damage_block(0, 3);
    rig.write(0, 3, unique(3..4, 1)).unwrap();
    (0..2).for_each(|_| _ = rig.scrub(0, FAST));
    assert_eq!(rig.pool(0).damaged_blocks, 1);
}

#[test]
fn it_keeps_to_its_rate_and_reads_a_shared_block_once() {
    let mut rig = filled(1, 4096);
    rig.write(0, 4096, unique(0..4096, 0)).unwrap();
    rig.settle();
    let took = rig.scrub(0, 2 << 20);
    assert!((7 * SECOND..10 * SECOND).contains(&took), "{took}");
}

#[test]
fn it_goes_on_after_a_restart() {
    let mut rig = filled(1, 4096);
    rig.cluster.engine(0).unwrap().scrub(pb::Scrub { number: 7, bytes_per_second: 40_000 });
    rig.cluster.run_for(345 * SECOND);
    rig.restart(0).unwrap();
    let scrub = rig.status(0).scrub.unwrap();
    assert!(scrub.number == 7 && (60..90).contains(&scrub.percent), "{scrub:?}");
    rig.cluster.engine(0).unwrap().scrub(pb::Scrub { number: 8, bytes_per_second: FAST });
    rig.await_scrub(0);
    rig.restart(0).unwrap();
    assert_eq!(rig.status(0).scrub.map(|scrub| (scrub.number, scrub.percent)), Some((7, 100)));
    for (order, last) in [(0, 7), (6, 6)] {
        rig.cluster.engine(0).unwrap().scrub(pb::Scrub { number: order, bytes_per_second: FAST });
        assert_eq!(rig.status(0).scrub.unwrap().number, last);
    }
}

#[test]
fn a_block_that_only_the_cache_has_is_stored_anew() {
    let mut rig = filled(1, 8);
    (0..3).for_each(|_| drop(rig.read(0, 3..4)));
    rig.damage_block(0, 3);
    rig.scrub(0, FAST);
    rig.restart(0).unwrap();
    assert!(rig.read(0, 0..8).unwrap() == unique(0..8, 0));
}

#[test]
fn one_failed_read_names_every_volume_that_shares_the_block() {
    let mut rig = filled(3, 8);
    let volumes = [1, 2].map(|n| pb::Volume { id: VOLUME + n, uuid: n.to_string(), ..volume(3) }).to_vec();
    rig.cluster.engine(0).unwrap().apply(pb::Catalog { volumes, ..Default::default() }).unwrap();
    rig.cluster.run_for(SECOND);
    for (volume, data) in [(VOLUME + 1, unique(2..4, 0)), (VOLUME + 2, unique(4..8, 0))] {
        let op = HostOp::Write { data };
        rig.cluster.submit(0, HostIo { tag: volume, volume, attach_epoch: 1, offset: 900 * 4096, op });
    }
    rig.settle();
    assert!(rig.cluster.done.drain(..).filter(|(_, result)| result.is_ok()).count() == 2);
    (0..3).for_each(|node| rig.restart(node).unwrap());
    (0..3).for_each(|node| rig.damage_block(node, 3));

    let lost = |rig: &Rig| rig.status(0).volumes.iter().map(|volume| volume.lost_blocks).collect::<Vec<_>>();
    assert_eq!(rig.read(0, 3..4), Err(IoError::Damaged));
    rig.cluster.run_for(SECOND);
    assert_eq!(lost(&rig), [flaws(1, 3), flaws(1, 901), None]);
    rig.write(0, 3, unique(3..4, 1)).unwrap();
    rig.scrub(0, FAST);
    assert_eq!(lost(&rig), [None, flaws(1, 901), None]);
}

#[test]
fn it_reports_a_copy_that_differs_under_good_checksums() {
    // Two clusters from one seed have the same stores, and give the same writes the same versions.
    let [mut rig, mut twin] = [0, 1].map(|version| {
        let mut rig = filled(3, 2048);
        rig.write(0, 1300, unique(1300..1301, version)).unwrap();
        rig.settle();
        rig
    });
    (0..3).for_each(|node| _ = rig.scrub(node, FAST));
    let differing =
        |rig: &Rig| (0..3).filter_map(|n| rig.status(n).volumes[0].differing_stripes).collect::<Vec<_>>();
    assert!(differing(&rig).is_empty() && (0..3).all(|node| rig.stat(node, "stripes compared") > 0));

    rig.cluster.crash(0);
    twin.cluster.crash(0);
    std::mem::swap(&mut rig.cluster.machines[0].drives, &mut twin.cluster.machines[0].drives);
    rig.restart(0).unwrap();
    (0..3).for_each(|node| _ = rig.scrub(node, FAST));
    let found = differing(&rig);
    assert!(!found.is_empty() && found.iter().all(|&found| Some(found) == flaws(1, 1280)), "{found:?}");
}
