//! What a node knows of peers, shard maps, volumes, tokens and generations. It is stored with each checkpoint.

use std::rc::Rc;
use std::time::Duration;

use orlop_types::{
    Codec, HashMap, HashSet, Member, Members, ReadView, Refusal, ShardMap, ShardMaps, SnapshotTree, StoreId,
    ViewState, VolumeId,
};

use crate::paths::Attachment;
use crate::pb;
use crate::usage::Ends;

/// A catalog, indexed for the data path.
#[derive(Default)]
pub(crate) struct Catalog {
    pub stored: pb::Catalog,
    pub maps: Rc<ShardMaps>,
    pub ends: Ends,
    volumes: HashMap<VolumeId, usize>,
    tokens: HashMap<Attachment, usize>,
    generations: HashMap<VolumeId, usize>,
    /// Of the volumes that have an origin.
    lineages: HashMap<VolumeId, VolumeId>,
    /// A lineage with just its first volume, live and never cut, has none.
    families: HashMap<VolumeId, Rc<SnapshotTree>>,
    held: HashSet<u64>,
    set_aside: HashSet<u64>,
}

/// An order in which each volume comes after its origin, and a group's snapshots are next to each other.
pub(crate) fn ancestors_first(volume: &pb::Volume) -> (bool, u64, u32) {
    (volume.snapshot, volume.group, first_generation(volume))
}

pub(crate) fn first_generation(volume: &pb::Volume) -> u32 {
    volume.origin.map_or(0, |origin| origin.generation.saturating_add(1))
}

/// Of a volume that was never cut.
pub(crate) fn uncut(volume: &pb::Volume) -> pb::Generation {
    let first = first_generation(volume);
    pb::Generation { volume: volume.id, raised: first, opened: first, settled: first }
}

fn stores(ids: &[u64]) -> Vec<StoreId> {
    ids.iter().copied().map(StoreId).collect()
}

fn shard_map(map: &pb::ShardMap, plan: &pb::Plan) -> ShardMap {
    let members = |(shard, homes): (&pb::Shard, &pb::Homes)| Members {
        epoch: shard.epoch,
        primary: StoreId(shard.primary),
        copies: stores(&shard.in_sync),
        placement: stores(&homes.stores),
    };
    let rollback = plan.rollback.clone().unwrap_or_default();
    ShardMap {
        version: map.version,
        stamp: map.lineage.first().copied().unwrap_or(0),
        active: stores(&map.active),
        abandoned: stores(&plan.abandoned),
        lost_epochs: rollback.epochs,
        survivors: stores(&rollback.survivors),
        min_copies: plan.min_copies as usize,
        failure_timeout: Duration::from_millis(plan.failure_timeout_ms.into()),
        shards: map.shards.iter().zip(&plan.shards).map(members).collect(),
    }
}

impl Catalog {
    pub fn new(stored: pb::Catalog) -> Self {
        let maps = stored.maps.iter().filter_map(|map| {
            Some((map.id as u16, shard_map(map, stored.plans.iter().find(|plan| plan.map == map.id)?)))
        });
        let volumes = stored.volumes.iter().map(|volume| VolumeId(volume.id)).zip(0..).collect();
        let tokens =
            stored.tokens.iter().map(|token| (VolumeId(token.volume), token.attach_epoch)).zip(0..).collect();
        let mut catalog = Catalog {
            maps: Rc::new(ShardMaps(maps.collect())),
            ends: Ends::new(&stored.volumes),
            volumes,
            tokens,
            generations: stored.generations.iter().map(|entry| VolumeId(entry.volume)).zip(0..).collect(),
            held: stored.held.iter().copied().collect(),
            set_aside: stored.set_aside.iter().copied().collect(),
            stored,
            ..Catalog::default()
        };
        catalog.find_families();
        catalog
    }

    fn find_families(&mut self) {
        let mut descendants: Vec<_> =
            self.stored.volumes.iter().filter_map(|one| Some((one.id, one.origin?))).collect();
        descendants.sort_by_key(|(_, origin)| origin.generation);
        for (id, origin) in descendants {
            self.lineages.insert(VolumeId(id), self.lineage(VolumeId(origin.volume)));
        }
        let unread: HashSet<u64> = self.stored.late.iter().chain(&self.stored.set_aside).copied().collect();
        let mut members: HashMap<VolumeId, Vec<Member>> = HashMap::default();
        for volume in &self.stored.volumes {
            let id = VolumeId(volume.id);
            let (state, settled) = match (volume.deleted, self.held.contains(&volume.id)) {
                (false, _) if unread.contains(&volume.id) => {
                    (ViewState::Held, self.generation(volume).settled)
                }
                (false, _) => (ViewState::Live, self.generation(volume).settled),
                (true, true) => (ViewState::Held, first_generation(volume)),
                (true, false) => (ViewState::Released, u32::MAX),
            };
            let origin = volume.origin.map(|origin| (VolumeId(origin.volume), origin.generation));
            members.entry(self.lineage(id)).or_default().push(Member { id, origin, state, settled });
        }
        members.retain(|lineage, members| {
            members.len() > 1 || members[0].state != ViewState::Live || self.generations.contains_key(lineage)
        });
        self.families =
            members.into_iter().map(|(id, members)| (id, Rc::new(SnapshotTree::new(id, members)))).collect();
    }

    pub fn lineage(&self, id: VolumeId) -> VolumeId {
        self.lineages.get(&id).copied().unwrap_or(id)
    }

    pub fn snapshot_tree(&self, lineage: VolumeId) -> Option<&Rc<SnapshotTree>> {
        self.families.get(&lineage)
    }

    /// Whether anything may still read a lineage's blocks. `None` for one that is not known.
    pub fn has_views(&self, lineage: VolumeId) -> Option<bool> {
        self.volume(lineage)
            .map(|_| self.snapshot_tree(lineage).is_none_or(|snapshot_tree| snapshot_tree.has_views()))
    }

    pub fn generation(&self, volume: &pb::Volume) -> pb::Generation {
        self.generations
            .get(&VolumeId(volume.id))
            .map_or_else(|| uncut(volume), |&n| self.stored.generations[n])
    }

    /// For a volume that is known.
    pub fn read_view(&self, view: VolumeId) -> ReadView {
        let lineage = self.lineage(view);
        let Some((snapshot_tree, volume)) =
            self.snapshot_tree(lineage).and_then(|snapshot_tree| Some((snapshot_tree, self.volume(view)?)))
        else {
            return ReadView::plain(view);
        };
        let generation = self.generation(volume).raised - u32::from(volume.snapshot);
        ReadView { volume: view, lineage, generation, snapshot_tree: Some(snapshot_tree.clone()) }
    }

    /// Deleted, with nothing to wait for before its blocks are freed.
    pub fn is_released(&self, id: VolumeId) -> bool {
        self.is_deleted(id) && !self.held.contains(&id.0)
    }

    pub fn volume(&self, id: VolumeId) -> Option<&pb::Volume> {
        self.volumes.get(&id).map(|&n| &self.stored.volumes[n])
    }

    pub fn is_deleted(&self, id: VolumeId) -> bool {
        self.volume(id).is_some_and(|volume| volume.deleted)
    }

    pub fn is_set_aside(&self, id: VolumeId) -> bool {
        self.set_aside.contains(&id.0)
    }

    /// Whether the stores should agree that it is there.
    pub fn is_live(&self, volume: &pb::Volume) -> bool {
        !volume.deleted && !self.is_set_aside(VolumeId(volume.id))
    }

    /// Whether another host may write to an attachment's volume, even one that this catalog does not list yet.
    pub fn may_have_other_writers(&self, id: VolumeId, attach_epoch: u64) -> bool {
        let attachments = self.volume(id).map_or(&[][..], |volume| &volume.attachments);
        let Some(own) = attachments.iter().find(|own| own.epoch == attach_epoch) else { return false };
        let is_other_writer = |other: &pb::Attachment| other.epoch != attach_epoch && !other.read_only;
        own.shared || (!own.any_path && attachments.iter().any(is_other_writer))
    }

    /// Whether an attachment is from before a rollback.
    pub fn is_revoked(&self, id: VolumeId, attach_epoch: u64) -> bool {
        let all = &self.stored.revocations;
        all.binary_search_by_key(&id.0, |one| one.volume).is_ok_and(|n| attach_epoch <= all[n].attach_epoch)
    }

    pub fn token(&self, id: VolumeId, attach_epoch: u64) -> Option<&pb::Token> {
        self.tokens.get(&(id, attach_epoch)).map(|&n| &self.stored.tokens[n])
    }

    /// The volume and the attachment, if that may use it. [`Refusal::Unsure`] means that
    /// the attachment is newer than this catalog.
    pub fn admit(&self, id: VolumeId, attach_epoch: u64) -> Result<(&pb::Volume, &pb::Attachment), Refusal> {
        let volume = self.volume(id).filter(|volume| volume.deleted || attach_epoch <= volume.attach_epoch);
        let volume = volume.ok_or(Refusal::Unsure)?;
        let attachment = volume.attachments.iter().find(|attachment| attachment.epoch == attach_epoch);
        Ok((volume, attachment.ok_or(Refusal::Fenced)?))
    }
}

pub(crate) fn codec(volume: &pb::Volume) -> Codec {
    match volume.compression() {
        pb::Compression::None => Codec::Raw,
        pb::Compression::Fast => Codec::Lz4,
        pb::Compression::Dense => Codec::Zstd,
    }
}
