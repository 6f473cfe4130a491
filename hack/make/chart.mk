# The chart carries copies of the generated CRDs and roles, because Helm reads nothing outside it.
CHART := charts/orlop

# $(call generate-chart,DIR) writes the copies into DIR.
define generate-chart
	rm -rf $(1) && mkdir -p $(1)/crds $(1)/roles
	cp config/crd/bases/*.yaml $(1)/crds/
	for program in operator agent; do cp "config/rbac/$$program/role.yaml" "$(1)/roles/$$program.yaml"; done
endef

SNAPSHOT_CRDS := $(CHART)/charts/snapshot-crds/crds
SNAPSHOT_TYPES := github.com/kubernetes-csi/external-snapshotter/client/v8/apis

# $(call generate-snapshot-crds,DIR) takes the version of the types from hack/tools/go.mod.
# The API server admits a group under k8s.io only with the annotation.
define generate-snapshot-crds
	rm -rf $(1)
	generator=$$(go tool -n controller-gen) && cd hack/tools && "$$generator" crd:maxDescLen=0 \
		paths=$(SNAPSHOT_TYPES)/volumesnapshot/v1 paths=$(SNAPSHOT_TYPES)/volumegroupsnapshot/v1 output:crd:dir=$(abspath $(1))
	sed -i 's|^  annotations:$$|&\n    api-approved.kubernetes.io: https://github.com/kubernetes-csi/external-snapshotter/pull/1337|' $(1)/*.yaml
endef

.PHONY: generate-chart lint-chart
generate: generate-chart
lint: lint-chart

generate-chart: generate-go
	$(call generate-chart,$(CHART)/generated)
	$(call generate-snapshot-crds,$(SNAPSHOT_CRDS))

lint-chart: kube-tools
	$(call generate-chart,$(ORLOP_CACHE)/generated-chart)
	@diff -ru $(CHART)/generated $(ORLOP_CACHE)/generated-chart || { echo "$(CHART)/generated is out of date. Run: make generate" >&2; exit 1; }
	$(call generate-snapshot-crds,$(ORLOP_CACHE)/generated-snapshot-crds)
	@diff -ru $(SNAPSHOT_CRDS) $(ORLOP_CACHE)/generated-snapshot-crds || { echo "$(SNAPSHOT_CRDS) is out of date. Run: make generate" >&2; exit 1; }
	for enabled in false true; do $(KUBE_BIN)/helm lint --strict --kube-version 1.31.0 --set snapshotController.enabled=$$enabled $(CHART); done
