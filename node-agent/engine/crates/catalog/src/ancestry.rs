//! How one version of a shard map descends from another.
//!
//! Each version carries its own stamp and those of the versions before it. After a restore of etcd, the API
//! can offer a map that forked from the one on the drives, and the stamps show that.

use orlop_types::{StoreId, checksum};

use crate::model::{MapVersion, ShardCopies};
use crate::wire::encode_map;

pub(crate) const MAX_STAMPS: usize = 64;

/// The version after `old`, with these members.
pub fn next_version(old: &MapVersion, shards: Vec<ShardCopies>, active: Vec<StoreId>) -> MapVersion {
    let mut map =
        MapVersion { id: old.id, version: old.version + 1, shards, active, stamps: old.stamps.clone() };
    map.stamps.insert(0, checksum(0, &encode_map(&map)));
    map.stamps.truncate(MAX_STAMPS);
    map
}

/// The stamp that `map` carries for an earlier version, if its stamps reach that far.
fn stamp_for(map: &MapVersion, version: u64) -> Option<&u64> {
    map.stamps.get(usize::try_from(map.version.checked_sub(version)?).ok()?)
}

/// Whether `new` is the version right after `old`.
pub fn follows(new: &MapVersion, old: &MapVersion) -> bool {
    new.version.checked_sub(old.version) == Some(1) && stamp_for(new, old.version) == old.stamps.first()
}

/// Whether `new` is a later version of `old`'s history. A map that is further ahead than its stamps reach cannot
/// be checked by them, and is believed.
pub fn has_ancestor(new: &MapVersion, old: &MapVersion) -> bool {
    new.version > old.version
        && stamp_for(new, old.version).is_none_or(|stamp| Some(stamp) == old.stamps.first())
}

/// Whether a store that has `old` may take `new`: the same map, or a later one in which each change to a shard has
/// raised its epoch.
pub(crate) fn descends(new: &MapVersion, old: &MapVersion) -> bool {
    if new.version == old.version {
        return new.shards == old.shards && new.stamps == old.stamps;
    }
    has_ancestor(new, old)
        && old.shards.iter().zip(&new.shards).all(|(old, new)| new.epoch > old.epoch || new == old)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::MapId;

    /// The next version, in which this store alone has the map's one shard.
    fn led_by(old: &MapVersion, store: u64) -> MapVersion {
        let (primary, epoch) = (StoreId(store), old.version as u32 + 1);
        next_version(old, vec![ShardCopies { epoch, primary, in_sync: vec![primary] }], vec![primary])
    }

    #[test]
    fn a_fork_shows_for_as_long_as_the_stamps_reach() {
        let first = MapVersion { id: MapId(1), version: 1, shards: vec![], active: vec![], stamps: vec![] };
        let (ours, theirs) = (led_by(&first, 1), led_by(&first, 2));
        assert!(descends(&ours, &first) && !descends(&first, &ours));
        let mut later = theirs.clone();
        for _ in 0..MAX_STAMPS {
            assert!(descends(&later, &theirs) && !descends(&later, &ours), "version {}", later.version);
            later = led_by(&later, 2);
        }
        assert!(descends(&later, &ours));
    }
}
