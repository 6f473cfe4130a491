//! Work follows what has changed, and not what is stored (P9).

use std::ops::Range;

use orlop_node::{HostOp, IoError, pb};
use orlop_sim::{Cluster, SECOND};
use orlop_types::{Striping, VolumeId};

use crate::rig::{Rig, VOLUME, shape, snapshot, unique, volume};

/// It shrinks to little, so that many fit.
fn small(block: u64, version: u64) -> Vec<u8> {
    let mut data = vec![0; 4096];
    data[..16].copy_from_slice([block + 1, version].map(u64::to_le_bytes).as_flattened());
    data
}

fn write(rig: &mut Rig, blocks: impl Iterator<Item = u64>, version: u64) {
    for some in blocks.collect::<Vec<_>>().chunks(256) {
        let writes = some.iter().map(|&block| (block, HostOp::Write { data: small(block, version) }));
        assert!(rig.run(0, writes).iter().all(Result::is_ok));
    }
}

fn first_blocks(stripes: Range<u64>) -> impl Iterator<Item = u64> {
    stripes.map(|stripe| stripe * 256)
}

fn take(rig: &mut Rig, generation: u32) -> u64 {
    let (id, copies) = (VOLUME + 1 + u64::from(generation), rig.api().map().id as usize);
    rig.api().catalog.volumes.push(snapshot(id, copies, generation));
    rig.cluster.run_for(2 * SECOND);
    assert!(rig.is_taken(id));
    id
}

fn delete(rig: &mut Rig, id: u64) {
    let volume = rig.api().catalog.volumes.iter_mut().find(|volume| volume.id == id).unwrap();
    (volume.deleted, volume.revision) = (true, volume.revision + 1);
}

fn trim(rig: &mut Rig, blocks: Range<u64>) {
    assert!(
        rig.run(0, [(blocks.start, HostOp::Zero { len: (blocks.end - blocks.start) * 4096 })])[0].is_ok()
    );
}

#[test]
fn a_returning_node_compares_only_the_regions_of_what_it_missed() {
    const STRIPES: u64 = 16_384;
    let mut rig = Rig::new(shape(3));
    rig.start_api();
    // Every kind of change to a row comes first, since each must keep the sums right.
    write(&mut rig, first_blocks(0..STRIPES), 0);
    write(&mut rig, first_blocks(0..1000), 1);
    let id = take(&mut rig, 0);
    write(&mut rig, first_blocks(500..1500), 2);
    trim(&mut rig, 1400 * 256..2400 * 256);
    rig.settle();
    delete(&mut rig, id);
    rig.settle();

    rig.evict(2);
    let missed = || first_blocks(0..10).map(|block| block * 1601 + 1);
    write(&mut rig, missed(), 3);
    trim(&mut rig, 9000 * 256..9000 * 256 + 1);
    // It changes nothing, but leaves the node behind in every shard.
    trim(&mut rig, 1 << 30..1 << 31);
    rig.heal();
    rig.settle();

    assert_eq!(rig.stat(2, "shards resynced"), 256);
    let compared = rig.stat(2, "stripes resynced");
    assert!((11..11 * 16).contains(&compared), "it compared {compared} stripes");
    assert_eq!(rig.status(2).volumes[0].mapped_bytes, rig.status(0).volumes[0].mapped_bytes);
    assert!(missed().all(|block| rig.read(2, block..block + 1).unwrap() == small(block, 3)));
    assert!(rig.read(2, 9000 * 256..9000 * 256 + 1).unwrap() == [0; 4096]);
}

#[test]
fn a_returning_node_drops_what_a_trim_hides_that_its_primary_has_yet_to_sweep() {
    const STRIPES: u64 = 16_384;
    let mut rig = Rig::new(shape(3));
    rig.start_api();
    write(&mut rig, first_blocks(0..STRIPES), 0);
    rig.evict(2);
    trim(&mut rig, 1 << 30..1 << 31);
    rig.cluster.run_for(4 * SECOND);

    // The other shards join while this trim is being swept.
    rig.cluster.start_all().unwrap();
    while rig.stat(2, "shards resynced") == 0 {
        rig.cluster.run_for(20);
    }
    assert!(rig.stat(2, "shards resynced") < 128);
    trim(&mut rig, 0..STRIPES * 256);
    rig.heal();
    rig.settle();
    assert_eq!(rig.status(2).volumes[0].mapped_bytes, 0);
}

#[test]
fn changed_blocks_and_a_snapshots_delete_read_only_the_stripes_that_changed() {
    const STRIPES: u64 = 300;
    let mut rig = Rig::with_copies(1, shape(1));
    rig.cluster.api = Some(orlop_sim::Api::new(rig.cluster.machines[0].catalog.clone()));
    write(&mut rig, 0..STRIPES * 256, 0);
    let base = take(&mut rig, 0);
    let changed = [5, 100 * 256 + 7, 299 * 256 + 255];
    write(&mut rig, changed.into_iter(), 1);
    let later = take(&mut rig, 1);
    rig.settle();
    // What the directory knows of generations must outlast a restart.
    rig.restart(0).unwrap();
    rig.settle();

    let (mut listed, mut offset) = (Vec::new(), 0);
    let mut listings = 0;
    while offset < 64 << 40 {
        let before = rig.stat(0, "stripes listed");
        let changes =
            rig.cluster.engine(0).unwrap().changes(pb::GetChanges { snapshot: later, base, offset }).unwrap();
        listings += rig.stat(0, "stripes listed") - before;
        listed.extend(changes.ranges.iter().map(|range| (range.offset / 4096, range.length)));
        offset = changes.end;
        rig.cluster.run_for(SECOND / 100);
    }
    assert_eq!(listed, changed.map(|block| (block, 4096)));
    assert!(listings <= 9, "it listed {listings} stripes");

    let before = rig.stat(0, "stripes collected");
    delete(&mut rig, base);
    rig.settle();
    assert_eq!(rig.stat(0, "rows pruned"), 3);
    let collected = rig.stat(0, "stripes collected") - before;
    assert!((3..=9).contains(&collected), "it went through {collected} stripes");
}

#[test]
fn a_snapshots_delete_stays_small_through_a_restart() {
    let mut rig = Rig::with_copies(1, shape(1));
    rig.cluster.api = Some(orlop_sim::Api::new(rig.cluster.machines[0].catalog.clone()));
    write(&mut rig, 0..300 * 256, 0);
    let base = take(&mut rig, 0);
    write(&mut rig, first_blocks(0..40), 1);
    rig.settle();
    // Its pages must come from the drives, so a checkpoint ends first.
    rig.restart(0).unwrap();
    delete(&mut rig, base);
    while rig.stat(0, "stripes collected") < 20 {
        rig.cluster.run_for(10);
    }
    rig.restart(0).unwrap();
    rig.settle();
    let collected = rig.stat(0, "stripes collected");
    assert!((20..=90).contains(&collected), "it went through {collected} stripes");
    assert!(rig.status(0).volumes.iter().any(|volume| volume.id == base && volume.purged));
}

#[test]
fn a_large_delete_holds_up_no_other() {
    let mut rig = Rig::with_copies(1, shape(1));
    rig.cluster.api = Some(orlop_sim::Api::new(rig.cluster.machines[0].catalog.clone()));
    write(&mut rig, first_blocks(0..8000), 0);
    rig.api().catalog.volumes.push(pb::Volume { id: VOLUME + 1, ..volume(1) });
    rig.settle();
    rig.restart(0).unwrap();
    [VOLUME, VOLUME + 1].into_iter().for_each(|id| delete(&mut rig, id));
    let purged = loop {
        let purged: Vec<_> =
            rig.status(0).volumes.iter().filter(|one| one.purged).map(|one| one.id).collect();
        if !purged.is_empty() {
            break purged;
        }
        rig.cluster.run_for(10);
    };
    assert_eq!(purged, [VOLUME + 1]);
}

#[test]
fn copies_of_an_image_on_six_nodes_take_the_room_of_one() {
    let stored = |aligned| {
        let mut rig = Rig::start_with(3, Cluster::new(1, shape(6)), |catalog| {
            catalog.plans[0].aligned = aligned;
            let first = catalog.volumes[0].clone();
            catalog.volumes.extend((1..10).map(|n| pb::Volume { id: VOLUME + n, ..first.clone() }));
        });
        let sizes = (0..10).map(|n| {
            rig.volume = VOLUME + n;
            let image = first_blocks(0..256)
                .map(|block| (block, HostOp::Write { data: unique(block..block + 2, 0) }));
            assert!(rig.run(n as usize % 6, image).iter().all(Result::is_ok));
            rig.settle();
            (0..6).map(|node| rig.pool(node).stored_bytes).sum::<u64>()
        });
        let sizes: Vec<u64> = sizes.collect();
        sizes[9] as f64 / sizes[0] as f64
    };
    assert_eq!(stored(true), 1.0);
    assert!(stored(false) > 1.9);
}

#[test]
fn a_rebuilt_node_shares_what_the_lost_one_did() {
    let mut shape = shape(3);
    // As on a large node, a shard's part of one volume is more than the index in RAM holds.
    shape.tuning.store.index = 512 << 10;
    let mut rig = Rig::start_with(2, Cluster::new(1, shape), |catalog| {
        catalog.plans[0].aligned = true;
        let first = catalog.volumes[0].clone();
        catalog.volumes.extend((1..10).map(|n| pb::Volume { id: VOLUME + n, ..first.clone() }));
    });
    rig.start_api();
    let stores = [0, 1, 2].map(|node| rig.store(node));
    rig.api().replan(&stores[..2]);
    rig.heal();
    let striping = Striping { map: 0, shards: 256, is_aligned: true };
    let stripes = (0..).filter(|&stripe| striping.shard(VolumeId(VOLUME), stripe).index() < 4).take(192);
    let sizes = (0..10).map(|n| {
        rig.volume = VOLUME + n;
        for block in stripes.clone().map(|stripe| stripe * 256) {
            rig.write(0, block, (block..block + 256).flat_map(|block| small(block, 0)).collect()).unwrap();
        }
        rig.settle();
        rig.pool(1).stored_bytes
    });
    let [one, .., lost] = sizes.collect::<Vec<_>>()[..] else { unreachable!() };
    assert!(lost < one + one / 20, "ten copies take {lost} bytes, and one {one}");

    rig.evict(1);
    rig.api().replan(&[stores[0], stores[2]]);
    rig.heal();
    rig.cluster.run_for(4 * SECOND);
    let rebuilt = rig.pool(2).stored_bytes;
    println!("{rebuilt} bytes, where the lost node had {lost}");
    assert!(rig.status(2).volumes.iter().all(|volume| volume.mapped_bytes == 192 << 20));
    assert!(rebuilt.abs_diff(lost) < lost / 20, "it stores {rebuilt} bytes, where the lost one had {lost}");
}

#[test]
fn a_gateway_that_stripes_in_another_way_gets_errors_and_no_wrong_data() {
    let mut rig = Rig { cluster: Cluster::new(1, shape(2)), volume: VOLUME, attach_epoch: 1 };
    rig.cluster.start_all().unwrap();
    let stores = vec![rig.store(0)];
    let mut catalog = pb::Catalog { volumes: vec![volume(1)], ..rig.cluster.catalog(1, 256) };
    catalog.plans[0].shards.iter_mut().for_each(|homes| homes.stores = stores.clone());
    for shard in &mut catalog.maps[0].shards {
        (shard.primary, shard.in_sync) = (stores[0], stores.clone());
    }
    for node in 0..2 {
        catalog.plans[0].aligned = node == 0;
        rig.cluster.engine(node).unwrap().apply(catalog.clone()).unwrap();
    }
    rig.cluster.run_for(3 * SECOND);
    assert_eq!(rig.write(1, 0, small(0, 1)), Err(IoError::Invalid));
    assert_eq!(rig.read(1, 0..1), Err(IoError::Invalid));
}
