//! Stored blocks: their payloads, and the table of those that map rows share.

use orlop_types::{BlockInfo, DriveAddress, Miss, Waiter};

use crate::context::Context;
use crate::page::{DELETED, Key};
use crate::pool::Pool;
use crate::pool::cache::BlockKey;
use crate::pool::packer::{Packer, stored_bytes};
use crate::pool::segments::Stream;
use crate::rows::{
    Block, Brief, FORWARDS, MapRow, Mapping, Place, SHARED, Stored, address_word, key, map_key,
};

/// With fewer segments on a drive, the open ones of four streams would take too much of it.
const SEGMENTS_FOR_ALL_STREAMS: usize = 256;

/// What RAM holds of the blocks. [`Blocks`] works on it.
pub(crate) struct BlockState {
    /// By stream.
    packers: [Packer; 4],
    /// For the next block that is shared.
    next_id: u64,
    count: u64,
}

impl BlockState {
    pub fn new(drives: usize, next_id: u64, count: u64) -> Self {
        let streams = [Stream::Fresh, Stream::Moved, Stream::Cold, Stream::Shared];
        BlockState { packers: streams.map(|stream| Packer::new(stream, drives)), next_id, count }
    }

    pub fn next_id(&self) -> u64 {
        self.next_id
    }

    pub fn count(&self) -> u64 {
        self.count
    }

    pub fn add_drive(&mut self) {
        self.packers.iter_mut().for_each(Packer::add_drive);
    }

    /// Gives every block so far to the writer.
    pub fn seal(&mut self, Pool { segments, writer, .. }: &mut Pool) {
        self.packers.iter_mut().for_each(|packer| packer.seal(segments, writer));
    }

    /// Appends no more to the segments that are open on this drive.
    pub fn close(&mut self, drive: usize, Pool { segments, writer, .. }: &mut Pool) {
        self.packers.iter_mut().for_each(|packer| packer.close(drive, segments, writer));
    }
}

/// Reads, stores and repairs blocks.
pub struct Blocks<'a> {
    state: &'a mut BlockState,
    pub(crate) cx: &'a mut Context,
}

impl<'a> Blocks<'a> {
    pub(crate) fn new(state: &'a mut BlockState, cx: &'a mut Context) -> Self {
        Blocks { state, cx }
    }

    pub(crate) fn next_id(&self) -> u64 {
        self.state.next_id
    }

    /// `None` means that the block has been freed or has moved since the mapping was looked up.
    pub fn load(&mut self, mapping: Mapping, waiter: Waiter) -> Result<Option<Stored>, Miss> {
        let stored = match self.cx.pool.reader.blocks().get(BlockKey::Id(mapping.id)) {
            Some(stored) => stored,
            None => match self.place(mapping, waiter)? {
                Some(Place { at, len, codec, .. }) => {
                    self.read(mapping.id, at, BlockInfo { hash: mapping.hash, len, codec }.into(), waiter)?
                }
                None => return Ok(None),
            },
        };
        if stored.info.hash == mapping.hash { Ok(Some(stored)) } else { Err(Miss::Damaged) }
    }

    /// Where a mapping's payload can be read now.
    pub(crate) fn place(&mut self, mapping: Mapping, waiter: Waiter) -> Result<Option<Place>, Miss> {
        if mapping.is_shared() {
            let block = self.held_by(key(SHARED, mapping.id), waiter)?;
            return Ok(block.map(|block| block.place(self.cx.pool.segments.epoch())));
        }
        Ok(mapping.place.filter(|place| self.cx.pool.segments.is_unchanged(place.at, place.epoch)))
    }

    /// The length of a mapping's block, or 0 if another mapping shares it.
    pub fn unshared_len(&mut self, mapping: Mapping, waiter: Waiter) -> Result<u16, Miss> {
        if !mapping.is_shared() {
            return Ok(mapping.place.map_or(0, |place| place.len));
        }
        let block = self.held_by(key(SHARED, mapping.id), waiter)?;
        Ok(block.filter(|block| block.references == 1).map_or(0, |block| block.info.len))
    }

    /// Reads a payload back from the write log, through the same cache.
    pub fn load_logged(
        &mut self,
        position: u64,
        at: DriveAddress,
        info: BlockInfo,
        waiter: Waiter,
    ) -> Result<Stored, Miss> {
        let stored = self.cx.pool.reader.block(BlockKey::Logged(position), at, info.into(), waiter)?;
        if stored.info == info { Ok(stored) } else { Err(Miss::Damaged) }
    }

    /// What a block should hold, even where it is damaged.
    pub fn info(&mut self, mapping: Mapping, waiter: Waiter) -> Result<BlockInfo, Miss> {
        let Place { len, codec, .. } = self.place(mapping, waiter)?.ok_or(Miss::Damaged)?;
        Ok(BlockInfo { hash: mapping.hash, len, codec })
    }

    /// Whether a block was on a drive that has been given up.
    pub fn has_lost(&mut self, mapping: Mapping, waiter: Waiter) -> Result<bool, Miss> {
        Ok(self.cx.pool.segments.has_lost_blocks()
            && self.place(mapping, waiter)?.is_some_and(|place| self.cx.pool.segments.is_lost(place.at)))
    }

    /// The block whose address this row has.
    pub(crate) fn held_by(&mut self, holder: Key, waiter: Waiter) -> Result<Option<Block>, Miss> {
        self.cx.get(holder, waiter)?.map_or(Ok(None), |value| self.cx.block((holder, value)))
    }

    /// The block of a row that has just been looked up, if it has data.
    pub(crate) fn of(
        &mut self,
        MapRow { at, mapping }: MapRow,
        waiter: Waiter,
    ) -> Result<Option<Block>, Miss> {
        if mapping.is_shared() {
            self.held_by(key(SHARED, mapping.id), waiter)?.ok_or(Miss::Damaged).map(Some)
        } else {
            self.cx.block((map_key(at), mapping.value()))
        }
    }

    /// Bytes that a drive read could not see yet.
    pub(crate) fn unwritten(&self, at: DriveAddress, len: usize) -> Option<&[u8]> {
        let packed = self.state.packers.iter().find_map(|packer| packer.unwritten(at, len));
        packed.or_else(|| self.cx.pool.writer.unwritten(at, len))
    }

    pub(crate) fn read(
        &mut self,
        id: u64,
        at: DriveAddress,
        info: Brief,
        waiter: Waiter,
    ) -> Result<Stored, Miss> {
        if let Some(payload) = self.unwritten(at, info.len.into()) {
            return Ok(Stored { info: BlockInfo::of(info.codec, payload), payload: payload.into() });
        }
        self.cx.pool.reader.block(BlockKey::Id(id), at, info, waiter)
    }

    /// Whether a drive has a block whole, past the caches.
    pub(crate) fn is_whole(
        &mut self,
        Block { id, at, info, .. }: Block,
        waiter: Waiter,
    ) -> Result<bool, Miss> {
        // The cleaner moves a damaged block as it is.
        if let Some(payload) = self.unwritten(at, info.len.into()) {
            return Ok(info.matches(payload));
        }
        match self.cx.pool.reader.block(BlockKey::Placed(id, at), at, info, waiter) {
            Err(Miss::Damaged | Miss::Unreadable) => Ok(false),
            read => read.map(|_| true),
        }
    }

    /// Stores a payload for a map row to hold, which is the caller's to set. A private one is never shared.
    pub(crate) fn add(
        &mut self,
        holder: Key,
        info: BlockInfo,
        payload: &[u8],
        is_private: bool,
    ) -> Result<Block, Miss> {
        let at = self.pack((holder, info.into(), payload), Stream::Fresh)?;
        self.state.count += 1;
        self.cx.stats.destaged_bytes += payload.len() as u64;
        Ok(Block::unshared(holder, at, info, is_private))
    }

    /// Lets one more row have a block, at this block number. One that its map row holds gets an id, and stays where it is.
    pub(crate) fn share(&mut self, stored: Block, number: u64) -> Block {
        let block = Block { references: stored.references + 1, shared_at: Some(number), ..stored };
        if block.holder.table == SHARED {
            let [_, _, references, sharer] = block.shared_value();
            let has_moved = block.shared_at != stored.shared_at;
            self.cx.tree.change(block.holder, [None, None, Some(references), has_moved.then_some(sharer)]);
            return block;
        }
        let id = self.state.next_id;
        let shared = Block { holder: key(SHARED, id), id, ..block };
        self.state.next_id += 1;
        self.cx.tree.set(shared.holder, shared.shared_value());
        self.cx.tree.set(key(FORWARDS, block.at.0), [id, 0, 0, 0]);
        self.cx.tree.change(block.holder, [Some(id), None, None, Some(0)]);
        shared
    }

    /// The block that came to be shared while its payload was at this address, if it still is there.
    pub(crate) fn forwarded_from(&mut self, at: DriveAddress, waiter: Waiter) -> Result<Option<Block>, Miss> {
        let forward = self.cx.get(key(FORWARDS, at.0), waiter)?;
        forward.map_or(Ok(None), |[id, ..]| self.held_by(key(SHARED, id), waiter))
    }

    /// Stores a block anew. What the cleaner moves is `cold`.
    pub(crate) fn relocate(&mut self, block: Block, payload: &[u8], cold: bool) -> Result<(), Miss> {
        self.cx.space().check_room_for_rows()?;
        let (entry, segments) = ((block.holder, block.info, payload), &self.cx.pool.segments);
        let stream = match segments.get(block.at).stream {
            _ if !cold => Stream::Fresh,
            _ if segments.total() < SEGMENTS_FOR_ALL_STREAMS * segments.capacity_drives() => Stream::Moved,
            _ if block.references > 1 => Stream::Shared,
            Stream::Fresh => Stream::Moved,
            _ => Stream::Cold,
        };
        let at = match (self.pack(entry, stream), stream) {
            // Only one stream may take the cleaner's last segments.
            (Err(_), Stream::Cold | Stream::Shared) => self.pack(entry, Stream::Moved)?,
            (at, _) => at?,
        };
        let new_header = block.is_forwarded().then(|| Block { further_words: 0, ..block }.shared_value()[3]);
        self.cx.tree.change(block.holder, [Some(address_word(at)), None, None, new_header]);
        self.vacate(block);
        Ok(())
    }

    fn vacate(&mut self, block: Block) {
        if block.is_forwarded() {
            self.cx.tree.set(key(FORWARDS, block.at.0), DELETED);
        }
        self.cx.pool.segments.add_live(block.at, -stored_bytes(block.further_words, block.info));
    }

    fn pack(
        &mut self,
        entry @ (.., payload): (Key, Brief, &[u8]),
        stream: Stream,
    ) -> Result<DriveAddress, Miss> {
        let packer = &mut self.state.packers[stream as usize];
        let floor = match stream {
            // It is too costly to work out for each block.
            _ if packer.takes(payload) => 0,
            Stream::Fresh => self.cx.space().destage_floor(),
            Stream::Moved => self.cx.space().cleaner_floor(),
            Stream::Cold | Stream::Shared => self.cx.space().least_free(),
        };
        let Pool { segments, writer, .. } = &mut self.cx.pool;
        packer.append(entry, floor, segments, writer).ok_or(Miss::Busy)
    }

    /// One map row no longer points to the block. Returns whether that was the last.
    pub(crate) fn release(&mut self, block: Block) -> bool {
        if block.references > 1 {
            let [_, _, references, _] = Block { references: block.references - 1, ..block }.shared_value();
            self.cx.tree.change(block.holder, [None, None, Some(references), None]);
            return false;
        }
        if block.holder.table == SHARED {
            self.cx.tree.set(block.holder, DELETED);
        }
        self.state.count = self.state.count.saturating_sub(1);
        self.vacate(block);
        true
    }
}
