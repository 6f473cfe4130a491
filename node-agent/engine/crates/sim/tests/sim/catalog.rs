use orlop_node::{HostIo, HostOp, IoError, pb};
use orlop_sim::SECOND;

use crate::rig::{Rig, VOLUME, shape, unique, volume};

fn apply(rig: &mut Rig, node: usize, volumes: Vec<pb::Volume>) -> Result<(), String> {
    let outcome = rig.cluster.engine(node).unwrap().apply(pb::Catalog { volumes, ..Default::default() });
    rig.cluster.run_for(SECOND);
    outcome.map_err(|error| error.to_string())
}

#[test]
fn only_the_order_to_delete_frees_data_and_it_cannot_be_taken_back() {
    let mut rig = Rig::new(shape(1));
    rig.write(0, 0, unique(0..4, 0)).unwrap();
    apply(&mut rig, 0, vec![]).unwrap();
    apply(&mut rig, 0, vec![pb::Volume { revision: 0, attachments: vec![], ..volume(1) }]).unwrap();
    rig.restart(0).unwrap();
    assert!(rig.read(0, 0..4).unwrap() == unique(0..4, 0));

    apply(&mut rig, 0, vec![pb::Volume { revision: 2, deleted: true, ..volume(1) }]).unwrap();
    apply(&mut rig, 0, vec![pb::Volume { revision: 3, ..volume(1) }]).unwrap();
    assert_eq!(rig.read(0, 0..4), Err(IoError::Fenced));
    assert!(rig.status(0).volumes[0].purged && rig.pool(0).stored_bytes == 0);
}

#[test]
fn a_bad_update_is_refused_and_the_rest_is_taken() {
    let mut rig = Rig::new(shape(1));
    apply(&mut rig, 0, vec![pb::Volume { revision: 2, attachments: vec![], ..volume(1) }]).unwrap();
    let next = pb::Volume { revision: 3, attachments: vec![], ..volume(1) };
    let bad = [
        (pb::Volume { size_bytes: 4096, ..next.clone() }, "cannot shrink"),
        (pb::Volume { size_bytes: 1 << 51, ..next.clone() }, "up to 1Pi"),
        (pb::Volume { uuid: "other".into(), deleted: true, ..next.clone() }, "another volume has its id"),
        (pb::Volume { id: 2, ..next.clone() }, "at least 256"),
        (pb::Volume { map: 3, ..next.clone() }, "no shard map"),
        (pb::Volume { revision: 3, ..volume(1) }, "a fenced attachment cannot return"),
    ];
    for (n, (update, why)) in bad.into_iter().enumerate() {
        let error =
            apply(&mut rig, 0, vec![update, pb::Volume { id: 2000 + n as u64, ..volume(1) }]).unwrap_err();
        assert!(error.contains("\"data\"") && error.contains(why), "{error}");
        assert_eq!((rig.status(0).volumes.len(), rig.status(0).volumes[0].revision), (n + 2, 2));
    }
    let other_map = rig.cluster.catalog(1, 8);
    assert!(rig.cluster.engine(0).unwrap().apply(other_map).is_err());
}

#[test]
fn io_past_the_end_of_a_volume_is_invalid() {
    let mut rig = Rig::new(shape(1));
    let end = (64 << 40) / 4096;
    rig.write(0, end - 1, unique(0..1, 0)).unwrap();
    assert_eq!(rig.write(0, end - 1, unique(0..2, 0)), Err(IoError::Invalid));
    assert!(rig.read(0, end - 1..end).unwrap() == unique(0..1, 0));
}

#[test]
fn a_fence_waits_for_the_old_hosts_uncommitted_write() {
    let mut rig = Rig::new(shape(3));
    // One write for each of many shards, so that some are led by a node that stays up.
    rig.cluster.crash(2);
    for tag in 0..16 {
        let op = HostOp::Write { data: unique(0..1, 0) };
        rig.cluster.submit(0, HostIo { tag, volume: VOLUME, attach_epoch: 1, offset: tag << 20, op });
    }
    rig.cluster.run_for(SECOND);
    assert!(rig.cluster.done.is_empty());
    apply(&mut rig, 0, vec![pb::Volume { revision: 2, attachments: vec![], ..volume(3) }]).unwrap();
    assert!(
        rig.cluster.done.len() == 16
            && rig.cluster.done.iter().all(|(_, result)| *result == Err(IoError::Fenced))
    );
    assert_eq!((rig.status(0).volumes[0].revision, rig.status(0).volumes[0].fenced_revision), (2, 0));
    rig.restart(2).unwrap();
    assert_eq!(rig.status(0).volumes[0].fenced_revision, 2);
}

#[test]
fn a_node_that_was_away_for_thousands_of_deletes_frees_the_volume_and_does_not_bring_it_back() {
    let mut rig = Rig::new(shape(3));
    rig.start_api();
    rig.write(0, 0, unique(0..4, 0)).unwrap();
    rig.settle();
    rig.cluster.crash(2);
    rig.cluster.run_for(3 * SECOND);
    rig.cluster.api.as_mut().unwrap().catalog.volumes.clear();
    let deleted = |id| pb::Volume { id, revision: 2, deleted: true, ..volume(3) };
    for ids in [VOLUME..VOLUME + 1, 2000..4000, 4000..4001] {
        apply(&mut rig, 0, ids.map(deleted).collect()).unwrap();
    }
    rig.restart(2).unwrap();
    rig.settle();
    assert_eq!(rig.pool(2).stored_bytes, 0);
    assert!(
        rig.cluster.machines.iter().flat_map(|machine| &machine.catalog.volumes).all(|volume| volume.deleted)
    );
}

#[test]
fn a_deleted_volume_is_remembered_while_its_writes_are_dirty() {
    let mut rig = Rig::new(shape(1));
    rig.write(0, 0, unique(0..4, 0)).unwrap();
    for ids in [VOLUME..VOLUME + 1, 2000..4000] {
        let volumes = ids.map(|id| pb::Volume { id, revision: 2, deleted: true, ..volume(1) }).collect();
        rig.cluster.engine(0).unwrap().apply(pb::Catalog { volumes, ..Default::default() }).unwrap();
        rig.cluster.run_for(SECOND / 10);
    }
    rig.settle();
    assert_eq!(rig.pool(0).stored_bytes, 0);
}
