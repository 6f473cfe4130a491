//! A virtual machine that is paused until it is evicted. Its clock stood still, so its leases seem valid when it goes on.

use orlop_node::{HostIo, HostOp, IoError, pb};
use orlop_sim::{Command, MS, SECOND, Time, node_name};

use crate::rig::{Rig, VOLUME, shape, shard_of, unique};

const PAUSED: usize = 2;

/// A gateway, and the epoch of the host's attachment.
type Host = (usize, u64);

impl Rig {
    /// `None` while it waits.
    fn ask(
        &mut self,
        (node, epoch): Host,
        offset: u64,
        op: HostOp,
        time: Time,
    ) -> Option<Result<Vec<u8>, IoError>> {
        let io = HostIo { tag: self.cluster.now, volume: VOLUME, attach_epoch: epoch, offset, op };
        self.cluster.command(node, Some(((VOLUME, epoch), epoch)), Command::Io(io), 0);
        self.cluster.run_for(time);
        self.cluster.done.pop().map(|(_, result)| result)
    }

    fn put(&mut self, host: Host, offset: u64, version: u64) {
        assert_eq!(
            self.ask(host, offset, HostOp::Write { data: unique(0..1, version) }, 20 * MS),
            Some(Ok(Vec::new()))
        );
    }

    fn get(&mut self, host: Host, offset: u64, time: Time) -> Option<Result<Vec<u8>, IoError>> {
        self.ask(host, offset, HostOp::Read { len: 4096 }, time)
    }

    /// Of a stripe whose primary is the first node.
    fn offset(&mut self) -> u64 {
        let (store, shards) = (self.store(0), self.api().map().shards.clone());
        let shard = |stripe| shard_of(stripe);
        (0..).find(|&stripe| shards[shard(stripe)].primary == store).unwrap() << 20
    }
}

fn attached(hosts: &[&[usize]]) -> (Rig, u64) {
    let mut rig = Rig::new(shape(3));
    rig.start_api();
    rig.attach(hosts);
    let offset = rig.offset();
    rig.put((PAUSED, 2), offset, 0);
    rig.cluster.run_for(SECOND);
    (rig, offset)
}

#[test]
fn its_host_reads_its_own_write_before_the_new_map_is_on_its_drives() {
    let (mut rig, offset) = attached(&[&[PAUSED]]);
    let end = rig.cluster.now + 6 * SECOND;
    rig.cluster.pause(PAUSED, end);
    rig.cluster.machines[PAUSED].drives_hang_until = end + SECOND / 2;
    rig.cluster.run_for(6 * SECOND + MS);
    assert!(!rig.is_active(PAUSED));
    rig.put((PAUSED, 2), offset, 1);
    assert!(rig.get((PAUSED, 2), offset, 20 * MS) == Some(Ok(unique(0..1, 1))));
}

#[test]
fn its_host_does_not_miss_what_another_host_wrote_meanwhile() {
    let (mut rig, offset) = attached(&[&[PAUSED], &[0]]);
    assert!(rig.get((PAUSED, 2), offset, 5 * MS) == Some(Ok(unique(0..1, 0))));
    let end = rig.cluster.now + 6 * SECOND;
    rig.cluster.pause(PAUSED, end);
    // What is sent to it is lost, and sent again only after it has gone on.
    rig.cluster.network.blocked.extend([0, 1].map(|node| ((node, PAUSED), end + SECOND)));
    rig.api().agents[PAUSED].down_until = end + SECOND;
    rig.cluster.run_for(5 * SECOND);
    rig.put((0, 3), offset, 1);
    rig.cluster.run_for(SECOND);
    let answer = rig.get((PAUSED, 2), offset, 15 * SECOND).unwrap();
    assert!(answer == Err(IoError::Fenced) || answer == Ok(unique(0..1, 1)));
}

#[test]
fn its_host_does_not_miss_the_writes_of_a_host_that_was_attached_during_the_pause() {
    let (mut rig, offset) = attached(&[&[PAUSED]]);
    let volume = &mut rig.api().catalog.volumes[0];
    (volume.revision, volume.attachments[0].shared) = (3, true);
    rig.cluster.run_for(SECOND);
    let end = rig.cluster.now + 7 * SECOND;
    rig.cluster.pause(PAUSED, end);
    rig.cluster.network.blocked.extend([0, 1].map(|node| ((node, PAUSED), end + SECOND)));
    rig.api().agents[PAUSED].down_until = end + SECOND;

    let volume = &mut rig.api().catalog.volumes[0];
    let second =
        pb::Attachment { epoch: 3, gateways: vec![node_name(0)], shared: true, ..Default::default() };
    volume.attachments.push(second);
    (volume.revision, volume.attach_epoch) = (4, 3);
    rig.cluster.run_for(5 * SECOND);
    rig.cluster.command(0, Some(((VOLUME, 3), 3)), Command::Connect, 0);
    rig.cluster.run_for(SECOND);
    rig.put((0, 3), offset, 1);
    rig.cluster.run_for(SECOND);
    let answer = rig.get((PAUSED, 2), offset, 15 * SECOND).unwrap();
    assert!(answer == Err(IoError::Fenced) || answer == Ok(unique(0..1, 1)));
}

#[test]
fn a_read_of_a_volume_with_one_writer_waits_for_no_other_node() {
    let (mut rig, offset) = attached(&[&[PAUSED]]);
    (0..2).for_each(|node| rig.cluster.freeze(node, rig.cluster.now + SECOND));
    assert!(rig.get((PAUSED, 2), offset, 20 * MS) == Some(Ok(unique(0..1, 0))));
}
