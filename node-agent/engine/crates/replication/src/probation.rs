//! How long an evicted store must hear all the active ones before it asks to be admitted again.

use std::time::Duration;

const SHORTEST: Duration = Duration::from_millis(200);
const MOST_DOUBLINGS: u32 = 8;
/// Evictions are forgotten after this long without one.
const MEMORY: Duration = Duration::from_secs(300);

/// It doubles with each eviction, so that a flapping node does not keep pausing the others' I/O.
#[derive(Default)]
pub(crate) struct Probation {
    doublings: u32,
    last_eviction: Duration,
}

impl Probation {
    pub fn note_eviction(&mut self, now: Duration) {
        let is_repeat = now < self.last_eviction + MEMORY;
        self.doublings = if is_repeat { (self.doublings + 1).min(MOST_DOUBLINGS) } else { 1 };
        self.last_eviction = now;
    }

    pub fn length(&self) -> Duration {
        SHORTEST * 2_u32.pow(self.doublings)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_doubles_up_to_a_limit_and_is_forgotten_in_time() {
        let (mut probation, now) = (Probation::default(), 10 * MEMORY);
        (0..2).for_each(|_| probation.note_eviction(now));
        assert_eq!(probation.length(), 4 * SHORTEST);
        (0..100).for_each(|_| probation.note_eviction(now));
        assert_eq!(probation.length(), Duration::from_millis(51_200));
        probation.note_eviction(now + MEMORY);
        assert_eq!(probation.length(), 2 * SHORTEST);
    }
}
