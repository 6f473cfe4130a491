IMAGE_PROGRAMS := orlop-operator orlop-agent orlop-csi orlop-engine

.PHONY: image-programs lab-tools kuttl lab-images lab lab-reload demo kind test-upgrade test-manual test-hardware test-stock test-no-multipath test-replace stop-test-lab e2e

# What the Dockerfile copies into the image. Symbols stay, for backtraces.
image-programs: build-go bin/orlop-engine
	@mkdir -p bin/image
	@for program in $(IMAGE_PROGRAMS); do objcopy --strip-debug bin/$$program bin/image/$$program; done
	@objcopy --strip-debug "$$(hack/setup/tlshd.sh)" bin/image/tlshd

# hack/lab runs as root, so these are built beforehand, with the user's Go cache.
lab-tools: kube-tools
	@for tool in csi-provisioner csi-resizer csi-snapshotter csi-snapshot-metadata snapshot-controller csi-sanity; do hack/setup/gotool.sh $$tool >/dev/null; done

kuttl:
	@hack/setup/gotool.sh kuttl >/dev/null

lab-images: lab-tools kuttl
	@hack/setup/tlshd.sh >/dev/null
	@hack/lab prepare

demo: image-programs lab-tools ## Start the lab, install Orlop and show a pod's data
	@hack/lab demo

kind: kube-tools ## Do the same as demo on kind, with Docker
	@hack/kind

lab: image-programs lab-tools ## Start the lab, without Orlop
	@hack/lab up

lab-reload: image-programs ## Rebuild the image and restart Orlop in the running lab
	@hack/lab reload

# A lab that a killed run left behind would hold an old image, so these stop it first.
test-lab: image-programs lab-tools kuttl ## Run the kuttl suite that goes from install to a pod's data
	@ORLOP_LAB=test hack/lab down
	ORLOP_LAB=test hack/lab test install

test-upgrade: image-programs lab-tools kuttl ## Upgrade from the last release and convert its drives, under load
	@hack/setup/previous.sh >/dev/null
	@ORLOP_LAB=test hack/lab down
	ORLOP_LAB=test hack/lab test upgrade

# The lab's network reaches no mirror, so the images' packages go into buildah's cache beforehand.
test-manual: image-programs lab-tools kuttl ## Run the commands of the README and the install page
	@hack/lab images localhost/orlop dev bin
	@ORLOP_LAB=test hack/lab down
	ORLOP_LAB=test hack/lab test manual
	ORLOP_LAB=test $(MAKE) -o image-programs help demo
	@ORLOP_LAB=test hack/lab down

test-hardware: image-programs lab-tools kuttl ## Run suites with drives under VFIO and hosts on RDMA
	@ORLOP_LAB=test hack/lab down
	ORLOP_LAB=test hack/lab up --hardware
	ORLOP_LAB=test hack/lab test hardware fio power-cut hot-plug hugepages
	@ORLOP_LAB=test hack/lab down

test-stock: image-programs lab-tools kuttl ## Run suites on Debian 12's own kernel, with the default timings
	@ORLOP_LAB=test hack/lab down
	ORLOP_LAB=test hack/lab up --stock-kernel --defaults
	ORLOP_LAB=test hack/lab test install fio failover
	@ORLOP_LAB=test hack/lab down

test-no-multipath: image-programs lab-tools kuttl ## Run suites on that kernel with native multipath off
	@ORLOP_LAB=test hack/lab down
	ORLOP_LAB=test hack/lab up --stock-kernel --no-multipath
	ORLOP_LAB=test hack/lab test install fio failover grow kill shut-down
	@ORLOP_LAB=test hack/lab down

test-replace: image-programs lab-tools kuttl ## Replace every storage node under load
	@ORLOP_LAB=test hack/lab down
	ORLOP_LAB=test hack/lab test replace

# One suite, in the lab that the last one has left if that passed.
test-lab-%: image-programs lab-tools kuttl protoc
	@ORLOP_LAB=test hack/lab status &>/dev/null || { ORLOP_LAB=test hack/lab down && ORLOP_LAB=test hack/lab up; }
	ORLOP_LAB=test hack/lab test $* || { ORLOP_LAB=test hack/lab diagnose || true; ORLOP_LAB=test hack/lab down; exit 1; }

stop-test-lab:
	@ORLOP_LAB=test hack/lab down

e2e: test-upgrade test-manual test-hardware test-stock test-no-multipath test-replace protoc ## Run all the kuttl suites
	@ORLOP_LAB=test hack/lab down
	ORLOP_LAB=test hack/lab test
