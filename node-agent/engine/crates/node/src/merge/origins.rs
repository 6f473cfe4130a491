//! Checks where new volumes and snapshots come from, and raises the generations that they cut.

use std::collections::BTreeMap;

use orlop_base::{HashMap, HashSet, Layer};

use super::require;
use super::volumes::Index;
use crate::catalog::{first_generation, uncut};
use crate::pb;

const MAX_GROUP: u32 = 100;

pub(super) fn check(new: &pb::Volume, catalog: &pb::Catalog, index: &Index) -> Result<(), &'static str> {
    require(!new.snapshot || new.origin.is_some_and(|origin| origin.cut), "a snapshot needs a cut")?;
    require(
        new.group == 0 || (new.snapshot && (1..=MAX_GROUP).contains(&new.group_size)),
        "a group must have from 1 to 100 snapshots",
    )?;
    require(
        new.deleted || !new.taken,
        "the drives do not hold it. It was deleted before etcd was restored, so delete it again",
    )?;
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

    let snapshots = volumes.iter().filter(|volume| !added.is_empty() && volume.snapshot && !volume.deleted);
    let kept: HashSet<_> =
        snapshots.filter_map(|one| one.origin).map(|cut| (cut.volume, cut.generation)).collect();
    let mut groups: HashMap<(u64, u32), u32> = HashMap::default();
    added.iter().for_each(|(new, _)| *groups.entry((new.group, new.map)).or_default() += 1);
    let is_in_time = |(new, origin): &&(&pb::Volume, pb::Origin)| {
        if !origin.cut {
            return kept.contains(&(origin.volume, origin.generation));
        }
        live(&origin.volume).is_some()
            && entries.get(&origin.volume).is_none_or(|entry| entry.raised <= origin.generation)
            && (new.group == 0 || groups[&(new.group, new.map)] == new.group_size)
    };
    late.retain(|id| live(id).is_some());
    late.extend(added.iter().filter(|one| !is_in_time(one)).map(|(new, _)| new.id));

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
