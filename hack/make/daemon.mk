# The engine's program. Its crates need SPDK_DIR, which hack/setup/spdk.sh prints.
.PHONY: spdk bin/orlop-engine test-engine

spdk:
	@hack/setup/spdk.sh >/dev/null

build: bin/orlop-engine
# install replaces the file, so engines that are running keep theirs.
bin/orlop-engine: spdk
	cd node-agent/engine && SPDK_DIR=$$(../../hack/setup/spdk.sh) cargo build --release --locked --target-dir target -p orlop-engine
	install -D node-agent/engine/target/release/orlop-engine $@

test-local: test-engine
test-engine: bin/orlop-engine ## Test the engine's program alone
	CGO_ENABLED=0 go test -count 1 -v ./e2e/engine
