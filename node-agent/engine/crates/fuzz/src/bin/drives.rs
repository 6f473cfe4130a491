#![no_main]

use std::sync::LazyLock;

use orlop_fuzz::drives::Store;

static STORE: LazyLock<Store> = LazyLock::new(Store::written);

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    STORE.open(input);
});
