//! Owns the parts of a store, passes each event to the one that it is for, and gives the jobs their turns.

use std::sync::Arc;

use orlop_types::{DriveAddress, DriveIo, IoBuf, Owner, Waiter};

use crate::blocks::{BlockState, Blocks};
use crate::budget::Budget;
use crate::checkpoint::Checkpointer;
use crate::cleaner::Cleaner;
use crate::context::{Context, Stats};
use crate::discard::Discarder;
use crate::drain::{self, Drain, DrainError};
use crate::error::StoreError;
use crate::fold::Folder;
use crate::geometry::DriveGeometry;
use crate::grow::Growth;
use crate::maps::{MapState, Maps};
use crate::pool::Pool;
use crate::pool::segments::Segments;
use crate::root::{Manifest, Root};
use crate::scrub::{Scrub, ScrubPosition, Scrubbed};
use crate::space::Space;
use crate::tree::Tree;
use crate::usage::Ledger;

pub struct Store {
    cx: Context,
    blocks: BlockState,
    maps: MapState,
    /// For the read cache's index, or else for the extent cache.
    lookup_bytes: usize,
    checkpointer: Checkpointer,
    folder: Folder,
    drain: Drain,
    cleaner: Cleaner,
    discarder: Discarder,
    growth: Option<Growth>,
    scrub: Option<Scrub>,
}

impl Store {
    pub(crate) fn new(
        segments: Segments,
        tree: Tree,
        root: Root,
        manifest: Manifest,
        budget: Budget,
    ) -> Store {
        let (drives, segment_bytes) = (segments.geometry().drives.clone(), segments.size());
        let mut cx = Context::new(segments, tree, 0);
        cx.activity.manifest_segments = root.addresses().count();
        let mut store = Store {
            cx,
            blocks: BlockState::new(drives.len(), manifest.next_block.max(1), manifest.stored_blocks),
            maps: MapState::new(Ledger::new(manifest.usage), segment_bytes),
            lookup_bytes: 0,
            checkpointer: Checkpointer::new(root),
            folder: Folder::default(),
            drain: Drain::default(),
            cleaner: Cleaner::default(),
            discarder: Discarder::default(),
            growth: None,
            scrub: None,
        };
        if store.checkpointer.root().drives != drives {
            store.checkpointer.ask();
        }
        store.set_budget(budget);
        store.restore_mirrors();
        store
    }

    /// Empties the caches and the index.
    pub fn set_budget(&mut self, budget: Budget) {
        (self.cx.reserve.ram_bytes, self.lookup_bytes) = (budget.map, budget.extent_cache);
        self.cx.pool.reader.resize_caches(budget.page_cache, budget.block_cache);
        // A slot for each 256 bytes of the pool is more than it will hold.
        self.maps.resize_index(budget.index.min(self.space().capacity_bytes() as usize / 16));
        self.start_caches();
    }

    fn restore_mirrors(&mut self) {
        self.folder.rewrite(|copies, segments| !segments.is_mirrored(copies), &mut self.cx);
    }

    /// Makes an empty read cache, or else an extent cache. A rotating drive's wait dwarfs the look-up that it spares.
    fn start_caches(&mut self) {
        let Pool { segments, reader, .. } = &mut self.cx.pool;
        // The memory allows only one at a time.
        self.maps.resize_extent_cache(0);
        reader.start_read_cache(&segments.geometry().read_cache, self.lookup_bytes);
        if reader.read_cache().is_none() {
            self.maps.resize_extent_cache(self.lookup_bytes);
        }
    }

    // The parts.

    pub fn maps(&mut self) -> Maps<'_> {
        Maps::new(&mut self.maps, Blocks::new(&mut self.blocks, &mut self.cx))
    }

    pub fn blocks(&mut self) -> Blocks<'_> {
        Blocks::new(&mut self.blocks, &mut self.cx)
    }

    pub fn space(&self) -> Space<'_> {
        self.cx.space()
    }

    pub fn ledger(&self) -> &Ledger {
        self.maps.ledger()
    }

    pub fn ledger_mut(&mut self) -> &mut Ledger {
        self.maps.ledger_mut()
    }

    // Background work.

    /// Does a slice of each background job, and returns whether any got on.
    pub fn work(&mut self) -> Result<bool, StoreError> {
        let Store { cx, blocks, maps, checkpointer, folder, drain, cleaner, discarder, growth, .. } = self;
        let checkpointed = checkpointer.step(cx)?;
        if checkpointed && !checkpointer.is_running() {
            folder.look_again();
        }
        discarder.step(cx);
        let grown = growth.as_mut().map_or(Some(false), |growth| growth.step(checkpointer, cx));
        growth.take_if(|_| grown.is_none());
        Ok(checkpointed
            | grown.unwrap_or(true)
            | drain::withdraw(cx)
            | folder.step(checkpointer, cx)?
            | cleaner.step(drain, &mut Maps::new(maps, Blocks::new(blocks, cx)))?
            | maps.index_mut().warm(cx)?)
    }

    pub fn tick(&mut self) {
        if !self.folder.is_rewriting() && self.space().can_mirror() && self.cx.pool.segments.take_doubt() {
            self.restore_mirrors();
            self.checkpointer.ask();
        }
        let Store { cx, blocks, checkpointer, folder, drain, cleaner, discarder, .. } = self;
        cx.pool.reader.forget_failures();
        drain.tick(blocks, folder, checkpointer, cx);
        cleaner.tick(cx);
        discarder.tick();
    }

    /// Whether single duplicates of what was stored before the restart are found yet.
    pub fn is_warm(&self) -> bool {
        self.maps.index().is_warm()
    }

    // Drive requests, and those who wait for them.

    pub fn drain_io(&mut self, mut submit: impl FnMut(DriveIo)) {
        let Pool { reader, writer, .. } = &mut self.cx.pool;
        std::iter::from_fn(|| reader.poll()).for_each(&mut submit);
        reader.read_cache().into_iter().flat_map(|cache| cache.drain_io()).for_each(&mut submit);
        self.scrub.iter_mut().flat_map(Scrub::drain_io).for_each(&mut submit);
        self.growth.as_mut().and_then(Growth::next_io).into_iter().for_each(&mut submit);
        writer.drain_io().chain(self.cleaner.next_io()).chain(self.discarder.next_io()).for_each(submit);
    }

    /// A failed write is the caller's to deal with: the store cannot go on after one.
    pub fn drive_done(&mut self, io: DriveIo, ok: bool) {
        let Pool { reader, writer, .. } = &mut self.cx.pool;
        match Owner::of(io.tag) {
            Owner::Reader => reader.done(io, ok),
            Owner::ReadCache => reader.read_cache().into_iter().for_each(|cache| cache.written(io.tag)),
            Owner::Cleaner => self.cleaner.done(io, ok, &mut self.cx),
            Owner::Discard => self.discarder.done(&mut self.cx),
            Owner::Scrub => self.scrub.as_mut().expect("it waits for its reads").done(io, ok),
            Owner::Growth => self.growth.as_mut().expect("it waits for its read").done(io, ok, &self.cx),
            _ => writer.done(io.tag),
        }
    }

    pub fn is_waiting(&self, waiter: Waiter) -> bool {
        self.cx.pool.reader.is_waiting(waiter)
    }

    pub fn may_wait_more(&self, waiter: Waiter) -> bool {
        self.cx.pool.reader.may_wait_more(waiter)
    }

    /// How many look-ups can wait for the drives at once, with each one's pages staying in the cache.
    pub fn max_lookups(&self) -> usize {
        (self.cx.pool.reader.page_capacity() / 8).max(1)
    }

    /// A waiter whose reads have all ended.
    pub fn next_woken(&mut self) -> Option<Waiter> {
        self.cx.pool.reader.next_woken()
    }

    // Checkpoints.

    /// Keeps room for checkpoints with this much of the user's state, and for the most that they may carry beside it.
    pub fn reserve_for_checkpoints(&mut self, host_bytes: usize, most_carried: usize) {
        (self.cx.reserve.host_bytes, self.cx.reserve.carried.most) = (host_bytes, most_carried);
    }

    /// Whether checkpoints may carry this much from now on. If not, they may carry what they could before, and the
    /// cleaner makes the room for a later call.
    pub fn try_to_carry(&mut self, bytes: usize) -> bool {
        self.cx.reserve.carried.wanted = bytes;
        let may_carry = self.space().may_carry();
        if may_carry {
            self.cx.reserve.carried.held = bytes;
        }
        may_carry
    }

    /// After a start, for what the last checkpoint carried.
    pub fn go_on_carrying(&mut self, bytes: usize) {
        self.cx.reserve.carried.held = bytes;
    }

    /// Whether the store itself needs one.
    pub fn wants_checkpoint(&self) -> bool {
        self.checkpointer.is_asked_for() || self.space().wants_checkpoint()
    }

    /// For one that begins after this call.
    pub fn ask_for_checkpoint(&mut self) {
        self.checkpointer.ask();
    }

    pub fn is_checkpoint_asked_for(&self) -> bool {
        self.checkpointer.is_asked_for()
    }

    /// `host` is the user's state at this instant.
    pub fn begin_checkpoint(&mut self, host: Vec<u8>) {
        self.blocks.seal(&mut self.cx.pool);
        self.maps.flush(&mut self.cx.tree);
        let manifest = Manifest {
            next_block: self.blocks.next_id(),
            stored_blocks: self.blocks.count(),
            usage: self.ledger().spans().collect(),
            host,
            ..Manifest::default()
        };
        self.checkpointer.begin(manifest, self.cx.pool.segments.geometry().drives.clone(), &mut self.cx);
    }

    pub fn is_checkpointing(&self) -> bool {
        self.checkpointer.is_running()
    }

    /// Rises by one as each checkpoint becomes durable.
    pub fn generation(&self) -> u64 {
        self.checkpointer.root().generation
    }

    // Changes of drives.

    /// Of the drive with this number, or else of any.
    pub fn label_page(&self, drive: Option<usize>) -> Option<&[u8]> {
        let mut labels = self.cx.pool.segments.geometry().labels.iter();
        labels.find(|(at, _)| drive.is_none_or(|drive| at.drive() == drive)).map(|(_, page)| &page[..])
    }

    pub fn can_extend(&self) -> bool {
        self.growth.is_none() && !self.scrub.as_ref().is_some_and(Scrub::is_reading_labels)
    }

    /// Gives a capacity drive a new label, and then this many segments.
    pub fn extend(&mut self, drive: usize, segments: u32, label: IoBuf) {
        assert!(self.can_extend());
        self.growth = Some(Growth::new(drive, segments, label.into(), &self.cx));
    }

    /// A checkpoint under way would use a drive that its root does not list.
    pub fn can_grow(&self) -> bool {
        !self.is_checkpointing()
    }

    /// The drive gets the next number, and already has its labels.
    pub fn grow(
        &mut self,
        drive: DriveGeometry,
        labels: impl Iterator<Item = (DriveAddress, Arc<IoBuf>)>,
        read_cache: Option<(DriveAddress, u64)>,
    ) {
        assert!(self.can_grow());
        self.cx.pool.segments.add_drive(drive, labels, read_cache);
        self.cx.pool.reader.add_drive(drive.sector);
        self.blocks.add_drive();
        self.cx.stats.added_drives += 1;
        self.checkpointer.ask();
    }

    /// As of the next checkpoint these drives have no log, and the cache drives among them are given up.
    pub fn drop_log(&mut self, drives: &[usize]) {
        self.cx.pool.segments.drop_log(drives);
        self.start_caches();
        self.cx.stats.moved_logs += 1;
    }

    /// `promised` is the room that must be left.
    pub fn begin_drain(&mut self, drive: usize, promised: u64) -> Result<(), DrainError> {
        self.cancel_drain();
        drain::begin(drive, promised, &mut self.cx)
    }

    /// While it is paused, the cleaner moves the drive's blocks only if writes need the room.
    pub fn set_drain_paused(&mut self, is_paused: bool) {
        self.drain.set_paused(is_paused);
    }

    pub fn cancel_drain(&mut self) {
        self.cx.pool.segments.cancel_drain();
    }

    /// While a drive is draining, the bytes of blocks that it still holds.
    pub fn left_to_drain(&self, drive: usize) -> Option<u64> {
        let segments = &self.cx.pool.segments;
        let is_ending = segments.geometry().drives[drive].lost && !self.has_given_up(drive);
        (is_ending || segments.draining() == Some(drive))
            .then(|| segments.of(drive).iter().map(|segment| u64::from(segment.live)).sum())
    }

    /// Whether the store would open without the drive.
    pub fn has_given_up(&self, drive: usize) -> bool {
        self.checkpointer.root().drives.get(drive).is_some_and(|drive| drive.lost)
    }

    // The scrub.

    pub fn begin_scrub(&mut self, from: ScrubPosition) {
        assert!(self.scrub.replace(Scrub::new(from)).is_none());
    }

    /// `None` if no scrub is under way.
    pub fn scrub_position(&self) -> Option<ScrubPosition> {
        self.scrub.as_ref().map(Scrub::position)
    }

    /// Judges the reads that have ended, or starts some. Returns `None` while it has to wait.
    pub fn scrub(&mut self) -> Result<Option<Scrubbed>, StoreError> {
        let Store { cx, blocks, folder, scrub, growth, .. } = self;
        if growth.as_ref().is_some_and(|growth| !growth.is_labelled()) {
            return Ok(None);
        }
        if scrub.take_if(|scrub| scrub.has_ended(folder, cx)).is_some() {
            return Ok(Some(Scrubbed::default()));
        }
        scrub.as_mut().map_or(Ok(None), |scrub| scrub.step(folder, &mut Blocks::new(blocks, cx)))
    }

    // Figures.

    pub fn stats(&self) -> Stats {
        self.cx.stats
    }

    /// Blocks and pages that did not have to come from a capacity drive.
    pub fn read_cache_hits(&self) -> u64 {
        self.cx.pool.reader.hits()
    }

    /// Since the start.
    pub fn written_bytes(&self) -> u64 {
        self.cx.pool.writer.written_bytes()
    }

    pub fn stored_blocks(&self) -> u64 {
        self.blocks.count()
    }
}
