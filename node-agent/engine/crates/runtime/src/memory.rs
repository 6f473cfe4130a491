//! Divides `--memory` among the parts of the process, and takes it all at start.

use std::io;
use std::ops::Range;

use mimalloc::{MiMalloc, sys};
use rustix::mm::{Advice, MapFlags, MlockAllFlags, ProtFlags};

#[global_allocator]
static ALLOCATOR: MiMalloc = MiMalloc;

const MIB: usize = 1 << 20;
const LEAST: usize = 256 * MIB;
/// Code, libraries, stacks and the codecs' own state.
const PROGRAM: usize = 20 * MIB;
/// Its rings, stacks and codecs.
const WORKER: usize = MIB;
const LINK_BUFFERS: usize = 4 * MIB;
/// mimalloc uses whole units of an area, from an aligned address on.
const ARENA_UNIT: usize = 32 * MIB;
const ARENA_ALIGNMENT: usize = 256 * MIB;

#[derive(Clone, Copy, Debug)]
pub struct Plan {
    /// NVMe/TCP connections. A connected volume takes two or more.
    pub connections: usize,
    /// For hosts' reads in flight, and as much again for their writes.
    pub host_bytes: usize,
    pub logic_bytes: usize,
    heap_bytes: usize,
}

pub fn parse(text: &str) -> Result<usize, String> {
    match parse_size::parse_size(text) {
        Ok(total) if total >= LEAST as u64 => Ok(total as usize),
        Ok(_) => Err("the engine needs at least 256Mi".into()),
        Err(_) => Err("give a number of bytes, or a size such as 512Mi or 2Gi".into()),
    }
}

impl Plan {
    pub fn new(total: usize, cores: usize) -> Plan {
        // The container's limit also covers socket buffers and page tables.
        let kernel = 24 * MIB + total / 16;
        // 200 volumes fit in 1Gi. What comes after that goes mostly to the logic.
        let connections = match total / MIB {
            mib @ ..1024 => 40 + (mib - 256) / 2,
            mib => (424 + (mib - 1024) / 4).min(8192),
        };
        let spdk = orlop_spdk::BASE_BYTES + connections * orlop_spdk::CONNECTION_BYTES;
        let heap_bytes = total - kernel - PROGRAM - spdk - (cores - 1) * WORKER;
        let host_bytes = (heap_bytes / 24).min(64 * MIB);
        // The rest is lost to the allocator's size classes and part-filled pages.
        let logic_bytes = (heap_bytes - 2 * host_bytes - LINK_BUFFERS) / 100 * 90;
        Plan { connections, host_bytes, logic_bytes, heap_bytes }
    }
}

/// Runs before `main`, since at the first allocation mimalloc would reserve a gigabyte of its own.
#[used]
#[unsafe(link_section = ".init_array")]
static CONFIGURE: extern "C" fn() = configure;

extern "C" fn configure() {
    mimalloc::option_set(sys::mi_option_arena_reserve, 0);
    mimalloc::option_set(sys::mi_option_purge_delay, -1);
    mimalloc::option_set(sys::mi_option_remap_threshold, 0);
    // Now and then a thread visits all pages that it owns, which with gigabytes would stall it for milliseconds.
    mimalloc::option_set(sys::mi_option_page_max_reclaim, 64);
}

/// Gives the allocator its heap, and returns its addresses.
pub fn reserve(plan: &Plan, hugepages: bool) -> io::Result<Range<usize>> {
    if hugepages {
        return reserve_hugepages(plan.heap_bytes.next_multiple_of(ARENA_UNIT));
    }
    let mut arena = std::ptr::null_mut();
    let mut len = 0;
    // SAFETY: the pointers are to locals, and the arena's id is used only if it was made.
    let start = unsafe {
        if sys::mi_reserve_os_memory_ex(plan.heap_bytes, true, false, false, &mut arena) != 0 {
            return Err(io::Error::other("this node cannot spare that much memory. Lower --memory."));
        }
        sys::mi_arena_area(arena, &mut len).addr()
    };
    Ok(start..start + len)
}

fn reserve_hugepages(len: usize) -> io::Result<Range<usize>> {
    let access = ProtFlags::READ | ProtFlags::WRITE;
    let flags = MapFlags::PRIVATE | MapFlags::FIXED | MapFlags::HUGETLB | MapFlags::HUGE_2MB;
    // SAFETY: the second mapping replaces only part of the first. It is new, so it is all zeros and the allocator's alone.
    let start = unsafe {
        let room = rustix::mm::mmap_anonymous(
            std::ptr::null_mut(),
            len + ARENA_ALIGNMENT,
            ProtFlags::empty(),
            MapFlags::PRIVATE,
        )?;
        let aligned = room.map_addr(|address| address.next_multiple_of(ARENA_ALIGNMENT));
        let start = rustix::mm::mmap_anonymous(aligned, len, access, flags).map_err(|_| {
            io::Error::other("this node has too few free 2 MiB hugepages. Raise vm.nr_hugepages, or unset the StorageCluster's hugepages.")
        })?;
        assert!(sys::mi_manage_os_memory_ex(start, len, true, true, true, -1, false, std::ptr::null_mut()));
        start.addr()
    };
    Ok(start..start + len)
}

/// Locks all memory, and makes these areas resident beside the reactor so that start-up does not wait.
pub fn lock(areas: [Range<usize>; 2]) {
    let flags = MlockAllFlags::CURRENT | MlockAllFlags::FUTURE | MlockAllFlags::ONFAULT;
    if let Err(error) = rustix::mm::mlockall(flags) {
        tracing::warn!("Running with unlocked memory, since locking needs CAP_IPC_LOCK: {error}");
    }
    // In steps, since each call keeps other threads from mapping memory.
    const STEP: usize = 2 * MIB;
    let spawned = crate::blocking::spawn("populate", move || {
        for area in areas {
            for start in area.clone().step_by(STEP) {
                let (at, len) = (std::ptr::without_provenance_mut(start), STEP.min(area.end - start));
                // SAFETY: populating changes no byte. Before Linux 5.14 it fails, and pages come on first use.
                let _ = unsafe { rustix::mm::madvise(at, len, Advice::LinuxPopulateWrite) };
            }
        }
    });
    spawned.expect("a thread can start");
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_size_leaves_the_logic_its_least() {
        for mib in (256..4096).chain([1 << 16, 1 << 20]) {
            let plan = Plan::new(mib * MIB, 1);
            assert!(Plan::new(mib * MIB, 16).logic_bytes >= 80 * MIB);
            assert!(plan.logic_bytes >= 96 * MIB, "{mib} MiB gives {plan:?}");
            assert!(plan.logic_bytes >= Plan::new((mib - 16).max(256) * MIB, 1).logic_bytes);
        }
    }

    #[test]
    fn the_default_admits_200_volumes() {
        assert!(Plan::new(1 << 30, 1).connections >= 400);
    }

    #[test]
    fn sizes_are_read_as_kubernetes_writes_them() {
        assert_eq!(parse("256Mi"), Ok(268435456));
        assert!(parse("256M").unwrap_err().contains("at least 256Mi"));
        assert!(parse("lots").unwrap_err().contains("such as 512Mi"));
    }
}
