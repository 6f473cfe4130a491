//! Copies grant log and pool space to primaries ahead of time.
//!
//! A write is sent only when every copy has granted its cost, so none is logged by one copy and
//! refused by another. Grants come back as destage goes, which slows writers to its pace.

mod growth;

use orlop_types::{Cost, Grant, Level, Message, StoreId, VolumeId};

use crate::{Environment, Replicator};
use growth::Growth;

/// Both directions of one link, or of this store with itself.
#[derive(Default)]
pub(crate) struct Account {
    pub linked: bool,
    /// The other store shares a shard with this one.
    pub may_lead: bool,
    given: Grant,
    pub received: Cost,
    /// The other store's records that are uncommitted here. Only this outlasts the link.
    pub held: Cost,
    taken: Grant,
    pub spent: Cost,
    growth: Growth,
}

fn left(total: Cost, used: Cost) -> Cost {
    Cost { flow: total.flow.saturating_sub(used.flow), space: total.space.saturating_sub(used.space) }
}

impl Account {
    pub fn linked() -> Self {
        Account { linked: true, ..Account::default() }
    }

    pub fn reset(&mut self, linked: bool) {
        *self = Account { linked, may_lead: self.may_lead, held: self.held, ..Account::default() };
    }

    fn unspent(&self) -> Cost {
        left(self.given.total, self.received)
    }
}

/// What a node has to give, before grants and uncommitted records are taken off.
#[derive(Debug, Clone, Copy)]
pub struct Supply {
    pub flow: i64,
    pub space: i64,
    /// The part of `space` that is for volumes with a reserve.
    pub kept: i64,
    /// The next part, which is for overwrites and for volumes that grow slowly.
    pub headroom: i64,
    /// The last of that, which no volume may grow into.
    pub for_overwrites: i64,
    /// What `space` would be with the dirty data gone.
    pub room: i64,
    /// A delete or a trim is under way.
    pub will_free: bool,
    /// The most that one primary may have granted or uncommitted. At least twice `most`.
    pub share: u64,
    /// The cost of the largest write.
    pub most: u64,
    /// Nothing that is under way would free space.
    pub settled: bool,
    /// The reserve for trims is gone too.
    pub exhausted: bool,
    /// The dirty data waits behind trims that have no room for their holes.
    pub stalled: bool,
}

impl Supply {
    /// How much of `wanted` to add to `unspent`. Small amounts are not worth a message, unless writes wait.
    fn top_up(&self, unspent: u64, wanted: u64, room: &mut i64) -> u64 {
        let amount = wanted.min(u64::try_from(*room).unwrap_or(0));
        let unblocks = unspent < self.most && unspent + amount >= self.most;
        let amount = if amount >= self.share / 4 || unblocks { amount } else { 0 };
        *room -= amount as i64;
        amount
    }

    /// Whether a grant that leaves `space` cuts into what is kept back. If so, gives whether that is
    /// for good, and how far a volume may still grow through each primary.
    fn keeps_back(&self, space: i64, primaries: usize) -> Option<(bool, u64)> {
        if self.kept > 0 && space < self.kept {
            return Some((self.room <= self.kept && !self.will_free, 0));
        }
        let headroom = |space: i64| {
            let each = (space - self.kept - self.for_overwrites) / primaries as i64;
            (space < self.kept + self.headroom).then(|| 1 << each.max(1).ilog2())
        };
        // A write that waits holds up its shard, so none waits for a delete. It does wait for a burst of overwrites to be destaged.
        headroom(space).map(|now| (headroom(self.room) == Some(now), now))
    }
}

/// What a write asks of each copy.
pub(crate) struct Demand {
    pub volume: VolumeId,
    pub cost: Cost,
    /// The space that it gives back. It is worked out only while some copy is in its headroom.
    pub frees: u64,
    pub is_trim: bool,
    pub has_reserve: bool,
}

impl Demand {
    pub fn may_be_barred(&self) -> bool {
        self.cost.space > 0 && !self.has_reserve && !self.is_trim
    }

    /// The same data can compress to another size.
    fn is_overwrite(&self) -> bool {
        self.cost.space <= 2 * self.frees
    }

    fn growth(&self) -> i64 {
        self.cost.space as i64 - self.frees as i64
    }
}

pub(crate) enum Verdict {
    Go,
    Wait,
    Full(StoreId),
}

impl Replicator {
    /// How many stores may lead shards that have a copy here.
    pub fn primaries(&self) -> usize {
        self.accounts.values().filter(|account| account.may_lead).count()
    }

    /// What primaries have been granted or have uncommitted here.
    pub fn owed(&self) -> Cost {
        self.accounts.values().fold(Cost::default(), |sum, account| sum + account.unspent() + account.held)
    }

    pub fn is_full(&self) -> bool {
        self.accounts.values().any(|account| {
            account.may_lead && account.given.kept.unwrap_or(account.given.level) != Level::Open
        })
    }

    /// Takes back what stores cannot spend any more. They would need a takeover first, which comes after this.
    pub(crate) fn revoke_grants(&mut self, env: &mut impl Environment) {
        for (&store, account) in &mut self.accounts {
            if !account.may_lead && account.unspent() != Cost::default() {
                account.given.total = account.received;
                env.send(store, Message::Grant(account.given));
            }
        }
    }

    pub fn grant(&mut self, supply: Supply, env: &mut impl Environment) {
        let (owed, primaries) = (self.owed(), self.primaries());
        let (mut flow, mut space) = (supply.flow - owed.flow as i64, supply.space - owed.space as i64);
        let settled = supply.settled && self.accounts.values().all(|account| account.held.flow == 0);
        // Near the end, no primary gets so much that it strands the last space.
        let space_share =
            supply.share.min((space.max(0) as u64 / self.accounts.len() as u64).max(supply.most));
        for (&store, account) in
            self.accounts.iter_mut().filter(|(_, account)| account.linked && account.may_lead)
        {
            let mut unspent = account.unspent();
            let more = Cost {
                flow: supply.top_up(
                    unspent.flow,
                    supply.share.saturating_sub(unspent.flow + account.held.flow),
                    &mut flow,
                ),
                space: supply.top_up(unspent.space, space_share.saturating_sub(unspent.space), &mut space),
            };
            unspent += more;
            let level = if supply.stalled {
                Level::Stalled
            } else if unspent.space >= supply.most || !settled {
                Level::Open
            } else if supply.exhausted {
                Level::Exhausted
            } else {
                Level::Full
            };
            // It comes with the grant that cuts into what is kept, so no other volume can spend that.
            let (kept, headroom) = match supply.keeps_back(space, primaries) {
                Some((lasts, headroom)) if lasts || settled => (Some(level.max(Level::Full)), headroom),
                Some((_, headroom)) => (Some(level), headroom),
                None => (None, 0),
            };
            let given = &account.given;
            if more != Cost::default() || (level, kept, headroom) != (given.level, given.kept, given.headroom)
            {
                account.given = Grant { total: account.received + unspent, level, kept, headroom };
                env.send(store, Message::Grant(account.given));
            }
        }
    }

    pub(crate) fn on_grant(&mut self, from: StoreId, grant: Grant, env: &mut impl Environment) {
        let account = self.account(from);
        if account.taken.kept.is_some() && grant.kept.is_none() {
            account.growth = Growth::default();
        }
        account.taken = grant;
        self.wake_starved(env);
    }

    pub(crate) fn wake_starved(&mut self, env: &mut impl Environment) {
        for shard in std::mem::take(&mut self.starved) {
            self.lead(shard).starved = false;
            self.pump(shard, env);
        }
    }

    pub(crate) fn is_in_headroom(&self, shard: usize) -> bool {
        self.shards[shard].followers().chain([self.me]).any(|store| self.accounts[&store].taken.headroom > 0)
    }

    pub(crate) fn note_growth(&mut self, shard: usize, demand: &Demand) {
        for store in self.shards[shard].followers().chain([self.me]) {
            let account = self.accounts.get_mut(&store).expect("every copy has an account");
            if account.taken.headroom > 0 {
                account.growth.add(demand.volume, demand.growth(), self.leases.now);
            }
        }
    }

    /// Whether every copy of the shard can take a write. A trim may overdraw a pool that is merely full.
    pub(crate) fn afford(&mut self, shard: usize, demand: &Demand) -> Verdict {
        let (&Demand { volume, cost, is_trim, .. }, now) = (demand, self.leases.now);
        let mut verdict = Verdict::Go;
        // Joining copies come last, so that none is dismissed over a write that fails anyway.
        for store in [self.me].into_iter().chain(self.shards[shard].followers()) {
            let Account { taken, spent, growth, .. } =
                self.accounts.get_mut(&store).expect("every copy has an account");
            let left = left(taken.total, *spent);
            let barred = taken.kept.filter(|_| {
                demand.may_be_barred()
                    && match taken.headroom {
                        // A copy that is joining takes what reserves keep, or it would never catch up.
                        0 => self.shards[shard].members.copies.contains(&store),
                        most => !demand.is_overwrite() && !growth.fits(volume, demand.growth(), most, now),
                    }
            });
            if barred >= Some(Level::Full) {
                growth.refuse(volume, now);
            } else if barred.is_some() && taken.headroom > 0 && growth.was_refused(volume) {
                return Verdict::Full(store);
            }
            let level = taken.level;
            let is_short = cost.space > left.space || (cost.flow > left.flow && level == Level::Stalled);
            match barred.or(is_short.then_some(level)) {
                Some(Level::Exhausted | Level::Stalled) => return Verdict::Full(store),
                Some(Level::Full) if !is_trim => return Verdict::Full(store),
                Some(Level::Open) => verdict = Verdict::Wait,
                _ if cost.flow > left.flow => verdict = Verdict::Wait,
                _ => {}
            }
        }
        verdict
    }
}
