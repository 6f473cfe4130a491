//! Engines pass their catalogs on, so that a swap, a fence or a token reaches a node whose agent is down.
//!
//! A link carries the whole catalog before anything else, and each change as it takes effect. So a
//! store that has answered a takeover has also told the new primary of every fence that it knows.

use orlop_base::{Malformed, Message, StoreId, VolumeId};
use orlop_replication::Host;
use prost::Message as _;

use crate::catalog::{Catalog, ancestors_first};
use crate::node::Node;
use crate::{pb, pinned};

/// A message takes no more of a catalog past this, which keeps it within a frame.
const FULL_MESSAGE: usize = 128 << 10;

/// What `new` has that `old` lacks.
pub(crate) fn news(old: &Catalog, new: &Catalog) -> pb::Catalog {
    let pb::Catalog { maps, volumes, plans, tokens, generations, .. } = &new.stored;
    let is_raised = |entry: &&pb::Generation| {
        old.volume(VolumeId(entry.volume)).is_none_or(|volume| old.generation(volume).raised < entry.raised)
    };
    let is_known = |token: &pb::Token| old.token(VolumeId(token.volume), token.attach_epoch) == Some(token);
    pb::Catalog {
        plans: plans.iter().filter(|plan| !old.stored.plans.contains(plan)).cloned().collect(),
        maps: maps.iter().filter(|map| !old.stored.maps.contains(map)).cloned().collect(),
        volumes: volumes
            .iter()
            .filter(|volume| old.volume(VolumeId(volume.id)) != Some(volume))
            .cloned()
            .collect(),
        tokens: tokens.iter().filter(|token| !is_known(token)).copied().collect(),
        generations: generations.iter().filter(is_raised).copied().collect(),
        ..Default::default()
    }
}

impl Node {
    pub fn tell(&mut self, stores: &[StoreId], mut catalog: pb::Catalog, stored: bool) {
        pinned::hide_all(&mut catalog, &self.checkpoints.staged);
        catalog.volumes.sort_by_key(ancestors_first);
        let groups = catalog.volumes.chunk_by(|a, b| a.group != 0 && a.group == b.group);
        let generations = Some(catalog.generations).filter(|all| !all.is_empty());
        // Encoded catalogs can be joined end to end. Each kind comes after those that it refers to.
        let items = (catalog
            .plans
            .into_iter()
            .map(|plan| pb::Catalog { plans: vec![plan], ..Default::default() }))
        .chain(catalog.maps.into_iter().map(|map| pb::Catalog { maps: vec![map], ..Default::default() }))
        .chain(groups.map(|group| pb::Catalog { volumes: group.to_vec(), ..Default::default() }))
        .chain(generations.map(|generations| pb::Catalog { generations, ..Default::default() }))
        .chain(
            catalog.tokens.into_iter().map(|token| pb::Catalog { tokens: vec![token], ..Default::default() }),
        );
        let (mut items, mut bytes) = (items.peekable(), Vec::new());
        while let Some(item) = items.next() {
            bytes.extend(item.encode_to_vec());
            if bytes.len() >= FULL_MESSAGE || items.peek().is_none() {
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
        let update = pb::Catalog::decode(bytes).map_err(|_| Malformed("catalog"))?;
        update.tokens.iter().filter(|_| stored).for_each(|token| self.paths.note_stored(from, token));
        // The agent hears of a refusal when it sends the same.
        let _ = self.stage(pb::Catalog { peers: Vec::new(), ..update });
        Ok(())
    }
}
