//! The engine's logic on simulated drives: random seeds, and cases that need production sizes or a set-up.

mod catalog;
mod cost;
mod damage;
mod drain;
mod drives;
mod fences;
mod last_copy;
mod log_move;
mod lost_drives;
mod memory;
mod nodes;
mod paused;
mod policy;
mod proportion;
mod resync;
mod rig;
mod rollback;
mod scale;
mod scrub;
mod seeds;
mod set_aside;
mod slow;
mod waiting;
