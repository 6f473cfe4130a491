//! Which copies may answer a read.

use orlop_base::{Request, ShardId};

use crate::Replicator;

impl Replicator {
    /// The sequence that this store's blocks of a shard are as of, if it has a whole copy that is in sync.
    pub fn committed(&self, id: ShardId) -> Option<u64> {
        let shard = &self.shards[*self.index.get(&id)?];
        (shard.copy.whole && shard.members.copies.contains(&self.me)).then_some(shard.copy.committed.seq)
    }

    /// Whether what is committed here is the latest for these blocks.
    ///
    /// While its leases last, nothing commits without this copy. So it is, unless a record for them
    /// is uncommitted here: the primary may have acknowledged that one already.
    pub fn can_read(&self, request: &Request) -> bool {
        let Some(shard) = self.index.get(&request.shard).map(|&shard| &self.shards[shard]) else {
            return false;
        };
        let blocks = request.blocks();
        let mut records = shard.copy.pending.iter().map(|pending| &pending.logged.record);
        shard.copy.proven_at.is_some()
            && shard.members.copies.iter().all(|&store| store == self.me || self.leases.holds(store))
            && (shard.lead.as_ref().is_some_and(|lead| lead.sure)
                || !records.any(|record| record.head.touches(request.lineage, &blocks)))
    }
}
