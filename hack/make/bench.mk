.PHONY: bench-tools bench bench-disk bench-steady bench-cores bench-size bench-missed bench-features bench-store

bench-tools: build
	CGO_ENABLED=0 go build -o bin/orlop-bench ./e2e/bench
	@hack/setup/fio.sh >/dev/null

# $(call bench-suite,NAME). docs/contributing/benchmarks.md lists what BENCH_FLAGS takes.
bench-suite = bin/orlop-bench -spdk "$$(hack/setup/spdk.sh)" -plugin "$$(hack/setup/fio.sh)" -suite $(1) $(BENCH_FLAGS)

bench: bench-tools ## Compare Orlop with a plain SPDK mirror and Ceph, on two cores
	@source hack/setup/common.sh && apt_install ceph-mon ceph-osd
	$(call bench-suite,compare)

bench-disk: bench-tools ## Compare Orlop with the mirror, with the drives on a disk
	$(call bench-suite,disk -systems 'mirror|orlop' -workloads '^(headline|write)$$|commit')

bench-steady: bench-tools ## Hold a rate for ten minutes on drives that are 80% full
	$(call bench-suite,steady)

bench-cores: bench-tools ## Compare one engine on two cores with itself on one
	$(call bench-suite,cores)

bench-size: bench-tools ## Compare a node that holds 64 GiB with one that holds 1, and measure its background jobs
	$(call bench-suite,size)

bench-missed: bench-tools ## Time a node's return, a changed-block list and a snapshot's delete, with 8 GiB and 1 TiB of stripes
	$(call bench-suite,missed)

bench-features: bench-tools ## Time CSI's calls, the CLI, the dashboard, background jobs, dense and TLS
	$(call bench-suite,features)

bench-store: ## Measure the store alone at 1 million, 100 million and 1 billion blocks, or at BLOCKS
	cd node-agent/engine && cargo run --locked --release -p orlop-store-bench -- $(if $(BLOCKS),--blocks $(BLOCKS)) $(BENCH_FLAGS)
