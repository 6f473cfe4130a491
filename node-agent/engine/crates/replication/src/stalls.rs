//! Detects that this store is *slow*: its process is stopped again and again, but never for long enough to be evicted.
//!
//! The runtime measures the time in which the process could not run, so neither load nor a slow link counts.
//! Stores tell each other their shares of such time, and none is slow unless most others run well.

use std::collections::BTreeMap;
use std::time::Duration;

use orlop_types::StoreId;

const PERIOD: Duration = Duration::from_secs(1);
/// The share is a moving average over about this many periods. A single long stall fills only one of them.
const PERIODS: u32 = 8;
const SLOW_PERCENT: u32 = 40;
const CALM_PERCENT: u32 = 15;
/// A peer reports its share only while that is above 0, so a report expires.
const TOLD_FOR: Duration = Duration::from_secs(10);
/// How long a slow store must run well to recover. It doubles with each relapse.
const RECOVERY: Duration = Duration::from_secs(15);
const MOST_RELAPSES: u32 = 7;
/// A store that is slow again within this time has relapsed.
const RELAPSE: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub(crate) struct Stalls {
    period_began: Duration,
    stalled: Duration,
    percent: u32,
    /// Each peer's share, and when it told that.
    told: BTreeMap<StoreId, (u32, Duration)>,
    slow_until: Option<Duration>,
    relapses: u32,
}

impl Stalls {
    pub fn add(&mut self, stalled: Duration) {
        self.stalled += stalled;
    }

    pub fn percent(&self) -> u32 {
        self.percent
    }

    pub fn note_peer(&mut self, peer: StoreId, percent: u32, now: Duration) {
        self.told.insert(peer, (percent, now));
    }

    /// Whether a peer has lately reported many stalls.
    pub fn is_stalling(&self, peer: StoreId, now: Duration) -> bool {
        self.told.get(&peer).is_some_and(|&(percent, at)| percent >= CALM_PERCENT && now < at + TOLD_FOR)
    }

    pub fn is_slow(&self, now: Duration) -> bool {
        self.slow_until.is_some_and(|until| now < until)
    }

    /// Updates the share if a period has ended, and returns whether one has.
    pub fn end_period(&mut self, now: Duration) -> bool {
        let period = now - self.period_began;
        if period < PERIOD {
            return false;
        }
        let share = 100 * std::mem::take(&mut self.stalled).min(period).as_micros() / period.as_micros();
        (self.period_began, self.percent) = (now, (self.percent * (PERIODS - 1) + share as u32) / PERIODS);
        true
    }

    /// Marks this store as slow if its share is high. It is called only while most other stores run well.
    pub fn judge(&mut self, now: Duration) {
        let was_slow = self.is_slow(now);
        if self.percent < if was_slow { CALM_PERCENT } else { SLOW_PERCENT } {
            return;
        }
        if !was_slow {
            let has_relapsed = self.slow_until.is_some_and(|until| now < until + RELAPSE);
            self.relapses = if has_relapsed { (self.relapses + 1).min(MOST_RELAPSES) } else { 0 };
        }
        self.slow_until = Some(now + RECOVERY * 2_u32.pow(self.relapses));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs one period, of which `stalled` is lost, and returns whether the store is slow after it.
    fn run(stalls: &mut Stalls, length: Duration, stalled: Duration) -> bool {
        let now = stalls.period_began + length;
        stalls.add(stalled);
        assert!(stalls.end_period(now));
        stalls.judge(now);
        stalls.is_slow(now)
    }

    #[test]
    fn one_long_stall_does_not_make_a_store_slow() {
        assert!(!run(&mut Stalls::default(), 60 * PERIOD, 60 * PERIOD));
    }

    #[test]
    fn repeated_stalls_do_and_recovery_takes_longer_after_a_relapse() {
        let mut stalls = Stalls::default();
        let [first, second] = [(); 2].map(|()| {
            assert!((0..10).any(|_| run(&mut stalls, PERIOD, PERIOD * 3 / 4)));
            (0..1000).take_while(|_| run(&mut stalls, PERIOD, Duration::ZERO)).count()
        });
        assert!((15..30).contains(&first) && (30..45).contains(&second), "{first} s, and then {second} s");
    }
}
