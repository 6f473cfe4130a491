use std::fmt;

use bytes::{Buf, BufMut};

use crate::Malformed;

/// One incarnation of a node's store. A wiped node has a new one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StoreId(pub u64);

impl fmt::Display for StoreId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct VolumeId(pub u64);

impl VolumeId {
    /// The store keeps its own tables under lower ids.
    pub const FIRST: VolumeId = VolumeId(256);
}

/// A shard map's id in the high half, and a position in that map in the low half.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ShardId(pub u32);

impl ShardId {
    pub fn new(map: u16, index: u16) -> Self {
        ShardId(u32::from(map) << 16 | u32::from(index))
    }

    pub fn map(self) -> u16 {
        (self.0 >> 16) as u16
    }

    pub fn index(self) -> u16 {
        self.0 as u16
    }
}

/// Names one reign of a primary: the shard map sets the epoch, and each takeover raises the term.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ballot {
    pub epoch: u32,
    pub term: u32,
}

impl Ballot {
    pub fn put(self, out: &mut impl BufMut) {
        out.put_u32_le(self.epoch);
        out.put_u32_le(self.term);
    }

    pub fn take(input: &mut &[u8]) -> Result<Self, Malformed> {
        Ok(Ballot { epoch: input.try_get_u32_le()?, term: input.try_get_u32_le()? })
    }
}

/// Names a record. Two copies that hold the same version hold the same records up to it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Version {
    pub ballot: Ballot,
    /// Counts a shard's records from 1, across ballots.
    pub seq: u64,
}

impl Version {
    pub fn put(self, out: &mut impl BufMut) {
        self.ballot.put(out);
        out.put_u64_le(self.seq);
    }

    pub fn take(input: &mut &[u8]) -> Result<Self, Malformed> {
        Ok(Version { ballot: Ballot::take(input)?, seq: input.try_get_u64_le()? })
    }
}
