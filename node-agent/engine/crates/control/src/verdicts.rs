//! Whether the agent may write a shard map into the API: a proposal, or a map that etcd has lost.
//!
//! The agent reads the API, asks here, and then writes by compare-and-swap over the very object that it read.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use orlop_catalog::{Catalogs, MapId, MapVersion, follows, has_ancestor};
use orlop_types::StoreId;

/// How long a minority's proposal waits, so that a majority that was also cut off from the API swaps first.
const MINORITY_WAIT: Duration = Duration::from_secs(5);
/// A longer time between two of the API's answers starts that wait again.
const LONGEST_GAP: Duration = Duration::from_secs(2);

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Verdict {
    Store,
    /// The agent should read the API and ask again.
    Wait,
    /// These stores may have a later map, and there is no link to them.
    Awaits(BTreeSet<StoreId>),
    /// The API has that version or a later one.
    Superseded,
    /// The API has an earlier version than the one that the proposal follows.
    ApiBehind,
    /// The map does not descend from the API's.
    Forked,
}

/// A proposal that the agent is about to store.
#[derive(Clone, Copy)]
pub struct Swap<'a> {
    /// What the API has just given.
    pub stored: &'a MapVersion,
    pub next: &'a MapVersion,
    /// As in [`crate::Proposal`].
    pub lone: bool,
    /// The agent's last try for this map failed.
    pub after_failure: bool,
}

/// Only time in which the API answers counts, because only then could the majority have swapped.
struct Wait {
    version: u64,
    since: Duration,
    last_answer: Duration,
}

/// How long each minority's proposal has waited.
#[derive(Default)]
pub(crate) struct Swaps(BTreeMap<MapId, Wait>);

impl Swaps {
    pub fn judge(&mut self, Swap { stored, next, lone, after_failure }: Swap, now: Duration) -> Verdict {
        let (wait, version) = (self.0.remove(&next.id), next.version);
        match version.saturating_sub(stored.version) {
            0 => Verdict::Superseded,
            2.. => Verdict::ApiBehind,
            1 if !follows(next, stored) => Verdict::Forked,
            1 if !lone => Verdict::Store,
            1 => {
                let goes_on = |wait: &Wait| {
                    wait.version == version && !after_failure && now <= wait.last_answer + LONGEST_GAP
                };
                let since = wait.filter(goes_on).map_or(now, |wait| wait.since);
                self.0.insert(next.id, Wait { version, since, last_answer: now });
                if now >= since + MINORITY_WAIT { Verdict::Store } else { Verdict::Wait }
            }
        }
    }

    /// A proposal that is withdrawn waits afresh if it is made again.
    pub fn retain(&mut self, is_still_lone: impl Fn(MapId) -> bool) {
        self.0.retain(|&map, _| is_still_lone(map));
    }
}

/// For an API that still has the map. Every version was in the API before any store had it, so a store that is
/// ahead shows that etcd was restored.
pub(crate) fn judge_write_back(stored: &MapVersion, held: &MapVersion) -> Verdict {
    if held.version <= stored.version {
        Verdict::Superseded
    } else if has_ancestor(held, stored) {
        Verdict::Store
    } else {
        Verdict::Forked
    }
}

/// For an API that has lost the map. `is_linked` is true for this store too.
pub(crate) fn judge_lost_map(
    held: &MapVersion,
    catalogs: &Catalogs,
    is_linked: impl Fn(StoreId) -> bool,
) -> Verdict {
    // The agent read `held` earlier, and a link that has come up since may have brought a later map.
    let plan = catalogs.stored().plan(held.id).filter(|_| catalogs.latest().map_versions().contains(held));
    let Some(plan) = plan else { return Verdict::Wait };
    let awaited = awaited(held, plan.min_copies as usize, is_linked);
    if awaited.is_empty() { Verdict::Store } else { Verdict::Awaits(awaited) }
}

/// Linked stores share their catalogs. So this store's map is the latest once it has links to over half of the
/// active stores, and no shard has enough other copies to have taken writes without it. A majority alone does
/// not show that, because a minority can win a swap.
fn awaited(map: &MapVersion, min_copies: usize, is_linked: impl Fn(StoreId) -> bool) -> BTreeSet<StoreId> {
    let unlinked =
        |stores: &[StoreId]| Vec::from_iter(stores.iter().copied().filter(|&store| !is_linked(store)));
    let active = Some(unlinked(&map.active)).filter(|stores| 2 * stores.len() >= map.active.len());
    let copies =
        map.shards.iter().map(|shard| unlinked(&shard.in_sync)).filter(|stores| stores.len() >= min_copies);
    active.into_iter().chain(copies).flatten().collect()
}

#[cfg(test)]
mod tests {
    use orlop_catalog::{Plan, ShardCopies, Update, next_version};

    use super::*;

    fn stores(ids: &[u64]) -> Vec<StoreId> {
        ids.iter().copied().map(StoreId).collect()
    }

    fn first(in_sync: &[u64]) -> MapVersion {
        let shard = |ids| ShardCopies { epoch: 1, primary: StoreId(1), in_sync: stores(ids) };
        let (shards, active) = (vec![shard(&[1, 2]), shard(in_sync)], stores(&[1, 2, 3, 4, 5]));
        MapVersion { id: MapId(3), version: 1, shards, active, stamps: Vec::new() }
    }

    fn evicting(old: &MapVersion, store: u64) -> MapVersion {
        next_version(old, old.shards.clone(), old.active.iter().copied().filter(|id| id.0 != store).collect())
    }

    #[test]
    fn a_map_replaces_only_its_parent_and_is_put_back_only_over_an_ancestor() {
        let root = first(&[1, 2]);
        let (parent, uncle) = (evicting(&root, 3), evicting(&root, 4));
        let (next, sibling) = (evicting(&parent, 4), evicting(&parent, 5));
        for (stored, swap, write_back) in [
            (&parent, Verdict::Store, Verdict::Store),
            (&root, Verdict::ApiBehind, Verdict::Store),
            (&uncle, Verdict::Forked, Verdict::Forked),
            (&sibling, Verdict::Superseded, Verdict::Superseded),
            (&evicting(&next, 5), Verdict::Superseded, Verdict::Superseded),
        ] {
            let asked = Swap { stored, next: &next, lone: false, after_failure: false };
            assert_eq!(Swaps::default().judge(asked, Duration::ZERO), swap, "{stored:?}");
            assert_eq!(judge_write_back(stored, &next), write_back, "{stored:?}");
        }
    }

    #[test]
    fn a_minority_waits_for_five_seconds_in_which_the_api_answers() {
        let root = first(&[1, 2]);
        let (second, third) = (evicting(&root, 3), evicting(&evicting(&root, 3), 4));
        let swap = Swap { stored: &root, next: &second, lone: true, after_failure: false };
        // It is asked each second. This gives the one in which it may swap, after an event in the fourth.
        let ends_at = |later: Swap, event: &dyn Fn(&mut Swaps, Duration), next_second: u64| {
            let (mut swaps, at) = (Swaps::default(), Duration::from_secs);
            assert!((0..4).all(|second| swaps.judge(swap, at(second)) == Verdict::Wait));
            event(&mut swaps, at(4));
            (next_second..20).find(|&second| swaps.judge(later, at(second)) == Verdict::Store)
        };
        assert_eq!(ends_at(swap, &|_, _| {}, 5), Some(5));
        assert_eq!(ends_at(swap, &|_, _| {}, 6), Some(11), "after a silence");
        assert_eq!(ends_at(Swap { stored: &second, next: &third, ..swap }, &|_, _| {}, 4), Some(9));
        assert_eq!(ends_at(swap, &|swaps, _| swaps.retain(|_| false), 4), Some(9));
        for other in [Swap { after_failure: true, ..swap }, Swap { lone: false, ..swap }] {
            assert_eq!(ends_at(swap, &|swaps, now| _ = swaps.judge(other, now), 4), Some(9));
        }
    }

    fn holding(map: &MapVersion, min_copies: u32) -> Catalogs {
        let plan = Plan {
            aligned: false,
            map: map.id,
            version: 1,
            placement: vec![stores(&[1, 2, 3]); 2],
            min_copies,
            failure_timeout: Duration::from_secs(1),
            abandoned: Vec::new(),
            rollback: None,
        };
        let mut catalogs = Catalogs::load(&[]).unwrap();
        let update = Update { plans: vec![plan], maps: vec![map.clone()], ..Update::default() };
        catalogs.stage(update, |_| true).outcome.unwrap();
        Catalogs::load(&catalogs.begin_write()).unwrap()
    }

    #[test]
    fn a_lost_map_waits_for_the_stores_that_may_have_a_later_one() {
        let awaits = |ids| Verdict::Awaits(stores(ids).into_iter().collect());
        for (case, min_copies, linked, in_sync, verdict) in [
            ("two other copies could have taken writes", 2, &[1, 2, 3][..], &[1, 4, 5][..], awaits(&[4, 5])),
            ("one could not", 2, &[1, 2, 3], &[1, 2, 5], Verdict::Store),
            ("unless one is enough", 1, &[1, 2, 3], &[1, 2, 5], awaits(&[5])),
            ("every copy is linked", 1, &[1, 2, 3], &[1, 2, 3], Verdict::Store),
            ("most stores are not linked", 2, &[1, 2], &[1, 2], awaits(&[3, 4, 5])),
        ] {
            let (map, is_linked) = (first(in_sync), |store: StoreId| linked.contains(&store.0));
            assert_eq!(judge_lost_map(&map, &holding(&map, min_copies), is_linked), verdict, "{case}");
        }
        let of_four = evicting(&first(&[1, 2]), 5);
        assert_eq!(judge_lost_map(&of_four, &holding(&of_four, 2), |store| store.0 <= 2), awaits(&[3, 4]));
    }

    #[test]
    fn a_lost_map_is_not_made_again_while_a_later_one_is_on_its_way_to_the_drives() {
        let map = first(&[1, 2]);
        let mut catalogs = holding(&map, 2);
        catalogs
            .stage(Update { maps: vec![evicting(&map, 5)], ..Update::default() }, |_| true)
            .outcome
            .unwrap();
        assert_eq!(judge_lost_map(&map, &catalogs, |_| true), Verdict::Wait);
    }
}
