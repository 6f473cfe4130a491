//! Flow control: copies grant log and pool space to primaries ahead of time.
//!
//! A write is sent only when every copy has granted its cost, so none is logged by one copy and
//! refused by another. Grants come back as destage goes, which slows writers to its pace.

mod growth;

use std::collections::BTreeMap;
use std::time::Duration;

use orlop_types::{Cost, Grant, Level, Message, StoreId, VolumeId};

use crate::environment::Environment;
use growth::Growth;

/// The grants between this store and one other, or itself. The totals count from when the link came up.
#[derive(Default)]
struct Account {
    linked: bool,
    /// The other store shares a shard with this one, so it gets grants.
    may_lead: bool,
    /// What this store has granted the other, and how much of that has arrived as records.
    given: Grant,
    received: Cost,
    /// The other store's records that are uncommitted here. They outlast the link.
    held: Cost,
    /// What the other store has granted this one, and how much of that has been sent.
    taken: Grant,
    spent: Cost,
    growth: Growth,
}

impl Account {
    fn unspent(&self) -> Cost {
        left(self.given.total, self.received)
    }
}

fn left(total: Cost, used: Cost) -> Cost {
    Cost { flow: total.flow.saturating_sub(used.flow), space: total.space.saturating_sub(used.space) }
}

/// What a node has to give, before grants and uncommitted records are taken off.
#[derive(Debug, Clone, Copy)]
pub struct Supply {
    /// Bytes of the log.
    pub flow: i64,
    /// Bytes of the pool.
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

    /// `None` unless a grant that leaves `space` cuts into the reserves or the headroom. Otherwise gives whether that will
    /// still be so after destage, and how far a volume may grow through each primary.
    fn keeps_back(&self, space: i64, primaries: usize) -> Option<(bool, u64)> {
        if self.kept > 0 && space < self.kept {
            return Some((self.room <= self.kept && !self.will_free, 0));
        }
        let headroom = |space: i64| {
            let each = (space - self.kept - self.for_overwrites) / primaries as i64;
            (space < self.kept + self.headroom).then(|| 1 << each.max(1).ilog2())
        };
        // A waiting write holds up its shard, so none waits for a delete to free space. It does wait for destage.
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

    /// It allows for twice the size, since new data may not compress as well as the old.
    fn is_overwrite(&self) -> bool {
        self.cost.space <= 2 * self.frees
    }

    fn growth(&self) -> i64 {
        self.cost.space as i64 - self.frees as i64
    }
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    Go,
    Wait,
    Full(StoreId),
}

/// Every grant to and from this store.
pub(crate) struct Credit {
    me: StoreId,
    accounts: BTreeMap<StoreId, Account>,
    /// How many of the records that this store pays for are uncommitted.
    in_flight: usize,
    /// The bytes of uncommitted records that no grant covers any more.
    parked: u64,
}

impl Credit {
    pub fn new(me: StoreId) -> Self {
        let own = Account { linked: true, ..Account::default() };
        Credit { me, accounts: BTreeMap::from([(me, own)]), in_flight: 0, parked: 0 }
    }

    fn account(&mut self, store: StoreId) -> &mut Account {
        self.accounts.entry(store).or_default()
    }

    pub fn in_flight(&self) -> usize {
        self.in_flight
    }

    pub fn parked_bytes(&self) -> u64 {
        self.parked
    }

    /// The log bytes of all uncommitted records.
    pub fn uncommitted_bytes(&self) -> u64 {
        self.parked + self.accounts.values().map(|account| account.held.flow).sum::<u64>()
    }

    pub fn is_linked(&self, store: StoreId) -> bool {
        self.accounts[&store].linked
    }

    /// Grants end with their link, in both directions.
    pub fn set_linked(&mut self, store: StoreId, linked: bool) {
        let account = self.account(store);
        *account = Account { linked, may_lead: account.may_lead, held: account.held, ..Account::default() };
    }

    pub fn clear_primaries(&mut self) {
        self.accounts.values_mut().for_each(|account| account.may_lead = false);
    }

    /// Gives grants to a store from now on.
    pub fn add_primary(&mut self, store: StoreId) {
        self.account(store).may_lead = true;
    }

    /// Counts a record that this store sends against a copy's grant.
    pub fn spend(&mut self, copy: StoreId, cost: Cost) {
        self.accounts.get_mut(&copy).expect("every copy has an account").spent += cost;
    }

    /// Counts a record that has arrived against its primary's grant.
    pub fn receive(&mut self, primary: StoreId, cost: Cost) {
        self.account(primary).received += cost;
    }

    /// Counts an uncommitted record until [`Credit::release`].
    pub fn hold(&mut self, payer: StoreId, cost: Cost) {
        self.account(payer).held += cost;
        self.in_flight += usize::from(payer == self.me);
    }

    pub fn release(&mut self, payer: Option<StoreId>, cost: Cost) {
        match payer {
            Some(payer) => self.account(payer).held -= cost,
            None => self.parked -= cost.flow,
        }
        self.in_flight -= usize::from(payer == Some(self.me));
    }

    /// Goes on counting an uncommitted record, but against no grant.
    pub fn park(&mut self, payer: Option<StoreId>, cost: Cost) {
        self.release(payer, cost);
        self.parked += cost.flow;
    }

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

    /// Takes back the grants of stores that may no longer lead. Such a store hears of that before it can finish a takeover.
    pub fn revoke_unusable(&mut self, env: &mut impl Environment) {
        for (&store, account) in &mut self.accounts {
            if !account.may_lead && account.unspent() != Cost::default() {
                account.given.total = account.received;
                env.send(store, Message::Grant(account.given));
            }
        }
    }

    /// Tops up each primary's grant from what the node has to give.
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
            // The limit travels with the first grant that cuts into what is kept, so no other volume can spend that.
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

    pub fn on_grant(&mut self, from: StoreId, grant: Grant) {
        let account = self.account(from);
        if account.taken.kept.is_some() && grant.kept.is_none() {
            account.growth = Growth::default();
        }
        account.taken = grant;
    }

    /// Whether this store or any of the followers has only its headroom left.
    pub fn is_in_headroom(&self, followers: impl Iterator<Item = StoreId>) -> bool {
        followers.chain([self.me]).any(|store| self.accounts[&store].taken.headroom > 0)
    }

    pub fn note_growth(&mut self, followers: impl Iterator<Item = StoreId>, demand: &Demand, now: Duration) {
        for store in followers.chain([self.me]) {
            let account = self.accounts.get_mut(&store).expect("every copy has an account");
            if account.taken.headroom > 0 {
                account.growth.add(demand.volume, demand.growth(), now);
            }
        }
    }

    /// Whether this store and every follower can take a write. A trim may overdraw a pool that is merely full.
    pub fn afford(
        &mut self,
        followers: impl Iterator<Item = StoreId>,
        in_sync: &[StoreId],
        demand: &Demand,
        now: Duration,
    ) -> Verdict {
        let &Demand { volume, cost, is_trim, .. } = demand;
        let mut verdict = Verdict::Go;
        // Joining copies come last, so that none is dismissed over a write that fails anyway.
        for store in [self.me].into_iter().chain(followers) {
            let Account { taken, spent, growth, .. } =
                self.accounts.get_mut(&store).expect("every copy has an account");
            let left = left(taken.total, *spent);
            let barred = taken.kept.filter(|_| {
                demand.may_be_barred()
                    && match taken.headroom {
                        // A joining copy may use the space of reserves, or it would never catch up.
                        0 => in_sync.contains(&store),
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{A, B, PLENTY, TestEnvironment};

    const WRITE: Cost = Cost { flow: 5000, space: 5000 };

    fn demand() -> Demand {
        Demand { volume: VolumeId::FIRST, cost: WRITE, frees: 0, is_trim: false, has_reserve: false }
    }

    /// The verdict of a primary that has room itself, and this grant from its one follower.
    fn verdict(grant: Grant, demand: Demand) -> Verdict {
        let mut credit = Credit::new(A);
        credit.on_grant(A, Grant { total: WRITE, ..Grant::default() });
        credit.on_grant(B, grant);
        credit.afford([B].into_iter(), &[A, B], &demand, Duration::ZERO)
    }

    #[test]
    fn a_write_without_a_grant_waits_unless_the_copy_is_full() {
        let no_space = |level| Grant { total: Cost { space: 0, ..WRITE }, level, ..Grant::default() };
        assert_eq!(verdict(Grant { total: WRITE, ..Grant::default() }, demand()), Verdict::Go);
        assert_eq!(verdict(no_space(Level::Open), demand()), Verdict::Wait);
        assert_eq!(verdict(no_space(Level::Full), demand()), Verdict::Full(B));
        assert_eq!(verdict(no_space(Level::Full), Demand { is_trim: true, ..demand() }), Verdict::Go);
        assert_eq!(
            verdict(no_space(Level::Exhausted), Demand { is_trim: true, ..demand() }),
            Verdict::Full(B)
        );
    }

    #[test]
    fn space_that_is_kept_back_goes_only_to_writes_with_a_claim_on_it() {
        let kept = |headroom| Grant { total: WRITE, level: Level::Open, kept: Some(Level::Full), headroom };
        assert_eq!(verdict(kept(0), demand()), Verdict::Full(B));
        assert_eq!(verdict(kept(0), Demand { has_reserve: true, ..demand() }), Verdict::Go);
        assert_eq!(verdict(kept(4096), demand()), Verdict::Full(B));
        assert_eq!(verdict(kept(4096), Demand { frees: WRITE.space, ..demand() }), Verdict::Go);
        assert_eq!(verdict(kept(8192), demand()), Verdict::Go);
    }

    #[test]
    fn grants_never_add_up_to_more_than_the_supply() {
        let (mut credit, mut env) = (Credit::new(A), TestEnvironment::default());
        for store in (1..=5).map(StoreId) {
            credit.set_linked(store, true);
            credit.add_primary(store);
        }
        let flow = 3 * PLENTY.share / 2;
        (0..3).for_each(|_| credit.grant(Supply { flow: flow as i64, ..PLENTY }, &mut env));
        assert_eq!(credit.owed().flow, flow);
    }

    #[test]
    fn a_lost_link_ends_its_grant_but_its_records_still_count() {
        let (mut credit, mut env) = (Credit::new(A), TestEnvironment::default());
        credit.set_linked(B, true);
        credit.add_primary(B);
        credit.grant(PLENTY, &mut env);
        credit.receive(B, WRITE);
        credit.hold(B, WRITE);
        assert_eq!(credit.owed().flow, PLENTY.share);
        credit.set_linked(B, false);
        assert_eq!(credit.owed(), WRITE);
        credit.park(Some(B), WRITE);
        assert_eq!((credit.owed(), credit.parked_bytes()), (Cost::default(), WRITE.flow));
    }
}
