# The local cluster and its suite.
.PHONY: build-local test-options test-dashboards space crash thrash faults scale corpus

build: build-local
build-local: kube-tools
	CGO_ENABLED=0 go build -o bin/orlop-local ./hack/localcluster

# $(call local-suite,ARGUMENTS) runs one package at a time, since some tests measure.
local-suite = CGO_ENABLED=0 PATH="$$PATH:/usr/sbin:/sbin" go test -count 1 -p 1 -v -timeout 60m $(1)

# These are apart so that make test stays under 50 minutes on a new machine.
OPTION_TESTS := ^Test(Accelerator|Polling|Classes|TwoNodes|MoreNodesThanCopies|OneNodeWithHugeFiles|AlertsFireAndClear)

test-local: build ## Run the local cluster's suite
	@source hack/setup/common.sh && apt_install util-linux e2fsprogs fdisk iproute2 openssl tcpdump
	$(call local-suite,./e2e/nvmehost ./e2e/local -skip 'WithoutAFlush|^TestFault|^TestScale|^TestCorpus|^TestWatching|^TestThrash|^TestSpace|$(OPTION_TESTS)')

test-options: build ## Run the local cluster with other shapes, classes and cards, and test the alerts
	$(call local-suite,./e2e/local -run '$(OPTION_TESTS)')

test-dashboards: build ## Test the dashboard in Chromium, and Grafana's queries in Prometheus
	@source hack/setup/common.sh && apt_install chromium fonts-dejavu-core
	$(call local-suite,./e2e/local -run TestWatching)

space: build ## Write ten times the drives' size, in duplicates and in overwrites
	$(call local-suite,./e2e/local -run TestSpace -fills 10)

crash: build ## Crash the real engines 100 times under load, and again with each flush taken out
	$(call local-suite,./e2e/local -run Crash -crashes 100)

scale: build ## Measure large and many snapshots, chains of clones, a thousand volumes, fairness and the read cache
	$(call local-suite,./e2e/local -run '^TestScale')

corpus: build ## Measure dense compression on the Calgary and Canterbury corpora, which the folder CORPUS holds
	$(call local-suite,./e2e/local -run TestCorpus -corpus '$(abspath $(CORPUS))')

DURATION ?= 30m
thrash: build ## Give the real engines a random fault every 5 s, for 30 minutes or DURATION
	$(call local-suite,./e2e/local -timeout 0 -run Thrash -thrash $(DURATION))

LOAD ?= 10m
# A user other than root can make network namespaces and mounts only inside a user namespace.
as-namespace-root = $(if $(filter 0,$(shell id -u)),,-exec 'unshare --map-root-user --mount')
faults: build ## Damage drives, restore and wipe etcd, cut the network, freeze an API server, rebuild a node, and run full load for 10 minutes or LOAD
	@source hack/setup/common.sh && apt_install util-linux iproute2 iptables chromium fonts-dejavu-core
	@hack/setup/previous.sh >/dev/null
	$(call local-suite,$(as-namespace-root) ./e2e/local -run '^TestFault' -load $(LOAD))
