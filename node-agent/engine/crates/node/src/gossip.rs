//! Engines pass their catalogs on, so that a swap, a fence or a token reaches a node whose agent is down.
//!
//! A link carries the whole catalog before anything else, and each change as it takes effect. So a
//! store that has answered a takeover has also told the new primary of every fence that it knows.

use orlop_replication::Environment;
use orlop_types::{HashSet, Malformed, Message, ShardId, StoreId, VolumeId};
use prost::Message as _;

use crate::catalog::{Catalog, ancestors_first};
use crate::merge::{missed_volumes, screen, set_aside};
use crate::node::Node;
use crate::{pb, pinned};

/// A message takes no more of a catalog past this, which keeps it within a frame.
const FULL_MESSAGE: usize = 128 << 10;

/// What `new` has that `old` lacks.
fn news(old: &Catalog, new: &Catalog) -> pb::Catalog {
    let pb::Catalog { maps, volumes, plans, tokens, generations, revocations, deletes, .. } = &new.stored;
    let told = |id| old.volume(VolumeId(id)).filter(|_| !old.is_set_aside(VolumeId(id)));
    let is_raised = |entry: &&pb::Generation| {
        told(entry.volume).is_none_or(|volume| old.generation(volume).raised < entry.raised)
    };
    let is_newly_revoked = |one: &&pb::Revocation| {
        told(one.volume).is_none() || !old.is_revoked(VolumeId(one.volume), one.attach_epoch)
    };
    let is_known = |token: &pb::Token| old.token(VolumeId(token.volume), token.attach_epoch) == Some(token);
    pb::Catalog {
        plans: plans.iter().filter(|plan| !old.stored.plans.contains(plan)).cloned().collect(),
        maps: maps.iter().filter(|map| !old.stored.maps.contains(map)).cloned().collect(),
        volumes: volumes.iter().filter(|volume| told(volume.id) != Some(volume)).cloned().collect(),
        tokens: tokens.iter().filter(|token| !is_known(token)).copied().collect(),
        generations: generations.iter().filter(is_raised).copied().collect(),
        revocations: revocations.iter().filter(is_newly_revoked).copied().collect(),
        deletes: *deletes,
        ..Default::default()
    }
}

impl Node {
    /// Before `new` takes effect.
    pub fn tell_news(&mut self, new: &Catalog) {
        let (old, me) = (&self.local.catalog, self.local.links.me);
        // What an evicted store told may have been ignored, so it tells all again when that may have changed.
        let tells_all = new.maps.shared().zip(old.maps.shared()).any(|((_, new), (_, old))| {
            !(old.active.contains(&me) && new.active.contains(&me))
                && (&old.active, &old.survivors) != (&new.active, &new.survivors)
        });
        let news = if tells_all { new.stored.clone() } else { news(old, new) };
        self.tell(&self.local.links.peers(), news, true);
    }

    pub fn notify(&mut self, stores: &[StoreId], notice: pb::Notice) {
        let bytes = pb::Catalog { notice: Some(notice), ..Default::default() }.encode_to_vec();
        for &store in stores {
            self.local.send(store, Message::Catalog { stored: false, bytes: bytes.clone() });
        }
    }

    fn set_aside(&mut self, volumes: &[u64]) {
        if !volumes.is_empty() && set_aside(&mut self.checkpoints.staged, volumes) {
            self.restage();
        }
    }

    fn on_notice(&mut self, from: StoreId, notice: pb::Notice) {
        self.set_aside(&notice.unknown);
        notice.stalled_percent.into_iter().for_each(|percent| self.replicator.on_stalls(from, percent));
        for pb::OlderCopy { shard, epoch, rank } in notice.older_copies {
            self.replicator.on_older_copy(from, ShardId(shard), epoch, rank);
        }
    }

    pub fn tell(&mut self, stores: &[StoreId], mut catalog: pb::Catalog, stored: bool) {
        pinned::hide_all(&mut catalog, &self.checkpoints.staged);
        let aside: HashSet<u64> = self.checkpoints.staged.set_aside.iter().copied().collect();
        catalog.volumes.retain(|volume| !aside.contains(&volume.id));
        catalog.volumes.sort_by_key(ancestors_first);
        let groups = catalog.volumes.chunk_by(|a, b| a.group != 0 && a.group == b.group);
        let generations = Some(catalog.generations).filter(|all| !all.is_empty());
        let revocations = Some(catalog.revocations).filter(|all| !all.is_empty());
        // Encoded catalogs can be joined end to end. Each kind comes after those that it refers to.
        let items = (catalog
            .plans
            .into_iter()
            .map(|plan| pb::Catalog { plans: vec![plan], ..Default::default() }))
        .chain(catalog.maps.into_iter().map(|map| pb::Catalog { maps: vec![map], ..Default::default() }))
        .chain(groups.map(|group| pb::Catalog { volumes: group.to_vec(), ..Default::default() }))
        .chain(generations.map(|generations| pb::Catalog { generations, ..Default::default() }))
        .chain(revocations.map(|revocations| pb::Catalog { revocations, ..Default::default() }))
        .chain(
            catalog.tokens.into_iter().map(|token| pb::Catalog { tokens: vec![token], ..Default::default() }),
        );
        let (mut items, mut bytes) = (items.peekable(), Vec::new());
        while let Some(item) = items.next() {
            bytes.extend(item.encode_to_vec());
            if bytes.len() >= FULL_MESSAGE || items.peek().is_none() {
                let (deletes, whole) =
                    (Some(catalog.deletes.unwrap_or(0)), std::mem::take(&mut catalog.whole));
                bytes.extend(pb::Catalog { deletes, whole, ..Default::default() }.encode_to_vec());
                let message = Message::Catalog { stored, bytes: std::mem::take(&mut bytes) };
                stores.iter().for_each(|&store| self.local.send(store, message.clone()));
            }
        }
    }

    /// For changes that I/O waits for: peers store them while this node does.
    pub fn announce(&mut self, update: pb::Catalog) {
        if self.stage(update.clone()).0 {
            self.tell(&self.local.links.peers(), update, false);
        }
    }

    pub fn on_catalog(&mut self, from: StoreId, stored: bool, bytes: &[u8]) -> Result<(), Malformed> {
        let mut update = pb::Catalog::decode(bytes).map_err(|_| Malformed("catalog"))?;
        if let Some(notice) = update.notice.take() {
            self.on_notice(from, notice);
            return Ok(());
        }
        update.tokens.iter().filter(|_| stored).for_each(|token| self.paths.note_stored(from, token));
        // The maps go first, since they say whether the peer counts. The agent hears of a refusal when it sends the same.
        let (plans, maps) = (std::mem::take(&mut update.plans), std::mem::take(&mut update.maps));
        if !plans.is_empty() || !maps.is_empty() {
            let _ = self.stage(pb::Catalog { plans, maps, ..Default::default() });
        }
        let (stores, deletes) = ((self.local.links.me, from), self.checkpoints.staged.deletes());
        self.set_aside(&missed_volumes(self.local.latest(), deletes, stores, &update));
        let unknown = screen(self.local.latest(), deletes, stores, &mut update);
        if !unknown.is_empty() {
            self.notify(&[from], pb::Notice { unknown, ..Default::default() });
        }
        let _ = self.stage(pb::Catalog { peers: Vec::new(), ..update });
        Ok(())
    }
}
