//! What a store knows of one shard: its members, its own copy, and its role.

use std::collections::VecDeque;
use std::time::Duration;

use orlop_types::{Members, Request, ShardId, ShardMap, StoreId, Version};

use crate::copy::ShardCopy;
use crate::environment::Origin;
use crate::era;

/// How good a copy is for a rollback. Ranks are compared word by word, and the higher wins.
pub type Rank = Vec<u64>;

/// How far a primary has come with its takeover.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Phase {
    /// The new ballot is on its way to the primary's drive.
    Promising,
    /// Some copy has not matched the primary's log yet, or a dropped one may hold a lease.
    Syncing,
    /// A copy did not have the shard map, so the takeover is run again shortly.
    Early,
    Active,
    /// The primary lacks something that is committed.
    Diverged,
}

/// An in-sync or joining copy, as its primary sees it.
pub(super) struct Follower {
    pub store: StoreId,
    /// The last record that it has durably. `None` until it has answered under the current ballot.
    pub ack: Option<u64>,
    /// It is joining, and has every block.
    pub ready: bool,
}

impl Follower {
    pub fn new(store: StoreId) -> Self {
        Follower { store, ack: None, ready: false }
    }
}

/// How far a primary has come in adding up the space that a write would free.
#[derive(Default)]
pub(super) struct Sizing {
    /// The request's id and offset.
    pub of: (u64, u64),
    pub done: usize,
    pub sum: u64,
}

/// The state that only a shard's primary has.
pub(super) struct Lead {
    pub phase: Phase,
    /// The epoch from which this store has been the primary without a break.
    pub since: u32,
    pub followers: Vec<Follower>,
    /// In-sync copies that turned out to lack committed records.
    pub lacking: Vec<StoreId>,
    /// Writes that have no record yet.
    pub queue: VecDeque<(Origin, Request)>,
    /// It has finished a takeover, so it knows exactly what is committed.
    pub sure: bool,
    /// The first write in the queue waits for a grant.
    pub starved: bool,
    pub sizing: Sizing,
}

impl Lead {
    pub fn new(since: u32) -> Self {
        let (followers, lacking, queue, sizing) = Default::default();
        Lead {
            phase: Phase::Promising,
            since,
            followers,
            lacking,
            queue,
            sizing,
            sure: false,
            starved: false,
        }
    }
}

/// How far a store that is not in sync has come with joining.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Joining {
    NotBefore(Duration),
    AskedAt(Duration),
    /// It gets every record after this sequence.
    Following(u64),
}

impl Default for Joining {
    fn default() -> Self {
        Joining::NotBefore(Duration::ZERO)
    }
}

impl Joining {
    pub fn is_under_way(self) -> bool {
        !matches!(self, Joining::NotBefore(_))
    }
}

pub(super) struct Shard {
    pub id: ShardId,
    pub members: Members,
    /// It has enough copies to acknowledge a write.
    pub open: bool,
    pub copy: ShardCopy,
    pub lead: Option<Lead>,
    pub joining: Joining,
}

impl Shard {
    pub fn new(id: ShardId, members: Members) -> Self {
        Shard {
            id,
            members,
            open: false,
            copy: ShardCopy::default(),
            lead: None,
            joining: Joining::default(),
        }
    }

    pub fn followers(&self) -> impl Iterator<Item = StoreId> {
        self.lead.iter().flat_map(|lead| &lead.followers).map(|follower| follower.store)
    }

    pub fn follower(&mut self, store: StoreId) -> Option<&mut Follower> {
        self.lead.as_mut()?.followers.iter_mut().find(|follower| follower.store == store)
    }

    pub fn is_writable(&self) -> bool {
        self.open && self.lead.as_ref().is_some_and(|lead| lead.phase == Phase::Active)
    }

    /// Whether the plan gives a store a copy that is not in sync yet.
    pub fn is_to_join(&self, store: StoreId) -> bool {
        self.members.placement.contains(&store) && !self.members.copies.contains(&store)
    }

    /// Whether this store should free its blocks, because the shard has moved away or was rolled back without it.
    pub fn is_to_shed(&self, me: StoreId) -> bool {
        let Members { copies, placement, .. } = &self.members;
        let has_moved = copies.len() >= placement.len() && !placement.contains(&me);
        (has_moved || self.is_of_an_earlier_era())
            && !copies.contains(&me)
            && (!self.copy.is_whole() || self.copy.committed().seq > 0)
    }

    /// Whether the copy may hold writes that a rollback has undone.
    fn is_of_an_earlier_era(&self) -> bool {
        era::of(self.copy.promised().epoch) < era::of(self.members.epoch)
    }

    /// For a primary: whether a rollback gave it the shard, and its copy still has the old sequence numbers.
    pub fn awaits_era(&self) -> bool {
        let epoch = self.members.epoch;
        era::begins_with(epoch) && self.copy.committed().seq < era::base_version(epoch).seq
    }

    /// Whether the map has an order to roll this shard back from its present epoch.
    pub fn is_ordered_back(&self, map: &ShardMap) -> bool {
        map.lost_epochs.get(usize::from(self.id.index())) == Some(&self.members.epoch)
    }

    /// A whole copy shows one instant, so it beats one that resync has begun on. That beats an empty one.
    pub fn rank(&self) -> Rank {
        let Version { ballot, seq } = self.copy.version(self.copy.last()).expect("it has its last record");
        let kind = if self.copy.is_whole() { 2 * u64::from(seq > 0) } else { 1 };
        vec![kind, ballot.epoch.into(), ballot.term.into(), seq, self.copy.promised().epoch.into()]
    }
}
