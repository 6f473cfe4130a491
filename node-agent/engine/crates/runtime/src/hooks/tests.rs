use std::os::unix::fs::FileExt;

use orlop_node::DriveOp;

use super::forgetful::{Forgetful, Omission};
use crate::drives::tests::{LEN, Rig, write};

fn forgetful(omission: Option<Omission>, seed: u64) -> Rig {
    Rig::new(|table, poller| Box::new(Forgetful::new(table, poller, omission, seed).unwrap()))
}

/// How many of the sectors at the start a kill would leave holding `byte`.
fn surviving(rig: &Rig, byte: u8) -> usize {
    let mut bytes = vec![0; LEN];
    rig.file.as_file().read_exact_at(&mut bytes, 0).unwrap();
    assert!(bytes.chunks(512).all(|sector| sector == [sector[0]; 512]), "a sector is torn");
    bytes.chunks(512).filter(|sector| sector[0] == byte).count()
}

/// Whether some seed loses the whole of a write of ones, and whether some seed tears it.
fn losses(omission: Option<Omission>, steps: fn(&mut Rig)) -> (bool, bool) {
    let survivors: Vec<usize> = (0..30)
        .map(|seed| {
            let mut rig = forgetful(omission, seed);
            steps(&mut rig);
            surviving(&rig, 1)
        })
        .collect();
    (survivors.contains(&0), survivors.iter().any(|count| (1..LEN / 512).contains(count)))
}

#[test]
fn reads_see_writes() {
    forgetful(None, 1).check_that_reads_see_writes();
}

#[test]
fn a_discard_shrinks_the_file() {
    forgetful(None, 1).check_that_a_discard_frees_its_range_alone();
}

#[test]
fn what_is_durable_survives() {
    assert_eq!(losses(None, |rig| drop(rig.run([write(0, 1, true)]))), (false, false));
    let flushed: fn(&mut Rig) = |rig| {
        rig.run([write(0, 1, false)]);
        rig.run([DriveOp::Flush]);
    };
    assert_eq!(losses(None, flushed), (false, false));
    assert_eq!(losses(Some(Omission::DurableWrites), flushed), (false, false));
    assert_eq!(losses(Some(Omission::Flushes), flushed), (true, true));
}

#[test]
fn a_flush_does_not_bring_back_what_a_durable_write_replaced() {
    let steps = |rig: &mut Rig| {
        [write(0, 2, false), write(0, 1, true), DriveOp::Flush].into_iter().for_each(|op| drop(rig.run([op])))
    };
    assert_eq!(losses(None, steps), (false, false));
}

#[test]
fn the_rest_is_lost_or_torn() {
    assert_eq!(losses(None, |rig| drop(rig.run([write(0, 1, false)]))), (true, true));
    assert_eq!(losses(None, |rig| rig.start(write(0, 1, true))), (true, true), "in flight");
    assert_eq!(
        losses(None, |rig| drop(rig.run([write(0, 1, false), DriveOp::Flush]))),
        (true, true),
        "beside a flush"
    );
    assert_eq!(losses(Some(Omission::DurableWrites), |rig| drop(rig.run([write(0, 1, true)]))), (true, true));
}
