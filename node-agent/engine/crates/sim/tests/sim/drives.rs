//! Drives that must be refused, and left as they were.

use orlop_node::{Action, Config, DriveInfo, DriveOp, Engine, LABEL_AREA, Tuning, pb, probe};

use crate::rig::{MIB, Rig, shape, unique};

/// The start of each drive of a node that has served.
fn used_areas(node: usize) -> Vec<Vec<u8>> {
    let mut rig = Rig::new(shape(2));
    (0..3).map(|drive| rig.medium(node, drive)[..LABEL_AREA].to_vec()).collect()
}

/// Opens drives that start with `areas`, and returns the error. Any write fails the test.
fn refusal(areas: &[Vec<u8>], change: impl Fn(&mut Config)) -> String {
    let drive = |n| DriveInfo {
        rotational: false,
        path: format!("/dev/d{n}"),
        size: 128 << 20,
        sector: 512,
        role: pb::Role::Capacity,
        blank: true,
    };
    let (drives, tuning) = ((0..areas.len()).map(drive).collect(), Tuning::for_memory(96 * MIB));
    let mut config =
        Config { cluster: "simulated".into(), node: "node-0".into(), drives, seed: 1, tuning, salvage: None };
    change(&mut config);
    let (mut engine, mut actions) = (Engine::open(config), Vec::new());
    engine.poll(&mut actions);
    for action in actions.drain(..) {
        let Action::Drive(mut io) = action else { panic!("{action:?}") };
        let DriveOp::Read { offset: 0, buf } = &mut io.op else { panic!("{io:?}") };
        buf.copy_from_slice(&areas[io.drive]);
        engine.drive_done(io, true);
    }
    engine.poll(&mut actions);
    assert!(actions.is_empty() && engine.state() == pb::State::Failed, "{actions:?}");
    engine.status().error
}

#[track_caller]
fn assert_says(error: String, words: &str) {
    assert!(error.contains(words), "{error}");
}

#[test]
fn drives_of_another_cluster_node_or_store_are_refused() {
    let areas = used_areas(0);
    assert_says(
        refusal(&areas, |config| config.cluster = "other".into()),
        "/dev/d0 holds data of Orlop cluster simulated",
    );
    assert_says(refusal(&used_areas(1), |_| {}), "/dev/d0 holds data of node \"node-1\"");
    assert_says(
        refusal(&[areas[0].clone(), areas[1].clone(), areas[1].clone()], |_| {}),
        "not two drives of one store",
    );
}

#[test]
fn a_store_with_a_drive_missing_blank_or_shrunk_is_not_made_anew() {
    let mut areas = used_areas(0);
    assert_says(refusal(&areas, |config| config.drives[2].size /= 2), "/dev/d2 has shrunk");
    assert_says(refusal(&areas[1..], |_| {}), "has 3 drives, and only 2");
    areas[0].fill(0);
    assert_says(refusal(&areas, |_| {}), "has 3 drives, and only 2");
}

#[test]
fn a_store_whose_roots_are_gone_is_not_made_anew() {
    let mut areas = used_areas(0);
    areas.iter_mut().for_each(|area| area[4096..3 * 4096].fill(0));
    assert_says(refusal(&areas, |_| {}), "no drive has a whole checkpoint");
}

#[test]
fn a_newer_format_is_refused() {
    let mut areas = used_areas(0);
    areas[1][8] = 3;
    assert_eq!(probe(&areas[1]).unwrap().format_version, 3);
    assert_says(refusal(&areas, |_| {}), "/dev/d1 has drive format 3");
}

#[test]
fn only_blank_drives_of_a_usable_size_are_formatted() {
    let blank = [vec![0; LABEL_AREA]];
    assert_says(refusal(&blank, |config| config.drives[0].blank = false), "/dev/d0 is not known to be blank");
    assert_says(refusal(&blank, |config| config.drives[0].size = 1 << 20), "/dev/d0 has 1048576 bytes");
    assert_says(refusal(&blank, |config| config.drives[0].role = pb::Role::Cache), "no capacity drive");
}

#[test]
fn a_damaged_label_is_read_from_its_second_copy() {
    let mut rig = Rig::new(shape(1));
    rig.write(0, 0, unique(0..4, 0)).unwrap();
    rig.medium(0, 1)[30] ^= 1;
    rig.restart(0).unwrap();
    assert!(rig.read(0, 0..4).unwrap() == unique(0..4, 0));
}
