/// The functions of SPDK that the shim's `zeroing.c` goes before. Only a program's own build script can tell its linker.
const WRAPPED: [&str; 2] = ["nvmf_bdev_ctrlr_write_zeroes_cmd", "nvmf_bdev_ctrlr_dsm_cmd"];

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    for name in WRAPPED {
        println!("cargo::rustc-link-arg=-Wl,--wrap={name}");
    }
}
