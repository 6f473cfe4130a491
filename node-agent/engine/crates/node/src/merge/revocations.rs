//! Cuts off the hosts that were attached before a rollback.
//!
//! Such a host has newer blocks in its cache than the volume has now, so a mounted filesystem would be damaged. The
//! store that carries the rollback out revokes every attachment that it knows on that map, and peers learn of that
//! before they copy anything from it. The exports stay, so that hosts get errors and do not wait for a path.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use orlop_types::HashSet;

use crate::pb;

pub(crate) fn revoke_attachments(catalog: &mut pb::Catalog, maps: &BTreeSet<u16>) {
    let volumes = catalog.volumes.iter().filter(|volume| maps.contains(&(volume.map as u16)));
    let revoke =
        |volume: &pb::Volume| pb::Revocation { volume: volume.id, attach_epoch: volume.attach_epoch };
    let update = volumes.filter(|volume| volume.attach_epoch > 0).map(revoke).collect();
    merge(catalog, update);
}

/// Keeps the latest of each volume that is not deleted. Returns whether anything changed.
pub(super) fn merge(catalog: &mut pb::Catalog, mut all: Vec<pb::Revocation>) -> bool {
    all.extend(&catalog.revocations);
    if all.is_empty() {
        return false;
    }
    let live: HashSet<u64> = catalog.volumes.iter().filter(|one| !one.deleted).map(|one| one.id).collect();
    all.retain(|one| live.contains(&one.volume));
    all.sort_by_key(|one| (one.volume, Reverse(one.attach_epoch)));
    all.dedup_by_key(|one| one.volume);
    std::mem::replace(&mut catalog.revocations, all) != catalog.revocations
}
