//! What is known of one other store, and of the link to it.

use std::io::{self, ErrorKind};
use std::time::{Duration, Instant};

use orlop_proto as pb;

use super::bond::{Bond, LANES};

/// A lane that is back within this time is not worth a report.
const LANE_PATIENCE: Duration = Duration::from_secs(3);

/// A lane that fails this soon after it was made is left out for as long. One that loses only large packets
/// would otherwise stall the link again and again.
pub const LANE_REST: Duration = Duration::from_secs(10);

#[derive(Default)]
pub enum Link {
    #[default]
    None,
    /// One connection carries the engine's bytes as they are.
    Plain,
    Bonded(Box<Bond>),
}

#[derive(Default)]
pub struct Peer {
    pub node: String,
    /// The second is empty on one network.
    pub addresses: [String; LANES],
    /// For each of those, our attempt to dial, or a part of the link.
    pub connections: [Option<usize>; LANES],
    pub link: Link,
    /// Why each is missing, and since when.
    faults: [Option<(String, Instant)>; LANES],
    /// When each was last made, and until when it is not dialed.
    made: [Option<Instant>; LANES],
    pub rests: [Option<Instant>; LANES],
}

impl Peer {
    pub fn is_up(&self) -> bool {
        match &self.link {
            Link::None => false,
            Link::Plain => true,
            Link::Bonded(bond) => bond.is_up(),
        }
    }

    pub fn note(&mut self, lane: usize, error: &io::Error) {
        let cause = match error.kind() {
            ErrorKind::Other => error.to_string(),
            ErrorKind::UnexpectedEof => {
                "it closed the connection. Check its engine's log, and that its agent runs".into()
            }
            _ => format!("{error}. Check that its engine runs, and that the network lets this port through"),
        };
        let text = format!("No link to node {:?} at {}: {cause}.", self.node, self.addresses[lane]);
        let (said, _) = self.faults[lane].get_or_insert_with(|| (String::new(), Instant::now()));
        if *said != text {
            tracing::warn!("{text}");
            *said = text;
        }
    }

    pub fn note_lost(&mut self, lane: usize) {
        self.rests[lane] =
            self.made[lane].filter(|made| made.elapsed() < LANE_REST).map(|_| Instant::now() + LANE_REST);
    }

    pub fn wants_dial(&self, lane: usize, now: Instant) -> bool {
        self.connections[lane].is_none() && self.rests[lane].is_none_or(|until| until <= now)
    }

    pub fn note_linked(&mut self, lane: usize) {
        (self.faults[lane], self.made[lane]) = (None, Some(Instant::now()));
        if matches!(self.link, Link::Plain) {
            self.faults = Default::default();
        }
        tracing::info!("Linked to node {:?} at {}", self.node, self.addresses[lane]);
    }

    pub fn explain(&self, status: &mut pb::PeerStatus, now: Instant) {
        let Some((text, since)) = self.faults.iter().flatten().next() else { return };
        if !self.is_up() {
            status.error.clone_from(text);
        } else if now >= *since + LANE_PATIENCE {
            status.lane_error.clone_from(text);
        }
    }
}
