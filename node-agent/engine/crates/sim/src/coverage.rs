//! Counts that show which rare branches a run has reached.

use std::collections::BTreeMap;

/// How often each rare thing happened.
#[derive(Debug, Default, Clone, PartialEq, Eq)]
pub struct Coverage(pub BTreeMap<&'static str, u64>);

impl Coverage {
    pub fn add(&mut self, name: &'static str, count: u64) {
        *self.0.entry(name).or_default() += count;
    }
}
