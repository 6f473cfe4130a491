//! The kernel modules that the options need. SPDK looks for them only as it starts.

use std::fs;
use std::process::Command;

use orlop_spdk::Settings;

const DMA_LIMIT: &str = "/sys/module/vfio_iommu_type1/parameters/dma_entry_limit";

/// Where this fails, the agent says what is not used.
pub fn load(settings: &Settings) {
    let hardware = settings.hardware;
    let modprobe = |names: &[&str]| drop(Command::new("modprobe").arg("--all").args(names).status());
    if hardware.rdma {
        modprobe(&["rdma_ucm"]);
    }
    if hardware.drives || hardware.accelerators {
        modprobe(&["vfio-pci", "vfio_iommu_type1"]);
        // DPDK maps each page of its pool by itself, and Linux allows 65,535 mappings by default.
        let needed = if hardware.hugepages { 0 } else { settings.pool_bytes() / 4096 + 1024 };
        let limit = fs::read_to_string(DMA_LIMIT).ok().and_then(|text| text.trim().parse::<usize>().ok());
        if limit.is_some_and(|limit| limit < needed) {
            tracing::info!("Raising {DMA_LIMIT} to {needed}: {:?}", fs::write(DMA_LIMIT, needed.to_string()));
        }
    }
}
