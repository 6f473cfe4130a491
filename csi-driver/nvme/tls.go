package nvme

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
	"k8s.io/klog/v2"

	"orlop.io/orlop/csi-driver/internal/nqn"
	"orlop.io/orlop/internal/hostkey"
)

// How long tlshd may take to start.
const handshakePatience = 10 * time.Second

// ErrNoTLS is for a kernel that cannot connect by TLS.
var ErrNoTLS = errors.New("the kernel has no TLS for NVMe. Use Linux 6.7 or later with that built in, " +
	"or set spec.security.hostTLS to false in the StorageCluster and delete the pod")

// CanEncrypt is to TLS as CanAuthenticate is to keys.
func (i *Initiator) CanEncrypt() bool {
	return strings.Contains(attribute(i.Dev, "nvme-fabrics"), "tls_key")
}

// keyring is the kernel's for NVMe, in which a path looks up its PSK each time that it connects.
type keyring struct {
	serial int
	// Orlop's.
	psks []psk
}

type psk struct {
	serial              int
	identity, subsystem string
}

// parseKeys takes the text of /proc/keys. The serial is zero if the kernel has no such keyring.
func parseKeys(text string) (ring keyring) {
	for line := range strings.Lines(text) {
		fields := strings.Fields(line)
		if len(fields) < 10 {
			continue
		}
		serial, _ := strconv.ParseInt(fields[0], 16, 32)
		// A description is followed by a colon and a size.
		kind, words := fields[7], fields[8:len(fields)-1]
		description, subsystem := strings.TrimSuffix(strings.Join(words, " "), ":"), strings.TrimSuffix(words[len(words)-1], ":")
		if _, ours := nqn.Volume(subsystem); kind == "psk" && ours {
			ring.psks = append(ring.psks, psk{int(serial), description, subsystem})
		} else if kind == "keyring" && description == ".nvme" && fields[5] == "0" {
			ring.serial = int(serial)
		}
	}
	return ring
}

func readKeyring() keyring { return parseKeys(attribute("/proc", "keys")) }

// putPSK replaces a PSK of the same identity, unless this plugin has put that one.
func (i *Initiator) putPSK(ring keyring, subsystem, identity, key string) error {
	if last, _ := i.pskKeys.Load(subsystem); last == key {
		return nil
	}
	secret, err := hostkey.PSK(key, identity)
	if err != nil {
		return err
	}
	ring.retain(subsystem)
	if _, err = unix.AddKey("psk", identity, secret, ring.serial); err != nil {
		return fmt.Errorf("giving the kernel the PSK: %w", err)
	}
	i.pskKeys.Store(subsystem, key)
	return nil
}

// retain keeps a PSK alive for a while, in the keyring of a thread that then ends. The kernel would remove
// a path for good if its key were gone at the end of a handshake.
func (k keyring) retain(subsystem string) {
	for _, p := range k.psks {
		if p.subsystem != subsystem {
			continue
		}
		linked := make(chan struct{})
		go func() {
			runtime.LockOSThread()
			// Only who has its keyring may link a key. That fails for one that was replaced before.
			for _, serial := range []int{k.serial, p.serial} {
				_, _ = unix.KeyctlInt(unix.KEYCTL_LINK, serial, unix.KEY_SPEC_THREAD_KEYRING, 0, 0)
			}
			close(linked)
			time.Sleep(time.Minute)
		}()
		<-linked
	}
}

func (i *Initiator) prepareTLS(target Target) error {
	ring := readKeyring()
	if ring.serial == 0 || !i.CanEncrypt() {
		return ErrNoTLS
	}
	i.serveHandshakes()
	return i.putPSK(ring, target.Subsystem, hostkey.Identity(target.Host, target.Subsystem), target.Key)
}

// renewPSK does nothing for a subsystem without TLS.
func (i *Initiator) renewPSK(subsystem, key string) error {
	ring := readKeyring()
	if at := slices.IndexFunc(ring.psks, func(p psk) bool { return p.subsystem == subsystem }); at >= 0 {
		return i.putPSK(ring, subsystem, ring.psks[at].identity, key)
	}
	return nil
}

// dropPSK does nothing while the subsystem has a path.
func (i *Initiator) dropPSK(subsystem string) {
	if slices.ContainsFunc(i.Controllers(), func(c Controller) bool { return c.Subsystem == subsystem }) {
		return
	}
	i.pskKeys.Delete(subsystem)
	ring := readKeyring()
	for _, p := range ring.psks {
		if p.subsystem == subsystem {
			// One that was replaced is listed for a while, and is no longer in the keyring.
			_, _ = unix.KeyctlInt(unix.KEYCTL_UNLINK, p.serial, ring.serial, 0, 0)
		}
	}
}

// ResumeHandshakes lets the paths that an earlier plugin made reconnect.
func (i *Initiator) ResumeHandshakes() {
	if len(readKeyring().psks) > 0 {
		i.serveHandshakes()
	}
}

// serveHandshakes keeps tlshd running, to which the kernel hands each TLS handshake. It ends with the container.
func (i *Initiator) serveHandshakes() {
	i.handshakes.Do(func() {
		go func() {
			for ; ; time.Sleep(time.Second) {
				tlshd := exec.CommandContext(context.Background(), "tlshd", "--stderr")
				// It looks up each gateway's name for its log, and a reconnect must not wait for DNS.
				tlshd.Env, tlshd.Stderr = append(os.Environ(), "RES_OPTIONS=attempts:0"), os.Stderr
				klog.ErrorS(tlshd.Run(), "tlshd has ended, and paths with TLS cannot connect until it is back")
			}
		}()
	})
}
