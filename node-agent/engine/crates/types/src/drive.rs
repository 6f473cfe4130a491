//! Requests to drives, which the host carries out.

use std::sync::Arc;

use crate::{Coder, IoBuf, ShardId, Unpack};

#[derive(Debug)]
pub struct DriveIo {
    pub tag: u64,
    pub drive: usize,
    pub op: DriveOp,
    /// The engine's own mark, by which it notices a request that never ends.
    pub era: bool,
    /// The host's own mark: when it took the request, in nanoseconds.
    pub taken_at: u64,
    pub unpack: Option<Unpack>,
}

#[derive(Debug)]
pub enum DriveOp {
    Read {
        offset: u64,
        buf: IoBuf,
    },
    /// Unless it is `durable`, a crash may undo any part of it until a later flush has finished.
    Write {
        offset: u64,
        buf: Arc<IoBuf>,
        durable: bool,
    },
    Flush,
    /// Gives whole pages back to the drive or its filesystem, which frees their space if it can. From its start they
    /// may read as anything. No other request may touch them until it has ended. Its failure says nothing of the drive.
    Discard {
        offset: u64,
        len: u64,
    },
}

impl DriveOp {
    /// The bytes that it moves.
    pub fn size(&self) -> usize {
        match self {
            DriveOp::Read { buf, .. } => buf.size(),
            DriveOp::Write { buf, .. } => buf.size(),
            DriveOp::Flush | DriveOp::Discard { .. } => 0,
        }
    }

    /// No host waits for the others.
    pub fn is_urgent(&self) -> bool {
        !matches!(self, DriveOp::Write { durable: false, .. } | DriveOp::Discard { .. })
    }

    pub fn is_discard(&self) -> bool {
        matches!(self, DriveOp::Discard { .. })
    }
}

impl DriveIo {
    pub fn new(tag: u64, drive: usize, op: DriveOp) -> Self {
        DriveIo { tag, drive, op, era: false, taken_at: 0, unpack: None }
    }

    pub fn read(tag: u64, at: DriveAddress, len: usize) -> Self {
        DriveIo::new(tag, at.drive(), DriveOp::Read { offset: at.offset(), buf: IoBuf::for_read(len) })
    }

    pub fn write(tag: u64, at: DriveAddress, buf: Arc<IoBuf>, durable: bool) -> Self {
        DriveIo::new(tag, at.drive(), DriveOp::Write { offset: at.offset(), buf, durable })
    }

    /// A host may do this for a request that has succeeded, on any core. Otherwise the engine does.
    pub fn unpack(&mut self, coder: &mut Coder) {
        if let (DriveOp::Read { buf, .. }, Some(unpack)) = (&self.op, &mut self.unpack) {
            unpack.run(buf, coder);
        }
    }

    /// Puts a read's blocks at a place in an answer of some length. Returns whether all of them are whole.
    pub fn unpack_into(self, coder: &mut Coder, answer: (&mut Vec<u8>, usize, usize)) -> bool {
        let (DriveOp::Read { buf, .. }, Some(unpack)) = (self.op, self.unpack) else { return false };
        unpack.finish(&buf, coder, answer)
    }

    /// The bytes of a read that succeeded.
    pub fn into_data(self, ok: bool) -> Option<IoBuf> {
        match self.op {
            DriveOp::Read { buf, .. } if ok => Some(buf),
            _ => None,
        }
    }
}

/// Who made a request. It is the top byte of the tag.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Owner {
    Opener,
    Log,
    Reader,
    Writer,
    Cleaner,
    Direct,
    Scrub,
    ReadCache,
    Discard,
    Growth,
}

impl Owner {
    const SHIFT: u32 = 56;

    pub fn tag(self, number: u64) -> u64 {
        (self as u64) << Self::SHIFT | number
    }

    pub fn of(tag: u64) -> Self {
        use Owner::*;
        [Opener, Log, Reader, Writer, Cleaner, Direct, Scrub, ReadCache, Discard, Growth]
            [(tag >> Self::SHIFT) as usize]
    }
}

/// A byte of a store: the drive's number in the top byte, and an offset.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DriveAddress(pub u64);

impl DriveAddress {
    pub fn new(drive: usize, offset: u64) -> Self {
        DriveAddress((drive as u64) << 56 | offset)
    }

    pub fn drive(self) -> usize {
        (self.0 >> 56) as usize
    }

    pub fn offset(self) -> u64 {
        self.0 & ((1 << 56) - 1)
    }

    pub fn plus(self, bytes: usize) -> Self {
        DriveAddress(self.0 + bytes as u64)
    }
}

/// Why a call could not finish. It changed nothing, and is simply made again later.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Miss {
    /// A drive read has begun. The caller's [`Waiter`] is woken when all of its reads have ended.
    Wait,
    /// There is no room until background work has caught up.
    Busy,
    /// What the drive holds fails its checksum.
    Damaged,
    /// The drive gave an error for a block, which may still be whole.
    Unreadable,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Waiter {
    /// For reading ahead.
    Nobody,
    Read(u64),
    /// A primary that merges a partial block.
    Shard(ShardId),
    Destage,
    Trim,
    Purge,
    Cleaner,
    Sweep,
    Fold,
    Scout,
    Scan,
    Resync,
    Repair,
    Scrub,
    Compare,
    Mend,
    Census,
}
