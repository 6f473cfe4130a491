//! What `format-1.zst` holds: one node's drives, as format 1's code left them on the simulator.
//!
//! The node was killed in the middle of a long merge, so some runs have lost their first rows and segments. Its log
//! has writes to replay. Nothing can write this image again, so none of this may change.

use std::ops::Range;

use orlop_node::{BLOCK, Tuning};
use orlop_sim::Shape;
use orlop_types::checksum;

pub const KIB: usize = 1 << 10;
pub const BLOCKS: u64 = 3072;
/// A volume, a clone of its snapshot that was written to as well, and one that was not.
pub const VOLUMES: [u64; 3] = [1000, 1002, 1003];
pub const COMMANDS: u64 = 1075;
/// The snapshot was taken before this command.
pub const SNAPSHOT: u64 = 500;

pub fn shape() -> Shape {
    let tuning = Tuning {
        piece: 16 * KIB,
        max_batch: 32 * KIB,
        least_segment: 16 * KIB,
        least_drive: 0,
        ..Tuning::for_memory(8192 * KIB)
    };
    Shape {
        nodes: 1,
        cache: vec![256 * KIB],
        capacity: vec![3072 * KIB; 2],
        rotating: false,
        tuning,
        drive_delay: 50,
        link_delay: 50,
        sabotage: None,
    }
}

/// The index of a command's volume, its blocks, and what each of them got. A stamp of 0 is a trim.
pub fn command(number: u64) -> (usize, Range<u64>, impl Fn(u64) -> u64) {
    let random = move |what: u64, below: u64| checksum(what, &number.to_le_bytes()) % below;
    let (volume, first) = (usize::from(number >= SNAPSHOT && random(0, 3) == 0), random(1, BLOCKS - 8));
    let stamp = move |block| match random(2, 8) {
        0 => 0,
        1 | 2 => 1 + block % 50,
        _ => (number + 1) * BLOCKS + block,
    };
    (volume, first..first + 1 + random(3, 8), stamp)
}

pub fn block(stamp: u64) -> [u8; BLOCK] {
    let mut bytes = [0; BLOCK];
    bytes[..8].copy_from_slice(&stamp.to_le_bytes());
    bytes
}
