//! How a store lies on its drives, and which drives it has.

pub(crate) mod format;
pub(crate) mod label;
pub(crate) mod plan;
pub(crate) mod relabel;
pub(crate) mod set;
pub(crate) mod watchdog;
