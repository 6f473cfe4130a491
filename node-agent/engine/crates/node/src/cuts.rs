//! Ends a volume's generation at one instant on all shards, and agrees on what may be freed.
//!
//! 1. Each store puts the raised generation on its drives, while writes go on.
//! 2. When all have, it *halts*: it orders no more writes under the old one, and says so.
//! 3. When all have said that, it *opens* the new one.
//!
//! So no write is in the old generation that began after one in the new was acknowledged. Halting early is
//! always safe. Stores compare digests of all the generations of a map, which makes a group's cuts one.

use std::collections::BTreeMap;

use orlop_replication::Environment;
use orlop_types::{BarrierPhase, HashSet, Message, PINNED_MAP, StoreId, VolumeId, checksum};

use crate::catalog::Catalog;
use crate::node::Node;
use crate::pb;

type Generations = Vec<(VolumeId, u32)>;

#[derive(Default)]
struct Own {
    stance: BarrierPhase,
    told: BarrierPhase,
    stored: Generations,
    halted: Generations,
}

#[derive(Default)]
pub(crate) struct Cuts {
    /// By map.
    own: BTreeMap<u32, Own>,
    heard: BTreeMap<(u32, StoreId), BarrierPhase>,
    /// Cuts from the agent, by id, that wait for those under way.
    deferred: BTreeMap<u64, pb::Volume>,
    pub due: bool,
    /// A store that is alone waits to hear that its map is the latest.
    unconfirmed: bool,
    pub opened: u64,
}

fn generations(catalog: &Catalog, map: u32) -> Generations {
    let entries = catalog.stored.generations.iter().map(|entry| (VolumeId(entry.volume), entry.raised));
    entries
        .filter(|(id, _)| {
            catalog.volume(*id).is_some_and(|volume| volume.map == map && !catalog.is_set_aside(*id))
        })
        .collect()
}

fn digest(items: impl Iterator<Item = (u64, u32)>) -> u64 {
    items.fold(0, |sum, (id, number)| checksum(id, &number.to_le_bytes()).wrapping_add(sum))
}

impl Cuts {
    pub fn adopt(&mut self, catalog: &Catalog) {
        for map in catalog.stored.maps.iter().map(|map| map.id) {
            let own = self.own.entry(map).or_default();
            let live =
                catalog.stored.volumes.iter().filter(|volume| volume.map == map && catalog.is_live(volume));
            own.stored = generations(catalog, map);
            own.stance = BarrierPhase {
                map,
                maps: catalog.maps.view(),
                views: digest(live.map(|volume| (volume.id, 0))),
                stored: digest(own.stored.iter().map(|(id, raised)| (id.0, *raised))),
                ..own.stance
            };
        }
        self.due = true;
    }

    pub fn link_down(&mut self, peer: StoreId) {
        self.heard.retain(|(_, store), _| *store != peer);
    }

    pub fn tick(&mut self) {
        self.due |= std::mem::take(&mut self.unconfirmed);
    }
}

impl Node {
    fn halt(&mut self, generations: &Generations) {
        for &(id, raised) in generations {
            let halted = self.local.halted.entry(id).or_default();
            *halted = raised.max(*halted);
        }
        self.cuts.due = true;
    }

    /// Whether no store orders writes under an origin's generation any more.
    pub fn has_ended(&self, origin: pb::Origin) -> bool {
        let latest = self.local.latest();
        let source = latest.volume(VolumeId(origin.volume)).filter(|source| !source.deleted);
        source.map_or(!origin.cut, |source| latest.generation(source).opened > origin.generation)
    }

    pub fn halt_all(&mut self) {
        for map in self.cuts.own.keys().copied().collect::<Vec<_>>() {
            self.halt(&generations(self.local.latest(), map));
        }
        self.review_cuts();
    }

    /// Stores open a generation only when they have the same cuts, which a steady stream of them would prevent.
    pub fn defer_cuts(&mut self, volumes: &mut Vec<pb::Volume>) {
        let catalog = self.local.latest();
        let unopened = catalog.stored.generations.iter().filter(|entry| entry.opened < entry.raised);
        let unopened = unopened.filter(|entry| !catalog.is_set_aside(VolumeId(entry.volume)));
        let busy: HashSet<u32> =
            unopened.filter_map(|entry| Some(catalog.volume(VolumeId(entry.volume))?.map)).collect();
        let waits = |new: &mut pb::Volume| {
            let is_cut = new.origin.is_some_and(|origin| origin.cut) && !new.deleted && !new.taken;
            is_cut && busy.contains(&new.map) && catalog.volume(VolumeId(new.id)).is_none()
        };
        self.cuts.deferred.extend(volumes.extract_if(.., waits).map(|volume| (volume.id, volume)));
    }

    /// On a new link, this comes before any answer to a takeover.
    pub fn tell_stances(&mut self, peer: StoreId) {
        self.cuts.own.values().for_each(|own| self.local.send(peer, Message::BarrierPhase(own.told)));
    }

    pub fn on_stance(&mut self, from: StoreId, stance: BarrierPhase) {
        if stance.open {
            self.gateway.retry();
        }
        if from == self.local.links.me || stance.map == u32::from(PINNED_MAP) {
            return;
        }
        // The peer has sent what it halted for. This store may since have become a primary in its place.
        if self.cuts.own.get(&stance.map).is_none_or(|own| own.stance.halted != stance.halted) {
            self.halt(&generations(self.local.latest(), stance.map));
        }
        if self.local.latest().maps.shard_count(stance.map as u16).is_some() {
            self.cuts.heard.insert((stance.map, from), stance);
        }
        self.cuts.due = true;
    }

    pub fn review_cuts(&mut self) {
        if !self.cuts.due {
            return;
        }
        let mut changed = false;
        for (map, mut own) in std::mem::take(&mut self.cuts.own) {
            changed |= self.review_map(&mut own);
            if std::mem::replace(&mut own.told, own.stance) != own.stance {
                for store in self.local.links.peers().into_iter().chain([self.local.links.me]) {
                    self.local.send(store, Message::BarrierPhase(own.stance));
                }
            }
            self.cuts.own.insert(map, own);
        }
        if changed {
            self.restage();
        }
        let latest = self.local.staged.as_ref().unwrap_or(&self.local.catalog);
        self.local.halted.retain(|&id, _| latest.volume(id).is_some_and(|volume| !volume.deleted));
        self.cuts.due = false;
        let mut volumes = std::mem::take(&mut self.cuts.deferred).into_values().collect();
        self.defer_cuts(&mut volumes);
        if !volumes.is_empty() {
            // The agent hears of a refusal when it sends the same again.
            let _ = self.stage(pb::Catalog { volumes, ..Default::default() });
        }
    }

    /// Whether each of these stores has this one's maps, and the same `part` of its stance.
    fn all_share<T: PartialEq>(
        &mut self,
        stores: &HashSet<StoreId>,
        own: BarrierPhase,
        part: fn(&BarrierPhase) -> T,
    ) -> bool {
        if stores.is_empty() && !self.replicator.is_confirmed(own.map as u16) {
            self.cuts.unconfirmed = true;
            return false;
        }
        stores.iter().all(|&store| {
            let theirs = self.cuts.heard.get(&(own.map, store));
            theirs.is_some_and(|theirs| theirs.maps == own.maps && part(theirs) == part(&own))
        })
    }

    /// Returns whether the staged catalog changed.
    fn review_map(&mut self, own: &mut Own) -> bool {
        let (map, me) = (&self.local.catalog.maps.0[&(own.stance.map as u16)], self.local.links.me);
        let active: HashSet<StoreId> = map.active.iter().copied().filter(|&store| store != me).collect();
        // An evicted store that has a shard's last copies may not know it, and go on ordering writes.
        let copies = map.shards.iter().flat_map(|shard| &shard.copies).copied().filter(|&store| store != me);
        let witnesses = copies.chain(active.iter().copied()).collect();

        if self.all_share(&witnesses, own.stance, |stance| stance.stored) {
            self.halt(&own.stored);
        }
        let is_halted = |(id, raised): &(VolumeId, u32)| self.local.halted.get(id) >= Some(raised);
        if own.stored.iter().all(is_halted) {
            (own.stance.halted, own.halted) = (own.stance.stored, own.stored.clone());
        }
        own.stance.open = self.all_share(&witnesses, own.stance, |stance| stance.halted);
        let opened = if own.stance.open { self.raise(&own.halted, |entry| &mut entry.opened) } else { 0 };
        self.cuts.opened += opened;
        let is_agreed = self.all_share(&active, own.stance, |stance| (stance.views, stance.stored));
        (is_agreed && self.release(own)) || opened > 0
    }

    /// Returns how many of the staged generations rose.
    fn raise(&mut self, to: &Generations, field: fn(&mut pb::Generation) -> &mut u32) -> u64 {
        let entries = &mut self.checkpoints.staged.generations;
        let rises = |&&(id, number): &&(VolumeId, u32)| {
            let value =
                entries.binary_search_by_key(&id.0, |entry| entry.volume).map(|n| field(&mut entries[n]));
            value.is_ok_and(|value| std::mem::replace(value, number.max(*value)) < number)
        };
        to.iter().filter(rises).count() as u64
    }

    /// No other store knows a view that this one does not, and one that comes later is late everywhere.
    fn release(&mut self, own: &Own) -> bool {
        let settled = self.raise(&own.stored, |entry| &mut entry.settled);
        let catalog = &self.local.catalog;
        let is_stored = |id: &mut u64| {
            catalog.volume(VolumeId(*id)).is_some_and(|volume| volume.deleted && volume.map == own.stance.map)
        };
        let released: Vec<u64> = self.checkpoints.staged.held.extract_if(.., is_stored).collect();
        for id in released.iter().copied().map(VolumeId) {
            self.local.collector.add(catalog.lineage(id), Some(id));
        }
        let changed = settled > 0 || !released.is_empty();
        if changed {
            for lineage in std::mem::take(&mut self.local.store.unsettled) {
                self.local.collector.add(lineage, None);
            }
        }
        changed
    }
}
