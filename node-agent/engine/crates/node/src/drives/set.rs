//! The drives of a store: those that it has, those that are being added or have grown, and the one that is being emptied.
//!
//! A drive has two numbers. Its *index* is its position in the config, which the runtime knows it by. Its
//! *number* is its position in the store's root, which addresses hold.
//!
//! An added drive belongs to the store once a root lists it. After a crash before that, the next start adds it.

use std::collections::BTreeSet;

use orlop_catalog::CatalogView;
use orlop_partition::Partition;
use orlop_proto as pb;
use orlop_store::Store;
use orlop_types::{DriveAddress, DriveIo, Owner};

use super::format::{added_label, grown_label};
use super::label::{Found, LABEL_OFFSETS, Label, MAX_ADDED_SEGMENTS};
use crate::config::{Config, DriveInfo, MAX_DRIVES};

struct Addition {
    index: usize,
    label: Label,
    /// How many copies of its label are on it.
    written: usize,
}

pub(crate) struct DriveSet {
    config: Config,
    /// Each drive's index, by its number. One that is lost or given up has none.
    indexes: Vec<Option<usize>>,
    additions: Vec<Addition>,
    /// The indexes of the drives that may be larger than their labels say.
    resized: BTreeSet<usize>,
}

fn label_of(drive: Option<usize>, store: &Store) -> Option<Label> {
    let Found::Label(label) = Label::find(store.label_page(drive)?) else {
        unreachable!("it was whole at first")
    };
    Some(*label)
}

impl DriveSet {
    /// Until the labels have been read, each drive's number is its index.
    pub fn new(config: Config) -> Self {
        let all = 0..config.drives.len();
        DriveSet {
            indexes: all.clone().map(Some).collect(),
            config,
            additions: Vec::new(),
            resized: all.collect(),
        }
    }

    pub fn config(&self) -> &Config {
        &self.config
    }

    pub fn renumber(&mut self, indexes: Vec<Option<usize>>) {
        self.indexes = indexes;
    }

    pub fn index_of(&self, number: usize) -> Option<usize> {
        self.indexes[number]
    }

    fn number_of(&self, index: usize) -> Option<usize> {
        self.indexes.iter().position(|&one| one == Some(index))
    }

    /// Whether there may yet be I/O to this drive.
    pub fn uses(&self, index: usize) -> bool {
        self.number_of(index).is_some() || self.additions.iter().any(|addition| addition.index == index)
    }

    /// Stops adding the drive, since a root must not say that a dead one has the log.
    pub fn cancel_addition(&mut self, index: usize) {
        self.additions.retain(|addition| addition.index != index);
    }

    /// Gives a drive the config's next index, and returns the write of its first label.
    /// An error is the rest of a sentence about why it is not added.
    pub fn add(&mut self, drive: DriveInfo, partition: &Partition) -> Result<Option<DriveIo>, &'static str> {
        let other = label_of(None, partition.store()).expect("a store has labels");
        if !drive.blank {
            return Err("it is not known to be blank");
        } else if drive.role == pb::Role::Cache && self.is_log_moving(partition) {
            return Err("the write log is moving to another drive");
        } else if self.indexes.len() + self.additions.len() >= MAX_DRIVES {
            return Err("the store has had as many drives as it can. Drain the node, and wipe its drives");
        }
        let index = self.config.drives.len();
        // Its id comes from a number that no drive got when the store opened.
        let label = added_label(&self.config, &drive, &other, (MAX_DRIVES + index) as u32)
            .ok_or("it is too small or too large for this store")?;
        self.config.drives.push(drive);
        Ok(self.write_next_label(Addition { index, label, written: 0 }))
    }

    /// One label at a time, because the second alone would look like someone else's data.
    fn write_next_label(&mut self, addition: Addition) -> Option<DriveIo> {
        let write = LABEL_OFFSETS.get(addition.written).map(|&offset| {
            let (at, page) = (DriveAddress::new(0, offset as u64), addition.label.to_page());
            DriveIo { drive: addition.index, ..DriveIo::write(Owner::Opener.tag(0), at, page.into(), true) }
        });
        self.additions.push(addition);
        write
    }

    /// Returns the next write. A drive that fails here is dropped, which costs the store nothing.
    pub fn label_written(&mut self, index: usize, ok: bool) -> Option<DriveIo> {
        let addition =
            self.additions.extract_if(.., |addition| addition.index == index).next().filter(|_| ok)?;
        self.write_next_label(Addition { written: addition.written + 1, ..addition })
    }

    /// Hands the partition one drive that has its labels, if its store can grow now.
    pub fn finish_addition(&mut self, partition: &mut Partition, catalog: CatalogView) {
        let is_ready =
            |addition: &mut Addition| addition.written == LABEL_OFFSETS.len() && partition.store().can_grow();
        let Some(Addition { index, label, .. }) = self.additions.extract_if(.., is_ready).next() else {
            return;
        };
        let number = self.indexes.len();
        partition.add_drive(
            label.geometry(self.config.drives[index].sector),
            label.pages(number),
            label.read_cache(number, &self.config, index),
            label.own_ring.then(|| label.ring(number)),
            catalog,
        );
        self.indexes.push(Some(index));
    }

    pub fn note_size(&mut self, index: usize, size: u64) {
        // A cache drive's new room is not used, so it may be taken away again.
        let has_grown = |drive: &&mut DriveInfo| drive.role != pb::Role::Cache && size > drive.size;
        if let Some(drive) = self.config.drives.get_mut(index).filter(has_grown) {
            drive.size = size;
            self.resized.insert(index);
        }
    }

    /// Has the store take the room of one drive that has grown. Returns a line for the log.
    pub fn grow(&mut self, partition: &mut Partition) -> Option<String> {
        let is_ready = |index: &usize| {
            partition.store().can_extend() && self.additions.iter().all(|one| one.index != *index)
        };
        let index = self.resized.extract_if(.., is_ready).next()?;
        let (number, drive) = (self.number_of(index)?, &self.config.drives[index]);
        let label = grown_label(&self.config, drive, &label_of(Some(number), partition.store())?)?;
        partition.extend_drive(number, label.segments, label.to_page());
        let rest = match u64::from(label.segments) {
            MAX_ADDED_SEGMENTS => {
                ". It can use no more of one drive, since its segments were sized for smaller ones"
            }
            _ => "",
        };
        Some(format!(
            "Drive {} has grown, and the store now uses {} MiB of it{rest}",
            drive.path,
            label.end() >> 20
        ))
    }

    fn is_log_moving(&self, partition: &Partition) -> bool {
        self.additions.iter().any(|addition| addition.label.own_ring)
            || partition.log().layout().next_ring().is_some()
    }

    /// Whether this is a cache drive that will be given up when the log has moved.
    fn log_is_leaving(&self, index: usize, partition: &Partition) -> bool {
        self.config.drives[index].role == pb::Role::Cache
            && self.is_log_moving(partition)
            && partition
                .log()
                .layout()
                .ring()
                .extents
                .iter()
                .any(|at| self.indexes[at.drive()] == Some(index))
    }

    /// Orders a drive emptied, in place of any earlier one. An empty path takes the order back.
    /// An error is the rest of a sentence about why the drive stays.
    pub fn drain(&self, path: &str, partition: &mut Partition) -> Result<(), String> {
        let has_path = |index: usize| self.config.drives[index].path == path;
        if (0..self.config.drives.len()).any(|index| has_path(index) && self.log_is_leaving(index, partition))
        {
            return Ok(());
        }
        partition.cancel_drain();
        if path.is_empty() {
            return Ok(());
        }
        let number = self.indexes.iter().position(|index| index.is_some_and(has_path));
        partition.begin_drain(number.ok_or("it is not in the store")?).map_err(|error| error.to_string())
    }

    /// `None` unless the drive is being emptied.
    pub fn left_to_drain(&self, index: usize, partition: &Partition) -> Option<u64> {
        if self.log_is_leaving(index, partition) {
            return Some(partition.pool_report().dirty);
        }
        partition.store().left_to_drain(self.number_of(index)?)
    }

    /// Forgets the drives that the store has given up.
    pub fn release_drained(&mut self, store: &Store) {
        for (number, index) in self.indexes.iter_mut().enumerate() {
            index.take_if(|_| store.has_given_up(number));
        }
    }
}
