//! The agent's order to empty a drive.

use crate::{Engine, Stage};

impl Engine {
    /// An empty path takes the order back. An error is the rest of a sentence about why the drive stays.
    pub fn drain(&mut self, path: &str) -> Result<(), String> {
        if (0..self.config.drives.len())
            .any(|index| self.config.drives[index].path == path && self.log_is_leaving(index))
        {
            return Ok(());
        }
        let Stage::Serving(node) = &mut self.stage else { return Err("its store is not open".into()) };
        node.local.store.cancel_drain();
        if path.is_empty() {
            return Ok(());
        }
        let has_path =
            |index: &Option<usize>| index.is_some_and(|index| self.config.drives[index].path == path);
        let drive = self.order.iter().position(has_path).ok_or("it is not in the store")?;
        let promised = node.local.backlog.cost.space + node.replicator.owed().space + node.pace.kept as u64;
        node.local.store.begin_drain(drive, promised).map_err(|error| error.to_string())
    }

    /// Whether there may yet be I/O to the drive at this index of the config.
    pub fn uses(&self, index: usize) -> bool {
        self.order.contains(&Some(index)) || self.additions.iter().any(|addition| addition.index == index)
    }

    pub(crate) fn left_to_drain(&self, index: usize) -> Option<u64> {
        let local = &self.node()?.local;
        if self.log_is_leaving(index) {
            return Some(local.backlog.cost.flow);
        }
        local.store.left_to_drain(self.order.iter().position(|&at| at == Some(index))?)
    }

    pub(crate) fn let_drained_drives_go(&mut self) {
        let Stage::Serving(node) = &self.stage else { return };
        for (drive, index) in self.order.iter_mut().enumerate() {
            index.take_if(|_| node.local.store.has_given_up(drive));
        }
    }
}
