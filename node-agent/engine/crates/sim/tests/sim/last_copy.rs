//! A shard's only in-sync copy, which no other copy checks.

use orlop_node::{HostIo, HostOp, PathState, pb};
use orlop_sim::{Command, SECOND, node_name};

use crate::rig::{Rig, VOLUME, shape, unique, volume};

/// The first of two nodes has taken a write alone.
fn alone() -> Rig {
    let mut rig = Rig::new(shape(2));
    rig.start_api();
    rig.cluster.crash(1);
    rig.write(0, 0, unique(0..1, 0)).unwrap();
    rig.cluster.run_for(4 * SECOND);
    rig
}

#[test]
fn it_serves_after_a_restart_while_the_other_node_stays_away() {
    let mut rig = alone();
    rig.cluster.crash(0);
    rig.cluster.start(0);
    rig.cluster.run_for(SECOND);
    assert!(rig.read(0, 0..1).unwrap() == unique(0..1, 0));
    rig.write(0, 0, unique(0..1, 1)).unwrap();
}

#[test]
fn a_restarted_copy_goes_on_alone_only_when_the_others_are_abandoned() {
    let mut rig = Rig::new(shape(3));
    rig.start_api();
    rig.write(0, 0, unique(0..2048, 0)).unwrap();
    (0..3).for_each(|node| rig.cluster.crash(node));
    rig.cluster.start(0);
    for node in 1..3 {
        rig.cluster.run_for(30 * SECOND);
        let api = rig.cluster.api.as_mut().unwrap();
        assert_eq!(api.map().version, 1);
        let plan = &mut api.catalog.plans[0];
        plan.abandoned.push(rig.cluster.machines[node].store.unwrap().0);
        (plan.version, plan.min_copies) = (plan.version + 1, 1);
    }
    assert!(rig.read(0, 0..2048).unwrap() == unique(0..2048, 0));
    rig.write(0, 0, unique(0..2048, 1)).unwrap();

    rig.cluster.start_all().unwrap();
    rig.cluster.run_until("it healed", |cluster| cluster.api.as_ref().unwrap().follows_plan()).unwrap();
    assert!(rig.read(2, 0..2048).unwrap() == unique(0..2048, 1));
}

#[test]
fn an_old_image_from_when_it_was_alone_serves_nothing() {
    let mut rig = alone();
    let images: Vec<Vec<u8>> = (0..3).map(|drive| rig.medium(0, drive).clone()).collect();
    rig.cluster.start(1);
    rig.cluster.run_until("it healed", |cluster| cluster.api.as_ref().unwrap().follows_plan()).unwrap();
    rig.write(0, 0, unique(0..1, 1)).unwrap();
    (0..2).for_each(|node| rig.cluster.crash(node));
    images.into_iter().enumerate().for_each(|(drive, image)| *rig.medium(0, drive) = image);
    rig.cluster.api.as_mut().unwrap().down_until = rig.cluster.now + 5 * SECOND;
    rig.cluster.start(0);
    rig.cluster.run_for(SECOND);
    for (tag, op) in (0..).zip([HostOp::Read { len: 4096 }, HostOp::Write { data: unique(1..2, 1) }]) {
        assert!(
            rig.cluster.submit(0, HostIo { tag, volume: VOLUME, attach_epoch: 1, offset: tag * 4096, op })
        );
    }
    rig.cluster.run_for(8 * SECOND);
    assert!(rig.cluster.done.is_empty());
    rig.cluster.start(1);
    rig.cluster.run_until("the I/O ended", |cluster| cluster.done.len() == 2).unwrap();
    assert!(std::mem::take(&mut rig.cluster.done).contains(&(0, Ok(unique(0..1, 1)))));
    assert!(rig.read(1, 0..2).unwrap() == unique(0..2, 1));
}

#[test]
fn no_second_path_serves_while_it_is_cut_off_with_the_first() {
    let mut rig = Rig::with_copies(1, shape(3));
    rig.start_api();
    let attachment =
        pb::Attachment { epoch: 2, gateways: vec![node_name(0), node_name(1)], ..Default::default() };
    rig.cluster.api.as_mut().unwrap().catalog.volumes[0] =
        pb::Volume { revision: 2, attach_epoch: 2, attachments: vec![attachment], ..volume(1) };
    rig.cluster.run_for(SECOND);
    (0..2).for_each(|node| rig.cluster.command(node, Some(((VOLUME, 2), node as u64)), Command::Connect, 0));
    rig.cluster.run_for(SECOND);
    assert!(std::mem::take(&mut rig.cluster.paths).contains(&(0, PathState::Active)));

    let end = rig.cluster.now + 15 * SECOND;
    rig.cluster.network.blocked.extend([(0, 1), (0, 2), (1, 0), (2, 0)].map(|pair| (pair, end)));
    rig.cluster.api.as_mut().unwrap().agents[0].down_until = end;
    rig.cluster.run_for(14 * SECOND);
    assert_eq!(rig.cluster.api.as_ref().unwrap().map().active.len(), 2);
    assert!(!rig.cluster.paths.contains(&(1, PathState::Active)));
    rig.cluster.run_for(10 * SECOND);
    assert!(
        [(0, PathState::Lost), (1, PathState::Active)].iter().all(|news| rig.cluster.paths.contains(news))
    );
}

#[test]
fn an_old_image_does_not_bring_back_a_write_that_was_dropped() {
    let mut rig = Rig::new(shape(2));
    rig.start_api();
    let heal = |rig: &mut Rig| {
        rig.cluster.run_for(10 * SECOND);
        rig.cluster.run_until("it healed", |cluster| cluster.api.as_ref().unwrap().follows_plan()).unwrap();
        rig.cluster.run_for(SECOND);
    };
    // The first node logs the stripes that it leads, and the other never hears of them.
    rig.cluster.network.blocked.insert((0, 1), rig.cluster.now + SECOND);
    for stripe in 0..16 {
        let op = HostOp::Write { data: unique(0..1, 0) };
        rig.cluster
            .submit(0, HostIo { tag: stripe, volume: VOLUME, attach_epoch: 1, offset: stripe << 20, op });
    }
    rig.cluster.run_for(SECOND / 10);
    rig.cluster.crash(0);
    let images: Vec<Vec<u8>> = (0..3).map(|drive| rig.medium(0, drive).clone()).collect();
    rig.cluster.run_for(5 * SECOND);
    rig.cluster.start(0);
    heal(&mut rig);
    assert!(rig.stat(0, "records dropped in a takeover") > 0);

    // Each takeover that the other node does not hear raises the old image's term, until it passes for new.
    rig.cluster.crash(0);
    images.into_iter().enumerate().for_each(|(drive, image)| *rig.medium(0, drive) = image);
    rig.cluster.crash(1);
    for _ in 0..8 {
        rig.cluster.start(0);
        rig.cluster.run_for(SECOND / 2);
        rig.cluster.crash(0);
    }
    rig.cluster.start_all().unwrap();
    heal(&mut rig);
    assert!(orlop_types::is_zero(&rig.read(1, 0..16 * 256).unwrap()));
}
