//! Volumes with one copy are on a shard map that belongs to this store alone.
//!
//! The engine makes that map itself, and neither peers nor the agent ever hear of it. So these volumes
//! need no other node, and the loss of this node holds up no other volume.

use std::time::Duration;

use orlop_types::StoreId;

use crate::model::{MapId, MapVersion, Plan, ShardCopies, Update, Volume};

/// Adds the map and its plan to an update that has a pinned volume.
pub fn add_pinned_map(update: &mut Update, me: StoreId) {
    if !update.volumes.iter().any(Volume::is_pinned) {
        return;
    }
    update.plans.push(Plan {
        map: MapId::PINNED,
        version: 1,
        placement: vec![vec![me]],
        min_copies: 1,
        failure_timeout: Duration::from_secs(1),
        abandoned: Vec::new(),
        rollback: None,
        aligned: false,
    });
    update.maps.push(MapVersion {
        id: MapId::PINNED,
        version: 1,
        shards: vec![ShardCopies { epoch: 1, primary: me, in_sync: vec![me] }],
        active: vec![me],
        stamps: Vec::new(),
    });
}
