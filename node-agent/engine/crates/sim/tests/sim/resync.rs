//! What a copy that has been away must lose and gain.

use orlop_node::{Budget, HostIo, HostOp};
use orlop_sim::SECOND;
use orlop_types::checksum;

use crate::rig::{Rig, VOLUME, shape, shard_of, snapshot, unique};

#[test]
fn a_trimmed_block_goes_also_where_the_primary_has_more_rows_than_one_listing() {
    let mut rig = Rig::new(shape(3));
    rig.write(0, 0, unique(0..128, 0)).unwrap();
    rig.write(0, 200, unique(200..201, 0)).unwrap();
    rig.settle();
    rig.start_api();
    rig.evict(2);
    assert!(rig.run(0, [(200, HostOp::Zero { len: 4096 })])[0].is_ok());
    rig.cluster.run_for(4 * SECOND);
    rig.api().catalog.volumes.push(snapshot(VOLUME + 1, 3, 0));
    rig.cluster.run_for(2 * SECOND);
    rig.write(0, 0, unique(0..128, 1)).unwrap();
    rig.cluster.run_for(4 * SECOND);
    rig.heal();
    rig.settle();
    for node in 0..3 {
        assert_eq!(rig.status(node).volumes[0].mapped_bytes, 256 * 4096, "node {node}");
        assert!(rig.read(node, 200..201).unwrap() == [0; 4096], "node {node}");
    }
}

#[test]
fn it_gets_its_share_of_a_destage_that_hosts_keep_busy() {
    let mut rig = Rig::new(shape(3));
    rig.start_api();
    rig.evict(2);
    for stripe in (0..).filter(|&stripe| shard_of(stripe) == 255).take(128) {
        rig.write(0, stripe * 256, unique(stripe * 256..(stripe + 1) * 256, 0)).unwrap();
    }
    let busy: Vec<u64> = (0..).filter(|&stripe| shard_of(stripe) < 8).take(1024).collect();
    // With so few pages in RAM, its destage is slower than its log.
    let tuning = &mut rig.cluster.shape.tuning;
    tuning.store = Budget { page_cache: 96 << 10, extent_cache: 1 << 10, ..tuning.store };
    rig.cluster.shape.drive_delay = 200;
    rig.cluster.start_all().unwrap();
    let mut sent = 0;
    for _ in 0..10 {
        let before = sent;
        for _ in 0..250 {
            while sent < rig.cluster.done.len() as u64 + 512 {
                let pick = checksum(sent, b"");
                let (offset, op) = (
                    (busy[pick as usize % 1024] * 256 + (pick >> 56)) * 4096,
                    HostOp::Write { data: vec![1; 4096] },
                );
                rig.cluster.submit(0, HostIo { tag: sent, volume: VOLUME, attach_epoch: 1, offset, op });
                sent += 1;
            }
            rig.cluster.run_for(SECOND / 500);
        }
        assert!(sent > before + 1000, "the hosts stalled after {sent} writes");
    }
    let fetched = rig.status(2).maps[0].fetched_bytes;
    assert!(fetched > 25 << 20, "it fetched {fetched} bytes");
}
