//! Labels a blank drive, and gives it to a store that serves.
//!
//! The drive belongs to the store once a root lists it. After a crash before that, the next start adds it.

use orlop_types::{DriveAddress, DriveIo, Owner};

use crate::format::added_label;
use crate::label::{Found, LABEL_OFFSETS, Label};
use crate::plan::MAX_DRIVES;
use crate::{Action, DriveInfo, Engine, Stage, pb};

pub(crate) struct Addition {
    /// In the config.
    pub index: usize,
    pub label: Label,
    /// How many of its labels are on it.
    written: usize,
}

impl Engine {
    /// The drive gets the config's next index. An error is the rest of a sentence about why it is not added.
    pub fn add(&mut self, drive: DriveInfo) -> Result<(), &'static str> {
        let store = &self.node().ok_or("the store is not open")?.local.store;
        let Found::Label(other) = Label::find(store.label_page()) else { unreachable!("a store has labels") };
        if !drive.blank {
            return Err("it is not known to be blank");
        } else if drive.role == pb::Role::Cache && self.is_log_moving() {
            return Err("the write log is moving to another drive");
        } else if self.order.len() + self.additions.len() >= MAX_DRIVES {
            return Err("the store has had as many drives as it can. Drain the node, and wipe its drives");
        }
        let index = self.config.drives.len();
        // Its id comes from a number that no drive got as the store opened.
        let label = added_label(&self.config, &drive, &other, (MAX_DRIVES + index) as u32)
            .ok_or("it is too small or too large for this store")?;
        self.config.drives.push(drive);
        self.go_on_adding(Addition { index, label, written: 0 });
        Ok(())
    }

    /// One label at a time, because the second alone would look like someone else's data.
    fn go_on_adding(&mut self, addition: Addition) {
        if let Some(&offset) = LABEL_OFFSETS.get(addition.written) {
            let (at, page) = (DriveAddress::new(0, offset as u64), addition.label.to_page());
            let io = DriveIo::write(Owner::Opener.tag(0), at, page.into(), true);
            self.actions.push(Action::Drive(DriveIo { drive: addition.index, ..io }));
        }
        self.additions.push(addition);
    }

    /// A drive that fails here costs the store nothing.
    pub(crate) fn label_written(&mut self, index: usize, ok: bool) {
        let addition = self.additions.extract_if(.., |addition| addition.index == index).next();
        if let Some(addition) = addition.filter(|_| ok) {
            self.go_on_adding(Addition { written: addition.written + 1, ..addition });
        }
    }

    pub(crate) fn finish_addition(&mut self) {
        let Stage::Serving(node) = &mut self.stage else { return };
        let is_ready = |addition: &mut Addition| {
            addition.written == LABEL_OFFSETS.len() && node.local.store.can_grow(addition.label.segments)
        };
        let Some(Addition { index, label, .. }) = self.additions.extract_if(.., is_ready).next() else {
            return;
        };
        let (number, geometry) = (self.order.len(), label.geometry(self.config.drives[index].sector));
        node.local.store.grow(geometry, label.pages(number), label.read_cache(number, &self.config, index));
        if label.own_ring {
            node.local.log.offer(label.ring(number));
        }
        self.order.push(Some(index));
        node.set_pace();
        node.reserve_for_checkpoints();
    }
}
