//! The engine's further cores. They compress writes, carry out the drive I/O that hosts wait for, and
//! check and decompress what that reads.
//!
//! Each has a ring of jobs and a ring of results, with one writer and one reader, so nothing is locked.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering, fence};
use std::time::{Duration, Instant};

use orlop_node::{Coder, DriveIo, Pack};
use rtrb::{Consumer, Producer, RingBuffer};
use rustix::thread::{CpuSet, sched_setaffinity};

use crate::drives::{self, Drives, Table};
use crate::hooks::Backend;
use crate::poller::{Bell, Poller, Source};

/// How long a core looks for more before it sleeps. Waking it takes longer than a read.
pub const LINGER: Duration = Duration::from_micros(50);
/// The most that a worker holds.
const MAX_JOBS: usize = 256;
/// With this many waiting at each worker, the reactor does a job itself.
const MAX_WAITING: usize = 48;
/// Few, so that the reactor has results to go on with.
const JOBS_IN_A_STEP: usize = 8;

pub enum Job {
    /// With whether it succeeded, once it is done.
    Drive(DriveIo, bool),
    Pack(Pack),
}

/// Costs a system call only when its listener is going to sleep.
struct Alarm {
    bell: Bell,
    is_set: AtomicBool,
}

impl Alarm {
    fn new(poller: &Poller) -> io::Result<Arc<Alarm>> {
        Ok(Arc::new(Alarm { bell: Bell::new(poller, Source::Workers)?, is_set: AtomicBool::new(true) }))
    }

    /// The listener then looks at its ring once more. The fences let it see an entry, or the other side this.
    fn set(&self) {
        self.is_set.store(true, Ordering::Relaxed);
        fence(Ordering::SeqCst);
    }

    /// After adding to the ring.
    fn raise(&self) {
        fence(Ordering::SeqCst);
        if self.is_set.load(Ordering::Relaxed) && self.is_set.swap(false, Ordering::Relaxed) {
            self.bell.ring();
        }
    }
}

/// One end of a worker's rings.
struct End {
    out: Producer<Job>,
    back: Consumer<Job>,
    /// The other end's.
    alarm: Arc<Alarm>,
}

struct Handle {
    end: End,
    jobs: usize,
    has_news: bool,
}

pub struct Workers {
    handles: Vec<Handle>,
    alarm: Arc<Alarm>,
    has_drives: bool,
}

impl Workers {
    /// One for each set of CPUs. The poller reports [`Source::Workers`] after [`Workers::rest`], when a job is done.
    pub fn start(
        cpus: &[CpuSet],
        backend: Backend,
        drives: &Table,
        poller: &Poller,
        polling: bool,
    ) -> io::Result<Workers> {
        let mut workers =
            Workers { handles: Vec::new(), alarm: Alarm::new(poller)?, has_drives: backend.is_shared() };
        for &cpus in cpus {
            let ((jobs, their_jobs), (their_results, results)) =
                (RingBuffer::new(MAX_JOBS), RingBuffer::new(MAX_JOBS));
            let poller = Poller::new()?;
            let (alarm, drives) = (Alarm::new(&poller)?, drives::start(drives.clone(), &poller, cpus)?);
            let end = End { out: their_results, back: their_jobs, alarm: workers.alarm.clone() };
            let worker = Worker { end, alarm: alarm.clone(), poller, drives, coder: Coder::default() };
            crate::blocking::spawn("worker", move || worker.run(cpus, polling))?;
            workers.handles.push(Handle {
                end: End { out: jobs, back: results, alarm },
                jobs: 0,
                has_news: false,
            });
        }
        Ok(workers)
    }

    /// Gives the job back if no worker can get to it soon.
    pub fn offer(&mut self, job: Job) -> Option<Job> {
        // The count of jobs spares most reads of the ring, which another core writes.
        let is_behind =
            |handle: &Handle| handle.jobs >= MAX_WAITING && MAX_JOBS - handle.end.out.slots() >= MAX_WAITING;
        let free = self.handles.iter_mut().filter(|handle| handle.jobs < MAX_JOBS);
        // Each gets a step's worth before the next is woken.
        match free.min_by_key(|handle| handle.jobs / JOBS_IN_A_STEP) {
            Some(handle) if (self.has_drives || matches!(job, Job::Pack(_))) && !is_behind(handle) => {
                assert!(handle.end.out.push(job).is_ok(), "the ring has room for all of its jobs");
                (handle.jobs, handle.has_news) = (handle.jobs + 1, true);
                None
            }
            _ => Some(job),
        }
    }

    /// Wakes those that have been given jobs.
    pub fn submit(&mut self) {
        for handle in self.handles.iter_mut().filter(|handle| handle.has_news) {
            handle.has_news = false;
            handle.end.alarm.raise();
        }
    }

    pub fn next_done(&mut self) -> Option<Job> {
        self.handles.iter_mut().find_map(|handle| handle.end.back.pop().ok().inspect(|_| handle.jobs -= 1))
    }

    /// Returns whether the reactor may sleep.
    pub fn rest(&self) -> bool {
        self.idle() || {
            self.alarm.set();
            self.handles.iter().all(|handle| handle.end.back.is_empty())
        }
    }

    pub fn hush(&self) {
        self.alarm.bell.take();
    }

    pub fn idle(&self) -> bool {
        self.handles.iter().all(|handle| handle.jobs == 0)
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        for Handle { end: End { out, alarm, .. }, .. } in self.handles.drain(..) {
            drop(out);
            alarm.bell.ring();
        }
    }
}

struct Worker {
    end: End,
    alarm: Arc<Alarm>,
    poller: Poller,
    drives: Box<dyn Drives + Send>,
    coder: Coder,
}

impl Worker {
    fn run(mut self, cpus: CpuSet, polling: bool) {
        // It fails only if kubelet has just moved the container, and then Linux picks the CPUs.
        let _ = sched_setaffinity(None, &cpus);
        crate::cpus::ask_for_short_turns();
        let (mut completions, mut busy_at) = (Vec::new(), Instant::now());
        while !self.end.back.is_abandoned() {
            if self.step(&mut completions) {
                busy_at = Instant::now();
            } else if polling || busy_at.elapsed() < LINGER {
                std::hint::spin_loop();
            } else {
                self.alarm.set();
                if self.end.back.is_empty() {
                    self.poller.wait();
                    self.alarm.bell.take();
                    self.drives.reap(&mut completions);
                }
            }
        }
    }

    /// Returns whether there was anything to do.
    fn step(&mut self, completions: &mut Vec<(DriveIo, bool)>) -> bool {
        let End { out, back, alarm } = &mut self.end;
        let (mut taken, mut finished) = (0, 0);
        let mut finish = |job| {
            assert!(out.push(job).is_ok(), "the ring has room for all of its jobs");
            finished += 1;
        };
        for job in std::iter::from_fn(|| back.pop().ok()).take(JOBS_IN_A_STEP) {
            taken += 1;
            match job {
                Job::Drive(io, _) => self.drives.queue(io),
                Job::Pack(mut pack) => {
                    pack.run(&mut self.coder);
                    finish(Job::Pack(pack));
                }
            }
        }
        self.drives.submit();
        self.drives.peek(completions);
        for (mut io, ok) in completions.drain(..) {
            if ok {
                io.unpack(&mut self.coder);
            }
            finish(Job::Drive(io, ok));
        }
        if finished > 0 {
            alarm.raise();
        }
        taken + finished > 0
    }
}
