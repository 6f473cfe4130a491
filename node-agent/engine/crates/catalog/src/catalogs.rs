//! The one owner of an engine's catalog.
//!
//! A change is first *staged*. The next checkpoint writes the staged catalog, and when that has ended, the
//! catalog that it wrote is *stored*. Changes that come meanwhile stay staged for the checkpoint after it.

use std::collections::BTreeSet;

use orlop_types::{Malformed, StoreId, VolumeId};

use crate::catalog::Catalog;
use crate::merge::{CatalogError, drop_known, merge, missed_volumes, revoke_attachments, screen, set_aside};
use crate::model::{Entries, Generation, MapId, Update, Volume};
use crate::wire::{decode_entries, encode_entries, len_without_volumes, volume_len};

pub struct Catalogs {
    stored: Catalog,
    /// `None` while there is nothing newer than `stored`.
    staged: Option<Catalog>,
    /// The entries of the latest catalog, in a form that can be changed.
    draft: Entries,
    /// What its volumes take in a checkpoint, and what all else does.
    volume_bytes: usize,
    other_bytes: usize,
    /// Something was staged since the last checkpoint began.
    has_unwritten: bool,
    /// What the running checkpoint writes, if that is new.
    writing: Option<Entries>,
    /// Something was staged since [`Catalogs::take_restaged`].
    restaged: bool,
}

/// What became of an update. Its valid parts are taken even if others are refused.
pub struct Staged {
    pub changed: bool,
    /// The first refusal, if there was one.
    pub outcome: Result<(), CatalogError>,
}

/// What the stores have agreed on in their snapshot barriers.
#[derive(Default)]
pub struct BarrierProgress {
    /// The generations that volumes may write to now.
    pub opened: Vec<(VolumeId, u32)>,
    /// The generations before which all stores know the same snapshots and clones.
    pub settled: Vec<(VolumeId, u32)>,
    /// The maps on which all active stores have stored the same volumes.
    pub agreed_maps: Vec<MapId>,
}

/// What was new in a [`BarrierProgress`].
pub struct BarrierOutcome {
    pub opened: u64,
    pub settled: u64,
    /// Deleted volumes whose blocks may be freed now.
    pub released: Vec<VolumeId>,
}

/// The encoded length of the volumes that `catalog` does not share with `other`. Successive catalogs share all
/// that have not changed, so only the changed ones are converted.
fn unshared_bytes(catalog: &Catalog, other: &Catalog) -> usize {
    let is_shared = |volume: &Volume| other.volume(volume.id).is_some_and(|same| std::ptr::eq(same, volume));
    catalog.volumes().filter(|volume| !is_shared(volume)).map(volume_len).sum()
}

impl Catalogs {
    /// From the bytes that [`Catalogs::begin_write`] gave. With none, the catalog is empty.
    pub fn load(bytes: &[u8]) -> Result<Self, Malformed> {
        let draft = decode_entries(bytes)?;
        Ok(Catalogs {
            stored: Catalog::new(draft.clone()),
            staged: None,
            volume_bytes: draft.volumes.iter().map(|volume| volume_len(volume)).sum(),
            other_bytes: len_without_volumes(&draft),
            draft,
            has_unwritten: false,
            writing: None,
            restaged: false,
        })
    }

    /// The catalog that is on the drives.
    pub fn stored(&self) -> &Catalog {
        &self.stored
    }

    /// The catalog with every update so far.
    pub fn latest(&self) -> &Catalog {
        self.staged.as_ref().unwrap_or(&self.stored)
    }

    pub(crate) fn staged(&self) -> Option<&Catalog> {
        self.staged.as_ref()
    }

    /// Whether the latest shard maps are on the drives.
    pub fn has_stored_maps(&self) -> bool {
        self.latest().shard_maps().view() == self.stored.shard_maps().view()
    }

    /// Merges an update. `is_freed` says whether the node holds nothing more of a deleted volume, so that
    /// its tombstone may be forgotten.
    pub fn stage(&mut self, update: Update, is_freed: impl Fn(VolumeId) -> bool) -> Staged {
        let may_forget = |id| self.stored.is_released(id) && is_freed(id);
        let (changed, outcome) = merge(&mut self.draft, update, may_forget);
        if changed {
            self.restage();
        }
        Staged { changed, outcome }
    }

    /// Sets aside those of these volumes that it has.
    pub fn set_aside(&mut self, unknown: &[VolumeId]) {
        if !unknown.is_empty() && set_aside(&mut self.draft, unknown) {
            self.restage();
        }
    }

    /// Takes out of a peer's update what that peer has no say in or is no news, and returns the volumes that it should set aside.
    /// If the update shows that this store is far behind, this store sets its own volumes aside first.
    pub fn screen(&mut self, me: StoreId, from: StoreId, update: &mut Update) -> Vec<VolumeId> {
        let deletes = self.draft.deletes.unwrap_or(0);
        self.set_aside(&missed_volumes(self.latest(), deletes, (me, from), update));
        let unknown = screen(self.latest(), deletes, (me, from), update);
        drop_known(self.latest(), update);
        unknown
    }

    /// For the maps that a rollback has changed. A checkpoint follows even if they have no attachment.
    pub fn revoke_attachments(&mut self, maps: &BTreeSet<u16>) {
        revoke_attachments(&mut self.draft, maps);
        self.restage();
    }

    pub fn advance_barriers(&mut self, progress: &BarrierProgress) -> BarrierOutcome {
        let opened = self.raise(&progress.opened, |entry| &mut entry.opened);
        let settled = self.raise(&progress.settled, |entry| &mut entry.settled);
        // The agreement covers only the deletes that are on the drives.
        let is_agreed = |id: &mut VolumeId| {
            self.stored.volume(*id).is_some_and(|one| one.deleted && progress.agreed_maps.contains(&one.map))
        };
        let released: Vec<VolumeId> = self.draft.held.extract_if(.., is_agreed).collect();
        if opened > 0 || settled > 0 || !released.is_empty() {
            self.restage();
        }
        BarrierOutcome { opened, settled, released }
    }

    /// Raises one field of some volumes' generations, and returns how many rose.
    fn raise(&mut self, to: &[(VolumeId, u32)], field: fn(&mut Generation) -> &mut u32) -> u64 {
        let entries = &mut self.draft.generations;
        let rises = |&&(id, number): &&(VolumeId, u32)| {
            let value =
                entries.binary_search_by_key(&id, |entry| entry.volume).map(|n| field(&mut entries[n]));
            value.is_ok_and(|value| std::mem::replace(value, number.max(*value)) < number)
        };
        to.iter().filter(rises).count() as u64
    }

    fn restage(&mut self) {
        let (old, new) = (self.latest(), Catalog::new(self.draft.clone()));
        self.volume_bytes = self.volume_bytes + unshared_bytes(&new, old) - unshared_bytes(old, &new);
        self.other_bytes = len_without_volumes(&self.draft);
        self.staged = Some(new);
        (self.has_unwritten, self.restaged) = (true, true);
    }

    /// Whether anything was staged since the last call.
    pub fn take_restaged(&mut self) -> bool {
        std::mem::take(&mut self.restaged)
    }

    pub(crate) fn encoded_len(&self) -> usize {
        self.volume_bytes + self.other_bytes
    }

    pub fn wants_checkpoint(&self) -> bool {
        self.has_unwritten
    }

    /// Gives the bytes for a checkpoint that begins.
    pub fn begin_write(&mut self) -> Vec<u8> {
        self.writing = std::mem::take(&mut self.has_unwritten).then(|| self.draft.clone());
        encode_entries(&self.draft)
    }

    /// That checkpoint is durable. If it has stored a new catalog, this returns the one before.
    pub fn end_write(&mut self) -> Option<Catalog> {
        let written = Catalog::new(self.writing.take()?);
        self.staged.take_if(|_| !self.has_unwritten);
        Some(std::mem::replace(&mut self.stored, written))
    }
}

#[cfg(test)]
mod tests {
    use orlop_proto as pb;
    use orlop_types::PINNED_MAP;

    use super::*;
    use crate::model::Peer;
    use crate::pinned::add_pinned_map;

    fn peer(store: u64) -> Update {
        let (node, address, second_address) = Default::default();
        let peer = Peer { store: StoreId(store), node, address, second_address, hand_over: false };
        Update { peers: vec![peer], ..Update::default() }
    }

    fn stores(catalog: &Catalog) -> Vec<u64> {
        catalog.peers().iter().map(|peer| peer.store.0).collect()
    }

    #[test]
    fn a_change_during_a_checkpoint_is_stored_only_by_the_next() {
        let mut catalogs = Catalogs::load(&[]).unwrap();
        assert!(catalogs.stage(peer(1), |_| true).changed && !catalogs.stage(peer(1), |_| true).changed);
        let written = catalogs.begin_write();
        assert!(!catalogs.wants_checkpoint() && catalogs.stored().peers().is_empty());

        catalogs.stage(peer(2), |_| true);
        assert!(catalogs.end_write().is_some() && catalogs.wants_checkpoint());
        assert_eq!((stores(catalogs.stored()), stores(catalogs.latest())), (vec![1], vec![2]));
        assert_eq!(stores(Catalogs::load(&written).unwrap().stored()), [1]);

        assert_eq!(catalogs.begin_write().len(), catalogs.encoded_len());
        assert_eq!(catalogs.end_write().as_ref().map(stores), Some(vec![1]));
        assert_eq!(stores(catalogs.stored()), [2]);

        catalogs.begin_write();
        assert!(catalogs.end_write().is_none());
    }

    fn pinned(ids: std::ops::Range<u64>, revision: u64, deleted: bool) -> Update {
        let volume = |id| pb::Volume {
            id,
            revision,
            deleted,
            name: "n".repeat(100 * revision as usize),
            map: PINNED_MAP.into(),
            size_bytes: 4096,
            sector_size: 512,
            ..Default::default()
        };
        let mut update = pb::Catalog { volumes: ids.map(volume).collect(), ..Default::default() }.into();
        add_pinned_map(&mut update, StoreId(1));
        update
    }

    /// Stores the catalog, and releases its deleted volumes.
    fn release(catalogs: &mut Catalogs) {
        catalogs.begin_write();
        catalogs.end_write();
        catalogs
            .advance_barriers(&BarrierProgress { agreed_maps: vec![MapId::PINNED], ..Default::default() });
    }

    #[test]
    fn only_a_peers_news_is_merged() {
        let mut catalogs = Catalogs::load(&[]).unwrap();
        catalogs.stage(pinned(300..304, 2, false), |_| true);
        catalogs.stage(pinned(303..304, 2, true), |_| true);
        catalogs.set_aside(&[VolumeId(300)]);
        let mut news = |mut update: Update| {
            catalogs.screen(StoreId(1), StoreId(2), &mut update);
            update.volumes.iter().map(|volume| volume.id.0).collect::<Vec<_>>()
        };
        assert_eq!(news(pinned(300..305, 2, false)), [300, 304]);
        assert_eq!(news(pinned(302..304, 3, false)), [302]);
        assert_eq!(news(pinned(302..304, 1, true)), [302]);
    }

    #[test]
    fn one_delete_forgets_few_tombstones() {
        let mut catalogs = Catalogs::load(&[]).unwrap();
        catalogs.stage(pinned(1000..5000, 1, true), |_| true);
        (0..2).for_each(|_| release(&mut catalogs));
        catalogs.stage(pinned(300..301, 1, true), |_| true);
        assert_eq!(catalogs.latest().volumes().len(), 4000 - 64);
    }

    #[test]
    fn the_length_follows_volumes_that_come_change_and_go() {
        let mut catalogs = Catalogs::load(&[]).unwrap();
        let steps = [(300..310, 1, false), (305..315, 2, false), (310..1500, 3, true), (300..301, 4, true)];
        for (ids, revision, deleted) in steps {
            catalogs.stage(pinned(ids, revision, deleted), |_| true).outcome.unwrap();
            release(&mut catalogs);

            let bytes = catalogs.begin_write();
            catalogs.end_write();
            assert_eq!(catalogs.encoded_len(), bytes.len());
            assert_eq!(Catalogs::load(&bytes).unwrap().encoded_len(), bytes.len());
        }
        assert!(catalogs.stored().volumes().len() < 1200, "no tombstone was forgotten");
    }
}
