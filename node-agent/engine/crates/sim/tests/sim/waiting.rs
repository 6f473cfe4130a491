//! I/O that has to wait must not hold up I/O that need not.

use orlop_node::{HostIo, HostOp, pb};
use orlop_sim::SECOND;

use crate::rig::{Rig, VOLUME, shape, unique, volume};

fn step_until(rig: &mut Rig, holds: impl Fn(&Rig) -> bool) {
    let deadline = rig.cluster.now + 10 * SECOND;
    while !holds(rig) {
        assert!(rig.cluster.now < deadline);
        rig.cluster.step(deadline);
    }
}

/// Submits a MiB to each of 32 stripes, which is far more than the gateway's window.
fn flood(rig: &mut Rig, volume: u64, op: impl Fn() -> HostOp) {
    for stripe in 0..32 {
        rig.cluster.submit(
            0,
            HostIo { tag: 1000 + stripe, volume, attach_epoch: 1, offset: stripe << 20, op: op() },
        );
    }
    rig.cluster.run_for(SECOND);
    assert!(rig.cluster.done.len() < 28);
    rig.cluster.done.clear();
}

#[test]
fn a_volume_that_one_node_has_not_heard_of_holds_up_no_other() {
    let mut rig = Rig::new(shape(3));
    let new = pb::Catalog { volumes: vec![pb::Volume { id: 2000, ..volume(3) }], ..Default::default() };
    (0..2).for_each(|node| rig.cluster.engine(node).unwrap().apply(new.clone()).unwrap());
    rig.cluster.run_for(SECOND);
    flood(&mut rig, 2000, || HostOp::Write { data: unique(0..256, 0) });
    rig.write(0, 0, unique(0..2048, 0)).unwrap();

    rig.cluster.engine(2).unwrap().apply(new).unwrap();
    rig.cluster.run_for(5 * SECOND);
    assert_eq!(rig.status(2).volumes[1].mapped_bytes, 32 << 20);
}

#[test]
fn reads_that_no_copy_can_answer_hold_up_no_others() {
    let mut rig = Rig::new(shape(3));
    rig.write(0, 1 << 20, unique(0..2048, 0)).unwrap();
    rig.settle();
    // Node 2 dies when the others have logged its records, and have not heard that they are committed.
    for stripe in 0..32 {
        for piece in 0..8 {
            let (op, offset) = (HostOp::Write { data: unique(0..1, 1) }, stripe << 20 | piece << 17);
            rig.cluster.submit(2, HostIo { tag: offset, volume: VOLUME, attach_epoch: 1, offset, op });
        }
    }
    step_until(&mut rig, |rig| rig.status(0).backlog_bytes > 200 * 4096);
    rig.cluster.crash(2);
    rig.cluster.run_for(SECOND);
    rig.cluster.done.clear();
    flood(&mut rig, VOLUME, || HostOp::Read { len: 1 << 20 });
    assert!(rig.read(0, 1 << 20..(1 << 20) + 2048).unwrap() == unique(0..2048, 0));
}

#[test]
fn writes_are_destaged_past_a_long_trim_which_survives_a_restart() {
    let mut rig = Rig::new(shape(1));
    (0..256).for_each(|n| rig.write(0, n * 1024, unique(0..1024, 0)).unwrap());
    rig.settle();
    let mapped = |rig: &Rig| rig.status(0).volumes[0].mapped_bytes;
    rig.cluster.submit(
        0,
        HostIo { tag: 0, volume: VOLUME, attach_epoch: 1, offset: 0, op: HostOp::Zero { len: 64 << 40 } },
    );
    let op = HostOp::Write { data: unique(0..1, 1) };
    rig.cluster.submit(0, HostIo { tag: 1, volume: VOLUME, attach_epoch: 1, offset: 4096 * 200_000, op });
    // The new block reaches the store while most of the old ones are still mapped.
    step_until(&mut rig, |rig| rig.pool(0).stored_bytes > 1024 * 4108);
    assert!(mapped(&rig) > 1 << 29, "{}", mapped(&rig));
    step_until(&mut rig, |rig| mapped(rig) < 1 << 29);
    rig.cluster.done.clear();
    rig.restart(0).unwrap();
    rig.settle();
    assert_eq!(mapped(&rig), 4096);
    assert!(rig.read(0, 199_999..200_001).unwrap() == [vec![0; 4096], unique(0..1, 1)].concat());
}
