use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use orlop_node::{DriveOp, IoBuf};
use orlop_proto as pb;
use tempfile::NamedTempFile;

use super::*;

const SIZE: u64 = 64 << 20;
const LEN: usize = 64 << 10;

struct Rig {
    file: NamedTempFile,
    poller: Poller,
    drives: Box<dyn Drives>,
}

fn spec(file: &NamedTempFile) -> pb::DriveSpec {
    pb::DriveSpec { path: file.path().to_str().unwrap().into(), ..Default::default() }
}

fn write(offset: u64, byte: u8, durable: bool) -> DriveOp {
    let mut buf = IoBuf::zeroed(LEN);
    buf.fill(byte);
    DriveOp::Write { offset, buf: Arc::new(buf), durable }
}

impl Rig {
    fn new(backend: Backend, seed: u64) -> Rig {
        let file = NamedTempFile::new().unwrap();
        file.as_file().set_len(SIZE).unwrap();
        let (poller, drives) = (Poller::new().unwrap(), Table::new(vec![Drive::open(&spec(&file)).unwrap()]));
        let drives = match backend {
            Backend::Aio | Backend::Slow(_) => {
                backend.start(drives, &poller, rustix::thread::sched_getaffinity(None).unwrap()).unwrap()
            }
            Backend::Forgetful(omission) => {
                let bell = Bell::new(&poller, Source::Drives).unwrap();
                Box::new(Forgetful::new(drives, bell, omission, seed))
            }
        };
        Rig { file, poller, drives }
    }

    fn start(&mut self, op: DriveOp) {
        self.drives.queue(DriveIo::new(0, 0, op));
    }

    /// Reaps only when the poller says so, as the runtime does.
    fn run(&mut self, ops: impl IntoIterator<Item = DriveOp>) -> Vec<(DriveIo, bool)> {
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

    fn read(&mut self, offset: u64) -> Vec<u8> {
        match self.run([DriveOp::Read { offset, buf: IoBuf::zeroed(LEN) }]).pop() {
            Some((DriveIo { op: DriveOp::Read { buf, .. }, .. }, true)) => buf.to_vec(),
            _ => panic!("the read failed"),
        }
    }

    /// How many of the sectors at the start a kill would leave holding `byte`.
    fn surviving(&self, byte: u8) -> usize {
        let mut bytes = vec![0; LEN];
        self.file.as_file().read_exact_at(&mut bytes, 0).unwrap();
        assert!(bytes.chunks(512).all(|sector| sector == [sector[0]; 512]), "a sector is torn");
        bytes.chunks(512).filter(|sector| sector[0] == byte).count()
    }
}

/// Whether some seed loses the whole of a write of ones, and whether some seed tears it.
fn losses(omission: Option<Omission>, steps: fn(&mut Rig)) -> (bool, bool) {
    let survivors: Vec<usize> = (0..30)
        .map(|seed| {
            let mut rig = Rig::new(Backend::Forgetful(omission), seed);
            steps(&mut rig);
            rig.surviving(1)
        })
        .collect();
    (survivors.contains(&0), survivors.iter().any(|count| (1..LEN / 512).contains(count)))
}

#[test]
fn reads_see_writes_past_the_queue_depth_and_the_cache_size() {
    for backend in [Backend::Aio, Backend::Forgetful(None)] {
        let mut rig = Rig::new(backend, 1);
        let done =
            rig.run((0..600).map(|n| write(n * LEN as u64, n as u8, n % 100 == 0)).chain([DriveOp::Flush]));
        assert_eq!(done.iter().filter(|(_, ok)| *ok).count(), 601);
        for n in 0..600 {
            assert!(rig.read(n * LEN as u64) == [n as u8; LEN], "write {n}");
        }
        assert_eq!(rig.poller.ready().count(), 0, "idle drives must let the reactor sleep");
    }
}

#[test]
fn a_failed_io_fails_alone() {
    let mut rig = Rig::new(Backend::Aio, 0);
    let past_the_end = DriveOp::Read { offset: SIZE, buf: IoBuf::zeroed(LEN) };
    let done = rig.run([past_the_end, write(u64::MAX << 12, 2, false), write(0, 1, true)]);
    assert_eq!(done.iter().filter(|(_, ok)| !ok).count(), 2);
    assert!(rig.read(0) == [1; LEN]);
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

#[test]
fn a_drive_has_one_owner_but_can_be_probed() {
    let Rig { file, drives, .. } = Rig::new(Backend::Aio, 0);
    assert!(matches!(Drive::open(&spec(&file)), Err(DriveError::Busy(_))));
    assert_eq!(probe(&spec(&file).path).unwrap(), None);
    drop(drives);
    assert_eq!(Drive::open(&spec(&file)).unwrap().info().size, SIZE);
    assert!(matches!(probe(file.path().parent().unwrap().to_str().unwrap()), Err(DriveError::Kind(_))));
}
