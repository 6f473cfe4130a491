//! What a host asks of the frontend, and what comes out of it.

use orlop_types::{Pack, Refusal, Request, StoreId, VolumeId};

#[derive(Debug)]
pub struct HostIo {
    pub tag: u64,
    pub volume: u64,
    pub attach_epoch: u64,
    pub offset: u64,
    pub op: HostOp,
}

#[derive(Debug)]
pub enum HostOp {
    Read {
        len: u32,
    },
    Write {
        data: Vec<u8>,
    },
    /// Trims and write-zeroes alike.
    Zero {
        len: u64,
    },
}

impl HostOp {
    pub fn bytes(&self) -> u64 {
        match self {
            HostOp::Read { len } => (*len).into(),
            HostOp::Write { data } => data.len() as u64,
            HostOp::Zero { len } => *len,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum IoError {
    /// A copy's pool has no room.
    Full,
    /// No copy has the block whole.
    Damaged,
    /// This path serves the host no more.
    Fenced,
    /// The range is not within the volume, the host may not write, or it was attached before a rollback.
    Invalid,
}

impl From<Refusal> for IoError {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::Full => IoError::Full,
            Refusal::Damaged => IoError::Damaged,
            Refusal::Fenced => IoError::Fenced,
            Refusal::Invalid | Refusal::Unsure => IoError::Invalid,
        }
    }
}

#[derive(Debug)]
pub enum Output {
    Send {
        to: StoreId,
        request: Request,
    },
    /// It comes back through `Frontend::packed`.
    Pack(Pack),
    Done {
        tag: u64,
        volume: VolumeId,
        result: Result<Vec<u8>, IoError>,
    },
}
