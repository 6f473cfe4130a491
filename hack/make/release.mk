.PHONY: release

release: image-programs kube-tools ## Build the images, the chart and the CLI into bin/release, for the registry REGISTRY
	@REGISTRY='$(REGISTRY)' DOWNLOADS='$(DOWNLOADS)' PLATFORMS='$(PLATFORMS)' hack/release
