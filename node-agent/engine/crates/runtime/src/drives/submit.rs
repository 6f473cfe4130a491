//! Hands requests to the kernel.
//!
//! `io_submit` sleeps while a device's request queue is full, which takes only 64 requests on SATA, and while a
//! filesystem allocates a file's space. The reactor and the workers must not, so threads do that for them: one for
//! the writes that no host waits for, and one for each drive that has turned an urgent request away.

use std::collections::btree_map::{BTreeMap, Entry};
use std::io;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};

use rustix::thread::{CpuSet, sched_getcpu, sched_setaffinity};

use crate::poller::Bell;

/// A request that the kernel did not take: its `aio_data`, and the errno.
pub type Refusal = (u64, i32);

#[derive(Clone)]
struct Kernel {
    context: libc::c_ulong,
    refusals: mpsc::Sender<Refusal>,
    bell: Arc<Bell>,
}

impl Kernel {
    /// # Safety
    /// Each request's buffer must stay alive and unused until the request is reaped or refused.
    unsafe fn submit(&self, requests: &mut [libc::iocb]) {
        let pointers: Vec<*mut libc::iocb> = requests.iter_mut().map(std::ptr::from_mut).collect();
        let mut next = 0;
        while next < pointers.len() {
            let rest = &pointers[next..];
            // SAFETY: they point into `requests`, and the caller answers for the buffers.
            match unsafe { libc::syscall(libc::SYS_io_submit, self.context, rest.len(), rest.as_ptr()) } {
                taken @ 1.. => next += taken as usize,
                _ => {
                    let errno = io::Error::last_os_error().raw_os_error().unwrap_or(libc::EIO);
                    // SAFETY: it points into `requests`.
                    let _ = self.refusals.send((unsafe { (*rest[0]).aio_data }, errno));
                    self.bell.ring();
                    next += 1;
                }
            }
        }
    }
}

/// Submits batches in order, away from the CPU of the thread that sends them.
struct Thread {
    /// With that CPU.
    batches: mpsc::Sender<(Vec<libc::iocb>, usize)>,
    /// How many of them the kernel has yet to take.
    backlog: Arc<AtomicUsize>,
    /// Closes when the thread has ended.
    ended: mpsc::Receiver<()>,
}

impl Thread {
    fn start(kernel: Kernel, allowed: CpuSet) -> io::Result<Thread> {
        let ((batches, theirs), (running, ended)) = (mpsc::channel(), mpsc::channel());
        let thread = Thread { batches, backlog: Arc::default(), ended };
        let backlog = thread.backlog.clone();
        crate::blocking::spawn("submit", move || {
            let (_running, mut avoided) = (running, None);
            for (mut requests, cpu) in theirs {
                if avoided.replace(cpu) != Some(cpu) {
                    let mut others = allowed;
                    others.unset(cpu);
                    // It fails where there is no other CPU.
                    let _ = sched_setaffinity(None, &others);
                }
                // SAFETY: whoever called `send` answers for the buffers.
                unsafe { kernel.submit(&mut requests) };
                backlog.fetch_sub(1, Ordering::Relaxed);
            }
        })?;
        Ok(thread)
    }

    /// # Safety
    /// As for [`Submitter::submit`].
    unsafe fn send(&self, requests: Vec<libc::iocb>) {
        self.backlog.fetch_add(1, Ordering::Relaxed);
        self.batches.send((requests, sched_getcpu())).expect("the thread runs until it is stopped");
    }

    fn stop(&mut self) {
        self.batches = mpsc::channel().0;
        let _ = self.ended.recv();
    }
}

pub struct Submitter {
    kernel: Kernel,
    allowed: CpuSet,
    background: Thread,
    /// By drive, so that a full queue holds up no other drive's requests.
    overflow: BTreeMap<usize, Thread>,
    pub refusals: mpsc::Receiver<Refusal>,
}

impl Submitter {
    /// The bell rings for each refusal.
    pub fn new(context: libc::c_ulong, bell: Arc<Bell>, allowed: CpuSet) -> io::Result<Submitter> {
        let (refused, refusals) = mpsc::channel();
        let kernel = Kernel { context, refusals: refused, bell };
        let background = Thread::start(kernel.clone(), allowed)?;
        Ok(Submitter { kernel, allowed, background, overflow: BTreeMap::new(), refusals })
    }

    /// # Safety
    /// Each request's buffer must stay alive and unused until it is reaped or refused, or until
    /// [`Submitter::stop`] has returned and the context is destroyed.
    pub unsafe fn submit(&self, urgent: &mut [libc::iocb], background: Vec<libc::iocb>) {
        if !background.is_empty() {
            // SAFETY: the caller answers for the buffers.
            unsafe { self.background.send(background) };
        }
        // SAFETY: the caller answers for the buffers.
        unsafe { self.kernel.submit(urgent) }
    }

    /// Gives an urgent request to its drive's thread.
    ///
    /// # Safety
    /// As for [`Submitter::submit`].
    pub unsafe fn hand_over(&mut self, drive: usize, request: libc::iocb) {
        let thread = match self.overflow.entry(drive) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => match Thread::start(self.kernel.clone(), self.allowed) {
                Ok(thread) => entry.insert(thread),
                // The process may have no more threads. Waiting behind destage is better than failing.
                Err(_) => &self.background,
            },
        };
        // SAFETY: the caller answers for the buffer.
        unsafe { thread.send(vec![request]) }
    }

    /// Whether requests wait at the drive's thread. Later ones would take their room in the drive's queue.
    pub fn is_backed_up(&self, drive: usize) -> bool {
        self.overflow.get(&drive).is_some_and(|thread| thread.backlog.load(Ordering::Relaxed) > 0)
    }

    /// Returns when nothing more will be submitted.
    pub fn stop(&mut self) {
        self.overflow.values_mut().chain([&mut self.background]).for_each(Thread::stop);
    }
}
