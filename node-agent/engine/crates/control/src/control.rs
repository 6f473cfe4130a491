//! Owns the catalog, and passes each change of it to the parts that act on it.

use std::collections::BTreeSet;
use std::time::Duration;

use orlop_catalog::{
    AttachmentId, CatalogError, CatalogView, Catalogs, MapId, MapVersion, Notice, OlderCopy, Update, Volume,
    add_pinned_map, limit_volumes,
};
use orlop_links::Links;
use orlop_replication::{Leases, Replicator};
use orlop_types::{BarrierPhase, HashSet, StoreId, VolumeId};

use crate::barriers::{self, Barriers};
use crate::fences::Fences;
use crate::gossip;
use crate::membership::{self, Membership, Proposal};
use crate::tokens::{PathState, Tokens};
use crate::verdicts::{Swap, Swaps, Verdict, judge_lost_map, judge_write_back};

/// Counts since the start.
pub struct Stats {
    pub tokens_claimed: u64,
    pub tokens_lost: u64,
    pub generations_opened: u64,
}

pub struct Control {
    me: StoreId,
    catalogs: Catalogs,
    membership: Membership,
    swaps: Swaps,
    fences: Fences,
    tokens: Tokens,
    barriers: Barriers,
}

impl Control {
    /// For a store that has just been opened, on the node with this name.
    pub fn new(me: StoreId, node: &str, catalogs: Catalogs) -> Self {
        let mut barriers = Barriers::default();
        barriers.on_stored(catalogs.stored());
        barriers.halt_all(catalogs.stored());
        Control {
            me,
            catalogs,
            membership: Membership::new(me, node.into()),
            swaps: Swaps::default(),
            fences: Fences::default(),
            tokens: Tokens::new(me, node.into()),
            barriers,
        }
    }

    pub fn catalogs(&self) -> &Catalogs {
        &self.catalogs
    }

    pub fn view(&self) -> CatalogView<'_> {
        CatalogView::new(&self.catalogs, self.barriers.halted())
    }

    /// Takes the agent's update, and returns its first refusal. `is_freed` is as for [`Catalogs::stage`].
    pub fn apply(
        &mut self,
        mut update: Update,
        links: &mut Links,
        is_freed: impl Fn(VolumeId) -> bool,
    ) -> Result<(), CatalogError> {
        let maps_before = self.catalogs.latest().shard_maps().view();
        self.membership.note_agents_maps(&update.maps);
        add_pinned_map(&mut update, self.me);
        let limited = limit_volumes(self.catalogs.latest(), &mut update.volumes);
        self.barriers.defer(&mut update.volumes, self.catalogs.latest());
        let Update { peers, plans, maps, volumes, .. } = update;
        let staged =
            self.catalogs.stage(Update { peers, plans, maps, volumes, ..Update::default() }, is_freed);
        let latest = self.catalogs.latest();
        if latest.shard_maps().view() != maps_before {
            let maps = latest.map_versions().to_vec();
            gossip::announce(Update { maps, ..Update::default() }, &self.catalogs, links);
        }
        limited.and(staged.outcome)
    }

    /// Takes a part of a peer's catalog. `stored` says that it is on the peer's drives.
    ///
    /// Refusals are dropped here. The agent hears of them when it sends the same.
    pub fn on_update(
        &mut self,
        (from, stored): (StoreId, bool),
        mut update: Update,
        links: &mut Links,
        is_freed: impl Fn(VolumeId) -> bool,
    ) {
        update.tokens.iter().filter(|_| stored).for_each(|token| self.tokens.note_stored(from, token));
        // The maps go first, since they say whether the peer's word on volumes counts.
        let (plans, maps) = (std::mem::take(&mut update.plans), std::mem::take(&mut update.maps));
        if !plans.is_empty() || !maps.is_empty() {
            self.catalogs.stage(Update { plans, maps, ..Update::default() }, &is_freed);
        }
        let unknown = self.catalogs.screen(self.me, from, &mut update);
        if !unknown.is_empty() {
            gossip::notify(Notice { unknown, ..Notice::default() }, &[from], links);
        }
        self.catalogs.stage(Update { peers: Vec::new(), ..update }, &is_freed);
    }

    pub fn on_notice(&mut self, from: StoreId, notice: Notice, replicator: &mut Replicator) {
        self.catalogs.set_aside(&notice.unknown);
        notice.stalled_percent.into_iter().for_each(|percent| replicator.on_stalls(from, percent));
        for OlderCopy { shard, epoch, rank } in notice.older_copies {
            replicator.on_older_copy(from, shard, epoch, rank);
        }
    }

    pub fn on_barrier_phase(&mut self, from: StoreId, phase: BarrierPhase) {
        if from != self.me {
            self.barriers.on_phase(from, phase, self.catalogs.latest());
        }
    }

    pub fn link_up(&mut self, peer: StoreId, links: &mut Links) {
        gossip::greet(peer, &self.catalogs, links);
        self.barriers.link_up(peer, links);
    }

    pub fn link_down(&mut self, peer: StoreId) {
        self.tokens.wake();
        self.barriers.link_down(peer);
    }

    /// A host has connected to this gateway.
    pub fn path_up(&mut self, attachment: AttachmentId, now: Duration) {
        self.tokens.path_up(attachment, now);
    }

    /// Returns whether there was such a path.
    pub fn path_down(&mut self, attachment: AttachmentId) -> bool {
        self.tokens.path_down(attachment)
    }

    /// If a host may send I/O through this gateway: its volume, whether it may only read, and its token.
    pub fn authorize(&self, id: AttachmentId) -> Option<(&Volume, bool, u64)> {
        let (volume, attachment) = self.catalogs.stored().attachment(id).ok()?;
        let token = if attachment.any_path { 0 } else { self.tokens.held(id)? };
        Some((volume, attachment.read_only, token))
    }

    pub fn tick(&mut self, replicator: &mut Replicator, links: &mut Links) {
        self.tokens.wake();
        self.barriers.tick();
        self.membership.tick(&self.catalogs, replicator, links);
        let replaced = self.catalogs.stored().replaced_stores();
        self.swaps
            .retain(|map: MapId| replicator.propose(map.short(), replaced).is_some_and(|next| next.lone));
    }

    /// Whether one of the two reviews has work to do.
    pub fn is_due(&self) -> bool {
        self.tokens.is_due() || self.barriers.is_due()
    }

    /// Claims and releases tokens, and reports each path whose state changes.
    pub fn review_paths(
        &mut self,
        leases: &Leases,
        links: &mut Links,
        report: impl FnMut(AttachmentId, PathState),
    ) {
        if !self.tokens.is_due() {
            return;
        }
        let update =
            Update { tokens: self.tokens.review(&self.catalogs, leases, report), ..Update::default() };
        if !update.tokens.is_empty() && self.catalogs.stage(update.clone(), |_| false).changed {
            gossip::announce(update, &self.catalogs, links);
        }
    }

    /// Moves the snapshot barriers on. If that lets more rows be freed, it returns the deleted volumes that
    /// it has released, which may be none.
    pub fn review_barriers(&mut self, replicator: &Replicator, links: &mut Links) -> Option<Vec<VolumeId>> {
        if !self.barriers.is_due() {
            return None;
        }
        self.barriers.review(&mut self.catalogs, replicator, links)
    }

    /// Whether anything was staged since the last call. The node asks after each event that can stage something.
    pub fn take_restaged(&mut self) -> bool {
        let restaged = self.catalogs.take_restaged();
        if restaged {
            self.tokens.wake();
        }
        restaged
    }

    /// A rollback has changed some shards of these maps, so the hosts that were attached must get errors.
    pub fn revoke_attachments(&mut self, maps: &BTreeSet<u16>) {
        self.catalogs.revoke_attachments(maps);
    }

    /// Gives the catalog's bytes for a checkpoint that begins.
    pub fn begin_checkpoint(&mut self) -> Vec<u8> {
        self.catalogs.begin_write()
    }

    /// Returns whether that checkpoint has stored a new catalog. [`Control::start_fences`] must then follow.
    pub fn end_checkpoint(&mut self, links: &mut Links) -> bool {
        let Some(old) = self.catalogs.end_write() else { return false };
        gossip::publish(&old, &self.catalogs, links);
        self.barriers.on_stored(self.catalogs.stored());
        self.tokens.wake();
        true
    }

    /// Replication now follows the stored catalog, so no record after `log_head` is from a host that it fences.
    pub fn start_fences(&mut self, log_head: u64) {
        self.fences.on_stored(self.catalogs.stored(), log_head);
    }

    /// The volumes on which a write of a detached host could still land.
    pub fn unfenced_volumes(&self, replicator: &Replicator) -> HashSet<VolumeId> {
        self.fences.incomplete(replicator.undecided())
    }

    /// The snapshots and clones whose content is fixed on this store.
    pub fn taken_snapshots(&self, replicator: &Replicator) -> HashSet<VolumeId> {
        barriers::taken(&self.catalogs, replicator.undecided())
    }

    pub fn proposals(&self, replicator: &Replicator) -> Vec<Proposal> {
        membership::proposals(&self.catalogs, replicator)
    }

    /// Whether the agent may store a proposal now.
    pub fn judge_swap(&mut self, swap: Swap, now: Duration) -> Verdict {
        self.swaps.judge(swap, now)
    }

    /// Whether the agent may put one of this store's maps back into an API that has `stored`, or has lost the map.
    pub fn judge_restore(&self, stored: Option<&MapVersion>, held: &MapVersion, links: &Links) -> Verdict {
        match stored {
            Some(stored) => judge_write_back(stored, held),
            None => judge_lost_map(held, &self.catalogs, |store| links.session(store).is_some()),
        }
    }

    pub fn stats(&self) -> Stats {
        Stats {
            tokens_claimed: self.tokens.claims(),
            tokens_lost: self.tokens.losses(),
            generations_opened: self.barriers.opened(),
        }
    }
}
