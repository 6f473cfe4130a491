//! Discards for the kernel's drives. Linux has only blocking calls for that, so a thread makes them, one at a time.

use std::sync::{Arc, mpsc};

use orlop_node::{DriveIo, DriveOp};

use super::Table;
use crate::poller::Bell;

/// With whether it succeeded.
type Ended = (DriveIo, bool);

pub struct Discarder {
    drives: Table,
    bell: Arc<Bell>,
    /// The thread starts with the first discard.
    requests: Option<mpsc::Sender<DriveIo>>,
    ended: (mpsc::Sender<Ended>, mpsc::Receiver<Ended>),
    under_way: usize,
}

impl Discarder {
    /// The bell rings for each that ends.
    pub fn new(drives: Table, bell: Arc<Bell>) -> Discarder {
        Discarder { drives, bell, requests: None, ended: mpsc::channel(), under_way: 0 }
    }

    pub fn queue(&mut self, io: DriveIo) {
        self.under_way += 1;
        let can_discard = self.drives[io.drive].can_discard();
        if can_discard && self.requests.is_none() {
            self.requests = self.start_thread();
        }
        match &self.requests {
            Some(requests) if can_discard => {
                requests.send(io).expect("the thread runs until this is dropped")
            }
            _ => {
                self.ended.0.send((io, false)).expect("this holds the receiver");
                self.bell.ring();
            }
        }
    }

    fn start_thread(&self) -> Option<mpsc::Sender<DriveIo>> {
        let (requests, theirs) = mpsc::channel::<DriveIo>();
        let (drives, bell, ended) = (self.drives.clone(), self.bell.clone(), self.ended.0.clone());
        let work = move || {
            for io in theirs {
                let DriveOp::Discard { offset, len } = io.op else { unreachable!("it gets only discards") };
                let drive = &drives[io.drive];
                let ok = drive.can_discard() && drive.discard(offset, len);
                let _ = ended.send((io, ok));
                bell.ring();
            }
        };
        crate::blocking::spawn("discard", work).ok().map(|()| requests)
    }

    pub fn reap(&mut self, done: &mut Vec<(DriveIo, bool)>) {
        while !self.idle()
            && let Ok(ended) = self.ended.1.try_recv()
        {
            self.under_way -= 1;
            done.push(ended);
        }
    }

    pub fn idle(&self) -> bool {
        self.under_way == 0
    }
}

/// Waits, so that no discard lands on what the drive's next user writes.
impl Drop for Discarder {
    fn drop(&mut self) {
        self.ended.1.iter().take(self.under_way).for_each(drop);
    }
}
