# Each is a target. The lab's shared suites come last, since their lab runs on between them.
SUITES ?= lint test-unit test-local test-options test-dashboards test-devices space crash faults scale thrash $(if $(CORPUS),corpus) \
	planted-bugs fuzz soak test-image test-lab test-upgrade test-manual test-hardware test-stock test-no-multipath test-replace \
	$(addprefix test-lab-,$(filter-out install,$(or $(shell hack/lab suites),$(error "hack/lab suites" lists none))))

.PHONY: qualify qualify-build qualify-suites qualify-table

qualify: ## Run every suite, or SUITES, that has yet to pass on this commit, all on one build
	@hack/qualify run $(SUITES)

qualify-table: ## Show which suites have passed, and on which commit
	@hack/qualify table $(SUITES)

# For the nightly workflow, which gives each suite a job of its own.
qualify-build:
	@hack/qualify build

qualify-suites:
	@echo $(SUITES)
