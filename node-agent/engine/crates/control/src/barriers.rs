//! Snapshot barriers: they end a volume's generation at one instant on all of its shards.
//!
//! 1. Each store puts the raised generation on its drives, while writes go on.
//! 2. When all stores have, each *halts*: it orders no more writes under the old generation, and says so.
//! 3. When all stores have said so, each *opens* the new generation.
//!
//! So a write that began after another was acknowledged in the new generation is never in the old one.
//! Halting early is always safe. Stores compare digests of all the generations of a shard map, so the
//! snapshots of a group share one barrier.
//!
//! The same exchange shows when all active stores know the same volumes. Only then may a store free the
//! blocks of a deleted one, since it could otherwise be yet to hear of a clone that needs them.

use std::collections::BTreeMap;

use orlop_catalog::{BarrierProgress, Catalog, Catalogs, Halted, MapId, Origin, Update, Volume};
use orlop_links::Links;
use orlop_replication::{Logged, Replicator};
use orlop_types::{BarrierPhase, HashMap, HashSet, Message, StoreId, VolumeId, checksum};

type Generations = Vec<(VolumeId, u32)>;

/// How far this store has come with one shard map's barriers.
#[derive(Default)]
struct Progress {
    phase: BarrierPhase,
    /// What peers last heard of `phase`.
    told: BarrierPhase,
    /// The raised generations that are on the drives, and the last such list that it has wholly halted for.
    stored: Generations,
    halted: Generations,
}

#[derive(Default)]
pub(crate) struct Barriers {
    own: BTreeMap<MapId, Progress>,
    heard: BTreeMap<(MapId, StoreId), BarrierPhase>,
    halted: Halted,
    /// The agent's new snapshots and clones that wait for the barriers under way.
    deferred: BTreeMap<VolumeId, Volume>,
    due: bool,
    /// This store is alone in a map, and waits to hear that the map is the latest.
    unconfirmed: bool,
    opened: u64,
}

fn raised_generations(catalog: &Catalog, map: MapId) -> Generations {
    let is_on_map = |id| catalog.volume(id).is_some_and(|one| one.map == map) && !catalog.is_set_aside(id);
    let entries = catalog.generations().iter().filter(|entry| is_on_map(entry.volume));
    entries.map(|entry| (entry.volume, entry.raised)).collect()
}

fn digest(items: impl Iterator<Item = (VolumeId, u32)>) -> u64 {
    items.fold(0, |sum, (id, number)| checksum(id.0, &number.to_le_bytes()).wrapping_add(sum))
}

/// The snapshots and clones whose content is fixed on this store: their generation has ended, and none of
/// its writes is uncommitted.
pub(crate) fn taken<'a>(
    catalogs: &Catalogs,
    undecided: impl Iterator<Item = &'a Logged>,
) -> HashSet<VolumeId> {
    let mut oldest: HashMap<VolumeId, u32> = HashMap::default();
    for head in undecided.map(|logged| logged.record.head) {
        let generation = oldest.entry(head.volume()).or_insert(u32::MAX);
        *generation = head.layer.generation.min(*generation);
    }
    let is_fixed = |origin: Origin| {
        catalogs.latest().has_ended(origin)
            && oldest.get(&origin.volume).is_none_or(|&generation| generation > origin.generation)
    };
    let in_time =
        catalogs.stored().volumes().filter(|one| !one.deleted && !catalogs.stored().is_late(one.id));
    in_time.filter(|one| one.origin.is_some_and(is_fixed)).map(|one| one.id).collect()
}

impl Barriers {
    pub fn halted(&self) -> &Halted {
        &self.halted
    }

    pub fn is_due(&self) -> bool {
        self.due
    }

    /// How many generations it has opened.
    pub fn opened(&self) -> u64 {
        self.opened
    }

    pub fn on_stored(&mut self, catalog: &Catalog) {
        for map in catalog.map_versions().iter().map(|map| map.id) {
            let own = self.own.entry(map).or_default();
            let live = catalog.live_volumes().filter(|volume| volume.map == map);
            own.stored = raised_generations(catalog, map);
            own.phase = BarrierPhase {
                map: map.0,
                maps: catalog.shard_maps().view(),
                views: digest(live.map(|volume| (volume.id, 0))),
                stored: digest(own.stored.iter().copied()),
                ..own.phase
            };
        }
        self.due = true;
    }

    /// On a new link, this must come before any answer to a takeover.
    pub fn link_up(&self, peer: StoreId, links: &mut Links) {
        self.own.values().for_each(|own| links.send(peer, Message::BarrierPhase(own.told)));
    }

    pub fn link_down(&mut self, peer: StoreId) {
        self.heard.retain(|(_, store), _| *store != peer);
    }

    pub fn tick(&mut self) {
        self.due |= std::mem::take(&mut self.unconfirmed);
    }

    fn halt(&mut self, generations: &Generations) {
        for &(id, raised) in generations {
            let halted = self.halted.entry(id).or_default();
            *halted = raised.max(*halted);
        }
        self.due = true;
    }

    /// For a restart, before which this store may have told its peers that it had halted.
    pub fn halt_all(&mut self, catalog: &Catalog) {
        catalog.map_versions().iter().for_each(|map| self.halt(&raised_generations(catalog, map.id)));
    }

    /// Takes the new barriers out of an update while their map has one under way. Stores open a generation
    /// only when they have the same barriers, which a steady stream of new ones would prevent.
    pub fn defer(&mut self, volumes: &mut Vec<Volume>, latest: &Catalog) {
        let unopened = latest.generations().iter().filter(|entry| entry.opened < entry.raised);
        let unopened = unopened.filter(|entry| !latest.is_set_aside(entry.volume));
        let busy: HashSet<MapId> =
            unopened.filter_map(|entry| Some(latest.volume(entry.volume)?.map)).collect();
        let waits = |new: &mut Volume| {
            let is_barrier = new.origin.is_some_and(|origin| origin.barrier) && !new.deleted && !new.taken;
            is_barrier && busy.contains(&new.map) && latest.volume(new.id).is_none()
        };
        self.deferred.extend(volumes.extract_if(.., waits).map(|volume| (volume.id, volume)));
    }

    pub fn on_phase(&mut self, from: StoreId, phase: BarrierPhase, latest: &Catalog) {
        let map = MapId(phase.map);
        if map == MapId::PINNED {
            return;
        }
        // The peer has already sent the generations that it halted for. This store halts for them too,
        // because it may since have become a primary in the peer's place.
        if self.own.get(&map).is_none_or(|own| own.phase.halted != phase.halted) {
            self.halt(&raised_generations(latest, map));
        }
        if latest.shard_map(map).is_some() {
            self.heard.insert((map, from), phase);
        }
        self.due = true;
    }

    /// Takes every step that is possible. If that lets more rows be freed, it returns the deleted volumes
    /// that it has released, which may be none.
    pub fn review(
        &mut self,
        catalogs: &mut Catalogs,
        replicator: &Replicator,
        links: &mut Links,
    ) -> Option<Vec<VolumeId>> {
        let mut agreed = BarrierProgress::default();
        for (map, mut own) in std::mem::take(&mut self.own) {
            self.review_map(&mut own, catalogs.stored(), replicator, links.me(), &mut agreed);
            if std::mem::replace(&mut own.told, own.phase) != own.phase {
                for store in links.peers().into_iter().chain([links.me()]) {
                    links.send(store, Message::BarrierPhase(own.phase));
                }
            }
            self.own.insert(map, own);
        }
        let outcome = catalogs.advance_barriers(&agreed);
        self.opened += outcome.opened;
        self.halted.retain(|&id, _| catalogs.latest().volume(id).is_some_and(|volume| !volume.deleted));
        self.due = false;

        let mut volumes = std::mem::take(&mut self.deferred).into_values().collect();
        self.defer(&mut volumes, catalogs.latest());
        if !volumes.is_empty() {
            // The agent hears of a refusal when it sends the same again. None of these is a delete.
            catalogs.stage(Update { volumes, ..Update::default() }, |_| false);
        }
        (outcome.settled > 0 || !outcome.released.is_empty()).then_some(outcome.released)
    }

    fn review_map(
        &mut self,
        own: &mut Progress,
        stored: &Catalog,
        replicator: &Replicator,
        me: StoreId,
        agreed: &mut BarrierProgress,
    ) {
        let id = MapId(own.phase.map);
        let map = stored.shard_map(id).expect("maps only grow");
        let active: HashSet<StoreId> = map.active.iter().copied().filter(|&store| store != me).collect();
        // An evicted store that has a shard's last copies may not know of its eviction, and go on ordering writes.
        let copies = map.shards.iter().flat_map(|shard| &shard.copies).copied().filter(|&store| store != me);
        let witnesses = copies.chain(active.iter().copied()).collect();

        if self.all_share(&witnesses, own.phase, replicator, |phase| phase.stored) {
            self.halt(&own.stored);
        }
        if own.stored.iter().all(|(id, raised)| self.halted.get(id) >= Some(raised)) {
            (own.phase.halted, own.halted) = (own.phase.stored, own.stored.clone());
        }
        own.phase.open = self.all_share(&witnesses, own.phase, replicator, |phase| phase.halted);
        if own.phase.open {
            agreed.opened.extend(&own.halted);
        }
        // Then no other store knows a snapshot or a clone that this one does not, and one that comes
        // later is late everywhere.
        if self.all_share(&active, own.phase, replicator, |phase| (phase.views, phase.stored)) {
            agreed.settled.extend(&own.stored);
            agreed.agreed_maps.push(id);
        }
    }

    /// Whether each of these stores has the same shard maps as this one, and the same `part` of its phase.
    fn all_share<T: PartialEq>(
        &mut self,
        stores: &HashSet<StoreId>,
        own: BarrierPhase,
        replicator: &Replicator,
        part: fn(&BarrierPhase) -> T,
    ) -> bool {
        let map = MapId(own.map);
        if stores.is_empty() && !replicator.is_confirmed(map.short()) {
            self.unconfirmed = true;
            return false;
        }
        stores.iter().all(|&store| {
            let theirs = self.heard.get(&(map, store));
            theirs.is_some_and(|theirs| theirs.maps == own.maps && part(theirs) == part(&own))
        })
    }
}
