//! When a detach is complete on this store (P4).
//!
//! A stored catalog refuses the old host's new writes, but earlier ones may still be uncommitted. So a fence
//! holds here once every record that was logged before it has been committed or durably dropped. A new shard
//! map starts that wait again, because a primary that it evicts may not have known of the fence.

use orlop_catalog::Catalog;
use orlop_replication::Logged;
use orlop_types::{HashMap, HashSet, VolumeId};

#[derive(Clone, Copy)]
struct Fence {
    revision: u64,
    /// Where the log was when that revision, or the latest map, took effect.
    log_head: u64,
}

#[derive(Default)]
pub(crate) struct Fences {
    /// A digest of the shard maps.
    maps: u64,
    volumes: HashMap<VolumeId, Fence>,
}

impl Fences {
    pub fn on_stored(&mut self, catalog: &Catalog, log_head: u64) {
        if std::mem::replace(&mut self.maps, catalog.shard_maps().view()) != self.maps {
            self.volumes.clear();
        }
        let fences = catalog.volumes().map(|volume| {
            let known = self.volumes.get(&volume.id).filter(|fence| fence.revision == volume.revision);
            (volume.id, known.copied().unwrap_or(Fence { revision: volume.revision, log_head }))
        });
        self.volumes = fences.collect();
    }

    /// The volumes whose latest fence does not hold yet.
    pub fn incomplete<'a>(&self, undecided: impl Iterator<Item = &'a Logged>) -> HashSet<VolumeId> {
        let precedes_fence = |logged: &&Logged| {
            let fence = self.volumes.get(&logged.record.head.volume());
            fence.is_some_and(|fence| logged.at.position <= fence.log_head)
        };
        undecided.filter(precedes_fence).map(|logged| logged.record.head.volume()).collect()
    }
}
