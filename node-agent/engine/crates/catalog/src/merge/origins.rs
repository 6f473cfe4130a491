//! Checks where new snapshots and clones come from, and raises their origins' generations.

use std::cell::LazyCell;
use std::collections::BTreeMap;

use orlop_types::{HashMap, HashSet, Layer, VolumeId};

use super::error::{NOT_HELD, require};
use crate::model::{Entries, Generation, MapId, Origin, Volume};

const MAX_GROUP: u32 = 100;

/// Each volume's position in the catalog's list.
pub(super) type Index = HashMap<VolumeId, usize>;

/// For a volume that the catalog does not have yet.
pub(super) fn check(new: &Volume, catalog: &Entries, index: &Index) -> Result<(), &'static str> {
    require(!new.snapshot || new.origin.is_some_and(|origin| origin.barrier), "a snapshot needs a cut")?;
    require(
        new.group == 0 || (new.snapshot && (1..=MAX_GROUP).contains(&new.group_size)),
        "a group must have from 1 to 100 snapshots",
    )?;
    require(new.deleted || !new.taken, NOT_HELD)?;
    let Some(origin) = new.origin else { return Ok(()) };
    let source = &catalog.volumes[*index.get(&origin.volume).ok_or("its origin is not known here")?];
    require(!source.snapshot && source.map == new.map, "its origin must be a volume with as many copies")?;
    require(origin.generation >= source.first_generation(), "its origin never had that generation")?;
    require(
        origin.generation < Layer::LAST_GENERATION,
        "its origin was cut 16 million times, which is the limit",
    )
}

/// Raises generations for the new volumes, whose positions are in `added`, and for a peer's `update`.
/// Marks the new volumes that come too late. Returns whether any generation changed.
pub(super) fn merge(catalog: &mut Entries, index: &Index, added: &[usize], update: Vec<Generation>) -> bool {
    let Entries { volumes, generations, late, .. } = catalog;
    let live = |id: &VolumeId| index.get(id).map(|&n| &*volumes[n]).filter(|volume| !volume.deleted);
    let mut entries: BTreeMap<VolumeId, Generation> = generations
        .iter()
        .filter(|entry| live(&entry.volume).is_some())
        .map(|entry| (entry.volume, *entry))
        .collect();
    let added = added.iter().map(|&n| &*volumes[n]).filter(|new| !new.deleted);
    let added: Vec<_> = added.filter_map(|new| Some((new, new.origin?))).collect();

    // A barrier is late if its generation has ended already, or if it comes without the rest of its group.
    let mut groups: HashMap<(u64, MapId), u32> = HashMap::default();
    added.iter().for_each(|(new, _)| *groups.entry((new.group, new.map)).or_default() += 1);
    let is_in_time = |new: &Volume, origin: &Origin| {
        live(&origin.volume).is_some()
            && entries.get(&origin.volume).is_none_or(|entry| entry.raised <= origin.generation)
            && (new.group == 0 || groups[&(new.group, new.map)] == new.group_size)
    };
    late.retain(|id| live(id).is_some());
    late.extend(
        added
            .iter()
            .filter(|(new, origin)| origin.barrier && !is_in_time(new, origin))
            .map(|(new, _)| new.id),
    );

    // A restore is late if no snapshot keeps its generation. A late snapshot keeps none: it may name the
    // same generation as a deleted one, whose blocks have gone.
    let kept: LazyCell<HashSet<(VolumeId, u32)>, _> = LazyCell::new(|| {
        let snapshots = volumes.iter().filter(|one| one.snapshot && !one.deleted && !late.contains(&one.id));
        let origins = snapshots.filter_map(|one| one.origin).filter(|origin| origin.barrier);
        origins.map(|origin| (origin.volume, origin.generation)).collect()
    });
    let is_kept = |origin: &Origin| kept.contains(&(origin.volume, origin.generation));
    let restores = added.iter().filter(|(_, origin)| !origin.barrier);
    let orphans: Vec<VolumeId> =
        restores.filter(|(_, origin)| !is_kept(origin)).map(|(new, _)| new.id).collect();
    drop(kept);
    late.extend(orphans);

    let barriers = added.iter().map(|(_, origin)| (origin.volume, origin.generation + 1));
    for (id, raised) in barriers.chain(update.iter().map(|entry| (entry.volume, entry.raised))) {
        let is_possible =
            |volume: &&Volume| (volume.first_generation() + 1..=Layer::LAST_GENERATION).contains(&raised);
        if let Some(volume) = live(&id).filter(is_possible) {
            let entry = entries.entry(id).or_insert(volume.initial_generation());
            entry.raised = entry.raised.max(raised);
        }
    }
    std::mem::replace(generations, entries.into_values().collect()) != *generations
}
