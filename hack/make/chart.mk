# The chart carries copies of the generated CRDs and roles, because Helm reads nothing outside it.
CHART := charts/orlop

# $(call generate-chart,DIR) writes the copies into DIR.
define generate-chart
	rm -rf $(1) && mkdir -p $(1)/crds $(1)/roles
	cp config/crd/bases/*.yaml $(1)/crds/
	for program in operator agent; do cp "config/rbac/$$program/role.yaml" "$(1)/roles/$$program.yaml"; done
endef

.PHONY: generate-chart lint-chart
generate: generate-chart
lint: lint-chart

generate-chart: generate-go
	$(call generate-chart,$(CHART)/generated)

lint-chart: kube-tools
	$(call generate-chart,$(ORLOP_CACHE)/generated-chart)
	@diff -ru $(CHART)/generated $(ORLOP_CACHE)/generated-chart || { echo "$(CHART)/generated is out of date. Run: make generate" >&2; exit 1; }
	$(KUBE_BIN)/helm lint --strict --kube-version 1.30.0 $(CHART)
