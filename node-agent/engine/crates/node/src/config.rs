//! What an engine is opened with.

use orlop_proto as pb;
use orlop_types::StoreId;

use crate::tuning::Tuning;

/// The most drives that a store can have had. Those that it has given up count, since a root goes on listing them.
pub(crate) const MAX_DRIVES: usize = 64;

#[derive(Debug, Clone)]
pub struct DriveInfo {
    pub path: String,
    pub size: u64,
    /// What direct I/O must be aligned to.
    pub sector: u32,
    pub role: pb::Role,
    /// It may be formatted.
    pub blank: bool,
    pub rotational: bool,
}

#[derive(Debug, Clone)]
pub struct Config {
    pub cluster: String,
    pub node: String,
    pub drives: Vec<DriveInfo>,
    /// Random, and new for each start.
    pub seed: u64,
    pub tuning: Tuning,
    /// What may be given up, and of which store.
    pub salvage: Option<(StoreId, pb::Salvage)>,
}

impl Config {
    /// Whether what the write log leaves of this cache drive is to be a read cache.
    pub(crate) fn may_cache_reads(&self, cache: &DriveInfo) -> bool {
        !cache.rotational && self.drives.iter().any(|drive| drive.rotational && drive.role != pb::Role::Cache)
    }

    /// Whether a new store's write log leaves room for one.
    pub(crate) fn is_hybrid(&self) -> bool {
        let mut caches = self.drives.iter().filter(|drive| drive.role == pb::Role::Cache).peekable();
        caches.peek().is_some() && caches.all(|cache| self.may_cache_reads(cache))
    }
}
