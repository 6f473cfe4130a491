//! A node that returns with volumes whose deletes the others have forgotten.

use orlop_node::{HostIo, HostOp, pb};
use orlop_sim::{MS, SECOND};

use crate::rig::{Rig, VOLUME, shape, snapshot, unique, volume};

const OTHER: u64 = 1001;

fn deleted(id: u64) -> pb::Volume {
    pb::Volume { id, revision: 2, deleted: true, ..volume(3) }
}

fn knows(rig: &Rig, node: usize, id: u64) -> bool {
    rig.cluster.machines[node].catalog.volumes.iter().any(|volume| volume.id == id)
}

/// The last node is back, after `first` and 17,000 more were deleted.
fn missed(rig: &mut Rig, first: pb::Volume) {
    let id = first.id;
    rig.settle();
    rig.evict(2);
    rig.api().catalog.volumes.retain(|volume| volume.id != id);
    for volumes in [vec![first], (10_000..27_000).map(deleted).collect(), vec![deleted(27_000)]] {
        rig.cluster.engine(0).unwrap().apply(pb::Catalog { volumes, ..Default::default() }).unwrap();
        rig.cluster.run_for(2 * SECOND);
    }
    assert!(!knows(rig, 0, id) && !knows(rig, 1, id));
    rig.heal();
    // A new link starts with the whole catalog.
    rig.restart(2).unwrap();
    rig.heal();
    assert!(!knows(rig, 0, id) && !knows(rig, 1, id));
}

fn refill_first_from_last(rig: &mut Rig) {
    let last = rig.store(2);
    let plan = &mut rig.api().catalog.plans[0];
    plan.shards.iter_mut().for_each(|homes| homes.stores.sort_by_key(|&store| store != last));
    plan.version += 1;
    rig.heal();
    rig.evict(0);
    rig.cluster.machines[0].drives.iter_mut().for_each(|(_, drive)| drive.medium.fill(0));
    rig.cluster.start(0);
    rig.cluster.run_for(2 * SECOND);
    rig.heal();
    rig.settle();
}

#[test]
fn a_volume_stays_deleted_and_its_stale_copy_is_freed_only_on_an_order() {
    let mut rig = Rig::new(shape(3));
    rig.start_api();
    rig.api().catalog.volumes.push(pb::Volume { id: OTHER, ..volume(3) });
    rig.write(0, 0, unique(0..4, 0)).unwrap();
    missed(&mut rig, deleted(VOLUME));
    let op = HostOp::Read { len: 4096 };
    assert!(rig.cluster.submit(2, HostIo { tag: 0, volume: VOLUME, attach_epoch: 1, offset: 0, op }));
    rig.cluster.run_for(SECOND);
    assert!(rig.cluster.done.is_empty());
    assert!(rig.pool(2).stored_bytes >= 4 * 4096);

    // The stores still agree on what there is, which every delete waits for.
    rig.api().catalog.volumes = vec![deleted(OTHER)];
    rig.settle();
    assert!((0..3).all(|node| rig.status(node).volumes.iter().any(|one| one.id == OTHER && one.purged)));

    // A store that is filled from the stale one gets none of its rows.
    rig.api().catalog.volumes.push(pb::Volume { id: 1002, ..volume(3) });
    refill_first_from_last(&mut rig);
    assert!(rig.pool(0).stored_bytes == 0 && rig.pool(2).stored_bytes > 0);

    rig.api().catalog.volumes = vec![deleted(VOLUME)];
    rig.settle();
    assert_eq!(rig.pool(2).stored_bytes, 0);
}

#[test]
fn a_snapshot_stays_deleted_and_its_volume_can_be_cut_again() {
    let mut rig = Rig::new(shape(3));
    rig.start_api();
    rig.write(0, 0, unique(0..4, 0)).unwrap();
    rig.api().catalog.volumes.push(snapshot(2000, 3, 0));
    rig.cluster.run_for(SECOND);
    rig.write(0, 0, unique(0..4, 1)).unwrap();
    missed(&mut rig, pb::Volume { deleted: true, ..snapshot(2000, 3, 0) });
    rig.api().catalog.volumes.push(snapshot(2001, 3, 1));
    rig.cluster.run_for(SECOND);
    assert!(rig.is_taken(2001));
    rig.write(2, 0, unique(0..1, 2)).unwrap();
    assert!(rig.read(2, 0..4).unwrap() == [unique(0..1, 2), unique(1..4, 1)].concat());
}

#[test]
fn a_new_volume_that_an_evicted_node_hears_of_first_is_not_kept_aside() {
    let mut rig = Rig::new(shape(3));
    rig.start_api();
    rig.evict(2);
    let until = rig.cluster.now + 60 * SECOND;
    rig.api().agents[2].down_until = until;
    rig.restart(2).unwrap();
    let new = pb::Volume { id: OTHER, ..volume(3) };
    let volumes = vec![new.clone()];
    rig.cluster.engine(2).unwrap().apply(pb::Catalog { volumes, ..Default::default() }).unwrap();
    rig.cluster.run_for(SECOND);
    assert_eq!(rig.cluster.machines[2].catalog.set_aside, [OTHER]);
    let op = HostOp::Read { len: 4096 };
    assert!(rig.cluster.submit(2, HostIo { tag: 0, volume: OTHER, attach_epoch: 1, offset: 0, op }));
    rig.cluster.run_for(SECOND);
    rig.api().catalog.volumes.push(new);
    rig.cluster.run_for(SECOND);
    assert_eq!(rig.cluster.done, [(0, Ok(vec![0; 4096]))]);
    assert!(rig.cluster.machines[2].catalog.set_aside.is_empty());
}

#[test]
fn a_store_that_is_filled_from_the_stale_one_gets_no_rows_of_a_deleted_clone() {
    let mut rig = Rig::new(shape(3));
    rig.start_api();
    rig.write(0, 0, unique(0..4, 0)).unwrap();
    let clone = pb::Volume { id: OTHER, origin: snapshot(0, 3, 0).origin, ..volume(3) };
    rig.api().catalog.volumes.push(clone.clone());
    rig.cluster.run_for(SECOND);
    let op = HostOp::Write { data: unique(0..16, 1) };
    assert!(rig.cluster.submit(0, HostIo { tag: 0, volume: OTHER, attach_epoch: 1, offset: 0, op }));
    rig.cluster.run_for(SECOND);
    assert_eq!(rig.cluster.done.pop(), Some((0, Ok(Vec::new()))));
    missed(&mut rig, pb::Volume { deleted: true, ..clone });
    refill_first_from_last(&mut rig);
    assert!(rig.pool(2).stored_bytes >= 20 * 4096);
    assert_eq!(rig.pool(0).stored_bytes, rig.pool(1).stored_bytes);
    assert!(rig.read(0, 0..4).unwrap() == unique(0..4, 0));
}

/// The last node is down, with an image of its drives from before [`OTHER`] and 1,101 more were deleted.
fn put_back_old_image(rig: &mut Rig) {
    rig.api().catalog.volumes.push(pb::Volume { id: OTHER, ..volume(3) });
    rig.write(0, 0, unique(0..4, 0)).unwrap();
    rig.settle();
    let image: Vec<_> = (0..3).map(|drive| rig.medium(2, drive).clone()).collect();
    rig.api().catalog.volumes.pop();
    for volumes in [vec![deleted(OTHER)], (10_000..11_100).map(deleted).collect(), vec![deleted(12_000)]] {
        rig.cluster.engine(0).unwrap().apply(pb::Catalog { volumes, ..Default::default() }).unwrap();
        rig.cluster.run_for(2 * SECOND);
    }
    assert!((0..3).all(|node| !knows(rig, node, OTHER)));

    // With the API down, no one is evicted.
    rig.api().down_until = rig.cluster.now + 5 * SECOND;
    rig.cluster.crash(2);
    (0..).zip(image).for_each(|(drive, old)| *rig.medium(2, drive) = old);
}

#[test]
fn an_old_image_of_a_node_that_was_never_evicted_brings_no_volume_back() {
    // The second time, it hears its peers first, and its links are lost before they have heard it.
    for loses_links in [false, true] {
        let mut rig = Rig::new(shape(3));
        rig.start_api();
        put_back_old_image(&mut rig);
        if loses_links {
            rig.cluster.start(2);
            while rig.cluster.status(2).unwrap().peers.iter().all(|peer| !peer.linked) {
                rig.cluster.step(rig.cluster.now + MS);
            }
            let until = rig.cluster.now + SECOND;
            rig.cluster.network.blocked.extend([0, 1].map(|node| ((2, node), until)));
            rig.cluster.run_for(SECOND / 10);
            (0..2).for_each(|node| rig.cluster.cut(2, node, MS));
        }
        rig.cluster.start(2);
        rig.cluster.run_for(3 * SECOND);
        assert!(rig.is_active(2));
        assert!(!knows(&rig, 0, OTHER) && !knows(&rig, 1, OTHER));
        assert_eq!(rig.cluster.machines[2].catalog.set_aside, [OTHER]);
        assert!(rig.read(2, 0..4).unwrap() == unique(0..4, 0));
    }
}

#[test]
fn a_greeting_that_is_cut_short_leaves_no_live_volume_aside() {
    let mut rig = Rig::new(shape(3));
    rig.start_api();
    // They fill three frames.
    let volumes = (2000..3500).map(|id| pb::Volume { id, name: "n".repeat(400), ..volume(3) }).collect();
    rig.cluster.engine(0).unwrap().apply(pb::Catalog { volumes, ..Default::default() }).unwrap();
    put_back_old_image(&mut rig);

    rig.cluster.crash(1);
    rig.cluster.network.bytes_left.insert((0, 2), 450_000);
    rig.cluster.start(2);
    rig.cluster.run_for(SECOND);
    rig.cluster.crash(0);
    rig.cluster.run_for(SECOND);
    assert_eq!(rig.cluster.network.bytes_left[&(0, 2)], 0);
    assert!(!knows(&rig, 2, 12_000), "the whole greeting came");
    let aside = &rig.cluster.machines[2].catalog.set_aside;
    assert!(*aside == [OTHER], "{} volumes are set aside", aside.len());
}
