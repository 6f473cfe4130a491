//! Who gets a copy's headroom, which is the last of its room.
//!
//! Overwrites always do. A volume may also grow by as much as the copy says is left, so one that runs
//! away is refused while much remains. Growth is forgotten in time, but not that of a volume which
//! was refused. So those that grow slowly go on, and the fastest of them is the next to stop.

use std::time::Duration;

use orlop_types::{HashMap, VolumeId};

const HALF_LIFE: Duration = Duration::from_secs(600);

#[derive(Default, Clone, Copy)]
struct Taken {
    bytes: i64,
    since: Duration,
    refused: bool,
}

/// What each volume has added to one copy through this primary, since that began to keep its room back.
#[derive(Default)]
pub(crate) struct Growth(HashMap<VolumeId, Taken>);

impl Growth {
    fn of(&mut self, volume: VolumeId, now: Duration) -> &mut Taken {
        let taken = self.0.entry(volume).or_insert(Taken { since: now, ..Taken::default() });
        let halvings = ((now - taken.since).as_secs() / HALF_LIFE.as_secs()) as u32;
        if halvings > 0 && !taken.refused {
            (taken.bytes, taken.since) = (taken.bytes >> halvings.min(63), now);
        }
        taken
    }

    pub fn fits(&mut self, volume: VolumeId, bytes: i64, headroom: u64, now: Duration) -> bool {
        self.of(volume, now).bytes + bytes <= headroom as i64
    }

    pub fn add(&mut self, volume: VolumeId, bytes: i64, now: Duration) {
        self.of(volume, now).bytes += bytes;
    }

    pub fn was_refused(&self, volume: VolumeId) -> bool {
        self.0.get(&volume).is_some_and(|taken| taken.refused)
    }

    pub fn refuse(&mut self, volume: VolumeId, now: Duration) {
        self.of(volume, now).refused = true;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn time_forgives_only_a_volume_that_was_not_refused() {
        let (mut growth, slow, fast) = (Growth::default(), VolumeId(1), VolumeId(2));
        growth.add(slow, 100, Duration::ZERO);
        growth.add(fast, 100, Duration::ZERO);
        growth.refuse(fast, Duration::ZERO);
        assert!(!growth.fits(slow, 50, 100, HALF_LIFE / 2));
        assert!(growth.fits(slow, 50, 100, HALF_LIFE));
        assert!(!growth.fits(fast, 50, 100, 100 * HALF_LIFE));
    }
}
