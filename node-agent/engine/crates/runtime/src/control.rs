//! Starts the agent's socket, and sends each call to the reactor or to a thread that may block.

use std::io;
use std::path::Path;
use std::sync::mpsc;

use orlop_proto as pb;
use orlop_socket::{Call, Handler, Server, SlowCall};

use crate::accelerators;
use crate::blocking::{self, while_busy};
use crate::drives::{self, Taken};
use crate::mailbox::{Message, Sender};
use crate::options::Options;

/// Returns what starts to answer, for when SPDK runs and can be given devices.
pub fn listen(path: &Path, reactor: Sender, options: Options) -> io::Result<impl FnOnce() + use<>> {
    let server = while_busy(|| Server::bind(path)).map_err(|error| {
        io::Error::other(format!(
            "cannot make the socket {}: {error}. Give --socket another path.",
            path.display()
        ))
    })?;
    let serve = move || server.run(Box::new(Dispatcher { reactor, options }));
    Ok(move || blocking::spawn("control", serve).expect("a thread can start"))
}

#[derive(Clone)]
struct Dispatcher {
    reactor: Sender,
    options: Options,
}

impl Handler for Dispatcher {
    fn call(&self, call: Call) {
        self.reactor.send(Message::Call(call));
    }

    fn slow_call(&self, call: SlowCall) {
        let dispatcher = self.clone();
        // If no thread can start, the call is dropped and the agent tries again.
        let _ = blocking::spawn("device", move || dispatcher.carry_out(call));
    }
}

impl Dispatcher {
    fn carry_out(&self, call: SlowCall) {
        match call {
            SlowCall::Probe(probe, reply) => {
                let label = drives::probe(&probe.path).map_err(|error| error.to_string());
                reply.send(label.map(|label| pb::Probed { label }));
            }
            SlowCall::Add(spec, reply) => match self.take_blank(&spec) {
                Ok(taken) => self.reactor.send(Message::Add(taken, reply)),
                Err(refusal) => reply.send(Err(refusal)),
            },
            SlowCall::Card(card, reply) => match self.check(&card) {
                Ok(()) => {
                    self.reactor.send(Message::Accelerator(accelerators::attach(card, self.options), reply))
                }
                Err(refusal) => reply.send(Err(refusal)),
            },
        }
    }

    fn take_blank(&self, spec: &pb::DriveSpec) -> Result<Taken, String> {
        let mut taken = drives::take(spec, self.options)
            .map_err(|error| format!("the engine cannot open it. {error}"))?;
        match drives::is_unlabelled(&mut taken) {
            true => Ok(taken),
            false => Err("it has an Orlop label, or cannot be read".into()),
        }
    }

    /// SPDK cannot attach a card twice, so the reactor is asked first.
    fn check(&self, card: &pb::Card) -> Result<(), String> {
        let (sender, verdict) = mpsc::channel();
        self.reactor.send(Message::CheckAccelerator(card.clone(), sender));
        verdict.recv().map_err(|error| error.to_string())?
    }
}
