use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use orlop_node::{DriveIo, DriveOp, IoBuf};
use orlop_proto as pb;
use tempfile::NamedTempFile;

use super::*;

const SIZE: u64 = 64 << 20;
pub const LEN: usize = 64 << 10;

pub struct Rig {
    pub file: NamedTempFile,
    poller: Poller,
    pub drives: Box<dyn Drives>,
}

fn spec(path: &Path) -> pb::DriveSpec {
    pb::DriveSpec { path: path.to_str().unwrap().into(), ..Default::default() }
}

pub fn file_in(folder: &Path) -> NamedTempFile {
    let file = NamedTempFile::new_in(folder).unwrap();
    file.as_file().set_len(SIZE).unwrap();
    file
}

pub fn aio(drives: Table, poller: &Poller) -> Box<dyn Drives + Send> {
    start(drives, poller, rustix::thread::sched_getaffinity(None).unwrap()).unwrap()
}

pub fn write(offset: u64, byte: u8, durable: bool) -> DriveOp {
    let mut buf = IoBuf::zeroed(LEN);
    buf.fill(byte);
    DriveOp::Write { offset, buf: Arc::new(buf), durable }
}

impl Rig {
    pub fn new(start: impl FnOnce(Table, &Poller) -> Box<dyn Drives + Send>) -> Rig {
        Rig::on(file_in(&std::env::temp_dir()), None, start)
    }

    /// The drive is the file, or a loop device on it.
    pub fn on(
        file: NamedTempFile,
        device: Option<&Path>,
        start: impl FnOnce(Table, &Poller) -> Box<dyn Drives + Send>,
    ) -> Rig {
        let drive = Drive::open(&spec(device.unwrap_or(file.path()))).unwrap();
        let poller = Poller::new().unwrap();
        Rig { drives: start(Table::new(vec![drive]), &poller), file, poller }
    }

    pub fn start(&mut self, op: DriveOp) {
        self.drives.queue(DriveIo::new(0, 0, op));
    }

    /// Reaps only when the poller says so, as the runtime does.
    pub fn run(&mut self, ops: impl IntoIterator<Item = DriveOp>) -> Vec<(DriveIo, bool)> {
        ops.into_iter().for_each(|op| self.start(op));
        let (mut done, deadline) = (Vec::new(), Instant::now() + Duration::from_secs(60));
        while !self.drives.idle() {
            assert!(Instant::now() < deadline, "an I/O never completed");
            self.drives.submit();
            if self.poller.ready().next().is_some() {
                self.drives.reap(&mut done);
            }
        }
        done
    }

    pub fn read(&mut self, offset: u64) -> Vec<u8> {
        match self.run([DriveOp::Read { offset, buf: IoBuf::zeroed(LEN) }]).pop() {
            Some((DriveIo { op: DriveOp::Read { buf, .. }, .. }, true)) => buf.to_vec(),
            _ => panic!("the read failed"),
        }
    }

    pub fn check_that_a_discard_frees_its_range_alone(&mut self) {
        const STEP: u64 = LEN as u64;
        let sizes = |rig: &Rig| {
            rig.file.as_file().sync_all().unwrap();
            rig.file.as_file().metadata().map(|metadata| (metadata.len(), metadata.blocks() * 512)).unwrap()
        };
        self.run((0..66).map(|n| write(n * STEP, 1, true)));
        let (_, before) = sizes(self);
        assert!(matches!(self.run([DriveOp::Discard { offset: STEP, len: 64 * STEP }])[..], [(_, true)]));
        let (size, after) = sizes(self);
        assert!(size == SIZE && after + 63 * STEP <= before, "from {before} to {after} of {size}");
        self.run([write(2 * STEP, 2, true)]);
        for (n, byte) in [(0, 1), (2, 2), (65, 1)] {
            assert!(self.read(n * STEP) == [byte; LEN], "at {n}");
        }
    }

    /// It writes more than the queue's depth, and than a forgetful drive's cache holds.
    pub fn check_that_reads_see_writes(&mut self) {
        let done =
            self.run((0..600).map(|n| write(n * LEN as u64, n as u8, n % 100 == 0)).chain([DriveOp::Flush]));
        assert_eq!(done.iter().filter(|(_, ok)| *ok).count(), 601);
        for n in 0..600 {
            assert!(self.read(n * LEN as u64) == [n as u8; LEN], "write {n}");
        }
        assert_eq!(self.poller.ready().count(), 0, "idle drives must let the reactor sleep");
    }
}

#[test]
fn reads_see_writes() {
    Rig::new(aio).check_that_reads_see_writes();
}

#[test]
fn a_discard_shrinks_a_file_also_after_one_has_failed() {
    let mut rig = Rig::new(aio);
    assert!(matches!(rig.run([DriveOp::Discard { offset: u64::MAX << 12, len: 4096 }])[..], [(_, false)]));
    rig.check_that_a_discard_frees_its_range_alone();
}

#[test]
fn a_failed_io_fails_alone() {
    let mut rig = Rig::new(aio);
    let past_the_end = DriveOp::Read { offset: SIZE, buf: IoBuf::zeroed(LEN) };
    let done = rig.run([past_the_end, write(u64::MAX << 12, 2, false), write(0, 1, true)]);
    assert_eq!(done.iter().filter(|(_, ok)| !ok).count(), 2);
    assert!(rig.read(0) == [1; LEN]);
}

#[test]
fn a_drive_has_one_owner_but_can_be_probed() {
    let Rig { file, drives, .. } = Rig::new(aio);
    assert!(matches!(Drive::open(&spec(file.path())), Err(DriveError::Busy(_))));
    assert_eq!(probe(&spec(file.path()).path).unwrap(), None);
    drop(drives);
    assert_eq!(Drive::open(&spec(file.path())).unwrap().info().size, SIZE);
    assert!(matches!(probe(file.path().parent().unwrap().to_str().unwrap()), Err(DriveError::Kind(_))));
}
