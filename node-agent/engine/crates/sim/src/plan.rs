//! What a seed decides before its run: small drives and bounds, so that every one of them is reached.

use orlop_node::{Budget, Tuning};
use orlop_types::PINNED_MAP;
use rand::seq::IndexedRandom;
use rand::{Rng as _, SeedableRng};

use crate::drive::Sabotage;
use crate::random::Rng;
use crate::shape::Shape;
use crate::time::{MS, Time};

const KIB: usize = 1 << 10;
/// The pools have room for this many volumes and snapshots.
pub(crate) const MAX_VIEWS: usize = 7;

#[derive(Debug)]
pub(crate) struct Plan {
    pub shape: Shape,
    pub copies: usize,
    pub shards: usize,
    pub is_aligned: bool,
    pub zones: u64,
    pub zone_blocks: u64,
    /// The share of I/O that goes to the same few blocks.
    pub hot_share: f64,
    pub depth: usize,
    pub ios: usize,
    /// The mean number of I/Os between faults.
    pub fault_gap: u32,
    /// The longest pause between I/Os while there is a fault.
    pub slow_gap: Time,
    pub failure_timeout_ms: u32,
    /// The volumes hold more than the pool.
    pub may_fill: bool,
    /// One capacity drive of one node is overwritten here and there, and some of its reads are corrupt.
    pub noise: bool,
    /// A node may be wiped, lose a drive or part of its log, or go back to an old image of its drives.
    pub may_lose_nodes: bool,
    /// The time between scrubs, if there are any before the last.
    pub scrub_gap: Option<Time>,
    /// The mean number of I/Os between snapshots, clones and deletes, if there are any.
    pub view_gap: Option<u32>,
    /// The I/O after which the faults that need a set-up of snapshots come, if they do.
    pub view_faults_at: Option<usize>,
    /// Of the first volume, which grows.
    pub first_size: u64,
    /// There is a small volume with a reserve too.
    pub reserve: bool,
    /// The second volume's map, if it has another: that for two copies, or the first node's own.
    pub other_map: Option<u16>,
    /// The hosts that write to each volume.
    pub writers: usize,
    /// Each node has one more capacity drive than it needs, its last, which may be drained.
    pub spare_drive: bool,
}

impl Plan {
    pub fn new(seed: u64, sabotage: Option<Sabotage>) -> Plan {
        let rng = &mut Rng::seed_from_u64(!seed);
        let pick = |rng: &mut Rng, choices: &[usize]| *choices.choose(rng).expect("there are choices");
        let nodes = pick(rng, &[1, 2, 3, 3, 3, 4, 5]);
        let copies = if rng.random_ratio(1, 5) { rng.random_range(1..=nodes.min(3)) } else { nodes.min(3) };
        let (drives, may_fill) = (pick(rng, &[1, 2, 2, 2, 3]), rng.random_ratio(1, 4));
        let tuning = Tuning {
            heap: 0,
            store: Budget {
                block_cache: pick(rng, &[64 * KIB, 1024 * KIB]),
                page_cache: pick(rng, &[80 * KIB, 1024 * KIB]),
                index: pick(rng, &[64, 64 * KIB]),
                extent_cache: pick(rng, &[KIB, 256 * KIB]),
                map: pick(rng, &[64 * KIB, 1024 * KIB]),
            },
            dirty_ram: pick(rng, &[0, 32 * KIB, 1024 * KIB]),
            dirty_entries: pick(rng, &[50, 1000]),
            uncommitted: 128 * KIB,
            gateway_window: pick(rng, &[16 * KIB, 1024 * KIB]),
            pack_apart_from: pick(rng, &[0, 2, usize::MAX]),
            piece: 16 * KIB,
            max_batch: 32 * KIB,
            least_segment: pick(rng, &[32 * KIB, 32 * KIB, 64 * KIB]),
            least_drive: 0,
        };
        let cache = vec![pick(rng, &[256 * KIB, 1024 * KIB]); pick(rng, &[0, 1, 1, 2])];
        let view_gap = rng.random_bool(0.5).then(|| pick(rng, &[10, 40, 150]) as u32);
        let views = if view_gap.is_some() && !may_fill { MAX_VIEWS } else { 2 };
        // About what the store keeps back, and then room for 150 blocks a view.
        let pool = (tuning.least_segment * (40 + 4 * drives) + (nodes + 2) * 250 * KIB) * (2 + drives.min(2))
            / 4
            + views * 800 * KIB;
        let slice = if cache.is_empty() { 512 * KIB } else { 0 };
        let capacity = vec![((pool + slice) / drives + 32 * KIB).next_multiple_of(4 * KIB); drives];
        let (drive_delay, link_delay) =
            (pick(rng, &[20, 200, 2000]) as u64, pick(rng, &[20, 200, 1000]) as u64);
        let noise = !may_fill && copies > 1 && drives > 1 && rng.random_ratio(1, 4);
        let rotating = rng.random_ratio(1, 3) && cache.iter().all(|&size| size > 256 * KIB);
        // A pinned volume has no other copy to be repaired from.
        let other_map = match rng.random_range(0..8) {
            0 if copies == 3 => Some(2),
            1 if !noise => Some(PINNED_MAP),
            _ => None,
        };
        let mut plan = Plan {
            spare_drive: false,
            view_faults_at: None,
            shape: Shape { nodes, cache, capacity, rotating, tuning, drive_delay, link_delay, sabotage },
            copies,
            shards: pick(rng, &[1, 3, 8, 16]),
            is_aligned: seed.is_multiple_of(2),
            zones: 4,
            zone_blocks: if may_fill { 200 } else { pick(rng, &[8, 30]) as u64 },
            hot_share: pick(rng, &[0, 10, 50]) as f64 / 100.0,
            depth: pick(rng, &[1, 8, 32]),
            ios: pick(rng, &[300, 800, 1500]),
            fault_gap: pick(rng, &[30, 100, 400]) as u32,
            slow_gap: pick(rng, &[20, 200, 600]) as Time * MS,
            failure_timeout_ms: pick(rng, &[1000, 1000, 3000]) as u32,
            may_fill,
            noise,
            may_lose_nodes: !may_fill && copies > 1 && !noise,
            scrub_gap: rng.random_ratio(1, 3).then(|| pick(rng, &[300, 3000]) as Time * MS),
            view_gap,
            other_map,
            first_size: pick(rng, &[3 << 20, 64 << 40, 64 << 40]) as u64,
            reserve: may_fill && rng.random(),
            writers: 1 + usize::from(!may_fill && other_map != Some(PINNED_MAP) && rng.random_ratio(1, 4)),
        };
        if !may_fill && !plan.shape.cache.is_empty() && rng.random_ratio(1, 3) {
            plan.spare_drive = true;
            plan.shape.capacity.push(plan.shape.capacity[0]);
        }
        if view_gap.is_some() && !may_fill && rng.random() {
            plan.view_faults_at = Some(rng.random_range(0..plan.ios));
        }
        plan
    }
}
