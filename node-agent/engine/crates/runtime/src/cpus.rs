//! Decides which of the process's CPUs serve I/O.

use std::fs;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use rustix::thread::CpuSet;

use crate::drives::Drive;

pub const MAX_CORES: i64 = 16;

#[derive(Clone)]
pub struct Cpus {
    /// What the process started with.
    pub allowed: CpuSet,
    /// Those that may serve I/O.
    pub serving: Vec<usize>,
    pub cores: usize,
}

impl Cpus {
    pub fn new(allowed: CpuSet, wanted: Option<Vec<usize>>, cores: usize) -> Result<Cpus, String> {
        let all: Vec<usize> = (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).collect();
        if let Some(cpu) = wanted.iter().flatten().find(|cpu| !all.contains(cpu)) {
            return Err(format!("this process may not use CPU {cpu}. Give --cpus some of {all:?}."));
        }
        let is_wanted = |cpu: &usize| wanted.as_ref().is_none_or(|wanted| wanted.contains(cpu));
        let serving: Vec<usize> = all.into_iter().filter(is_wanted).collect();
        if cores > serving.len() {
            tracing::warn!(
                "Running on {} of {cores} cores, since this process may use no more CPUs",
                serving.len()
            );
        }
        Ok(Cpus { allowed, cores: cores.min(serving.len()), serving })
    }

    /// A set for each core, the reactor's first.
    pub fn assign(&self, drives: &[Drive]) -> Vec<CpuSet> {
        let devices = drives.iter().filter_map(|drive| drive.file.as_ref()?.metadata().ok());
        let numbers =
            devices.map(|one| if one.file_type().is_block_device() { one.rdev() } else { one.dev() });
        let sets = self.near(Path::new("/sys"), numbers).into_iter().map(|cpus| {
            let mut set = CpuSet::new();
            cpus.into_iter().for_each(|cpu| set.set(cpu));
            set
        });
        sets.collect()
    }

    /// The sets share no CPU, since Linux tends to stack threads that wake each other.
    fn near(&self, sys: &Path, devices: impl Iterator<Item = u64>) -> Vec<Vec<usize>> {
        let nodes: Vec<u32> = devices.filter_map(|device| numa_node(sys, device)).collect();
        let node = nodes.iter().max_by_key(|node| nodes.iter().filter(|other| other == node).count());
        let is_near = |cpu: &usize| {
            node.is_some_and(|n| sys.join(format!("devices/system/node/node{n}/cpu{cpu}")).exists())
        };
        let (mut cpus, far): (Vec<usize>, Vec<usize>) = self.serving.iter().copied().partition(is_near);
        let missing = if cpus.is_empty() { far.len() } else { self.cores.saturating_sub(cpus.len()) };
        cpus.extend(&far[..missing]);
        (0..self.cores).map(|core| cpus.iter().copied().skip(core).step_by(self.cores).collect()).collect()
    }
}

fn numa_node(sys: &Path, device: u64) -> Option<u32> {
    let (major, minor) = (rustix::fs::major(device), rustix::fs::minor(device));
    let folder = sys.join(format!("dev/block/{major}:{minor}")).canonicalize().ok()?;
    // A multipath NVMe drive hangs from its subsystem, which has links to the controllers.
    let controllers = |folder: &Path| -> Vec<PathBuf> {
        let entries = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
        entries.filter(|_| folder.join("subsysnqn").exists()).collect()
    };
    let mut candidates =
        folder.ancestors().flat_map(|folder| [vec![folder.into()], controllers(folder)].concat());
    candidates.find_map(|folder| fs::read_to_string(folder.join("numa_node")).ok()?.trim().parse().ok())
}

/// Lets this thread, when woken, run ahead of a busy pod on its CPU, with no larger share. Linux before 6.12 ignores it.
pub fn ask_for_short_turns() {
    // SAFETY: it is plain integers.
    let mut attributes: libc::sched_attr = unsafe { std::mem::zeroed() };
    let size = size_of_val(&attributes);
    // SAFETY: both calls use only `attributes`, whose size they are given.
    unsafe {
        if libc::syscall(libc::SYS_sched_getattr, 0, &raw mut attributes, size, 0) == 0 {
            attributes.sched_runtime = 100_000;
            libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cpus(allowed: &[usize], wanted: Option<&[usize]>, cores: usize) -> Result<Cpus, String> {
        let mut set = CpuSet::new();
        allowed.iter().for_each(|&cpu| set.set(cpu));
        Cpus::new(set, wanted.map(<[_]>::to_vec), cores)
    }

    #[test]
    fn cores_keep_to_the_allowed_cpus_and_prefer_those_near_most_drives() {
        let sys = tempfile::tempdir().unwrap();
        let write = |name: &str, text: &str| {
            let path = sys.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        };
        (0..8).for_each(|cpu| write(&format!("devices/system/node/node{}/cpu{cpu}", cpu / 4), ""));
        write("devices/pci/a/numa_node", "0\n");
        write("devices/pci/b/numa_node", "-1\n");
        write("devices/virtual/nvme-subsys0/subsysnqn", "");
        write("devices/virtual/nvme-subsys0/nvme0/numa_node", "1\n");
        write("dev/block/x", "");
        for (minor, drive) in
            ["pci/a/block/sda", "pci/b/block/sdb", "virtual/nvme-subsys0/nvme0n1"].iter().enumerate()
        {
            write(&format!("devices/{drive}/size"), "");
            std::os::unix::fs::symlink(
                format!("../../devices/{drive}"),
                sys.path().join(format!("dev/block/8:{minor}")),
            )
            .unwrap();
        }
        let near = |cores, minors: &[u32]| {
            let devices = minors.iter().map(|&minor| rustix::fs::makedev(8, minor));
            cpus(&[1, 2, 4, 5, 6], None, cores).unwrap().near(sys.path(), devices)
        };
        assert_eq!(near(1, &[0]), [[1, 2]]);
        assert_eq!(near(2, &[2, 0, 2]), [vec![4, 6], vec![5]]);
        assert_eq!(near(3, &[0]), [[1], [2], [4]]);
        assert_eq!(near(1, &[1, 9]), [[1, 2, 4, 5, 6]]);
    }

    #[test]
    fn there_are_no_more_cores_than_cpus() {
        assert_eq!(cpus(&[0, 1, 2], Some(&[2, 1, 1]), 4).unwrap().cores, 2);
        assert!(cpus(&[0, 1], Some(&[2]), 1).err().unwrap().contains("may not use CPU 2"));
    }
}
