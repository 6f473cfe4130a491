//! Tests on loop devices and on filesystems of their own.

use std::path::Path;
use std::process::Command;
use std::sync::mpsc;
use std::time::Duration;

use orlop_node::DriveOp;
use tempfile::{NamedTempFile, TempDir};

use super::tests::{LEN, Rig, aio, file_in, write};
use super::{Drives, Table};
use crate::poller::Poller;

fn run(program: &str, flags: &[&str], paths: &[&Path]) -> String {
    let output = Command::new(program).args(flags).args(paths).output().expect(program);
    assert!(output.status.success(), "{program}: {output:?}");
    String::from_utf8(output.stdout).unwrap().trim().into()
}

struct Filesystem(TempDir);

impl Filesystem {
    fn new(kind: &str) -> Filesystem {
        let (image, folder) = (NamedTempFile::new().unwrap(), TempDir::new().unwrap());
        image.as_file().set_len(512 << 20).unwrap();
        run("mkfs", &["-t", kind], &[image.path()]);
        run("mount", &["-o", "loop"], &[image.path(), folder.path()]);
        Filesystem(folder)
    }
}

impl Drop for Filesystem {
    fn drop(&mut self) {
        run("umount", &["--lazy"], &[self.0.path()]);
    }
}

fn loop_device(folder: &Path, start: impl FnOnce(Table, &Poller) -> Box<dyn Drives + Send>) -> Rig {
    let file = file_in(folder);
    let device = run("losetup", &["--find", "--show"], &[file.path()]);
    let rig = Rig::on(file, Some(device.as_ref()), start);
    // It stays until the rig closes it.
    run("losetup", &["--detach", &device], &[]);
    rig
}

/// What this thread has itself sent to drives.
fn bytes_submitted() -> usize {
    let text = std::fs::read_to_string("/proc/thread-self/io").unwrap();
    text.lines().find_map(|line| line.strip_prefix("write_bytes: ")).unwrap().parse().unwrap()
}

#[test]
#[ignore = "needs root: make test-devices runs it"]
fn a_full_request_queue_does_not_block_the_caller() {
    // A loop device's queue takes 128. The gaps keep Linux from merging them.
    let offsets = || (0..300).map(|n| (2 * n * LEN as u64, n as u8));
    let filesystem = Filesystem::new("ext4");
    let folder = filesystem.0.path();
    let mut rig = loop_device(folder, aio);

    // No write to the device ends while its file is frozen.
    run("fsfreeze", &["--freeze"], &[folder]);
    let (returned, has_returned) = mpsc::channel();
    let was_in_time = std::thread::scope(|scope| {
        let thaw = scope.spawn(move || {
            let was_in_time = has_returned.recv_timeout(Duration::from_secs(20)).is_ok();
            run("fsfreeze", &["--unfreeze"], &[folder]);
            was_in_time
        });
        let mut done = Vec::new();
        rig.start(DriveOp::Discard { offset: LEN as u64, len: LEN as u64 });
        for (offset, byte) in offsets() {
            rig.start(write(offset, byte, true));
            rig.drives.submit();
            rig.drives.peek(&mut done);
        }
        let _ = returned.send(());
        thaw.join().unwrap() && done.is_empty()
    });
    assert!(was_in_time, "submitting waited for the device");
    assert_eq!(rig.run([]).iter().filter(|(_, ok)| *ok).count(), offsets().count() + 1);
    offsets().for_each(|(offset, byte)| assert!(rig.read(offset) == [byte; LEN], "at {offset}"));
}

#[test]
#[ignore = "needs root: make test-devices runs it"]
fn the_caller_overwrites_a_file_but_leaves_its_holes_to_a_thread() {
    for kind in ["ext4", "xfs"] {
        let filesystem = Filesystem::new(kind);
        let mut rig = Rig::on(file_in(filesystem.0.path()), None, aio);
        let mut is_written_here = |offset| {
            let before = bytes_submitted();
            assert!(matches!(rig.run([write(offset, 1, true)])[..], [(_, true)]));
            bytes_submitted() - before >= LEN
        };
        assert!(!(0..20).any(|n| is_written_here(n * LEN as u64)), "{kind}");
        // A write that must update the file's times may be turned away too.
        assert!((0..1000).any(|_| is_written_here(0)), "{kind}");
        rig.check_that_reads_see_writes();
    }
}

#[test]
#[ignore = "needs root: make test-devices runs it"]
fn a_discard_reaches_a_block_device() {
    let filesystem = Filesystem::new("ext4");
    loop_device(filesystem.0.path(), aio).check_that_a_discard_frees_its_range_alone();
}

#[test]
#[ignore = "needs root: make test-devices runs it"]
fn a_drive_without_discards_is_asked_once() {
    // It cannot punch holes, so a loop device on it has no discards.
    let (filesystem, mut drives) = (Filesystem(TempDir::new().unwrap()), None);
    run("mount", &["-t", "ramfs", "ramfs"], &[filesystem.0.path()]);
    let mut rig = loop_device(filesystem.0.path(), |table, poller| aio(drives.insert(table).clone(), poller));
    let drive = &drives.unwrap()[0];
    for is_asked in [true, false] {
        assert_eq!(drive.can_discard(), is_asked);
        assert!(matches!(rig.run([DriveOp::Discard { offset: 0, len: 4096 }])[..], [(_, false)]));
    }
    rig.check_that_reads_see_writes();
}
