//! Capacity drives whose every request takes 5 ms, however many there are at once.

use std::collections::VecDeque;
use std::io;
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use orlop_node::DriveIo;
use orlop_proto::Role;
use rustix::time::{Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec};

use crate::drives::{Drives, Table};
use crate::poller::{Poller, Source};

const DELAY: Duration = Duration::from_millis(5);

pub struct Slow {
    inner: Box<dyn Drives + Send>,
    drives: Table,
    held: VecDeque<(Instant, DriveIo)>,
    timer: OwnedFd,
}

impl Slow {
    pub fn new(inner: Box<dyn Drives + Send>, drives: Table, poller: &Poller) -> io::Result<Slow> {
        let timer = rustix::time::timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)?;
        poller.add(&timer, Source::Drives)?;
        Ok(Slow { inner, drives, held: VecDeque::new(), timer })
    }
}

impl Drives for Slow {
    fn queue(&mut self, io: DriveIo) {
        if self.drives[io.drive].spec.role() == Role::Capacity {
            self.held.push_back((Instant::now() + DELAY, io));
        } else {
            self.inner.queue(io);
        }
    }

    fn submit(&mut self) -> bool {
        let now = Instant::now();
        while let Some((_, io)) = self.held.pop_front_if(|(due, _)| *due <= now) {
            self.inner.queue(io);
        }
        // Setting the timer also clears it, and zero stops it.
        let wait = self.held.front().map_or(Duration::ZERO, |(due, _)| *due - now);
        let it_value = Timespec::try_from(wait).expect("it is short");
        let setting = Itimerspec { it_interval: Timespec::default(), it_value };
        rustix::time::timerfd_settime(&self.timer, TimerfdTimerFlags::empty(), &setting)
            .expect("it is a timer");
        self.inner.submit()
    }

    fn reap(&mut self, done: &mut Vec<(DriveIo, bool)>) {
        self.inner.reap(done);
    }

    fn idle(&self) -> bool {
        self.held.is_empty() && self.inner.idle()
    }
}
