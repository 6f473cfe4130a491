//! A volume's limits on commands and bytes a second.

use std::cell::Cell;
use std::time::Duration;

use orlop_node::TICK;

/// What a volume may save up. A command that waits may be looked at again only with the next tick.
const BURST: Duration = TICK.saturating_mul(2);

/// A command is admitted while there is any room, and what it overdraws holds up the next.
pub struct Limit {
    /// 0 is no limit.
    pub rates: [u64; 2],
    now: Cell<Duration>,
    /// For each rate, when all that was admitted will have been paid for.
    paid_at: [Cell<Duration>; 2],
}

impl Limit {
    pub fn new(rates: [u64; 2]) -> Limit {
        Limit { rates, now: Cell::default(), paid_at: Default::default() }
    }

    pub fn advance(&self, now: Duration) {
        self.now.set(now);
    }

    pub fn has_room(&self) -> bool {
        self.paid_at.iter().all(|at| at.get() <= self.now.get())
    }

    pub fn take(&self, bytes: u64) {
        let earliest = self.now.get().saturating_sub(BURST);
        for ((at, rate), amount) in self.paid_at.iter().zip(self.rates).zip([1, bytes]) {
            if rate > 0 {
                at.set(at.get().max(earliest) + Duration::from_secs_f64(amount as f64 / rate as f64));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many commands a host that always has more gets through in 100 s, after a long idle time.
    fn admitted(rates: [u64; 2], bytes: u64) -> u64 {
        let (limit, mut count) = (Limit::new(rates), 0);
        for tick in 0..1000 {
            limit.advance(Duration::from_secs(3600) + TICK * tick);
            while limit.has_room() {
                limit.take(bytes);
                count += 1;
            }
        }
        count
    }

    #[test]
    fn the_stricter_limit_holds_and_idle_time_earns_little() {
        assert!(admitted([500, 0], 4096).abs_diff(50_000) <= 100);
        assert!(admitted([500, 1 << 20], 4096).abs_diff(25_600) <= 52);
        assert!(admitted([0, 64 << 10], 128 << 10).abs_diff(50) <= 1);
    }
}
