//! Which of an attachment's NVMe controllers may serve it (P4).
//!
//! A host has a *path*, a controller, on each of its gateways. Only the path with the attachment's token serves.
//!
//! - When no active store holds the token, a gateway claims one with a higher number than any that it knows.
//! - It serves once every active or in-sync store has that token on its drives. Primaries refuse lower ones.
//! - A controller that has served and loses the token never gets it again, because the host may have left
//!   writes queued in it.

use std::collections::BTreeMap;
use std::time::Duration;

use orlop_catalog::{AttachmentId, Catalogs, Token};
use orlop_replication::Leases;
use orlop_types::StoreId;

/// A new controller waits this long for each gateway that is listed before its own, so that the host's own
/// node wins.
const DEFERENCE: Duration = Duration::from_millis(100);
/// A host that has just left another gateway may arrive here this long before the news of that.
const GRACE: Duration = Duration::from_millis(300);
/// A token's low byte comes from its gateway's position, so that no two gateways claim the same number.
const GATEWAYS: u64 = 256;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PathState {
    /// It may soon serve. Its I/O waits.
    Undecided,
    /// Another controller serves. Its I/O fails, and so does what waited.
    Standby,
    Active,
    /// It must be destroyed.
    Lost,
}

struct Claim {
    number: u64,
    /// The peers that have it on their drives.
    stored_by: Vec<StoreId>,
}

struct Path {
    state: PathState,
    since: Duration,
    claim: Option<Claim>,
    /// The last token that another controller was seen to hold.
    rival: u64,
}

pub(crate) struct Tokens {
    me: StoreId,
    node: String,
    paths: BTreeMap<AttachmentId, Path>,
    due: bool,
    claims: u64,
    losses: u64,
}

impl Tokens {
    pub fn new(me: StoreId, node: String) -> Self {
        Tokens { me, node, paths: BTreeMap::new(), due: true, claims: 0, losses: 0 }
    }

    /// The token that an attachment's writes carry, if they may come through this gateway.
    pub fn held(&self, attachment: AttachmentId) -> Option<u64> {
        let path = self.paths.get(&attachment).filter(|path| path.state == PathState::Active)?;
        path.claim.as_ref().map(|claim| claim.number)
    }

    pub fn path_up(&mut self, attachment: AttachmentId, now: Duration) {
        self.paths
            .insert(attachment, Path { state: PathState::Undecided, since: now, claim: None, rival: 0 });
        self.due = true;
    }

    /// Returns whether there was such a path.
    pub fn path_down(&mut self, attachment: AttachmentId) -> bool {
        self.due = true;
        self.paths.remove(&attachment).is_some()
    }

    /// A peer has this token on its drives.
    pub fn note_stored(&mut self, by: StoreId, token: &Token) {
        if let Some(claim) = self.paths.get_mut(&token.attachment()).and_then(|path| path.claim.as_mut())
            && claim.number == token.number
            && !claim.stored_by.contains(&by)
        {
            claim.stored_by.push(by);
            self.due = true;
        }
    }

    /// Something has changed that may decide a path.
    pub fn wake(&mut self) {
        self.due = true;
    }

    pub fn is_due(&self) -> bool {
        self.due
    }

    pub fn claims(&self) -> u64 {
        self.claims
    }

    pub fn losses(&self) -> u64 {
        self.losses
    }

    /// Moves each path on, and reports each new state. Returns the tokens that it claims or releases.
    pub fn review(
        &mut self,
        catalogs: &Catalogs,
        leases: &Leases,
        mut report: impl FnMut(AttachmentId, PathState),
    ) -> Vec<Token> {
        self.due = false;
        let mut tokens = Vec::new();
        for (attachment, mut path) in std::mem::take(&mut self.paths) {
            let state = self.next_state(attachment, &mut path, catalogs, leases, &mut tokens);
            if std::mem::replace(&mut path.state, state) != state {
                report(attachment, state);
            }
            if state == PathState::Lost {
                (self.losses, self.due) = (self.losses + 1, true);
            } else {
                self.paths.insert(attachment, path);
            }
        }
        // No controller here has such a token any more. It may be from before a restart.
        let is_stray = |token: &&Token| {
            token.store == self.me
                && !token.released
                && self.paths.get(&token.attachment()).is_none_or(|path| path.claim.is_none())
        };
        let strays = catalogs.latest().tokens().iter().filter(is_stray);
        tokens.extend(strays.map(|token| Token { released: true, ..*token }));
        tokens
    }

    fn next_state(
        &mut self,
        id: AttachmentId,
        path: &mut Path,
        catalogs: &Catalogs,
        leases: &Leases,
        claims: &mut Vec<Token>,
    ) -> PathState {
        let (stored, me, now) = (catalogs.stored(), self.me, leases.now());
        let found = stored.attachment(id).ok().and_then(|(volume, attachment)| {
            Some((volume, attachment.gateways.iter().position(|gateway| *gateway == self.node)? as u32))
        });
        let Some((volume, position)) = found else { return PathState::Lost };
        let map = stored.shard_map(volume.map).expect("a volume has its map");
        let token = catalogs.latest().token(id);
        let latest_number = token.map_or(0, |token| token.number);
        let may_serve = map.active.contains(&me) && !leases.is_leaving();

        if let Some(claim) = &path.claim {
            let is_current = latest_number == claim.number && may_serve;
            match path.state {
                PathState::Active if is_current => return PathState::Active,
                _ if is_current => {
                    // An evicted store that has a shard's last copies may not know of its eviction, and go on
                    // under the old token. So in-sync copies count too.
                    let mut needed =
                        map.active.iter().chain(map.shards.iter().flat_map(|shard| &shard.copies));
                    let everywhere = needed.all(|store| *store == me || claim.stored_by.contains(store))
                        && stored.token(id).is_some_and(|token| token.number == claim.number)
                        // A later map may have more stores.
                        && catalogs.has_stored_maps();
                    return if everywhere { PathState::Active } else { path.state };
                }
                PathState::Active => return PathState::Lost,
                _ => path.claim = None,
            }
        }
        if let Some(rival) = token.filter(|token| token.store != me) {
            let is_past_grace = now >= path.since + GRACE;
            // Another path has claimed a token since the last look. What waits here is older, and must fail.
            if std::mem::replace(&mut path.rival, rival.number) < rival.number && is_past_grace {
                self.due = true;
                return PathState::Standby;
            }
            if !rival.released && map.active.contains(&rival.store) {
                let is_sure = leases.hears(rival.store) && is_past_grace;
                return if is_sure { PathState::Standby } else { PathState::Undecided };
            }
        }
        if may_serve && now >= path.since + (DEFERENCE * position).min(GRACE) {
            let number = (latest_number / GATEWAYS + 2) * GATEWAYS - 1 - u64::from(position);
            claims.push(Token { volume: id.0, attach_epoch: id.1, number, store: me, released: false });
            path.claim = Some(Claim { number, stored_by: Vec::new() });
            self.claims += 1;
        }
        PathState::Undecided
    }
}
