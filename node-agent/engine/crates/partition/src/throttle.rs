//! Keeps resync, scrub and a drive's drain from crowding out hosts.

use std::time::Duration;

use orlop_types::TICK;

/// While hosts are served, those jobs get this much at the start of each tick.
const SHARE: Duration = TICK.checked_div(4).unwrap();

#[derive(Default)]
pub(crate) struct Throttle {
    ticked_at: Duration,
    served_in_this_tick: bool,
    served_in_last_tick: bool,
}

impl Throttle {
    pub fn tick(&mut self, now: Duration) {
        self.ticked_at = now;
        self.served_in_last_tick = std::mem::take(&mut self.served_in_this_tick);
    }

    pub fn note_host_io(&mut self) {
        self.served_in_this_tick = true;
    }

    pub fn serves_hosts(&self) -> bool {
        self.served_in_this_tick || self.served_in_last_tick
    }

    /// `peer_serves_hosts` is for a job that also loads another node.
    pub fn must_yield(&self, peer_serves_hosts: bool, now: Duration) -> bool {
        (peer_serves_hosts || self.serves_hosts()) && now > self.ticked_at + SHARE
    }
}
