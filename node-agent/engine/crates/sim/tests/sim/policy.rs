use orlop_node::{HostIo, HostOp, IoError, pb};
use orlop_sim::{SECOND, Shape};
use orlop_types::PINNED_MAP;

use crate::rig::{MIB, Rig, VOLUME, shape, unique, volume};

const OTHER: u64 = VOLUME + 1;

impl Rig {
    fn add(&mut self, volume: pb::Volume) {
        let volumes = vec![pb::Volume { uuid: volume.id.to_string(), ..volume }];
        self.cluster.engine(0).unwrap().apply(pb::Catalog { volumes, ..Default::default() }).unwrap();
        self.cluster.run_for(SECOND);
    }

    fn write_to(&mut self, volume: u64, block: u64, data: Vec<u8>) -> Result<(), IoError> {
        let op = HostOp::Write { data };
        self.cluster.submit(0, HostIo { tag: 0, volume, attach_epoch: 1, offset: block * 4096, op });
        self.cluster.run_until("the write ended", |cluster| !cluster.done.is_empty()).unwrap();
        self.cluster.done.remove(0).1.map(drop)
    }

    /// Writes stripes that no volume has until one is refused, and returns how many fitted.
    fn fill_pool(&mut self, version: u64) -> u64 {
        let stripes = (version << 20..).step_by(256);
        stripes.take_while(|&block| self.write(0, block, unique(block..block + 256, version)).is_ok()).count()
            as u64
    }
}

fn snapshot(id: u64, of: u64, generation: u32) -> pb::Volume {
    let origin = Some(pb::Origin { volume: of, generation, cut: true });
    pb::Volume { id, origin, snapshot: true, ..volume(3) }
}

#[test]
fn a_reserve_outlasts_a_full_pool_compressible_data_a_snapshot_and_a_restart() {
    let mut rig = Rig::new(Shape { cache: vec![128 * MIB], capacity: vec![128 * MIB], ..shape(4) });
    rig.add(pb::Volume { id: OTHER, size_bytes: 24 << 20, reserve: true, no_dedupe: true, ..volume(3) });
    let rewrite = |rig: &mut Rig, data: &dyn Fn(u64) -> Vec<u8>| {
        (0..24 * 256).step_by(256).for_each(|block| rig.write_to(OTHER, block, data(block)).unwrap());
    };
    rewrite(&mut rig, &|block| unique(block..block + 256, 1));
    rig.add(snapshot(OTHER + 1, OTHER, 0));
    rewrite(&mut rig, &|_| vec![7; MIB]);
    assert!(rig.fill_pool(2) > 20);
    (0..4).for_each(|node| rig.restart(node).unwrap());
    for version in [3, 4] {
        rig.fill_pool(version);
        rewrite(&mut rig, &|block| unique(block..block + 256, 10 + version));
    }
    assert_eq!(rig.write(0, 0, unique(0..16384, 5)), Err(IoError::Full));
}

#[test]
fn a_runaway_is_refused_while_overwrites_and_slow_growth_go_on() {
    let mut rig = Rig::new(shape(3));
    rig.add(pb::Volume { id: OTHER, ..volume(3) });
    let rewrite = |rig: &mut Rig, version| {
        for block in (0..32 * 256).step_by(256) {
            rig.write_to(OTHER, block, unique(block..block + 256, version)).unwrap();
        }
    };
    rewrite(&mut rig, 1);
    let stripes = rig.fill_pool(2);
    for version in 3..6 {
        rig.settle();
        assert!(rig.pool(0).full && rig.pool(0).available_bytes == 0);
        // A runaway that keeps trying gets no more for it.
        for block in (version << 20..).step_by(256).take(8) {
            assert_eq!(rig.write(0, block, unique(block..block + 256, version)), Err(IoError::Full));
        }
        // Growth in the middle of a burst of overwrites waits for it, and is not refused.
        let burst = (0..32).map(|n| {
            ((2 << 20) + n * 256, HostOp::Write { data: unique(n * 256..n * 256 + 256, 20 + version) })
        });
        for (tag, (block, op)) in (1..).zip(burst) {
            rig.cluster.submit(0, HostIo { tag, volume: VOLUME, attach_epoch: 1, offset: block * 4096, op });
        }
        rig.cluster.run_until("the burst began", |cluster| cluster.done.len() >= 12).unwrap();
        let (grown, op) = ((40 + version) << 20, HostOp::Write { data: unique(0..16, 30 + version) });
        rig.cluster.submit(0, HostIo { tag: 0, volume: OTHER, attach_epoch: 1, offset: grown, op });
        rig.cluster.run_until("the burst ended", |cluster| cluster.done.len() == 33).unwrap();
        assert!(rig.cluster.done.drain(..).all(|(_, result)| result.is_ok()));
        rewrite(&mut rig, version);
        let own = (2 << 20) + stripes / 2 * 256;
        rig.write(0, own, unique(own..own + 256, version)).unwrap();
    }

    // Over a snapshot, a write frees nothing.
    rig.add(snapshot(OTHER + 1, OTHER, 0));
    let mut stripes = (0..32 * 256).step_by(256);
    let refusal = stripes.find_map(|block| rig.write_to(OTHER, block, unique(block..block + 256, 9)).err());
    assert_eq!(refusal, Some(IoError::Full));
    rig.write(0, 2 << 20, unique(0..256, 10)).unwrap();
}

#[test]
fn a_rebuild_that_does_not_fit_leaves_the_room_to_overwrite() {
    let mut rig = Rig::new(Shape { capacity: vec![128 * MIB], ..shape(4) });
    rig.start_api();
    // Three quarters of this fit on each of four nodes, and all of it does not on three.
    let stripes = rig.pool(0).available_bytes / MIB as u64 * 115 / 100;
    let blocks = || (0..stripes * 256).step_by(256);
    blocks().for_each(|block| rig.write(0, block, unique(block..block + 256, 1)).unwrap());
    rig.settle();
    let stores: Vec<u64> = (0..3).map(|node| rig.status(node).store).collect();
    rig.cluster.crash(3);
    let plan = &mut rig.cluster.api.as_mut().unwrap().catalog.plans[0];
    plan.version += 1;
    plan.shards.iter_mut().for_each(|homes| homes.stores = stores.clone());
    rig.cluster.run_for(30 * SECOND);
    assert!(rig.pool(0).full && rig.status(0).maps[0].resyncing > 0);
    blocks().for_each(|block| rig.write(0, block, unique(block..block + 256, 2)).unwrap());
}

#[test]
fn a_node_that_keeps_all_of_its_room_still_catches_up_under_writes() {
    let mut rig = Rig::new(shape(3));
    let map = PINNED_MAP.into();
    rig.add(pb::Volume { id: OTHER, map, size_bytes: 1 << 30, reserve: true, no_dedupe: true, ..volume(3) });
    rig.start_api();
    rig.cluster.crash(0);
    rig.cluster.run_for(5 * SECOND);
    let write = |rig: &mut Rig, n: u64| rig.write(1, n % 8 * 256, unique(n * 256..n * 256 + 256, 0));
    (0..8).for_each(|n| write(&mut rig, n).unwrap());
    rig.cluster.start(0);
    // Writes are refused again once it is in sync.
    assert_eq!((8..4000).find_map(|n| write(&mut rig, n).err()), Some(IoError::Full));
}

#[test]
fn scrub_repairs_an_only_copy_from_the_read_cache() {
    let mut rig = Rig::new(Shape { rotating: true, ..shape(1) });
    rig.write(0, 0, unique(0..16384, 0)).unwrap();
    rig.settle();
    rig.damage_block(0, 5);
    rig.scrub(0, 1 << 30);
    rig.settle();
    rig.restart(0).unwrap();
    assert_eq!(rig.read(0, 5..6), Ok(unique(5..6, 0)));
}

#[test]
fn usage_follows_snapshots_as_they_come_and_go() {
    let mut rig = Rig::new(shape(3));
    let recent = |rig: &mut Rig| {
        rig.settle();
        let volumes = rig.status(1).volumes.into_iter().filter(|volume| !volume.purged);
        volumes.map(|volume| volume.recent_bytes / 4096).collect::<Vec<_>>()
    };
    for (generation, blocks) in [(0, 0..10), (1, 5..25)] {
        rig.write(0, blocks.start, unique(blocks, generation.into())).unwrap();
        rig.add(snapshot(OTHER + u64::from(generation), VOLUME, generation));
    }
    rig.write(0, 0, vec![7; 3 * 4096]).unwrap();
    assert_eq!(recent(&mut rig), [3, 10, 20]);
    assert!((1..300).contains(&rig.status(1).volumes[0].recent_compressed_bytes));
    rig.add(pb::Volume { deleted: true, ..snapshot(OTHER, VOLUME, 0) });
    rig.restart(1).unwrap();
    assert_eq!(recent(&mut rig), [3, 25]);
    rig.add(pb::Volume { deleted: true, ..snapshot(OTHER + 1, VOLUME, 1) });
    assert_eq!(recent(&mut rig), [25]);
}

#[test]
fn a_late_snapshot_does_not_stand_in_for_a_deleted_one() {
    let mut rig = Rig::new(shape(1));
    let of_first = |id| pb::Volume { map: 1, ..snapshot(id, VOLUME, 0) };
    rig.add(of_first(OTHER));
    rig.add(pb::Volume { deleted: true, ..of_first(OTHER) });
    rig.add(of_first(OTHER + 1));
    let origin = Some(pb::Origin { volume: VOLUME, generation: 0, cut: false });
    rig.add(pb::Volume { id: OTHER + 2, origin, ..volume(1) });
    assert!(rig.status(0).volumes.iter().any(|restored| restored.id == OTHER + 2 && restored.late));
}

#[test]
fn the_read_cache_is_filled_by_destage_and_by_reads_and_its_damage_costs_nothing() {
    let mut rig = Rig::new(Shape { rotating: true, ..shape(1) });
    let data = unique(0..16384, 0);
    rig.write(0, 0, data.clone()).unwrap();
    rig.settle();
    let capacity_reads = |rig: &mut Rig| {
        let requests = |rig: &Rig| {
            rig.cluster.machines[0].drives[1..].iter().map(|(_, drive)| drive.requests).sum::<u64>()
        };
        let before = requests(rig);
        for block in (0..16384).step_by(64) {
            assert!(rig.read(0, block..block + 64).unwrap() == data[block as usize * 4096..][..64 * 4096]);
        }
        requests(rig) - before
    };
    let after_destage = capacity_reads(&mut rig);
    rig.restart(0).unwrap();
    let cold = capacity_reads(&mut rig);
    assert!(after_destage < cold / 4, "{after_destage} and {cold}");
    assert_eq!(capacity_reads(&mut rig), 0);

    rig.cluster.machines[0].drives[0].1.forget_writes();
    rig.medium(0, 0)[40 * MIB..].fill(1);
    assert!(capacity_reads(&mut rig) > 200 && rig.pool(0).damaged_blocks == 0);
}

#[test]
fn a_pinned_volume_needs_no_other_node_and_no_other_hears_of_it() {
    let mut rig = Rig::new(shape(3));
    rig.add(pb::Volume { id: OTHER, map: PINNED_MAP.into(), ..volume(3) });
    assert_eq!([0, 1, 2].map(|node| rig.status(node).volumes.len()), [2, 1, 1]);
    (0..3).for_each(|node| rig.cluster.crash(node));
    rig.cluster.start(0);
    rig.cluster.run_for(2 * SECOND);
    assert_eq!(rig.write_to(OTHER, 0, unique(0..8, 0)), Ok(()));
    assert_eq!(rig.status(0).maps.len(), 1);
}

#[test]
fn a_read_only_attachment_cannot_write_or_trim() {
    let mut rig = Rig::new(shape(1));
    rig.write(0, 0, unique(0..1, 0)).unwrap();
    let mut changed = pb::Volume { revision: 2, ..volume(1) };
    changed.attachments[0].read_only = true;
    rig.cluster
        .engine(0)
        .unwrap()
        .apply(pb::Catalog { volumes: vec![changed], ..Default::default() })
        .unwrap();
    rig.cluster.run_for(SECOND);
    let ops =
        [HostOp::Write { data: unique(0..1, 1) }, HostOp::Zero { len: 4096 }, HostOp::Read { len: 4096 }];
    assert_eq!(
        rig.run(0, ops.map(|op| (0, op))),
        [Err(IoError::Invalid), Err(IoError::Invalid), Ok(unique(0..1, 0))]
    );
}

#[test]
fn io_behind_trims_that_have_no_room_fails_until_a_delete_makes_some() {
    let mut rig = Rig::new(Shape { cache: vec![128 * MIB], capacity: vec![128 * MIB], ..shape(1) });
    let stripes = || (0..3072 * 256).step_by(256);
    stripes().for_each(|block| rig.write(0, block, vec![7; MIB]).unwrap());
    let snapshot = pb::Volume { map: volume(1).map, ..snapshot(OTHER, VOLUME, 0) };
    rig.add(snapshot.clone());
    rig.fill_pool(1);
    let trim = |rig: &mut Rig, block| rig.run(0, [(block, HostOp::Zero { len: MIB as u64 })]).remove(0);
    let refusal = stripes().cycle().take(8192).find_map(|block| trim(&mut rig, block).err());
    assert_eq!(refusal, Some(IoError::Full));
    assert_eq!(rig.write(0, 0, unique(0..256, 2)), Err(IoError::Full));
    assert!(rig.read(0, 256..512).unwrap() == vec![0; MIB]);

    rig.add(pb::Volume { deleted: true, ..snapshot });
    rig.settle();
    (1 << 20..).step_by(256).take(16).for_each(|block| _ = trim(&mut rig, block).unwrap());
    rig.settle();
    rig.write(0, 0, unique(0..256, 2)).unwrap();
}
