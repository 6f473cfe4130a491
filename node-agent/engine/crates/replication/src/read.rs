//! Which copies may answer a read.

use std::time::Duration;

use orlop_types::{Request, ShardId};

use crate::{Environment, Replicator, Shard};

impl Replicator {
    /// The sequence that this store's blocks of a shard are as of, if it has a whole copy that is in sync.
    pub fn committed(&self, id: ShardId) -> Option<u64> {
        let shard = &self.shards[*self.index.get(&id)?];
        (shard.copy.whole && shard.members.copies.contains(&self.me)).then_some(shard.copy.committed.seq)
    }

    /// Whether this store has every committed record of a shard. While its leases last, nothing commits without it.
    pub fn is_current(&self, id: ShardId) -> bool {
        self.index.get(&id).is_some_and(|&shard| self.has_every_commit(&self.shards[shard]))
    }

    fn has_every_commit(&self, shard: &Shard) -> bool {
        shard.copy.proven_at.is_some()
            && shard.members.copies.iter().all(|&store| store == self.me || self.leases.holds(store))
    }

    /// Whether every other copy has had this store's maps at some time after `since`, which rests on no clock's pace.
    /// Those that have not said so yet are asked.
    pub fn confirm(&mut self, id: ShardId, since: Duration, env: &mut impl Environment) -> bool {
        let others = self.shards[self.index[&id]].members.copies.iter().filter(|&&store| store != self.me);
        others.filter(|&&store| !self.leases.renew(store, since, env)).count() == 0
    }

    /// Whether what is committed here is the latest for these blocks. It is not where a record for them is
    /// uncommitted here: the primary may have acknowledged that one already.
    pub fn can_read(&self, request: &Request) -> bool {
        let Some(shard) = self.index.get(&request.shard).map(|&shard| &self.shards[shard]) else {
            return false;
        };
        let blocks = request.blocks();
        let mut records = shard.copy.pending.iter().map(|pending| &pending.logged.record);
        self.has_every_commit(shard)
            && (shard.lead.as_ref().is_some_and(|lead| lead.sure)
                || !records.any(|record| record.head.touches(request.lineage, &blocks)))
    }
}
