//! Counts hosts' commands and drives' requests, for the agent's metrics.

use std::collections::BTreeMap;
use std::time::Duration;

use orlop_node::{DriveIo, DriveOp};
use orlop_proto as pb;
use orlop_spdk::{Command, Kind};

const BOUNDS_US: [u64; 15] =
    [25, 50, 100, 200, 400, 800, 1600, 3200, 6400, 12_800, 25_600, 102_400, 409_600, 1_638_400, 6_553_600];

#[derive(Clone, Copy, Default)]
struct Counts {
    latencies: [u64; BOUNDS_US.len() + 1],
    total_ns: u64,
    bytes: u64,
    errors: u64,
}

impl Counts {
    fn add(&mut self, bytes: u64, ns: u64, ok: bool) {
        if !ok {
            self.errors += 1;
            return;
        }
        self.latencies[BOUNDS_US.iter().filter(|&&bound| bound * 1000 < ns).count()] += 1;
        self.total_ns = self.total_ns.wrapping_add(ns);
        self.bytes = self.bytes.wrapping_add(bytes);
    }
}

/// Reads, writes and the others.
type Flow = [Counts; 3];

fn report(flow: &Flow) -> Option<pb::Flow> {
    let [reads, writes, others] = flow.map(|Counts { latencies, total_ns, bytes, errors }| {
        Some(pb::Counts { latencies: latencies.to_vec(), total_ns, bytes, errors })
    });
    Some(pb::Flow { reads, writes, others })
}

pub struct Traffic {
    hosts: Flow,
    volumes: BTreeMap<u64, Box<Flow>>,
    drives: Vec<(String, Flow)>,
}

impl Traffic {
    pub fn new(drives: &[pb::DriveSpec]) -> Traffic {
        let drives = drives.iter().map(|drive| (drive.path.clone(), Flow::default())).collect();
        Traffic { hosts: Flow::default(), volumes: BTreeMap::new(), drives }
    }

    pub fn add_drive(&mut self, drive: &pb::DriveSpec) {
        self.drives.push((drive.path.clone(), Flow::default()));
    }

    /// Keeps counts only for the volumes that this node exports.
    pub fn follow(&mut self, node: &str, volumes: &[pb::Volume]) {
        let is_here = |attachment: &pb::Attachment| attachment.gateways.iter().any(|gateway| gateway == node);
        let exported = volumes.iter().filter(|volume| volume.attachments.iter().any(is_here));
        self.volumes =
            exported.map(|one| (one.id, self.volumes.remove(&one.id).unwrap_or_default())).collect();
    }

    pub fn answer(&mut self, command: &Command, ok: bool) {
        let number = match command.kind() {
            Kind::Read => 0,
            Kind::Write => 1,
            Kind::Zero => 2,
        };
        let (bytes, ns) = (command.size(), command.age().as_nanos() as u64);
        self.hosts[number].add(bytes, ns, ok);
        if let Some(flow) = self.volumes.get_mut(&command.owner().volume) {
            flow[number].add(bytes, ns, ok);
        }
    }

    pub fn drive_done(&mut self, io: &DriveIo, ok: bool, now: Duration) {
        let (number, bytes) = match &io.op {
            DriveOp::Read { buf, .. } => (0, buf.len()),
            DriveOp::Write { buf, .. } => (1, buf.len()),
            DriveOp::Flush => (2, 0),
            // Its time and its errors would count against the drive's health.
            DriveOp::Discard { .. } => return,
        };
        let ns = (now.as_nanos() as u64).saturating_sub(io.taken_at);
        self.drives[io.drive].1[number].add(bytes as u64, ns, ok);
    }

    pub fn report(&self) -> pb::Traffic {
        let drive =
            |(path, flow): &(String, Flow)| pb::DriveTraffic { path: path.clone(), flow: report(flow) };
        pb::Traffic {
            bounds_ns: BOUNDS_US.iter().map(|bound| bound * 1000).collect(),
            volumes: self
                .volumes
                .iter()
                .map(|(&id, flow)| pb::VolumeTraffic { id, flow: report(flow) })
                .collect(),
            drives: self.drives.iter().map(drive).collect(),
            hosts: report(&self.hosts),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bound_belongs_to_its_own_bucket_and_a_failure_to_none() {
        let mut counts = Counts::default();
        [0, 25_000, 25_001, 6_553_600_001].into_iter().for_each(|ns| counts.add(512, ns, true));
        counts.add(512, 1, false);
        assert_eq!(counts.latencies, [2, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1]);
        assert_eq!((counts.bytes, counts.total_ns, counts.errors), (2048, 6_553_650_002, 1));
    }
}
