//! Linux AIO. Unlike SPDK's own bdevs, it makes writes durable without blocking the reactor.

use std::collections::VecDeque;
use std::io;
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use orlop_node::{DriveIo, DriveOp};
use rustix::thread::CpuSet;
use slab::Slab;

use super::discard::Discarder;
use super::file::is_out_of_space;
use super::submit::Submitter;
use super::{Drives, Table};
use crate::poller::Bell;

/// The most I/O in the kernel at once. The rest waits in order.
const DEPTH: usize = 256;

const IOCB_CMD_PREAD: u16 = 0;
const IOCB_CMD_PWRITE: u16 = 1;
const IOCB_CMD_FDSYNC: u16 = 3;
const IOCB_FLAG_RESFD: u32 = 1;

/// The start of the memory that a context names. Its events follow, as in Linux's `fs/aio.c`.
#[repr(C)]
struct Ring {
    id: u32,
    slots: u32,
    head: AtomicU32,
    tail: AtomicU32,
    /// A magic number, two sets of features, and the length of all this.
    layout: [u32; 4],
}

#[repr(C)]
struct IoEvent {
    data: u64,
    iocb: u64,
    result: i64,
    result2: i64,
}

struct Flying {
    io: DriveIo,
    /// The kernel turns it away if it would have to sleep.
    nowait: bool,
}

pub struct Aio {
    context: libc::c_ulong,
    drives: Table,
    bell: Arc<Bell>,
    submitter: Submitter,
    discarder: Discarder,
    queued: VecDeque<DriveIo>,
    /// The kernel uses these buffers until they are reaped.
    flying: Slab<Flying>,
    last_logged: Option<Instant>,
}

impl Aio {
    pub fn new(drives: Table, bell: Bell, cpus: CpuSet) -> io::Result<Aio> {
        let mut context: libc::c_ulong = 0;
        // SAFETY: the kernel writes only to `context`.
        if unsafe { libc::syscall(libc::SYS_io_setup, DEPTH, &raw mut context) } != 0 {
            return Err(io::Error::last_os_error());
        }
        let bell = Arc::new(bell);
        let aio = Aio {
            submitter: Submitter::new(context, bell.clone(), cpus)?,
            discarder: Discarder::new(drives.clone(), bell.clone()),
            context,
            drives,
            bell,
            queued: VecDeque::new(),
            flying: Slab::with_capacity(DEPTH),
            last_logged: None,
        };
        // SAFETY: a context is the address of a mapping, which lasts until `drop`.
        match unsafe { (*aio.ring()).layout } {
            [0xa10a_10a1, _, 0, 32] => Ok(aio),
            _ => Err(io::Error::other("this kernel's AIO ring is not that of Linux")),
        }
    }

    fn ring(&self) -> *const Ring {
        std::ptr::with_exposed_provenance(self.context as usize)
    }

    fn prepare(&mut self, mut io: DriveIo, nowait: bool) -> libc::iocb {
        // SAFETY: it is plain integers.
        let mut iocb: libc::iocb = unsafe { std::mem::zeroed() };
        let (opcode, offset, buffer) = match &mut io.op {
            DriveOp::Read { offset, buf } => (IOCB_CMD_PREAD, *offset, buf.as_mut_ptr().expose_provenance()),
            DriveOp::Write { offset, buf, durable } => {
                iocb.aio_rw_flags = if *durable { libc::RWF_DSYNC } else { 0 };
                (IOCB_CMD_PWRITE, *offset, buf.as_ptr().expose_provenance())
            }
            DriveOp::Flush => (IOCB_CMD_FDSYNC, 0, 0),
            DriveOp::Discard { .. } => unreachable!("AIO has no discards"),
        };
        iocb.aio_rw_flags |= if nowait { libc::RWF_NOWAIT } else { 0 };
        iocb.aio_lio_opcode = opcode;
        iocb.aio_fildes = self.drives[io.drive].file().as_raw_fd() as u32;
        iocb.aio_offset = offset as i64;
        iocb.aio_buf = buffer as u64;
        iocb.aio_nbytes = io.op.size() as u64;
        iocb.aio_flags = IOCB_FLAG_RESFD;
        iocb.aio_resfd = self.bell.fd() as u32;
        iocb.aio_data = self.flying.insert(Flying { io, nowait }) as u64;
        iocb
    }

    fn hand_over(&mut self, io: DriveIo) {
        let (drive, request) = (io.drive, self.prepare(io, false));
        // SAFETY: it names a heap buffer that `flying` keeps alive and unused, also until `drop` is through.
        unsafe { self.submitter.hand_over(drive, request) };
    }

    /// `result` is a count of bytes, or minus an errno. Returns nothing for a request that it starts again.
    fn finish(&mut self, key: u64, result: i64) -> Option<(DriveIo, bool)> {
        let Flying { io, nowait } = self.flying.remove(key as usize);
        let ok = result == io.op.size() as i64;
        // A short count may be the part that needed no sleep. Some drivers do not know the flag.
        if !ok && nowait && (result >= 0 || [libc::EAGAIN, libc::EOPNOTSUPP].contains(&(-result as i32))) {
            self.hand_over(io);
            return None;
        }
        if !ok && !matches!(io.op, DriveOp::Read { .. }) {
            let drive = &self.drives[io.drive];
            let lacks_space = match result {
                0.. => drive.is_file(),
                _ => is_out_of_space(&io::Error::from_raw_os_error(-result as i32)),
            };
            drive.lacks_space.fetch_or(lacks_space, Ordering::Relaxed);
        }
        if !ok && self.last_logged.is_none_or(|last| last.elapsed() > Duration::from_secs(1)) {
            self.last_logged = Some(Instant::now());
            let path = &self.drives[io.drive].spec.path;
            match result {
                0.. => tracing::error!("Drive {path}: an I/O moved {result} of {} bytes", io.op.size()),
                _ => tracing::error!("Drive {path}: {}", io::Error::from_raw_os_error(-result as i32)),
            }
        }
        Some((io, ok))
    }
}

impl Drives for Aio {
    fn queue(&mut self, io: DriveIo) {
        if io.op.is_discard() { self.discarder.queue(io) } else { self.queued.push_back(io) }
    }

    fn submit(&mut self) -> bool {
        let (mut urgent, mut background) = (Vec::with_capacity(self.queued.len().min(DEPTH)), Vec::new());
        while self.flying.len() < DEPTH
            && let Some(io) = self.queued.pop_front()
        {
            match io.op {
                // The kernel always gives it to a thread of its own, and takes no flags with it.
                DriveOp::Flush => urgent.push(self.prepare(io, false)),
                _ if !io.op.is_urgent() => background.push(self.prepare(io, false)),
                _ if self.submitter.is_backed_up(io.drive) => self.hand_over(io),
                _ => {
                    let nowait = self.drives[io.drive].has_nowait;
                    urgent.push(self.prepare(io, nowait));
                }
            }
        }
        // SAFETY: each names a heap buffer that `flying` keeps alive and unused, also until `drop` is through.
        unsafe { self.submitter.submit(&mut urgent, background) };
        !urgent.is_empty()
    }

    fn reap(&mut self, done: &mut Vec<(DriveIo, bool)>) {
        self.bell.take();
        self.peek(done);
    }

    fn peek(&mut self, done: &mut Vec<(DriveIo, bool)>) {
        self.discarder.reap(done);
        while let Ok((key, errno)) = self.submitter.refusals.try_recv() {
            if errno == libc::EAGAIN {
                // The kernel is short of memory, which says nothing about the drive.
                self.queued.push_back(self.flying.remove(key as usize).io);
            } else {
                done.extend(self.finish(key, -i64::from(errno)));
            }
        }
        let start = self.ring();
        // SAFETY: the kernel keeps the ring mapped until `drop`, and changes only its atomic fields.
        let ring = unsafe { &*start };
        let (mut head, tail) = (ring.head.load(Ordering::Relaxed), ring.tail.load(Ordering::Acquire));
        while head != tail {
            // SAFETY: the kernel has written the events up to the tail, and leaves them until the head has passed.
            let event = unsafe { start.add(1).cast::<IoEvent>().add(head as usize).read() };
            head = (head + 1) % ring.slots;
            ring.head.store(head, Ordering::Release);
            done.extend(self.finish(event.data, event.result));
        }
    }

    fn idle(&self) -> bool {
        self.queued.is_empty() && self.flying.is_empty() && self.discarder.idle()
    }
}

impl Drop for Aio {
    fn drop(&mut self) {
        self.submitter.stop();
        // SAFETY: the context is ours. This waits for what is in flight, before its buffers go.
        unsafe { libc::syscall(libc::SYS_io_destroy, self.context) };
    }
}
