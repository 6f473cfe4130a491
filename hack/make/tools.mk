KUBE_BIN := $(ORLOP_CACHE)/kube/bin

.PHONY: kube-tools lint-shell

kube-tools:
	@hack/setup/kube.sh >/dev/null

lint: lint-shell
lint-shell:
	hack/setup/shellcheck.sh
