//! Keeps a store that was evicted, or has started from an old image of its drives, from bringing deleted
//! volumes back.
//!
//! Such a store may know volumes whose tombstones the others have forgotten, or that a rollback has undone.
//! So the others take no unknown volume from it, and tell it which those are. It *sets them aside*: it neither
//! serves them nor tells of them, until the agent or a store that counts has the volume too.
//!
//! That is no order to free them (P6). Their rows go only where resync makes a shard equal to its in-sync
//! copies, which did get that order.
//!
//! The map does not show an old image. So catalogs count deletes, and a store with far fewer than a peer is *behind*.

use orlop_types::{HashSet, ShardMap, StoreId, VolumeId};

use super::error::{CatalogError, NOT_HELD};
use super::volumes::TOMBSTONES;
use crate::catalog::Catalog;
use crate::model::{Entries, MapId, Update, Volume};

/// Well under what is remembered, since a store's agent may raise its count before it meets a peer.
const MOST_MISSED_DELETES: u64 = TOMBSTONES as u64 / 4;

fn is_behind(deletes: u64, other: u64) -> bool {
    other.saturating_sub(deletes) > MOST_MISSED_DELETES
}

/// Whether a store knows every volume. One that is active but has no copy in sync may have been evicted for long.
fn is_judge(map: &ShardMap, store: StoreId) -> bool {
    map.active.contains(&store) && map.is_in_sync(store)
}

/// What a store sets aside when a new link shows that it is behind: the volumes that the peer does not list. It takes
/// over the peer's count of deletes, so it cannot wait for a notice or a later message that a lost link might never bring.
pub(crate) fn missed_volumes(
    catalog: &Catalog,
    deletes: u64,
    (me, from): (StoreId, StoreId),
    update: &Update,
) -> Vec<VolumeId> {
    let Some(live) = update.live.as_ref().filter(|_| is_behind(deletes, update.deletes.unwrap_or(0))) else {
        return Vec::new();
    };
    let live: HashSet<VolumeId> = live.iter().copied().collect();
    let maps = catalog.shard_maps().shared().filter(|(_, map)| map.counts(me) && is_judge(map, from));
    let maps: Vec<MapId> = maps.map(|(&id, _)| id.into()).collect();
    let is_missed = |one: &&Volume| !one.deleted && maps.contains(&one.map) && !live.contains(&one.id);
    catalog.volumes().filter(is_missed).map(|one| one.id).collect()
}

/// Takes out of a peer's update what that peer has no say in. Returns the volumes that it should set aside.
pub(crate) fn screen(
    catalog: &Catalog,
    deletes: u64,
    (me, from): (StoreId, StoreId),
    update: &mut Update,
) -> Vec<VolumeId> {
    let maps = || catalog.shard_maps().shared().map(|(&id, map)| (MapId::from(id), map));
    let lags = update.deletes.is_some_and(|theirs| is_behind(theirs, deletes));
    let is_barred = |map: &ShardMap| !map.counts(from) || (lags && is_judge(map, me));
    let barred: Vec<MapId> = maps().filter(|(_, map)| is_barred(map)).map(|(id, _)| id).collect();
    if barred.is_empty() {
        return Vec::new();
    }
    let judged: Vec<MapId> = maps().filter(|(_, map)| is_judge(map, me)).map(|(id, _)| id).collect();
    let known = |id| catalog.published_volume(id);
    // A generation that was raised before its snapshot arrived would make that snapshot late.
    update.generations.retain(|entry| known(entry.volume).is_none_or(|volume| !barred.contains(&volume.map)));
    let unknown = update.volumes.extract_if(.., |one| barred.contains(&one.map) && known(one.id).is_none());
    // Two stores that are both behind would otherwise set each other's live volumes aside, while a third greets them.
    let is_in_doubt = |id| lags && catalog.volume(id).is_some();
    unknown.filter(|one| judged.contains(&one.map) && !is_in_doubt(one.id)).map(|one| one.id).collect()
}

/// Returns whether any of them was not set aside before.
pub(crate) fn set_aside(catalog: &mut Entries, unknown: &[VolumeId]) -> bool {
    let mut new: HashSet<VolumeId> = unknown.iter().copied().collect();
    catalog.set_aside.iter().for_each(|id| _ = new.remove(id));
    let before = catalog.set_aside.len();
    catalog.set_aside.extend(catalog.volumes.iter().map(|volume| volume.id).filter(|id| new.contains(id)));
    catalog.set_aside.len() > before
}

/// Takes back the volumes that an update has. Returns whether there were any, and the first refusal.
pub(super) fn take_back(catalog: &mut Entries, update: &mut Vec<Volume>) -> (bool, Result<(), CatalogError>) {
    if catalog.set_aside.is_empty() {
        return (false, Ok(()));
    }
    let aside: HashSet<VolumeId> = catalog.set_aside.iter().copied().collect();
    // The other stores would take such a snapshot anew, with what its origin holds now.
    let refused: Vec<_> =
        update.extract_if(.., |one| one.taken && !one.deleted && aside.contains(&one.id)).collect();
    let ids: HashSet<VolumeId> = update.iter().map(|volume| volume.id).collect();
    catalog.set_aside.retain(|id| !ids.contains(id));
    let refusal =
        refused.into_iter().next().map(|volume| CatalogError::Volume { name: volume.name, why: NOT_HELD });
    (catalog.set_aside.len() < aside.len(), refusal.map_or(Ok(()), Err))
}

#[cfg(test)]
mod tests {
    use orlop_proto as pb;
    use orlop_types::PINNED_MAP;

    use super::*;
    use crate::catalogs::Catalogs;

    const ME: StoreId = StoreId(1);
    const PEER: StoreId = StoreId(2);
    const MAP: u32 = 2;

    fn volume(id: u64) -> pb::Volume {
        pb::Volume { id, revision: 1, size_bytes: 4096, sector_size: 512, map: MAP, ..Default::default() }
    }

    fn stage(catalogs: &mut Catalogs, update: pb::Catalog) {
        catalogs.stage(update.into(), |_| true).outcome.unwrap();
    }

    /// Both stores are in sync, and this one has had many deletes on a map.
    fn after_deletes(map: u32) -> Catalogs {
        let stores = vec![ME.0, PEER.0];
        let plan = pb::Plan {
            map: MAP,
            version: 1,
            shards: vec![pb::Homes { stores: stores.clone() }],
            min_copies: 1,
            failure_timeout_ms: 1000,
            ..Default::default()
        };
        let shards = vec![pb::Shard { epoch: 1, primary: ME.0, in_sync: stores.clone() }];
        let maps = vec![pb::ShardMap { id: MAP, version: 1, shards, active: stores, ..Default::default() }];
        let deleted = |n| pb::Volume { deleted: true, map, ..volume(10_000 + n) };
        let volumes = (0..=MOST_MISSED_DELETES).map(deleted).collect();
        let mut catalogs = Catalogs::load(&[]).unwrap();
        stage(&mut catalogs, pb::Catalog { plans: vec![plan], maps, volumes, ..Default::default() });
        catalogs
    }

    /// What a peer that has counted no deletes is told to set aside, when it tells of a volume.
    fn refused(catalogs: &mut Catalogs, id: u64) -> Vec<VolumeId> {
        let update = pb::Catalog { volumes: vec![volume(id)], deletes: Some(0), ..Default::default() };
        catalogs.screen(ME, PEER, &mut update.into())
    }

    #[test]
    fn a_peer_is_not_behind_for_deletes_that_it_never_hears_of() {
        assert_eq!(refused(&mut after_deletes(MAP), 1000), [VolumeId(1000)]);
        assert_eq!(refused(&mut after_deletes(PINNED_MAP.into()), 1000), []);
    }

    #[test]
    fn a_store_in_doubt_about_a_volume_does_not_spread_the_doubt() {
        let mut catalogs = after_deletes(MAP);
        stage(&mut catalogs, pb::Catalog { volumes: vec![volume(1000)], ..Default::default() });
        catalogs.set_aside(&[VolumeId(1000)]);
        assert_eq!(refused(&mut catalogs, 1000), []);
    }
}
