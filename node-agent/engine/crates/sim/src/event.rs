//! What can happen to a machine.

use orlop_node::{DriveIo, HostIo, Pack};

use crate::time::Time;

/// A volume and an attachment's epoch.
pub type Attachment = (u64, u64);

/// What a host's controller sends. It arrives in order.
#[derive(Debug)]
pub enum Command {
    Connect,
    Io(HostIo),
    Disconnect,
}

pub(crate) enum Event {
    Poll,
    Tick,
    Agent,
    Thaw {
        /// As its host measures it.
        stalled: Time,
    },
    Drive {
        io: DriveIo,
        ticket: u64,
    },
    Packed(Pack),
    Bytes {
        from: usize,
        connection: usize,
        bytes: Vec<u8>,
    },
    LinkDown {
        peer: usize,
        connection: usize,
    },
    /// With no controller, it is I/O that needs no token.
    Host {
        controller: Option<(Attachment, u64)>,
        command: Command,
    },
}

impl Event {
    /// Events from one source keep their order.
    pub fn source(&self) -> u64 {
        match self {
            Event::Bytes { from: peer, .. } | Event::LinkDown { peer, .. } => 4 + *peer as u64,
            Event::Host { controller, .. } => controller.map_or(0, |(_, id)| 100 + id),
            Event::Drive { .. } | Event::Packed(_) => 1,
            Event::Tick => 2,
            _ => 3,
        }
    }
}
