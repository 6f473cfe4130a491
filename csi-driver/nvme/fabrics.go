package nvme

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"
	"unicode"

	"golang.org/x/sys/unix"

	"orlop.io/orlop/csi-driver/internal/nqn"
)

// Target is one gateway of a subsystem.
type Target struct {
	Subsystem string
	Host      string
	Address   string
	Port      int
	// Key is for DH-HMAC-CHAP, or empty.
	Key string
	// TLS needs a Key.
	TLS  bool
	RDMA bool
	// HasFallback is for a gateway on two subnets. Such a path is given up sooner.
	HasFallback bool
}

// Connect adds a path. The kernel opens the connection in the caller's network namespace, which
// must therefore be the node's: a pod's would end with the pod.
func (i *Initiator) Connect(target Target) error {
	options, err := i.options(target)
	if err != nil {
		return err
	}
	if target.Key != "" && !i.CanAuthenticate() {
		return ErrNoAuthentication
	}
	if target.RDMA && (len(glob(i.Sys, "class/infiniband/*")) == 0 || i.load(context.Background(), "nvme_rdma") != nil) {
		return errors.New("the node has no RDMA device, or its kernel has no nvme-rdma")
	}
	if target.HasFallback {
		// The kernel would wait for TCP to give up, and hold up all other connects meanwhile.
		conn, err := net.DialTimeout("tcp", net.JoinHostPort(target.Address, strconv.Itoa(target.Port)), time.Duration(i.KeepAliveSeconds)*time.Second)
		if err != nil {
			return err
		}
		_ = conn.Close()
	}
	if target.TLS {
		if err = i.prepareTLS(target); err != nil {
			return err
		}
		defer i.dropPSK(target.Subsystem)
	}
	fabrics, err := os.OpenFile(filepath.Join(i.Dev, "nvme-fabrics"), os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer func() { _ = fabrics.Close() }()
	for began := time.Now(); ; time.Sleep(100 * time.Millisecond) {
		// The kernel answers so while tlshd is not listening.
		if _, err = fabrics.WriteString(options); !errors.Is(err, unix.ESRCH) || time.Since(began) > handshakePatience {
			break
		}
	}
	if err != nil && !errors.Is(err, unix.EALREADY) {
		return err
	}
	return i.hideSecrets(target.Subsystem)
}

func (i *Initiator) options(target Target) (string, error) {
	// The kernel splits at commas and newlines, and has no quoting.
	for name, value := range map[string]string{"subsystem's NQN": target.Subsystem, "host's NQN": target.Host, "address": target.Address} {
		if strings.ContainsFunc(value, func(r rune) bool { return r == ',' || unicode.IsControl(r) }) {
			// The host's NQN may be a secret.
			return "", fmt.Errorf("the %s holds a comma or a control character", name)
		}
	}
	if _, err := netip.ParseAddr(target.Address); err != nil {
		return "", err
	}
	transport, keepAlive := "tcp", i.KeepAliveSeconds
	if target.RDMA {
		transport = "rdma"
	}
	if target.HasFallback {
		// A gateway takes up to twice this to let another path have the token.
		keepAlive = (keepAlive + 2) / 3
	}
	options := []string{
		"transport=" + transport,
		"traddr=" + target.Address,
		"trsvcid=" + strconv.Itoa(target.Port),
		"nqn=" + target.Subsystem,
		"hostnqn=" + target.Host,
		"hostid=" + nqn.HostID(target.Host),
		// Each queue is a connection, which costs the engine memory, and one core serves them all.
		"nr_io_queues=1",
		// I/O waits through an outage of any length. By default it would fail after ten minutes.
		"ctrl_loss_tmo=-1",
		"reconnect_delay=1",
		"keep_alive_tmo=" + strconv.Itoa(keepAlive),
	}
	if target.Key != "" {
		options = append(options, keyAttribute+"="+target.Key)
	}
	if target.TLS {
		options = append(options, "tls")
	}
	return strings.Join(options, ","), nil
}
