//! The rules by which an update is merged into a catalog.

mod error;
mod maps;
mod origins;
mod revocations;
mod set_aside;
mod volumes;

use orlop_types::VolumeId;

pub use error::CatalogError;
pub(crate) use revocations::revoke_attachments;
pub(crate) use set_aside::{missed_volumes, screen, set_aside};
pub(crate) use volumes::drop_known;
pub use volumes::limit_volumes;

use crate::model::{Entries, Update};

/// Takes every valid part of `update`. Returns whether that changed anything, and the first refusal.
pub(crate) fn merge(
    catalog: &mut Entries,
    mut update: Update,
    may_forget: impl Fn(VolumeId) -> bool,
) -> (bool, Result<(), CatalogError>) {
    let (mut changed, mut outcome) = (false, Ok(()));
    let mut note = |result: Result<bool, CatalogError>| match result {
        Ok(did) => changed |= did,
        Err(error) if outcome.is_ok() => outcome = Err(error),
        Err(_) => {}
    };
    for plan in update.plans {
        let id = plan.map.0;
        note(maps::merge_plan(catalog, plan).map_err(|why| CatalogError::Map { id, why }));
    }
    for map in update.maps {
        let id = map.id.0;
        note(maps::merge_map(catalog, map).map_err(|why| CatalogError::Map { id, why }));
    }
    note(Ok(maps::merge_peers(catalog, update.peers)));
    let (taken_back, refusal) = set_aside::take_back(catalog, &mut update.volumes);
    note(Ok(taken_back));
    note(refusal.map(|()| false));
    let deletes = catalog.deletes;
    let (volumes_changed, refusal) =
        volumes::merge(catalog, update.volumes, update.tokens, update.generations, may_forget);
    note(Ok(volumes_changed));
    note(refusal.map(|()| false));
    note(Ok(revocations::merge(catalog, update.revocations)));
    // A peer's count already includes the deletes that it tells of. This alone is no change, and is saved
    // with the next one.
    if update.deletes.is_some() {
        catalog.deletes = deletes.max(update.deletes);
    }
    (changed, outcome)
}
