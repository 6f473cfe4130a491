IMAGE ?= localhost/orlop:$(shell sed -n 's/^appVersion: //p' charts/orlop/Chart.yaml)
PLATFORM ?= linux/amd64
DOCKER ?= docker
# hack/setup/spdk-source.sh describes these. Every target that builds SPDK follows them.
export SPDK_SOURCE SPDK_HASH

IMAGE_FLAGS = --platform '$(PLATFORM)' $(foreach name,PLATFORM SPDK_SOURCE SPDK_HASH,--build-arg '$(name)=$($(name))')

.PHONY: image test-image

image: ## Build the image IMAGE with Docker, for PLATFORM, and with SPDK from SPDK_SOURCE
	$(DOCKER) build $(IMAGE_FLAGS) --tag '$(IMAGE)' .

test-image: ## Build the whole Dockerfile with buildah, and start the image's programs
	hack/test-image $(IMAGE_FLAGS)
