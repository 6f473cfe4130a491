//! Whatever may block runs on a thread of its own, and reports to the reactor through here.

use std::io;
use std::sync::{Arc, mpsc};

use orlop_proto as pb;
use orlop_socket::{Call, Reply};

use crate::accelerators::Attached;
use crate::drives::Taken;
use crate::open::{OpenError, Opened};
use crate::poller::{Bell, Poller, Source};

/// The socket bounds the calls under way, and one store opens at a time. That bounds the queue.
pub enum Message {
    Call(Call),
    Add(Taken, Reply<pb::Status>),
    CheckAccelerator(pb::Card, mpsc::Sender<Result<(), String>>),
    Accelerator(Attached, Reply<pb::Status>),
    Opened(Result<Opened, OpenError>),
}

pub struct Mailbox {
    messages: mpsc::Receiver<Message>,
    sender: Sender,
}

#[derive(Clone)]
pub struct Sender {
    messages: mpsc::Sender<Message>,
    bell: Arc<Bell>,
}

impl Mailbox {
    pub fn new(poller: &Poller) -> io::Result<Mailbox> {
        let (sender, messages) = mpsc::channel();
        let bell = Arc::new(Bell::new(poller, Source::Mailbox)?);
        Ok(Mailbox { messages, sender: Sender { messages: sender, bell } })
    }

    pub fn sender(&self) -> Sender {
        self.sender.clone()
    }

    pub fn take(&self) -> Vec<Message> {
        self.sender.bell.take();
        self.messages.try_iter().collect()
    }
}

impl Sender {
    pub fn send(&self, message: Message) {
        if self.messages.send(message).is_ok() {
            self.bell.ring();
        }
    }
}
