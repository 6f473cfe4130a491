//! One immutable catalog, with the indexes that the data path needs.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::rc::Rc;

use orlop_types::{
    HashMap, HashSet, Layer, Member, Members, ReadView, Refusal, ShardMap, ShardMaps, SnapshotTree, StoreId,
    Striping, ViewState, VolumeId,
};

use crate::model::{
    Attachment, AttachmentId, Entries, Generation, MapId, MapVersion, Origin, Peer, Plan, Revocation,
    ShardCopies, Token, Update, Volume,
};

#[derive(Default)]
pub struct Catalog {
    entries: Entries,
    shard_maps: Rc<ShardMaps>,
    /// These three give positions in `entries`.
    volumes: HashMap<VolumeId, usize>,
    tokens: HashMap<AttachmentId, usize>,
    generations: HashMap<VolumeId, usize>,
    /// For each volume that has an origin.
    lineages: HashMap<VolumeId, VolumeId>,
    /// By lineage. A lone, live volume of which nothing was ever taken has none.
    snapshot_trees: HashMap<VolumeId, Rc<SnapshotTree>>,
    /// Each volume and generation that a snapshot or a clone starts from.
    forks: BTreeSet<(VolumeId, u32)>,
    late: HashSet<VolumeId>,
    held: HashSet<VolumeId>,
    set_aside: HashSet<VolumeId>,
}

/// Joins a map's version and its plan into the form that replication works with.
fn shard_map(map: &MapVersion, plan: &Plan) -> ShardMap {
    let members = |(shard, placement): (&ShardCopies, &Vec<StoreId>)| Members {
        epoch: shard.epoch,
        primary: shard.primary,
        copies: shard.in_sync.clone(),
        placement: placement.clone(),
    };
    let rollback = plan.rollback.clone().unwrap_or_default();
    ShardMap {
        version: map.version,
        stamp: map.stamp(),
        active: map.active.clone(),
        abandoned: plan.abandoned.clone(),
        lost_epochs: rollback.epochs,
        survivors: rollback.survivors,
        min_copies: plan.min_copies as usize,
        failure_timeout: plan.failure_timeout,
        shards: map.shards.iter().zip(&plan.placement).map(members).collect(),
        is_aligned: plan.aligned,
    }
}

fn forks(volumes: &[Rc<Volume>]) -> BTreeSet<(VolumeId, u32)> {
    // A deleted clone still counts while something was taken of it.
    let origins: BTreeSet<VolumeId> = volumes.iter().filter_map(|one| Some(one.origin?.volume)).collect();
    let needed = volumes.iter().filter(|one| !one.deleted || origins.contains(&one.id));
    needed.filter_map(|one| one.origin).map(|origin| (origin.volume, origin.generation)).collect()
}

impl Catalog {
    pub(crate) fn new(entries: Entries) -> Self {
        let maps = entries
            .maps
            .iter()
            .filter_map(|map| Some((map.id.short(), shard_map(map, entries.plan(map.id)?))));
        let mut catalog = Catalog {
            shard_maps: Rc::new(ShardMaps(maps.collect())),
            volumes: entries.volumes.iter().map(|volume| volume.id).zip(0..).collect(),
            tokens: entries.tokens.iter().map(Token::attachment).zip(0..).collect(),
            generations: entries.generations.iter().map(|entry| entry.volume).zip(0..).collect(),
            forks: forks(&entries.volumes),
            late: entries.late.iter().copied().collect(),
            held: entries.held.iter().copied().collect(),
            set_aside: entries.set_aside.iter().copied().collect(),
            entries,
            ..Catalog::default()
        };
        catalog.find_lineages();
        catalog.snapshot_trees = catalog.build_snapshot_trees();
        catalog
    }

    fn find_lineages(&mut self) {
        let mut descendants: Vec<_> = self.volumes().filter_map(|one| Some((one.id, one.origin?))).collect();
        descendants.sort_by_key(|(_, origin)| origin.generation);
        for (id, origin) in descendants {
            self.lineages.insert(id, self.lineage(origin.volume));
        }
    }

    fn build_snapshot_trees(&self) -> HashMap<VolumeId, Rc<SnapshotTree>> {
        let mut members: HashMap<VolumeId, Vec<Member>> = HashMap::default();
        for volume in self.volumes() {
            let id = volume.id;
            let (state, settled) = match (volume.deleted, self.held.contains(&id)) {
                (false, _) if self.is_late(id) || self.is_set_aside(id) => {
                    (ViewState::Held, self.generation(volume).settled)
                }
                (false, _) => (ViewState::Live, self.generation(volume).settled),
                (true, true) => (ViewState::Held, volume.first_generation()),
                (true, false) => (ViewState::Released, u32::MAX),
            };
            let origin = volume.origin.map(|origin| (origin.volume, origin.generation));
            members.entry(self.lineage(id)).or_default().push(Member { id, origin, state, settled });
        }
        members.retain(|lineage, members| {
            members.len() > 1 || members[0].state != ViewState::Live || self.generations.contains_key(lineage)
        });
        members.into_iter().map(|(id, members)| (id, Rc::new(SnapshotTree::new(id, members)))).collect()
    }

    pub(crate) fn entries(&self) -> &Entries {
        &self.entries
    }

    pub fn peers(&self) -> &[Peer] {
        &self.entries.peers
    }

    /// Stores that a map still names, and that will never return.
    pub fn replaced_stores(&self) -> &[StoreId] {
        &self.entries.replaced
    }

    /// Every map with its plan, the pinned volumes' one included.
    pub fn shard_maps(&self) -> &Rc<ShardMaps> {
        &self.shard_maps
    }

    pub fn map_versions(&self) -> &[MapVersion] {
        &self.entries.maps
    }

    /// The maps that other stores have too.
    pub fn shared_maps(&self) -> impl Iterator<Item = &MapVersion> {
        self.entries.shared_maps()
    }

    pub fn plan(&self, map: MapId) -> Option<&Plan> {
        self.entries.plan(map)
    }

    pub fn shard_map(&self, map: MapId) -> Option<&ShardMap> {
        self.shard_maps.0.get(&map.short())
    }

    pub fn striping(&self, map: MapId) -> Option<Striping> {
        self.shard_maps.striping(map.short())
    }

    /// `None` for a lineage that is not known.
    pub fn striping_of(&self, lineage: VolumeId) -> Option<Striping> {
        self.striping(self.volume(lineage)?.map)
    }

    /// Volumes, snapshots and tombstones.
    pub fn volumes(&self) -> impl ExactSizeIterator<Item = &Volume> {
        self.entries.volumes.iter().map(Rc::as_ref)
    }

    /// The volumes and snapshots that all stores should agree on.
    pub fn live_volumes(&self) -> impl Iterator<Item = &Volume> {
        self.volumes().filter(|volume| !volume.deleted && !self.is_set_aside(volume.id))
    }

    pub fn volume(&self, id: VolumeId) -> Option<&Volume> {
        self.volumes.get(&id).map(|&n| &*self.entries.volumes[n])
    }

    /// A volume that peers have been told of, which one that is set aside has not.
    pub(crate) fn published_volume(&self, id: VolumeId) -> Option<&Volume> {
        self.volume(id).filter(|_| !self.is_set_aside(id))
    }

    pub fn is_deleted(&self, id: VolumeId) -> bool {
        self.volume(id).is_some_and(|volume| volume.deleted)
    }

    /// Whether it is deleted, and its blocks may be freed now.
    pub fn is_released(&self, id: VolumeId) -> bool {
        self.is_deleted(id) && !self.held.contains(&id)
    }

    /// Whether a snapshot or a clone arrived too late to be taken. Nothing may read it.
    pub fn is_late(&self, id: VolumeId) -> bool {
        self.late.contains(&id)
    }

    /// Whether this store neither serves the volume nor tells peers of it. See `merge/set_aside.rs`.
    pub fn is_set_aside(&self, id: VolumeId) -> bool {
        self.set_aside.contains(&id)
    }

    pub fn set_aside_count(&self) -> usize {
        self.entries.set_aside.len()
    }

    /// The id of the volume that this one descends from, or its own.
    pub fn lineage(&self, id: VolumeId) -> VolumeId {
        self.lineages.get(&id).copied().unwrap_or(id)
    }

    pub fn snapshot_tree(&self, lineage: VolumeId) -> Option<&Rc<SnapshotTree>> {
        self.snapshot_trees.get(&lineage)
    }

    /// Whether the lineage is known, and a volume or a snapshot may still read its blocks.
    pub fn has_views(&self, lineage: VolumeId) -> bool {
        self.volume(lineage).is_some() && self.snapshot_tree(lineage).is_none_or(|tree| tree.has_views())
    }

    /// Which layers a volume or a snapshot reads.
    pub fn read_view(&self, id: VolumeId) -> ReadView {
        let lineage = self.lineage(id);
        let Some((tree, volume)) =
            self.snapshot_tree(lineage).and_then(|tree| Some((tree, self.volume(id)?)))
        else {
            return ReadView::plain(id);
        };
        let generation = self.generation(volume).raised - u32::from(volume.snapshot);
        ReadView { volume: id, lineage, generation, snapshot_tree: Some(tree.clone()) }
    }

    /// Of the volumes of which something was taken.
    pub fn generations(&self) -> &[Generation] {
        &self.entries.generations
    }

    pub fn generation(&self, volume: &Volume) -> Generation {
        let listed = self.generations.get(&volume.id);
        listed.map_or_else(|| volume.initial_generation(), |&n| self.entries.generations[n])
    }

    /// Whether no store orders writes under an origin's generation any more.
    pub fn has_ended(&self, origin: Origin) -> bool {
        let source = self.volume(origin.volume).filter(|source| !source.deleted);
        source.map_or(!origin.barrier, |source| self.generation(source).opened > origin.generation)
    }

    /// Whether a snapshot or a clone starts from one of these generations of a volume.
    pub fn forks_within(&self, volume: VolumeId, generations: RangeInclusive<u32>) -> bool {
        self.forks.range((volume, *generations.start())..=(volume, *generations.end())).next().is_some()
    }

    /// The generations that a volume wrote since the last snapshot or clone was taken of it. For a snapshot,
    /// they are those that its origin wrote between the one before and this one.
    pub fn recent_generations(&self, view: &Volume) -> (VolumeId, RangeInclusive<u32>) {
        let (volume, last) = match view.origin.filter(|_| view.snapshot) {
            Some(origin) => (origin.volume, origin.generation),
            None => (view.id, Layer::LAST_GENERATION),
        };
        let before = self.forks.range((volume, 0)..(volume, last)).next_back();
        (volume, before.map_or(0, |(_, fork)| fork + 1)..=last)
    }

    pub fn tokens(&self) -> &[Token] {
        &self.entries.tokens
    }

    pub fn token(&self, attachment: AttachmentId) -> Option<&Token> {
        self.tokens.get(&attachment).map(|&n| &self.entries.tokens[n])
    }

    /// Looks up an attachment that is not fenced. [`Refusal::Unsure`] means that it is newer than this catalog.
    pub fn attachment(&self, (id, epoch): AttachmentId) -> Result<(&Volume, &Attachment), Refusal> {
        let volume = self.volume(id).filter(|volume| volume.deleted || epoch <= volume.attach_epoch);
        let volume = volume.ok_or(Refusal::Unsure)?;
        Ok((volume, volume.attachment(epoch).ok_or(Refusal::Fenced)?))
    }

    /// Whether another host may write to an attachment's volume, even one that this catalog does not list yet.
    pub fn may_have_other_writers(&self, (id, epoch): AttachmentId) -> bool {
        let Some((volume, own)) = self.volume(id).and_then(|one| Some((one, one.attachment(epoch)?))) else {
            return false;
        };
        let is_other_writer = |other: &Attachment| other.epoch != epoch && !other.read_only;
        own.shared || (!own.any_path && volume.attachments.iter().any(is_other_writer))
    }

    /// Whether an attachment is from before a rollback.
    pub fn is_revoked(&self, (id, epoch): AttachmentId) -> bool {
        let all = &self.entries.revocations;
        all.binary_search_by_key(&id, |one| one.volume).is_ok_and(|n| epoch <= all[n].attach_epoch)
    }

    /// All that engines pass on to each other.
    pub fn to_update(&self) -> Update {
        self.changes_since(&Catalog::default())
    }

    /// What a peer that was told of `old` has yet to hear.
    pub fn changes_since(&self, old: &Catalog) -> Update {
        let Entries { plans, maps, tokens, generations, revocations, deletes, .. } = &self.entries;
        let is_raised = |entry: &&Generation| {
            old.published_volume(entry.volume)
                .is_none_or(|volume| old.generation(volume).raised < entry.raised)
        };
        let is_newly_revoked = |one: &&Revocation| {
            old.published_volume(one.volume).is_none() || !old.is_revoked((one.volume, one.attach_epoch))
        };
        Update {
            peers: Vec::new(),
            plans: plans.iter().filter(|plan| !old.entries.plans.contains(plan)).cloned().collect(),
            maps: maps.iter().filter(|map| !old.entries.maps.contains(map)).cloned().collect(),
            volumes: self
                .volumes()
                .filter(|&one| old.published_volume(one.id) != Some(one))
                .cloned()
                .collect(),
            tokens: tokens.iter().filter(|&one| old.token(one.attachment()) != Some(one)).copied().collect(),
            generations: generations.iter().filter(is_raised).copied().collect(),
            revocations: revocations.iter().filter(is_newly_revoked).copied().collect(),
            deletes: *deletes,
            live: None,
        }
    }

    /// Takes out of an update what this store keeps to itself: pinned volumes, and those that are set aside.
    pub fn hide_private(&self, update: &mut Update) {
        let is_pinned = |id| self.volume(id).is_some_and(Volume::is_pinned);
        update.plans.retain(|plan| plan.map != MapId::PINNED);
        update.maps.retain(|map| map.id != MapId::PINNED);
        update.volumes.retain(|volume| !volume.is_pinned() && !self.is_set_aside(volume.id));
        update.tokens.retain(|token| !is_pinned(token.volume));
        update.generations.retain(|entry| !is_pinned(entry.volume));
    }
}
