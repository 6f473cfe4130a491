//! Hosts' commands, and the buffers that are lent to the transport for them.
//!
//! A [`Command`] owns one pending bdev I/O and completes it exactly once. While the transport has a
//! [`Loan`], the I/O's slot owns it.

use std::any::Any;
use std::cell::RefCell;
use std::collections::VecDeque;
use std::mem::ManuallyDrop;
use std::time::Duration;

use crate::{Reactor, sys};

thread_local! {
    static INBOX: RefCell<VecDeque<sys::orlop_io>> = const { RefCell::new(VecDeque::new()) };
    /// The transport returns a closing connection's write buffer while it may still receive into it.
    static QUARANTINE: RefCell<Vec<(*const sys::spdk_nvmf_qpair, Loan)>> = const { RefCell::new(Vec::new()) };
}

/// The attachment that an export serves.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Owner {
    pub volume: u64,
    pub epoch: u64,
}

impl From<sys::orlop_owner> for Owner {
    fn from(sys::orlop_owner { volume, epoch }: sys::orlop_owner) -> Self {
        Owner { volume, epoch }
    }
}

impl From<Owner> for sys::orlop_owner {
    fn from(Owner { volume, epoch }: Owner) -> Self {
        sys::orlop_owner { volume, epoch }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Read,
    Write,
    /// Unmap or write-zeroes.
    Zero,
}

#[derive(Clone, Copy, Debug)]
#[repr(u32)]
pub enum Failure {
    Full = sys::ORLOP_STATUS_FULL,
    Damaged = sys::ORLOP_STATUS_DAMAGED,
    /// The host retries, on another path if it has one.
    Path = sys::ORLOP_STATUS_PATH,
    /// The same, and the host leaves this path alone until it is told of a change.
    Standby = sys::ORLOP_STATUS_STANDBY,
    Invalid = sys::ORLOP_STATUS_INVALID,
}

/// A buffer, and whatever must live as long as the transport has it.
pub struct Loan {
    pub data: Vec<u8>,
    pub guard: Box<dyn Any>,
}

pub enum Arrival {
    New(Command),
    /// A write's data, which [`Command::fetch`] asked the host for.
    Fetched(Command, Loan),
}

/// Dropping a command fails it with [`Failure::Path`].
pub struct Command(sys::orlop_io);

impl Command {
    pub fn kind(&self) -> Kind {
        match self.0.kind {
            sys::ORLOP_IO_READ | sys::ORLOP_IO_READ_COPY => Kind::Read,
            sys::ORLOP_IO_ZERO => Kind::Zero,
            _ => Kind::Write,
        }
    }

    pub fn owner(&self) -> Owner {
        self.0.owner.into()
    }

    pub fn offset(&self) -> u64 {
        self.0.offset
    }

    /// In bytes. At most 128 KiB for a read or a write.
    pub fn size(&self) -> u64 {
        self.0.len
    }

    /// It is a further range of a trim that has begun.
    pub fn is_continued(&self) -> bool {
        self.0.is_continued
    }

    /// Since it came, or for a write that was fetched, since its data did.
    pub fn age(&self) -> Duration {
        // SAFETY: the I/O is pending.
        Duration::from_nanos(unsafe { sys::orlop_io_age_ns(self.0.io) })
    }

    /// Its connection is closing, and waits for this command.
    pub fn abandoned(&self) -> bool {
        // SAFETY: the I/O is pending, which keeps its request and connection alive.
        unsafe { sys::orlop_io_abandoned(self.0.io) }
    }

    /// Gets a new write's data: now if it came with the command, or else as [`Arrival::Fetched`].
    pub fn fetch(self, guard: Box<dyn Any>) -> Option<(Command, Loan)> {
        let len = self.0.len as usize;
        if self.0.kind == sys::ORLOP_IO_WRITE_START {
            self.lend(Loan { data: vec![0; len], guard });
            return None;
        }
        assert_eq!(self.0.kind, sys::ORLOP_IO_WRITE);
        let mut data = Vec::<u8>::with_capacity(len);
        // SAFETY: the target checked that the pending write has `len` bytes, and all are copied.
        unsafe {
            sys::orlop_io_copy(self.0.io, data.as_mut_ptr().cast(), len);
            data.set_len(len);
        }
        Some((self, Loan { data, guard }))
    }

    /// Ends the command with success. A read's data is sent from the loan; the others just drop it.
    pub fn succeed(self, mut loan: Loan) {
        match self.0.kind {
            sys::ORLOP_IO_READ => self.lend(loan),
            sys::ORLOP_IO_READ_COPY => {
                assert_eq!(loan.data.len() as u64, self.0.len);
                // SAFETY: the read is pending, and no more is copied than either side has.
                unsafe { sys::orlop_io_fill(self.0.io, loan.data.as_mut_ptr().cast(), loan.data.len()) };
                self.complete(sys::ORLOP_STATUS_SUCCESS)
            }
            sys::ORLOP_IO_WRITE_START => panic!("a write succeeded without its data"),
            _ => self.complete(sys::ORLOP_STATUS_SUCCESS),
        }
    }

    pub fn fail(self, failure: Failure) {
        self.complete(failure as u32);
    }

    fn complete(self, status: sys::orlop_status) {
        // SAFETY: the I/O is pending, and `Drop` will not complete it again.
        unsafe { sys::orlop_io_complete(ManuallyDrop::new(self).0.io, status) }
    }

    fn lend(self, mut loan: Loan) {
        assert_eq!(loan.data.len() as u64, self.0.len);
        let (buffer, len) = (loan.data.as_mut_ptr(), loan.data.len());
        let io = ManuallyDrop::new(self).0.io;
        // SAFETY: the I/O is a pending zero-copy start. The buffer has the size that the transport
        // will move, and the slot keeps it alive until the transport submits the I/O again.
        unsafe {
            *sys::orlop_io_slot(io) = Box::into_raw(Box::new(loan)).cast();
            sys::orlop_io_lend(io, buffer.cast(), len);
        }
    }

    /// # Safety
    /// Only once, and only for an I/O that came back after `lend`.
    unsafe fn take_loan(&self) -> Loan {
        // SAFETY: `lend` left a box in the slot, and nothing else has taken it.
        *unsafe { Box::from_raw((*sys::orlop_io_slot(self.0.io)).cast()) }
    }
}

impl Drop for Command {
    fn drop(&mut self) {
        // SAFETY: the I/O is pending, since whatever completes it skips this.
        unsafe { sys::orlop_io_complete(self.0.io, sys::ORLOP_STATUS_PATH) }
    }
}

pub(crate) unsafe extern "C" fn submitted(io: *const sys::orlop_io) {
    // SAFETY: the shim passes a pointer to its own local.
    let io = unsafe { *io };
    INBOX.with_borrow_mut(|inbox| inbox.push_back(io));
    Reactor::CURRENT.wake();
}

impl Reactor {
    /// The next thing that a host sent.
    pub fn next_arrival(self) -> Option<Arrival> {
        next_arrival()
    }
}

fn next_arrival() -> Option<Arrival> {
    loop {
        let command = Command(INBOX.with_borrow_mut(VecDeque::pop_front)?);
        // SAFETY: it is called once at most, for the kinds that come back with their loans.
        let loan = || unsafe { command.take_loan() };
        match command.0.kind {
            sys::ORLOP_IO_WRITE_FILLED => {
                let loan = loan();
                return Some(Arrival::Fetched(command, loan));
            }
            sys::ORLOP_IO_READ_RETURNED => drop(loan()),
            sys::ORLOP_IO_WRITE_RETURNED => {
                // SAFETY: the I/O is a pending write.
                let connection = unsafe { sys::orlop_io_connection(command.0.io) };
                QUARANTINE.with_borrow_mut(|held| held.push((connection, loan())));
            }
            _ => return Some(Arrival::New(command)),
        }
        command.complete(sys::ORLOP_STATUS_SUCCESS);
    }
}

pub(crate) fn free_quarantined() {
    QUARANTINE.with_borrow_mut(|held| {
        // SAFETY: the pointer is only compared.
        held.retain(|(connection, _)| unsafe { sys::orlop_connection_closing(*connection) });
    });
}
