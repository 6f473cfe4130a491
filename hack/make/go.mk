# Builds, lints and unit-tests all Go packages, and generates the API's and the socket's code.
export CGO_ENABLED := 0

GO_PROGRAMS := orlop-operator:operator orlop-agent:node-agent orlop-csi:csi-driver
GO_GENERATED := api/v1alpha1/zz_generated.deepcopy.go config/crd/bases node-agent/enginepb/engine.pb.go \
	node-agent/enginepb/engine_grpc.pb.go config/rbac/operator config/rbac/agent docs/api.md

# $(call generate-go,DIR) writes the generated files under DIR.
define generate-go
	go tool controller-gen object crd paths=./api/... \
		output:object:dir=$(1)/api/v1alpha1 output:crd:dir=$(1)/config/crd/bases
	go run ./hack/crdlimits $(1)/config/crd/bases/*.yaml
	go tool controller-gen rbac:roleName=orlop-operator paths=./operator/... output:rbac:dir=$(1)/config/rbac/operator
	go tool controller-gen rbac:roleName=orlop-agent paths=./node-agent/internal/... output:rbac:dir=$(1)/config/rbac/agent
	protoc --plugin=protoc-gen-go="$$(go tool -n protoc-gen-go)" --go_out=$(1) --go_opt=module=orlop.io/orlop \
		--plugin=protoc-gen-go-grpc="$$(go tool -n protoc-gen-go-grpc)" --go-grpc_out=$(1) --go-grpc_opt=module=orlop.io/orlop \
		-I node-agent/proto engine.proto
	mkdir -p $(1)/docs && go tool crd-ref-docs --log-level WARN --source-path api --max-depth 30 --renderer markdown \
		--config hack/api-reference/config.yaml --templates-dir hack/api-reference --output-path $(1)/docs/api.md
endef

.PHONY: build-go generate-go lint-go lint-generated-go test-go protoc
build: build-go
generate: generate-go
lint: lint-go lint-generated-go
test-unit: test-go

# gRPC's debug pages are never served, and their templates keep the linker from dropping 15 MB of a program.
build-go: ## Build the Go programs
	for program in $(GO_PROGRAMS) kubectl-orlop:cli; do go build -tags grpcnotrace -o "bin/$${program%:*}" "./$${program#*:}/cmd"; done

protoc:
	@source hack/setup/common.sh && apt_install protobuf-compiler

generate-go: protoc
	$(call generate-go,.)

lint-generated-go: CHECK := $(ORLOP_CACHE)/generated-go
lint-generated-go: protoc
	rm -rf $(CHECK) && mkdir -p $(CHECK)
	$(call generate-go,$(CHECK))
	@for path in $(GO_GENERATED); do \
		diff -ru -I '^//.*protoc  ' "$$path" "$(CHECK)/$$path" || { echo "$$path is out of date. Run: make generate" >&2; exit 1; }; \
	done

# The linter's cache holds absolute paths, so one that checkouts share reports another checkout's findings.
lint-go: kube-tools
	GOLANGCI_LINT_CACHE=$(CURDIR)/bin/lint-cache $(KUBE_BIN)/golangci-lint run --allow-serial-runners

.PHONY: test-devices
test-devices: ## Wipe loop devices, which needs root or sudo
	@source hack/setup/common.sh && apt_install util-linux mount e2fsprogs
	PATH="$$PATH:/usr/sbin:/sbin" go test $(if $(filter 0,$(shell id -u)),,-exec sudo) -tags devices -run Device ./node-agent/internal/blockdev

# The tests put real signatures on files, and run against the real API server.
test-go: kube-tools ## Run the Go unit and envtest suites
	@source hack/setup/common.sh && apt_install util-linux e2fsprogs xfsprogs fdisk
	KUBEBUILDER_ASSETS=$(KUBE_BIN) ORLOP_TEST_CRDS="$$(hack/setup/crds.sh)" PATH="$$PATH:/usr/sbin:/sbin" go test $$(go list ./... | grep -v /e2e/) ./e2e/bench
