package nvme

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// ErrNoAuthentication is for a kernel that cannot prove a key.
var ErrNoAuthentication = errors.New("the attachment needs a key, but the kernel has no DH-HMAC-CHAP. Delete the pod, so that the volume is attached anew")

// Prepare loads the modules that volumes need, and says what the kernel lacks.
func (i *Initiator) Prepare(ctx context.Context) error {
	if err := i.load(ctx, "nvme_tcp"); err != nil {
		return fmt.Errorf("the kernel has no nvme-tcp driver (%w). Install the kernel's nvme-tcp module "+
			"(on Ubuntu it is in linux-modules-extra), or run the pod on another node", err)
	}
	if i.HasNativeMultipath() {
		return nil
	}
	if err := i.load(ctx, "dm_multipath"); err != nil {
		return fmt.Errorf("the kernel has neither native NVMe multipath nor dm-multipath (%w). Install its dm-multipath module, "+
			"boot the node with nvme_core.multipath=Y, or run the pod on another node", err)
	}
	// It comes with dm-multipath. If it is built in, sysfs does not show it.
	_ = i.load(ctx, "dm_round_robin")
	return nil
}

// HasNativeMultipath says whether the kernel fails over between paths by itself. Call Prepare first.
func (i *Initiator) HasNativeMultipath() bool {
	// Only a kernel that is built with it has iopolicy. RHEL 10 has that, and no switch to turn it off.
	parameters := filepath.Join(i.Sys, "module/nvme_core/parameters")
	if enabled := attribute(parameters, "multipath"); enabled != "" {
		return enabled == "Y"
	}
	return exists(parameters, "iopolicy")
}

// CanAuthenticate says whether the kernel has DH-HMAC-CHAP. Call Prepare first.
func (i *Initiator) CanAuthenticate() bool {
	// The kernel lists its options when the device is read. But Linux 6.1 lists this one, and takes it, even
	// when it is built without the code.
	if !strings.Contains(attribute(i.Dev, "nvme-fabrics"), keyAttribute) {
		return false
	}
	// nvme-core exports this function for nvme-fabrics. Without the code it is an inline stub, which has no symbol.
	i.authCode.Do(func() { i.authCode.found = i.hasSymbol("nvme_auth_negotiate") })
	return i.authCode.found
}

func (i *Initiator) hasSymbol(name string) bool {
	symbols, err := os.Open(filepath.Join(i.Proc, "kallsyms"))
	if err != nil {
		return false
	}
	defer func() { _ = symbols.Close() }()
	wanted := []byte(" " + name)
	for lines := bufio.NewScanner(symbols); lines.Scan(); {
		if bytes.Contains(lines.Bytes(), wanted) {
			return true
		}
	}
	return false
}
