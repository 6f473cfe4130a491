//! The hardware of a simulated cluster.

use orlop_node::{LABEL_AREA, Tuning};

use crate::drive::Sabotage;
use crate::time::Time;

#[derive(Debug, Clone)]
pub struct Shape {
    pub nodes: usize,
    pub cache: Vec<usize>,
    pub capacity: Vec<usize>,
    /// The engines are told so of the capacity drives, which are no slower for it.
    pub rotating: bool,
    pub tuning: Tuning,
    /// Usual delays. One in a hundred is far longer.
    pub drive_delay: Time,
    pub link_delay: Time,
    pub sabotage: Option<Sabotage>,
}

impl Shape {
    /// A capacity drive has only segments from here on. Nothing mirrors the log.
    pub(crate) fn log_end(&self) -> usize {
        if self.cache.is_empty() { 32 * LABEL_AREA } else { 2 * LABEL_AREA }
    }
}
