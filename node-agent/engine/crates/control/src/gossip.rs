//! Engines pass their catalogs on, so that a new map, a fence or a token reaches a node whose agent is down.
//!
//! A link carries the whole catalog before anything else, and then each change as it takes effect. So a
//! store that has answered a takeover has also told the new primary of every fence that it knows.

use orlop_catalog::{Catalog, Catalogs, Gossip, Notice, Update};
use orlop_links::Links;
use orlop_types::{Message, PEER_PROTOCOL, StoreId};

fn send(gossip: Gossip, stored: bool, to: &[StoreId], links: &mut Links) {
    for bytes in gossip.encode() {
        let message = Message::Catalog { stored, bytes };
        to.iter().for_each(|&store| links.send(store, message.clone()));
    }
}

fn tell(mut update: Update, stored: bool, to: &[StoreId], latest: &Catalog, links: &mut Links) {
    latest.hide_private(&mut update);
    send(Gossip::Update(update), stored, to, links);
}

pub(crate) fn notify(notice: Notice, to: &[StoreId], links: &mut Links) {
    send(Gossip::Notice(notice), false, to, links);
}

/// Sends the whole stored catalog on a new link.
pub(crate) fn greet(peer: StoreId, catalogs: &Catalogs, links: &mut Links) {
    let mut update = catalogs.stored().to_update();
    catalogs.latest().hide_private(&mut update);
    update.live = Some(update.volumes.iter().filter(|one| !one.deleted).map(|one| one.id).collect());
    send(Gossip::Update(update), true, &[peer], links);
    notify(Notice { protocol: Some(PEER_PROTOCOL), ..Notice::default() }, &[peer], links);
}

/// Sends a change that I/O waits for as soon as it is staged, so that peers store it while this node does.
pub(crate) fn announce(update: Update, catalogs: &Catalogs, links: &mut Links) {
    tell(update, false, &links.peers(), catalogs.latest(), links);
}

/// Sends what the stored catalog has gained over `old`.
pub(crate) fn publish(old: &Catalog, catalogs: &Catalogs, links: &mut Links) {
    let (new, me) = (catalogs.stored(), links.me());
    // Peers ignore some of what an evicted store tells them. It tells all again when they may judge otherwise.
    let tells_all = new.shard_maps().shared().zip(old.shard_maps().shared()).any(|((_, new), (_, old))| {
        !(old.active.contains(&me) && new.active.contains(&me))
            && (&old.active, &old.survivors) != (&new.active, &new.survivors)
    });
    let update = if tells_all { new.to_update() } else { new.changes_since(old) };
    tell(update, true, &links.peers(), catalogs.latest(), links);
}
