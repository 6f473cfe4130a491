use orlop_node::{HostIo, HostOp, IoError, PeerError};
use orlop_sim::{Rng, SECOND};
use rand::{Rng as _, SeedableRng};

use crate::rig::{MIB, Rig, VOLUME, shape, unique};

#[test]
fn a_damaged_block_is_repaired_from_another_copy_and_fails_only_when_all_are_damaged() {
    let mut rig = Rig::new(shape(3));
    rig.write(0, 0, unique(0..8, 0)).unwrap();
    rig.settle();
    rig.damage_block(0, 2);
    (0..3).for_each(|node| rig.damage_block(node, 3));
    assert!(rig.read(0, 0..3).unwrap() == unique(0..3, 0));
    rig.settle();
    assert_eq!((rig.pool(0).damaged_blocks, rig.pool(0).repaired_blocks), (1, 1));
    rig.restart(0).unwrap();
    assert!(rig.read(0, 0..3).unwrap() == unique(0..3, 0) && rig.pool(0).damaged_blocks == 0);

    assert_eq!(rig.read(0, 3..4), Err(IoError::Damaged));
    assert!(rig.read(0, 4..8).unwrap() == unique(4..8, 0));
    rig.write(0, 3, unique(3..4, 0)).unwrap();
    rig.settle();
    assert!(rig.read(1, 0..8).unwrap() == unique(0..8, 0));
}

/// Leaves little but blocks 0 to 5 in their segment, and overwrites other blocks until `is_done`.
fn clean_the_first_segment(rig: &mut Rig, is_done: impl Fn(&Rig) -> bool) {
    let mut rng = Rng::seed_from_u64(1);
    for version in 1..120 {
        let targets: Vec<u64> = (0..1024).map(|_| rng.random_range(100..40_000)).collect();
        let writes = targets
            .into_iter()
            .map(|block| (block, HostOp::Write { data: unique(block..block + 1, version) }));
        assert!(rig.run(0, writes).iter().all(Result::is_ok));
        if version == 1 {
            rig.run(0, [(6, HostOp::Zero { len: 34 * 4096 })]);
        }
        if is_done(rig) {
            return;
        }
    }
    panic!("the cleaner has not come to it");
}

fn with_40_blocks(nodes: usize) -> Rig {
    let mut rig = Rig::new(shape(nodes));
    rig.write(0, 0, unique(0..40, 0)).unwrap();
    rig.settle();
    rig
}

#[test]
fn a_damaged_block_that_the_cleaner_meets_is_repaired_with_no_sweep() {
    let mut rig = with_40_blocks(2);
    rig.damage_block(0, 3);
    clean_the_first_segment(&mut rig, |rig| rig.pool(0).repaired_blocks > 0);
    rig.settle();
    assert_eq!(rig.stat(0, "blocks swept from damaged segments"), 0);
    rig.restart(0).unwrap();
    rig.scrub(0, u64::MAX / 2);
    assert!(rig.read(0, 0..6).unwrap() == unique(0..6, 0) && rig.pool(0).damaged_blocks == 0);
}

#[test]
fn a_damaged_shared_block_is_repaired_with_no_search_while_its_last_sharer_has_it() {
    const STRIPES: u64 = 150;
    for is_overwritten in [false, true] {
        let mut rig = with_40_blocks(2);
        rig.write(0, 50, unique(3..4, 0)).unwrap();
        rig.settle();
        if is_overwritten {
            rig.write(0, 50, unique(50..51, 0)).unwrap();
        }
        rig.damage_block(0, 3);
        clean_the_first_segment(&mut rig, |rig| rig.pool(0).repaired_blocks > 0);
        rig.settle();
        let listed = rig.stat(0, "stripes listed");
        assert_eq!(listed >= STRIPES, is_overwritten, "it listed {listed} stripes");
        rig.restart(0).unwrap();
        assert!(rig.read(0, 0..6).unwrap() == unique(0..6, 0) && rig.pool(0).damaged_blocks == 0);
    }
}

#[test]
fn the_cleaner_reports_a_damaged_block_that_has_no_other_copy() {
    let mut rig = with_40_blocks(1);
    rig.damage_block(0, 3);
    clean_the_first_segment(&mut rig, |rig| rig.pool(0).damaged_blocks > 0);
    rig.settle();
    assert!(rig.status(0).volumes[0].lost_blocks.is_some());
    assert_eq!(rig.read(0, 3..4), Err(IoError::Damaged));
    assert!(rig.read(0, 0..3).unwrap() == unique(0..3, 0));
}

#[test]
fn a_damaged_header_costs_no_block() {
    let (mut rig, block) = (with_40_blocks(1), unique(3..4, 0));
    for drive in [1, 2] {
        let medium = rig.medium(0, drive);
        if let Some(at) = medium[..8 * MIB].windows(block.len()).position(|bytes| bytes == block) {
            medium[at - 20..at].fill(0xff);
        }
    }
    clean_the_first_segment(&mut rig, |rig| rig.stat(0, "blocks swept from damaged segments") > 0);
    rig.settle();
    rig.restart(0).unwrap();
    assert!(rig.read(0, 0..6).unwrap() == unique(0..6, 0));
}

#[test]
fn a_wrecked_capacity_drive_costs_only_its_own_blocks() {
    let mut rig = Rig::new(shape(1));
    rig.write(0, 0, unique(0..2048, 0)).unwrap();
    rig.settle();
    rig.cluster.crash(0);
    rig.medium(0, 1)[4096..32 * MIB].fill(0x55);
    rig.restart(0).unwrap();
    let results = rig.run(0, (0..2048).map(|block| (block, HostOp::Read { len: 4096 })));
    let whole =
        (0..).zip(&results).filter(|(block, result)| **result == Ok(unique(*block..block + 1, 0))).count();
    let damaged = results.iter().filter(|result| **result == Err(IoError::Damaged)).count();
    assert!(whole + damaged == 2048 && (900..1150).contains(&whole), "{whole} whole, {damaged} damaged");
}

#[test]
fn damage_in_the_middle_of_the_log_is_not_taken_for_its_end() {
    let mut rig = Rig::new(shape(1));
    (0..3).for_each(|block| rig.write(0, block, unique(block..block + 1, 0)).unwrap());
    rig.cluster.crash(0);
    assert_eq!(rig.damage(0, 0, &unique(1..2, 0)), 1);
    assert!(rig.restart(0).unwrap_err().contains("the write log is damaged"));
}

#[test]
fn a_node_with_an_old_image_of_its_drives_serves_nothing_stale() {
    let mut rig = Rig::new(shape(3));
    rig.write(0, 0, unique(0..2048, 0)).unwrap();
    rig.settle();
    let images: Vec<Vec<u8>> = (0..3).map(|drive| rig.medium(0, drive)[..32 * MIB].to_vec()).collect();
    rig.write(0, 0, unique(0..2048, 1)).unwrap();
    rig.settle();
    rig.cluster.crash(0);
    for (drive, image) in images.iter().enumerate() {
        rig.medium(0, drive)[..32 * MIB].copy_from_slice(image);
    }
    // With no API nothing can drop it, however often it tries.
    for _ in 0..3 {
        rig.restart(0).unwrap();
        for stripe in 0..8 {
            let op = HostOp::Read { len: 1 << 20 };
            rig.cluster
                .submit(0, HostIo { tag: stripe, volume: VOLUME, attach_epoch: 1, offset: stripe << 20, op });
        }
        rig.cluster.run_for(SECOND);
        assert!(rig.cluster.done.drain(..).all(|(n, data)| data == Ok(unique(n * 256..(n + 1) * 256, 1))));
    }
    assert!(rig.status(0).maps[0].diverged > 0);
    rig.restart(0).unwrap();
    rig.start_api();
    rig.cluster.run_for(10 * SECOND);
    assert!(rig.cluster.api.as_ref().unwrap().follows_plan() && rig.stat(0, "shards resynced") == 8);
    assert!(rig.read(0, 0..2048).unwrap() == unique(0..2048, 1));
}

#[test]
fn frames_of_noise_from_a_peer_are_refused_without_a_panic() {
    let mut rig = Rig::new(shape(3));
    let (peer, mut rng, mut refused) = (rig.cluster.machines[1].store.unwrap(), Rng::seed_from_u64(1), 0);
    let engine = rig.cluster.engine(0).unwrap();
    assert!(matches!(engine.receive(peer, &[0xff; 64]), Err(PeerError::Malformed(_))));
    for _ in 0..50_000 {
        // Mostly small numbers, so that many messages get past their first fields.
        let mut body: Vec<u8> = (0..rng.random_range(1..70))
            .map(|_| [0, 0, 0, 1, 3, rng.random()][rng.random_range(0..6)])
            .collect();
        body[0] = rng.random_range(0..10);
        let frame =
            [&(body.len() as u32).to_le_bytes()[..], &orlop_types::checksum(0, &body).to_le_bytes(), &body]
                .concat();
        refused += usize::from(engine.receive(peer, &frame).is_err());
        engine.poll(&mut Vec::new());
    }
    assert!((40_000..50_000).contains(&refused), "{refused}");
}

#[test]
fn read_errors_that_pass_lose_nothing() {
    let mut rig = Rig::new(shape(1));
    let (mut rng, mut versions) = (Rng::seed_from_u64(1), vec![None; 30_000]);
    for version in 0..100 {
        rig.cluster.unreadable = (rig.stat(0, "segments shelved") == 0).then_some(0);
        let targets: Vec<u64> = (0..1024).map(|_| rng.random_range(0..30_000)).collect();
        for (tag, &block) in (version * 1024..).zip(&targets) {
            versions[block as usize] = Some(version);
            let op = HostOp::Write { data: unique(block..block + 1, version) };
            rig.cluster.submit(0, HostIo { tag, volume: VOLUME, attach_epoch: 1, offset: block * 4096, op });
        }
        rig.cluster.run_for(SECOND / 2);
    }
    rig.cluster.run_until("the writes ended", |cluster| cluster.done.len() == 100 * 1024).unwrap();
    assert!(rig.cluster.done.drain(..).all(|(_, result)| result.is_ok()));
    assert!(rig.stat(0, "segments shelved") > 0 && rig.stat(0, "segments cleaned") > 0);
    for (block, data) in (0..).zip(rig.read(0, 0..30_000).unwrap().chunks(4096)) {
        let expected =
            versions[block as usize].map_or(vec![0; 4096], |version| unique(block..block + 1, version));
        assert!(data == expected, "block {block}");
    }
}
