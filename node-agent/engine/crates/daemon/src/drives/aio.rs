//! Linux AIO. Unlike SPDK's own bdevs, it makes writes durable without blocking the reactor.

use std::collections::VecDeque;
use std::io;
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use orlop_node::{DriveIo, DriveOp};
use rustix::thread::CpuSet;
use slab::Slab;

use super::submit::Submitter;
use super::{Drive, Drives};
use crate::poller::Bell;

/// The most I/O in the kernel at once. The rest waits in order.
const DEPTH: usize = 256;

const IOCB_CMD_PREAD: u16 = 0;
const IOCB_CMD_PWRITE: u16 = 1;
const IOCB_CMD_FDSYNC: u16 = 3;
const IOCB_FLAG_RESFD: u32 = 1;

#[repr(C)]
struct IoEvent {
    data: u64,
    iocb: u64,
    result: i64,
    result2: i64,
}

pub struct Aio {
    context: libc::c_ulong,
    drives: Vec<Drive>,
    bell: Arc<Bell>,
    submitter: Submitter,
    queued: VecDeque<DriveIo>,
    /// The kernel uses these buffers until they are reaped.
    flying: Slab<DriveIo>,
    events: Vec<IoEvent>,
    last_logged: Option<Instant>,
}

impl Aio {
    pub fn new(drives: Vec<Drive>, bell: Bell, cpus: CpuSet) -> io::Result<Aio> {
        let mut context: libc::c_ulong = 0;
        // SAFETY: the kernel writes only to `context`.
        if unsafe { libc::syscall(libc::SYS_io_setup, DEPTH, &raw mut context) } != 0 {
            return Err(io::Error::last_os_error());
        }
        let bell = Arc::new(bell);
        Ok(Aio {
            submitter: Submitter::new(context, bell.clone(), cpus)?,
            context,
            drives,
            bell,
            queued: VecDeque::new(),
            flying: Slab::with_capacity(DEPTH),
            events: Vec::with_capacity(DEPTH),
            last_logged: None,
        })
    }

    fn prepare(&mut self, mut io: DriveIo) -> libc::iocb {
        // SAFETY: it is plain integers.
        let mut iocb: libc::iocb = unsafe { std::mem::zeroed() };
        let (opcode, offset, buffer) = match &mut io.op {
            DriveOp::Read { offset, buf } => (IOCB_CMD_PREAD, *offset, buf.as_mut_ptr().expose_provenance()),
            DriveOp::Write { offset, buf, durable } => {
                iocb.aio_rw_flags = if *durable { libc::RWF_DSYNC } else { 0 };
                (IOCB_CMD_PWRITE, *offset, buf.as_ptr().expose_provenance())
            }
            DriveOp::Flush => (IOCB_CMD_FDSYNC, 0, 0),
        };
        iocb.aio_lio_opcode = opcode;
        iocb.aio_fildes = self.drives[io.drive].file.as_raw_fd() as u32;
        iocb.aio_offset = offset as i64;
        iocb.aio_buf = buffer as u64;
        iocb.aio_nbytes = length(&io.op) as u64;
        iocb.aio_flags = IOCB_FLAG_RESFD;
        iocb.aio_resfd = self.bell.fd() as u32;
        iocb.aio_data = self.flying.insert(io) as u64;
        iocb
    }

    /// `result` is a count of bytes, or minus an errno.
    fn finish(&mut self, key: u64, result: i64) -> (DriveIo, bool) {
        let io = self.flying.remove(key as usize);
        let ok = result == length(&io.op) as i64;
        if !ok && self.last_logged.is_none_or(|last| last.elapsed() > Duration::from_secs(1)) {
            self.last_logged = Some(Instant::now());
            let path = &self.drives[io.drive].spec.path;
            match result {
                0.. => log!("Drive {path}: an I/O moved {result} of {} bytes", length(&io.op)),
                _ => log!("Drive {path}: {}", io::Error::from_raw_os_error(-result as i32)),
            }
        }
        (io, ok)
    }
}

fn length(op: &DriveOp) -> usize {
    match op {
        DriveOp::Read { buf, .. } => buf.len(),
        DriveOp::Write { buf, .. } => buf.len(),
        DriveOp::Flush => 0,
    }
}

impl Drives for Aio {
    fn queue(&mut self, io: DriveIo) {
        self.queued.push_back(io);
    }

    fn submit(&mut self) -> bool {
        let (mut urgent, mut background) = (Vec::with_capacity(self.queued.len().min(DEPTH)), Vec::new());
        while self.flying.len() < DEPTH
            && let Some(io) = self.queued.pop_front()
        {
            let is_urgent = !matches!(io.op, DriveOp::Write { durable: false, .. });
            if is_urgent { &mut urgent } else { &mut background }.push(self.prepare(io));
        }
        // SAFETY: each names a heap buffer that `flying` keeps alive and unused, also until `drop` is through.
        unsafe { self.submitter.submit(&mut urgent, background) };
        !urgent.is_empty()
    }

    fn reap(&mut self, done: &mut Vec<(DriveIo, bool)>) {
        if !self.bell.take() {
            return;
        }
        while let Ok((key, errno)) = self.submitter.refusals.try_recv() {
            if errno == libc::EAGAIN {
                // The kernel is short of memory, which says nothing about the drive.
                self.queued.push_back(self.flying.remove(key as usize));
            } else {
                done.push(self.finish(key, -i64::from(errno)));
            }
        }
        let now = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: `events` has room for DEPTH, and the kernel says how many it wrote.
        unsafe {
            let events = self.events.as_mut_ptr();
            match libc::syscall(libc::SYS_io_getevents, self.context, 0usize, DEPTH, events, &raw const now) {
                count @ 0.. => self.events.set_len(count as usize),
                _ => self.bell.ring(),
            }
        }
        let mut events = std::mem::take(&mut self.events);
        done.extend(events.drain(..).map(|event| self.finish(event.data, event.result)));
        self.events = events;
    }

    fn idle(&self) -> bool {
        self.queued.is_empty() && self.flying.is_empty()
    }
}

impl Drop for Aio {
    fn drop(&mut self) {
        self.submitter.stop();
        // SAFETY: the context is ours. This waits for what is in flight, before its buffers go.
        unsafe { libc::syscall(libc::SYS_io_destroy, self.context) };
    }
}
