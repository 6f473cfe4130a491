//! Cuts off the hosts that were attached before a rollback.
//!
//! Such a host has newer blocks in its cache than the volume has now, so a mounted filesystem would be damaged.
//! The store that carries the rollback out revokes every attachment that it knows on that map, and peers learn of
//! that before they copy anything from it. The exports stay, so that hosts get errors and do not wait for a path.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use orlop_types::{HashSet, VolumeId};

use crate::model::{Entries, Revocation};

pub(crate) fn revoke_attachments(catalog: &mut Entries, maps: &BTreeSet<u16>) {
    let attached =
        catalog.volumes.iter().filter(|one| maps.contains(&one.map.short()) && one.attach_epoch > 0);
    let update = attached.map(|one| Revocation { volume: one.id, attach_epoch: one.attach_epoch }).collect();
    merge(catalog, update);
}

/// Keeps the latest of each volume that is not deleted. Returns whether anything changed.
pub(super) fn merge(catalog: &mut Entries, mut all: Vec<Revocation>) -> bool {
    all.extend(&catalog.revocations);
    if all.is_empty() {
        return false;
    }
    let live: HashSet<VolumeId> =
        catalog.volumes.iter().filter(|one| !one.deleted).map(|one| one.id).collect();
    all.retain(|one| live.contains(&one.volume));
    all.sort_by_key(|one| (one.volume, Reverse(one.attach_epoch)));
    all.dedup_by_key(|one| one.volume);
    std::mem::replace(&mut catalog.revocations, all) != catalog.revocations
}
