# The engine's program. Its crates need SPDK_DIR, which hack/setup/spdk.sh prints.
.PHONY: spdk bin/orlop-engine bin/orlop-engine-hooks test-engine

HOOKS := --features orlop-engine/test-hooks

spdk:
	@hack/setup/spdk.sh >/dev/null

build: bin/orlop-engine bin/orlop-engine-hooks
# install replaces the file, so engines that are running keep theirs.
bin/orlop-engine: spdk
	cd node-agent/engine && SPDK_DIR=$$(../../hack/setup/spdk.sh) cargo build --release --locked --target-dir target -p orlop-engine
	install -D node-agent/engine/target/release/orlop-engine $@

# The engine with its test hooks, for hack/local alone. In the dev profile it shares the unit tests' crates, as long as
# it selects the same packages. A suite that measures speed with a hook pays for a second release build.
HOOKS_PROFILE ?= $(if $(filter scale bench-cores,$(MAKECMDGOALS)),release,dev)
bin/orlop-engine-hooks: spdk
	cd node-agent/engine && SPDK_DIR=$$(../../hack/setup/spdk.sh) cargo build --profile $(HOOKS_PROFILE) --locked --target-dir target \
		$(if $(filter dev,$(HOOKS_PROFILE)),--workspace --bin,-p) orlop-engine $(HOOKS)
	install -D node-agent/engine/target/$(HOOKS_PROFILE:dev=debug)/orlop-engine $@

test-local: test-engine
test-engine: bin/orlop-engine ## Test the engine's program alone
	CGO_ENABLED=0 go test -count 1 -v ./e2e/engine
