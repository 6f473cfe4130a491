//! Opens a store from its newest root: the manifest first, and then the journal.

use orlop_types::{DriveAddress, DriveIo, Owner, PAGE, checksum, is_intact};
use prost::Message;

use crate::budget::Budget;
use crate::error::StoreError;
use crate::geometry::Geometry;
use crate::manifest::ManifestReader;
use crate::pool::segments::{Segments, State};
use crate::root::{Manifest, Root};
use crate::store::Store;
use crate::tree::Tree;
use crate::tree::journal::Extent;
use crate::tree::replay::Replay;

enum Step {
    /// The store has been formatted, and never opened.
    New,
    Manifest(ManifestReader),
    Journal(Box<JournalReader>),
}

struct JournalReader {
    manifest: Manifest,
    replay: Replay,
    /// How many extents it has replayed.
    done: usize,
    from_mirror: bool,
}

/// Makes one request at a time. The store reuses segments that older roots need, so every drive must have this root
/// before the store works.
pub struct Loader {
    segments: Segments,
    root: Root,
    budget: Budget,
    step: Step,
}

impl JournalReader {
    fn new(bytes: &[u8], segments: &Segments) -> Option<Self> {
        let manifest = Manifest::decode(bytes).ok()?;
        let journal = &manifest.tree.journal;
        let is_aligned = |at: DriveAddress| at.offset().is_multiple_of(PAGE as u64);
        let fits =
            |one: &Extent| one.copies.iter().all(|at| is_aligned(at) && segments.holds(at, one.len as usize));
        (journal.is_sound() && journal.extents.iter().all(fits)).then_some(())?;
        let replay = Replay::new((journal.tail - journal.first) as usize);
        Some(JournalReader { manifest, replay, done: 0, from_mirror: false })
    }

    fn extent(&self) -> Option<Extent> {
        self.manifest.tree.journal.extents.get(self.done).copied()
    }

    fn next_read(&self) -> Option<DriveIo> {
        let Extent { copies, len, .. } = self.extent()?;
        let at = copies.mirror().filter(|_| self.from_mirror).unwrap_or(copies.first());
        Some(DriveIo::read(Owner::Opener.tag(0), at, len as usize))
    }

    fn feed(&mut self, bytes: Option<&[u8]>) -> Result<(), StoreError> {
        let extent = self.extent().expect("it was asked for");
        let is_whole = |bytes: &&[u8]| {
            let (before, last) = bytes.split_at(bytes.len() - PAGE);
            is_intact(before.chunks(PAGE).fold(0, checksum), last, extent.sum)
        };
        match bytes.filter(is_whole) {
            Some(bytes) => {
                (self.done, self.from_mirror) = (self.done + 1, false);
                self.replay.feed(bytes).map_err(|_| StoreError::DamagedMetadata)
            }
            None if extent.copies.mirror().is_some() && !std::mem::replace(&mut self.from_mirror, true) => {
                Ok(())
            }
            None => Err(StoreError::DamagedMetadata),
        }
    }
}

impl Loader {
    pub fn new(geometry: Geometry, root: Root, budget: Budget) -> Result<Self, StoreError> {
        let step = match root.generation {
            0 => Step::New,
            _ if root.manifest_len == 0 => return Err(StoreError::DamagedMetadata),
            _ => Step::Manifest(ManifestReader::new(&geometry, root.clone())?),
        };
        Ok(Loader { segments: Segments::new(geometry), root, budget, step })
    }

    /// `None` when [`Loader::into_store`] is next.
    pub fn next_read(&self) -> Option<DriveIo> {
        match &self.step {
            Step::New => None,
            Step::Manifest(reader) => reader.next_read(),
            Step::Journal(reader) => reader.next_read(),
        }
    }

    /// Takes the bytes of the last read, or `None` if it failed.
    pub fn feed(&mut self, bytes: Option<&[u8]>) -> Result<(), StoreError> {
        self.step = match std::mem::replace(&mut self.step, Step::New) {
            Step::New => unreachable!("it asked for nothing"),
            Step::Manifest(mut reader) => {
                reader.feed(bytes)?;
                if reader.next_read().is_some() {
                    Step::Manifest(reader)
                } else {
                    let reader = JournalReader::new(&reader.into_bytes(), &self.segments);
                    Step::Journal(reader.ok_or(StoreError::DamagedMetadata)?.into())
                }
            }
            Step::Journal(mut reader) => {
                reader.feed(bytes)?;
                // With less memory than before, the deltas borrow that of the caches until they are folded.
                let (Budget { map, block_cache, page_cache, .. }, directory) =
                    (self.budget, reader.replay.directory());
                match (directory.ram_bytes() + directory.delta_bytes())
                    .saturating_sub(map + block_cache + page_cache)
                {
                    0 => Step::Journal(reader),
                    lack => return Err(StoreError::NoMemory(lack)),
                }
            }
        };
        Ok(())
    }

    /// Returns the store, and its user's state.
    pub fn into_store(self) -> Result<(Store, Vec<u8>), StoreError> {
        let Loader { mut segments, root, budget, step } = self;
        let (mut manifest, tree) = match step {
            Step::New => (Manifest::default(), Some(Tree::empty(&segments))),
            Step::Manifest(_) => unreachable!("it has more to read"),
            Step::Journal(reader) => {
                let JournalReader { mut manifest, replay, .. } = *reader;
                let is_loaded = root.addresses().all(|at| segments.load(at, State::Metadata, 0))
                    && segments.load_saved(&manifest.live);
                let tree =
                    is_loaded.then(|| Tree::load(std::mem::take(&mut manifest.tree), replay, &mut segments));
                (manifest, tree.flatten())
            }
        };
        let host = std::mem::take(&mut manifest.host);
        let mut store =
            Store::new(segments, tree.ok_or(StoreError::DamagedMetadata)?, root, manifest, budget);
        store.reserve_for_checkpoints(host.len(), 0);
        Ok((store, host))
    }
}
