# Each part adds its own prerequisites to the targets below, from hack/make.
SHELL := bash
.SHELLFLAGS := -euo pipefail -c
.DEFAULT_GOAL := build
.NOTPARALLEL:

ORLOP_CACHE ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/orlop
export ORLOP_CACHE

include $(sort $(wildcard hack/make/*.mk))

.PHONY: prepare build generate lint test test-unit test-local test-lab help

build: ## Install what is needed and build into bin/
generate: ## Rewrite the generated files
lint: ## Run the linters, and check that generated files are current
test-unit: ## Run the unit, simulator and envtest suites
test: prepare lint test-unit test-local test-lab ## Run the linters and the tests

# Side by side, because each has long stretches on one core. Tests run alone, since some measure.
prepare:
	@printf '%s\n' 'bin/orlop-engine lint-rust build-rust-tests' 'build-go lint-go lab-images' | xargs -P 2 -L 1 $(MAKE) --no-print-directory

help: ## List the targets
	@grep -hE '^[a-z0-9-]+:.*## ' $(MAKEFILE_LIST) | sed -E 's/:.*## /\t/' | sort | expand -t 16
