//! Checks where new volumes and snapshots come from, and raises the generations that they cut.

use std::cell::LazyCell;
use std::collections::BTreeMap;

use orlop_types::{HashMap, HashSet, Layer};

use super::require;
use super::volumes::Index;
use crate::catalog::{first_generation, uncut};
use crate::pb;

const MAX_GROUP: u32 = 100;
pub(super) const NOT_HELD: &str = "the drives do not hold it. It was lost in a rollback, or deleted before etcd was restored, so delete it again";

pub(super) fn check(new: &pb::Volume, catalog: &pb::Catalog, index: &Index) -> Result<(), &'static str> {
    require(!new.snapshot || new.origin.is_some_and(|origin| origin.cut), "a snapshot needs a cut")?;
    require(
        new.group == 0 || (new.snapshot && (1..=MAX_GROUP).contains(&new.group_size)),
        "a group must have from 1 to 100 snapshots",
    )?;
    require(new.deleted || !new.taken, NOT_HELD)?;
    let Some(origin) = new.origin else { return Ok(()) };
    let source = &catalog.volumes[*index.get(&origin.volume).ok_or("its origin is not known here")?];
    require(!source.snapshot && source.map == new.map, "its origin must be a volume with as many copies")?;
    require(origin.generation >= first_generation(source), "its origin never had that generation")?;
    require(
        origin.generation < Layer::LAST_GENERATION,
        "its origin was cut 16 million times, which is the limit",
    )
}

/// `added` are the places of the volumes that are new. Returns whether any generation changed.
pub(super) fn merge(
    catalog: &mut pb::Catalog,
    index: &Index,
    added: &[usize],
    update: Vec<pb::Generation>,
) -> bool {
    let pb::Catalog { volumes, generations, late, .. } = catalog;
    let live = |id: &u64| index.get(id).map(|&n| &volumes[n]).filter(|volume| !volume.deleted);
    let mut entries: BTreeMap<u64, pb::Generation> = generations
        .iter()
        .filter(|entry| live(&entry.volume).is_some())
        .map(|entry| (entry.volume, *entry))
        .collect();
    let added = added.iter().map(|&n| &volumes[n]).filter(|new| !new.deleted);
    let added: Vec<_> = added.filter_map(|new| Some((new, new.origin?))).collect();

    let mut groups: HashMap<(u64, u32), u32> = HashMap::default();
    added.iter().for_each(|(new, _)| *groups.entry((new.group, new.map)).or_default() += 1);
    let is_in_time = |new: &pb::Volume, origin: &pb::Origin| {
        live(&origin.volume).is_some()
            && entries.get(&origin.volume).is_none_or(|entry| entry.raised <= origin.generation)
            && (new.group == 0 || groups[&(new.group, new.map)] == new.group_size)
    };
    late.retain(|id| live(id).is_some());
    late.extend(
        added.iter().filter(|(new, origin)| origin.cut && !is_in_time(new, origin)).map(|(new, _)| new.id),
    );
    // A late snapshot may name the same cut as a deleted one, whose blocks have gone.
    let kept: LazyCell<HashSet<(u64, u32)>, _> = LazyCell::new(|| {
        let snapshots = volumes.iter().filter(|one| one.snapshot && !one.deleted && !late.contains(&one.id));
        let cuts = snapshots.filter_map(|one| one.origin).filter(|origin| origin.cut);
        cuts.map(|cut| (cut.volume, cut.generation)).collect()
    });
    let is_kept = |origin: &pb::Origin| kept.contains(&(origin.volume, origin.generation));
    let restores = added.iter().filter(|(_, origin)| !origin.cut);
    let orphans: Vec<u64> = restores.filter(|(_, origin)| !is_kept(origin)).map(|(new, _)| new.id).collect();
    drop(kept);
    late.extend(orphans);

    let cuts = added.iter().map(|(_, origin)| (origin.volume, origin.generation + 1));
    for (id, raised) in cuts.chain(update.iter().map(|entry| (entry.volume, entry.raised))) {
        let counts =
            |volume: &&pb::Volume| (first_generation(volume) + 1..=Layer::LAST_GENERATION).contains(&raised);
        if let Some(volume) = live(&id).filter(counts) {
            let entry = entries.entry(id).or_insert(uncut(volume));
            entry.raised = entry.raised.max(raised);
        }
    }
    std::mem::replace(generations, entries.into_values().collect()) != *generations
}
