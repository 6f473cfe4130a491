.PHONY: bench

# BENCH_FLAGS takes -runs, -runtime and -tmpfs.
bench: build ## Compare Orlop with a plain SPDK mirror, on two cores
	CGO_ENABLED=0 go build -o bin/orlop-bench ./e2e/bench
	plugin=$$(hack/setup/fio.sh) && bin/orlop-bench -spdk "$$(hack/setup/spdk.sh)" -plugin "$$plugin" $(BENCH_FLAGS)
