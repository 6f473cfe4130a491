//! Keeps a deep queue out of the engine while another volume sends a few commands at a time.
//!
//! Inside the engine all commands wait behind each other, so only those held back here can be overtaken.

use std::time::Duration;

/// A volume with no more than this under way is light, and one that is held back may have as many.
const FEW: usize = 8;
const MEMORY: Duration = Duration::from_millis(200);
/// The part of its commands that a busy queue may have in the engine.
const PART: usize = 8;

#[derive(Default)]
pub struct FairScheduler {
    now: Duration,
    /// The last two volumes that were light, and until when that counts.
    light: [(u64, Duration); 2],
}

impl FairScheduler {
    pub fn advance(&mut self, now: Duration) {
        self.now = now;
    }

    /// A volume's command is admitted, and its host has this many waiting or under way.
    pub fn note(&mut self, volume: u64, depth: usize) {
        if depth < FEW / 2 {
            if self.light[0].0 != volume {
                self.light.swap(0, 1);
            }
            self.light[0] = (volume, self.now + MEMORY);
        }
    }

    pub fn allows(&self, volume: u64, waiting: usize, under_way: usize) -> bool {
        under_way < FEW.max((waiting + under_way) / PART)
            || !self.light.iter().any(|&(other, until)| other != volume && self.now < until)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_busy_volume_yields_only_to_another_that_is_light_and_only_for_a_while() {
        let mut scheduler = FairScheduler::default();
        scheduler.note(1, 0);
        scheduler.note(2, 100);
        assert!(scheduler.allows(1, 200, 56));
        scheduler.note(2, 0);
        scheduler.note(1, 0);
        assert!(scheduler.allows(1, 225, 31) && !scheduler.allows(1, 224, 32));
        scheduler.advance(MEMORY);
        assert!(scheduler.allows(1, 200, 56));
    }
}
