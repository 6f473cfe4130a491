//! One level-triggered epoll set for all of the runtime's descriptors. SPDK's reactor watches it.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};

use rustix::buffer::spare_capacity;
use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::event::{EventfdFlags, Timespec};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Mailbox,
    Drives,
    Workers,
    PeerListener,
    Peer(usize),
}

impl Source {
    fn encode(self) -> EventData {
        EventData::new_u64(match self {
            Source::Mailbox => 0,
            Source::Drives => 1,
            Source::PeerListener => 2,
            Source::Workers => 3,
            Source::Peer(key) => 4 + key as u64,
        })
    }

    fn decode(data: EventData) -> Source {
        match data.u64() {
            0 => Source::Mailbox,
            1 => Source::Drives,
            2 => Source::PeerListener,
            3 => Source::Workers,
            key => Source::Peer(key as usize - 4),
        }
    }
}

/// A descriptor leaves the set when it is closed.
pub struct Poller(OwnedFd);

impl Poller {
    pub fn new() -> io::Result<Poller> {
        Ok(Poller(epoll::create(epoll::CreateFlags::CLOEXEC)?))
    }

    pub fn fd(&self) -> RawFd {
        self.0.as_raw_fd()
    }

    pub fn add(&self, fd: impl AsFd, source: Source) -> io::Result<()> {
        Ok(epoll::add(&self.0, fd, source.encode(), EventFlags::IN)?)
    }

    pub fn remove(&self, fd: impl AsFd) {
        epoll::delete(&self.0, fd).expect("it is in the set");
    }

    pub fn watch_writable(&self, fd: impl AsFd, source: Source, watch: bool) -> io::Result<()> {
        let flags = if watch { EventFlags::IN | EventFlags::OUT } else { EventFlags::IN };
        Ok(epoll::modify(&self.0, fd, source.encode(), flags)?)
    }

    /// Returns when something is ready, or sooner.
    pub fn wait(&self) {
        let _ = epoll::wait(&self.0, &mut [MaybeUninit::uninit()], None);
    }

    /// Does not wait.
    pub fn ready(&self) -> impl Iterator<Item = Source> + use<> {
        let mut events = Vec::with_capacity(64);
        // It fails only when a signal interrupts it, and then the events are still there next time.
        let _ = epoll::wait(&self.0, spare_capacity(&mut events), Some(&Timespec::default()));
        events.into_iter().map(|event| Source::decode(event.data))
    }
}

/// An eventfd.
pub struct Bell(OwnedFd);

impl Bell {
    pub fn new(poller: &Poller, source: Source) -> io::Result<Bell> {
        let fd = rustix::event::eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        poller.add(&fd, source)?;
        Ok(Bell(fd))
    }

    pub fn fd(&self) -> RawFd {
        self.0.as_raw_fd()
    }

    pub fn ring(&self) {
        rustix::io::write(&self.0, &1u64.to_ne_bytes()).expect("an eventfd takes a write");
    }

    /// Whether it rang since the last call.
    pub fn take(&self) -> bool {
        rustix::io::read(&self.0, &mut [0; 8]).is_ok()
    }
}
