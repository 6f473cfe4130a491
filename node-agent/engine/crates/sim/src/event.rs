//! What can happen to a machine, and what its engine does in turn.

use std::time::Duration;

use orlop_node::{Action, DriveIo, DriveOp, Engine, HostIo, Pack, PathState, TICK, pb};
use rand::Rng as _;

use crate::{Attachment, Cluster, Time};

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
    fn source(&self) -> u64 {
        match self {
            Event::Bytes { from: peer, .. } | Event::LinkDown { peer, .. } => 4 + *peer as u64,
            Event::Host { controller, .. } => controller.map_or(0, |(_, id)| 100 + id),
            Event::Drive { .. } | Event::Packed(_) => 1,
            Event::Tick => 2,
            _ => 3,
        }
    }
}

impl Cluster {
    fn running(&mut self, node: usize) -> &mut Engine {
        self.machines[node].running(self.now).expect("it handles an event")
    }

    pub(crate) fn handle(&mut self, node: usize, event: Event) {
        let machine = &mut self.machines[node];
        match (event, &mut machine.frozen) {
            (Event::Thaw { stalled }, _) => return self.thaw(node, stalled),
            (event, Some(waiting)) => return waiting.push(event),
            (Event::Poll, _) => return self.poll(node),
            (Event::Agent, _) => return self.run_agent(node),
            (Event::Tick, _) => {
                self.running(node).tick();
                let tick = TICK.as_micros() as Time;
                let at = self.now + self.rng.random_range(tick / 2..=tick * 3 / 2);
                self.schedule(at, node, Event::Tick);
                self.connect(node);
            }
            // A core that waits for a drive compresses nothing meanwhile.
            (event @ (Event::Drive { .. } | Event::Packed(_)), _) if self.now < machine.drives_hang_until => {
                let at = machine.drives_hang_until;
                return self.schedule(at, node, event);
            }
            (Event::Drive { io, ticket }, _) => self.end_drive_io(node, io, ticket),
            (Event::Packed(pack), _) => self.running(node).packed(pack),
            (Event::Bytes { from, connection, bytes }, _) => self.deliver((from, node), connection, bytes),
            (Event::LinkDown { peer, connection }, _) => self.close(node, peer, connection),
            (Event::Host { controller, command }, _) => self.obey(node, controller, command),
        }
        self.wake(node);
    }

    /// A process that goes on finds everything ready at once, and takes its sources in any order.
    fn thaw(&mut self, node: usize, stalled: Time) {
        let (mut events, salt) = (self.machines[node].frozen.take().unwrap_or_default(), self.rng.random());
        self.running(node).stalled(Duration::from_micros(stalled));
        events.sort_by_key(|event| orlop_types::checksum(salt, &event.source().to_le_bytes()));
        for event in events {
            self.handle(node, event);
            self.poll(node);
        }
    }

    fn end_drive_io(&mut self, node: usize, mut io: DriveIo, ticket: u64) {
        let ((role, drive), is_last) = self.machines[node].drive(io.drive);
        let mut ok = true;
        drive.end(ticket, &mut io.op);
        if let DriveOp::Read { offset, buf } = &mut io.op
            && *role == pb::Role::Capacity
        {
            ok = self.unreadable != Some(node);
            if node == 0
                && is_last
                && *offset as usize >= self.shape.log_end()
                && self.rng.random_bool(self.corrupt_reads)
            {
                let at = self.rng.random_range(0..buf.len());
                buf[at] ^= 1;
                self.coverage.add("reads corrupted", 1);
            }
        }
        self.running(node).drive_done(io, ok);
    }

    /// As in the runtime, only an attachment's latest controller is heard.
    fn obey(&mut self, node: usize, controller: Option<(Attachment, u64)>, command: Command) {
        let controllers = &mut self.machines[node].controllers;
        let latest = controller.and_then(|(attachment, _)| controllers.get(&attachment).copied());
        match (command, controller) {
            (Command::Connect, Some((attachment, id))) if latest < Some(id) => {
                controllers.insert(attachment, id);
                self.running(node).path_up(attachment.0, attachment.1);
            }
            (Command::Disconnect, Some((attachment, id))) if latest == Some(id) => {
                controllers.remove(&attachment);
                self.running(node).path_down(attachment.0, attachment.1);
            }
            (Command::Io(io), _) if latest == controller.map(|(_, id)| id) => self.running(node).submit(io),
            _ => {}
        }
    }

    fn poll(&mut self, node: usize) {
        let mut actions = Vec::new();
        self.machines[node].poll_due = false;
        let more = self.running(node).poll(&mut actions);
        for action in actions {
            let machine = &mut self.machines[node];
            match action {
                Action::Drive(io) => {
                    let ticket = machine.drive(io.drive).0.1.begin(&io.op);
                    let at = self.now + self.delay(self.shape.drive_delay);
                    self.schedule(at, node, Event::Drive { io, ticket });
                }
                Action::Pack(pack) => {
                    self.coverage.add("writes compressed on another core", 1);
                    let at = self.now + self.delay(self.shape.drive_delay);
                    self.schedule(at, node, Event::Packed(pack));
                }
                Action::Send { peer, bytes } => {
                    machine.sent_bytes += bytes.len() as u64;
                    self.send(node, peer, bytes)
                }
                Action::Done { tag, result } => self.done.push((tag, result)),
                Action::Path { volume, attach_epoch, state } => {
                    self.paths.push((machine.controllers[&(volume, attach_epoch)], state));
                    if state == PathState::Lost {
                        machine.controllers.remove(&(volume, attach_epoch));
                    }
                }
                Action::CatalogChanged => {
                    let engine = machine.engine.as_ref().expect("it was just polled");
                    (machine.store, machine.catalog) =
                        (engine.store_id().or(machine.store), engine.catalog());
                    self.forget_replaced_peers(node);
                    self.connect(node);
                }
            }
        }
        if more {
            self.wake(node);
        }
    }
}
