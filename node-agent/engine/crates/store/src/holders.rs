//! Goes through every stored block once, by the rows that hold them.
//!
//! The maps come first, and the shared blocks last. A block that comes to be shared meanwhile moves from the one to
//! the other, and so is not missed.

use orlop_types::{Miss, VolumeId, Waiter};

use crate::blocks::Blocks;
use crate::page::Key;
use crate::rows::{Block, SHARED, key};

/// The default is the start.
#[derive(Clone, Copy, PartialEq, prost::Message)]
pub(crate) struct Cursor {
    #[prost(message, required, tag = "1")]
    next: Key,
    /// Once the maps are done, the id that the next shared block had then. Later ones were met in the maps.
    #[prost(uint64, optional, tag = "2")]
    shared_end: Option<u64>,
}

impl Cursor {
    pub fn has_ended(self) -> bool {
        self.shared_end.is_some_and(|end| self.next >= key(SHARED, end))
    }

    /// At one of the blocks that [`Cursor::read`] has given.
    pub fn at(self, block: Block) -> Cursor {
        Cursor { next: block.holder, ..self }
    }

    /// The next blocks that one leaf holds, and the cursor after them.
    pub fn read(self, blocks: &mut Blocks, waiter: Waiter) -> Result<(Vec<Block>, Cursor), Miss> {
        let slice = match self.shared_end {
            None => blocks.cx.scan(self.next.max(key(VolumeId::FIRST.0, 0)), Key::MAX, waiter)?,
            Some(end) => blocks.cx.scan(self.next, key(SHARED, end), waiter)?,
        };
        let after = match slice.next {
            None if self.shared_end.is_none() => {
                Cursor { next: key(SHARED, 0), shared_end: Some(blocks.next_id()) }
            }
            next => Cursor { next: next.unwrap_or(Key::MAX), ..self },
        };
        let held = slice.rows.into_iter().filter_map(|row| blocks.cx.block(row).transpose());
        Ok((held.collect::<Result<_, _>>()?, after))
    }
}
