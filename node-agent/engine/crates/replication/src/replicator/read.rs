//! Decides whether this store's copy may answer a read.

use std::time::Duration;

use orlop_types::{Request, ShardId};

use super::Replicator;
use super::shard::Shard;
use crate::environment::Environment;

impl Replicator {
    /// The last committed sequence of this store's copy, if that copy is whole and in sync.
    pub fn committed(&self, id: ShardId) -> Option<u64> {
        let shard = &self.shards[*self.index.get(&id)?];
        (shard.copy.is_whole() && shard.members.copies.contains(&self.me))
            .then_some(shard.copy.committed().seq)
    }

    /// Whether this store has every committed record of a shard. While its leases last, nothing commits without it.
    pub fn is_current(&self, id: ShardId) -> bool {
        self.index.get(&id).is_some_and(|&shard| self.has_every_commit(&self.shards[shard]))
    }

    fn has_every_commit(&self, shard: &Shard) -> bool {
        shard.copy.proven_at().is_some()
            && shard.members.copies.iter().all(|&store| store == self.me || self.leases.holds(store))
    }

    /// Whether every other copy has confirmed this store's maps after `since`. Unlike a lease, that holds even if the
    /// clock has stood still. It pings the copies that have not.
    pub fn confirm(&mut self, id: ShardId, since: Duration, env: &mut impl Environment) -> bool {
        let others = self.shards[self.index[&id]].members.copies.iter().filter(|&&store| store != self.me);
        others.filter(|&&store| !self.leases.renew(store, since, env)).count() == 0
    }

    /// Whether this copy surely has the latest version of these blocks. A backup with an uncommitted record for them
    /// cannot be sure, since the primary may have acknowledged that record already.
    pub fn can_read(&self, request: &Request) -> bool {
        let Some(shard) = self.index.get(&request.shard).map(|&shard| &self.shards[shard]) else {
            return false;
        };
        let blocks = request.blocks();
        let mut records = shard.copy.records();
        self.has_every_commit(shard)
            && (shard.lead.as_ref().is_some_and(|lead| lead.sure)
                || !records.any(|record| record.head.touches(request.lineage, &blocks)))
    }
}
