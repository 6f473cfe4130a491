//! Which of an attachment's NVMe controllers may serve it (promise P4).
//!
//! - A gateway claims a token with a higher number than any that it knows, when no active store holds one.
//! - It serves once every active or in-sync store has that token on its drives. Primaries refuse lower ones.
//! - A controller that has served and loses the token never gets it again, since the host may have left writes in it.

use std::collections::BTreeMap;
use std::time::Duration;

use orlop_types::{StoreId, VolumeId};

use crate::node::Node;
use crate::{Action, pb};

/// A new controller waits this long for each gateway before its own, so that the host's own node wins.
const DEFERENCE: Duration = Duration::from_millis(100);
/// A host that has just left another gateway may be here before the news of that.
const GRACE: Duration = Duration::from_millis(300);
/// A token's low byte is its gateway's, so that no two claim the same one.
const GATEWAYS: u64 = 256;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PathState {
    /// It may soon serve. Its I/O waits.
    Undecided,
    /// Another controller serves. Its I/O fails, and what waited too.
    Standby,
    Active,
    /// It must be destroyed.
    Lost,
}

/// A volume and an attachment's epoch.
pub(crate) type Attachment = (VolumeId, u64);

struct Path {
    state: PathState,
    since: Duration,
    /// The token that was claimed for it, and the stores that have that on their drives.
    claim: Option<(u64, Vec<StoreId>)>,
    /// The last token of another controller.
    rival: u64,
}

#[derive(Default)]
pub(crate) struct Paths {
    paths: BTreeMap<Attachment, Path>,
    pub due: bool,
    pub claims: u64,
    pub losses: u64,
}

impl Paths {
    /// The token that an attachment's writes carry, if they may come through here.
    pub fn token(&self, attachment: Attachment) -> Option<u64> {
        let path = self.paths.get(&attachment).filter(|path| path.state == PathState::Active)?;
        path.claim.as_ref().map(|(number, _)| *number)
    }

    pub fn note_stored(&mut self, by: StoreId, token: &pb::Token) {
        let path = self.paths.get_mut(&(VolumeId(token.volume), token.attach_epoch));
        if let Some((number, stores)) = path.and_then(|path| path.claim.as_mut())
            && *number == token.number
            && !stores.contains(&by)
        {
            stores.push(by);
            self.due = true;
        }
    }
}

impl Node {
    /// It takes the place of any earlier controller here.
    pub fn path_up(&mut self, attachment: Attachment) {
        self.path_down(attachment);
        let since = self.replicator.leases().now();
        self.paths
            .paths
            .insert(attachment, Path { state: PathState::Undecided, since, claim: None, rival: 0 });
    }

    pub fn path_down(&mut self, attachment: Attachment) {
        if self.paths.paths.remove(&attachment).is_some() {
            self.gateway.abandon(|request| (request.volume, request.attach_epoch) == attachment);
        }
        self.paths.due = true;
    }

    pub fn review_paths(&mut self, out: &mut Vec<Action>) {
        if !std::mem::take(&mut self.paths.due) {
            return;
        }
        let mut tokens = Vec::new();
        for attachment in self.paths.paths.keys().copied().collect::<Vec<_>>() {
            let mut path = self.paths.paths.remove(&attachment).expect("it was just listed");
            let state = self.next_state(attachment, &mut path, &mut tokens);
            if std::mem::replace(&mut path.state, state) != state {
                out.push(Action::Path { volume: attachment.0.0, attach_epoch: attachment.1, state });
            }
            self.paths.paths.insert(attachment, path);
            if state == PathState::Lost {
                self.paths.losses += 1;
                self.path_down(attachment);
            }
        }
        // A token that no controller here has any more, also from before a restart.
        let is_stray = |token: &&pb::Token| {
            let path = self.paths.paths.get(&(VolumeId(token.volume), token.attach_epoch));
            token.store == self.local.links.me.0
                && !token.released
                && path.is_none_or(|path| path.claim.is_none())
        };
        tokens.extend(
            self.local
                .latest()
                .stored
                .tokens
                .iter()
                .filter(is_stray)
                .map(|token| pb::Token { released: true, ..*token }),
        );
        if !tokens.is_empty() {
            self.announce(pb::Catalog { tokens, ..Default::default() });
        }
    }

    fn next_state(
        &mut self,
        (id, epoch): Attachment,
        path: &mut Path,
        claims: &mut Vec<pb::Token>,
    ) -> PathState {
        let (local, leases, me) = (&self.local, self.replicator.leases(), self.local.links.me);
        let found = local.catalog.admit(id, epoch).ok().and_then(|(volume, attachment)| {
            Some((volume, attachment.gateways.iter().position(|gateway| *gateway == self.name)? as u32))
        });
        let Some((volume, position)) = found else { return PathState::Lost };
        let map = &local.catalog.maps.0[&(volume.map as u16)];
        let token = local.latest().token(id, epoch).copied().unwrap_or_default();
        let may_serve = map.active.contains(&me) && !leases.is_leaving();

        if let Some((number, stores)) = &path.claim {
            // An evicted store that has a shard's last copies may not know it, and go on under the old token.
            let mut needed = map.active.iter().chain(map.shards.iter().flat_map(|shard| &shard.copies));
            let is_current = token.number == *number && may_serve;
            match path.state {
                PathState::Active if is_current => return PathState::Active,
                _ if is_current => {
                    let everywhere = needed.all(|store| *store == me || stores.contains(store))
                        && local.catalog.token(id, epoch).is_some_and(|stored| stored.number == *number)
                        // A later map may have more stores.
                        && local.latest().maps.view() == local.catalog.maps.view();
                    return if everywhere { PathState::Active } else { path.state };
                }
                PathState::Active => return PathState::Lost,
                _ => path.claim = None,
            }
        }
        let holder = StoreId(token.store);
        if holder != me
            && std::mem::replace(&mut path.rival, token.number) < token.number
            && leases.now() >= path.since + GRACE
        {
            self.paths.due = true;
            return PathState::Standby;
        }
        if holder != me && !token.released && map.active.contains(&holder) {
            let is_sure = leases.hears(holder) && leases.now() >= path.since + GRACE;
            return if is_sure { PathState::Standby } else { PathState::Undecided };
        }
        if may_serve && leases.now() >= path.since + (DEFERENCE * position).min(GRACE) {
            let number = (token.number / GATEWAYS + 2) * GATEWAYS - 1 - u64::from(position);
            claims.push(pb::Token {
                volume: id.0,
                attach_epoch: epoch,
                number,
                store: me.0,
                released: false,
            });
            path.claim = Some((number, Vec::new()));
            self.paths.claims += 1;
        }
        PathState::Undecided
    }
}
