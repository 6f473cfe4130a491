//! Hands requests to the kernel.
//!
//! A write into a file's hole allocates its space inside `io_submit`, which can take milliseconds. So
//! writes that no host waits for are submitted by a thread of their own, away from the reactor's CPU.

use std::io;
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

pub struct Submitter {
    kernel: Kernel,
    /// With the reactor's CPU.
    background: mpsc::Sender<(Vec<libc::iocb>, usize)>,
    pub refusals: mpsc::Receiver<Refusal>,
    /// Closes when the thread has ended.
    ended: mpsc::Receiver<()>,
}

impl Submitter {
    /// The bell rings for each refusal.
    pub fn new(context: libc::c_ulong, bell: Arc<Bell>, allowed: CpuSet) -> io::Result<Submitter> {
        let ((background, batches), (refused, refusals)) = (mpsc::channel::<(Vec<_>, _)>(), mpsc::channel());
        let kernel = Kernel { context, refusals: refused, bell };
        let (theirs, (running, ended)) = (kernel.clone(), mpsc::channel());
        crate::blocking::spawn("submit", move || {
            let (_running, mut avoided) = (running, None);
            for (mut requests, cpu) in batches {
                if avoided.replace(cpu) != Some(cpu) {
                    let mut others = allowed;
                    others.unset(cpu);
                    // It fails where there is no other CPU.
                    let _ = sched_setaffinity(None, &others);
                }
                // SAFETY: whoever called `Submitter::submit` answers for the buffers.
                unsafe { theirs.submit(&mut requests) };
            }
        })?;
        Ok(Submitter { kernel, background, refusals, ended })
    }

    /// # Safety
    /// Each request's buffer must stay alive and unused until it is reaped or refused, or until
    /// [`Submitter::stop`] has returned and the context is destroyed.
    pub unsafe fn submit(&self, urgent: &mut [libc::iocb], background: Vec<libc::iocb>) {
        if !background.is_empty() {
            self.background.send((background, sched_getcpu())).expect("the thread runs until it is stopped");
        }
        // SAFETY: the caller answers for the buffers.
        unsafe { self.kernel.submit(urgent) }
    }

    /// Returns when nothing more will be submitted.
    pub fn stop(&mut self) {
        self.background = mpsc::channel().0;
        let _ = self.ended.recv();
    }
}
