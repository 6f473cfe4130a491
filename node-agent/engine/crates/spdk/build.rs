use std::env;
use std::path::PathBuf;

/// Linked whole: their modules register from constructors, which nothing refers to.
const WHOLE: &str = "spdk_event spdk_event_accel spdk_event_bdev spdk_event_iobuf spdk_event_keyring \
    spdk_event_sock spdk_event_vmd spdk_nvmf spdk_bdev spdk_accel spdk_sock_posix spdk_env_dpdk \
    spdk_nvme spdk_idxd rte_mempool_ring rte_bus_pci rte_bus_vdev rte_bus_auxiliary rte_common_qat rte_common_mlx5 \
    rte_compress_mlx5 rte_compress_isal rte_eal";
const AS_NEEDED: &str = "spdk_init spdk_vmd spdk_rdma_provider spdk_rdma_utils spdk_sock spdk_keyring spdk_notify spdk_dma spdk_thread \
    spdk_trace spdk_rpc spdk_jsonrpc spdk_json spdk_util spdk_log rte_compressdev rte_cryptodev rte_hash rte_net rte_rcu rte_mbuf rte_mempool rte_ring rte_pci rte_telemetry \
    rte_argparse rte_kvargs rte_log isal isal_crypto";
const SHARED: &str = "ssl crypto numa uuid lz4 ibverbs rdmacm mlx5";
const SHIM: [&str; 12] = [
    "answers",
    "app",
    "bdev",
    "digest",
    "hosts",
    "keys",
    "listen",
    "nvme",
    "openssl",
    "path",
    "transport",
    "zeroing",
];

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-env-changed=SPDK_DIR");
    println!("cargo::rerun-if-changed=shim");
    let spdk = PathBuf::from(
        env::var_os("SPDK_DIR").ok_or("SPDK_DIR is not set. Run: export SPDK_DIR=$(hack/setup/spdk.sh)")?,
    );
    let include = spdk.join("include");

    let mut build = cc::Build::new();
    build
        .include(&include)
        .define("_GNU_SOURCE", None)
        .flag("-Wno-unused-parameter")
        .link_lib_modifier("+whole-archive");
    build.clone().files(SHIM.map(|name| format!("shim/{name}.c"))).compile("orlop_shim");
    // DPDK's headers need the instructions that it was built for.
    build
        .include(spdk.join("dpdk/build/include"))
        .flag("-march=corei7")
        .file("shim/card.c")
        .compile("orlop_card");

    bindgen::builder()
        .headers(["shim/orlop.h", "shim/devices.h"])
        .clang_arg(format!("-I{}", include.display()))
        .allowlist_item("(orlop|ORLOP)_.*")
        .allowlist_function("spdk_(get_thread|thread_send_msg|poller_register|interrupt_register)")
        .allowlist_function("spdk_nvmf_subsystem_(create|start|stop|pause|resume|destroy|set_sn|set_mn)")
        .allowlist_function("spdk_nvmf_subsystem_set_(ana_reporting|cntlid_range)")
        .allowlist_function("spdk_bdev_(unregister|notify_blockcnt_change)")
        .opaque_type("spdk_(bdev|bdev_io|nvmf_qpair|json_val)")
        .prepend_enum_name(false)
        .generate_comments(false)
        .layout_tests(false)
        .generate()?
        .write_to_file(PathBuf::from(env::var("OUT_DIR")?).join("sys.rs"))?;

    for folder in ["build/lib", "dpdk/build/lib", "isa-l/.libs", "isa-l-crypto/.libs"] {
        println!("cargo::rustc-link-search=native={}", spdk.join(folder).display());
    }
    for (kind, names) in
        [("static:+whole-archive,-bundle", WHOLE), ("static:-bundle", AS_NEEDED), ("dylib", SHARED)]
    {
        for name in names.split_whitespace() {
            println!("cargo::rustc-link-lib={kind}={name}");
        }
    }
    Ok(())
}
