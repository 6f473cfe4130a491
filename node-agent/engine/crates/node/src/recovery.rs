//! Rebuilds a node from its checkpoint and its log.

use std::time::Duration;

use orlop_replication::{ReplayError, Replicator, SavedShard};
use orlop_store::Store;
use orlop_types::{Ballot, HashMap, Layer, Malformed, Record, ShardId, StoreId, Version, VolumeId};
use orlop_wal::{Cursor, Entry, Layout, Log, LogPosition};
use prost::Message;

use crate::Tuning;
use crate::backlog::Backlog;
use crate::catalog::Catalog;
use crate::collect::Collector;
use crate::links::Links;
use crate::local::Local;
use crate::node::Node;
use crate::open::OpenError;
use crate::saved::{NodeState, ShardState, TrimState};
use crate::scrub::Progress;
use crate::trims::Trim;

pub(crate) struct Recovery {
    me: StoreId,
    pub store: Store,
    pub backlog: Backlog,
    replicator: Replicator,
    catalog: Catalog,
    commits: Vec<Entry>,
    collector: Collector,
    scrub: Progress,
    tuning: Tuning,
}

impl Recovery {
    /// With `lost_drive`, no copy is whole any more.
    pub fn new(
        me: StoreId,
        store: Store,
        (saved, lost_drive): (&[u8], bool),
        tuning: Tuning,
    ) -> Result<Box<Self>, OpenError> {
        let state = NodeState::decode(saved).map_err(|_| Malformed("checkpoint"))?;
        let catalog = Catalog::new(state.catalog);
        let mut replicator = Replicator::new(me);
        replicator.add_shards(&catalog.maps);
        let mut backlog =
            Backlog::new(Cursor { position: state.log_position, boot: state.log_boot }, tuning.dirty_ram);
        let mut commits = Vec::new();
        for mut shard in state.shards {
            // Nothing could make the pinned volumes' copy whole again.
            shard.partial |= lost_drive && ShardId(shard.id).map() != orlop_types::PINNED_MAP;
            if shard.partial {
                let ShardState { id, promised_epoch, promised_term, partial, .. } = shard;
                shard = ShardState { id, promised_epoch, promised_term, partial, ..ShardState::default() };
            }
            let (id, committed) = (ShardId(shard.id), shard.committed);
            let promised = Ballot { epoch: shard.promised_epoch, term: shard.promised_term };
            let ballot = Ballot { epoch: shard.destaged_epoch, term: shard.destaged_term };
            let destaged = Version { ballot, seq: shard.destaged };
            let carried = shard.carried.iter().map(|bytes| Record::parse(bytes)).collect::<Result<_, _>>()?;
            let (whole, restarted_at) = (!shard.partial, shard.restarted_at);
            replicator.restore(
                SavedShard { id, promised, committed, whole, restarted_at },
                destaged,
                carried,
            )?;
            backlog.destaged.insert(id, destaged);
            for TrimState { lineage, generation, branch, seq, first, end } in shard.trims {
                let (lineage, layer) = (VolumeId(lineage), Layer { generation, branch });
                backlog.trims.add(id, Trim { lineage, layer, seq, left: first..end });
                backlog.trims.start_sweeping(id, seq);
            }
            commits.push(Entry::Commit { shard: id, seq: committed });
        }
        let (scrub, collector) = (state.scrub, Collector::resume(&state.uncollected, &catalog));
        Ok(Box::new(Recovery { me, store, backlog, replicator, catalog, commits, collector, scrub, tuning }))
    }

    pub fn replay(&mut self, entry: Entry, at: LogPosition) -> Result<(), ReplayError> {
        self.replicator.replay(entry, at, |logged| self.backlog.push(logged))
    }

    pub fn finish(
        mut self,
        (layout, end): (Layout, Cursor),
        boot: u64,
        name: String,
        now: Duration,
    ) -> Result<Node, ReplayError> {
        std::mem::take(&mut self.commits)
            .into_iter()
            .try_for_each(|commit| self.replay(commit, LogPosition::default()))?;
        let mut log = Log::new(layout, self.backlog.replay_from.position, end, boot);
        // Marks that never reached the log go in now, so that a later replay need not hold those records.
        self.replicator
            .save()
            .filter(|shard| shard.whole && shard.committed > 0)
            .for_each(|shard| log.mark_committed(shard.id, shard.committed));
        let local = Local {
            log,
            backlog: self.backlog,
            store: self.store,
            catalog: Catalog::default(),
            staged: None,
            halted: HashMap::default(),
            reserves: Default::default(),
            collector: self.collector,
            repairs: Default::default(),
            links: Links::new(self.me),
            coder: Default::default(),
            damaged_blocks: 0,
        };
        self.replicator.advance_clock(now);
        let mut node = Node::new(name, local, self.replicator, self.catalog, self.tuning);
        node.resume_scrub(self.scrub);
        Ok(node)
    }
}
