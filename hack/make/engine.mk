# Lints and tests the Rust workspace, and runs the simulator.
CARGO := cd node-agent/engine && SPDK_DIR=$$(../../hack/setup/spdk.sh) cargo
SEEDS ?= 10000

.PHONY: lint-rust build-rust-tests test-rust test-rust-devices sim soak planted-bugs fuzz
lint: lint-rust
test-unit: test-rust

lint-rust: spdk
	$(CARGO) fmt --all --check
	$(CARGO) clippy --workspace --all-targets --locked -- -D warnings
	$(CARGO) clippy --workspace --all-targets --locked $(HOOKS) -- -D warnings

build-rust-tests: spdk
	$(CARGO) test --workspace --locked $(HOOKS) --no-run

test-rust: spdk ## Run the Rust unit tests and a slice of the simulator's seeds
	@source hack/setup/common.sh && apt_install valgrind
	$(CARGO) test --workspace --locked $(HOOKS)

test-devices: test-rust-devices
test-rust-devices: spdk
	@source hack/setup/common.sh && apt_install util-linux mount e2fsprogs xfsprogs
	export PATH="$$PATH:/usr/sbin:/sbin" $(if $(filter 0,$(shell id -u)),,CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_RUNNER=sudo) && \
		$(CARGO) test --workspace --locked $(HOOKS) --bin orlop-engine -- --ignored device_tests

sim: ## Run 10,000 simulator seeds, or SEEDS of them
	cd node-agent/engine && cargo run --locked --profile soak -p orlop-sim -- --count $(SEEDS)

# One seed in seven has a single node, so this leaves over 100,000 with more.
# Giving memory back between seeds would only have the kernel zero it again.
soak: ## Run 117,000 simulator seeds, or those of them that this simulator has yet to pass
	cd node-agent/engine && cargo build --locked --profile soak -p orlop-sim
	MIMALLOC_PURGE_DELAY=-1 hack/soak node-agent/engine/target/soak/orlop-sim 117000

planted-bugs: ## Plant protocol bugs one at a time, each of which the simulator must find
	hack/planted-bugs

FUZZ_SECONDS ?= 600
fuzz: ## Fuzz the parsers of peer messages and of drives, for ten minutes or FUZZ_SECONDS
	hack/fuzz $(FUZZ_SECONDS)
