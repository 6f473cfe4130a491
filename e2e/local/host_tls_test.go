package local_test

import (
	"context"
	"encoding/hex"
	"errors"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"syscall"
	"testing"

	"orlop.io/orlop/e2e/nvmehost"
	"orlop.io/orlop/internal/hostkey"
)

// tunnel is a connection through OpenSSL's client, since Go's TLS has no PSKs.
type tunnel struct {
	net.Conn
	client *exec.Cmd
}

// Close sends no TLS alert, as when a host loses power.
func (t tunnel) Close() error { return errors.Join(t.client.Process.Kill(), t.Conn.Close()) }

func (v target) dialTLS(_ context.Context, _, address string) (net.Conn, error) {
	return v.openTunnel(address)
}

func (v target) openTunnel(address string, flags ...string) (net.Conn, error) {
	identity := hostkey.Identity(v.HostNQN, v.NQN)
	psk, err := hostkey.PSK(v.Key, identity)
	if err != nil {
		return nil, err
	}
	pair, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	near, far := os.NewFile(uintptr(pair[0]), "near"), os.NewFile(uintptr(pair[1]), "far")
	client := exec.Command("openssl", "s_client", "-quiet", "-no_ign_eof", "-nocommands", "-connect", address,
		"-ciphersuites", "TLS_AES_128_GCM_SHA256", "-psk_identity", identity, "-psk", hex.EncodeToString(psk))
	client.Args = append(client.Args, flags...)
	client.Stdin, client.Stdout = far, far
	conn, err := net.FileConn(near)
	if err = errors.Join(err, client.Start(), near.Close(), far.Close()); err != nil {
		return nil, err
	}
	go func() { _ = client.Wait() }()
	return tunnel{conn, client}, nil
}

func (c *cluster) testHostTLS(t *testing.T) {
	v, other := c.volume(t, "private", "32Mi", "--tls"), c.volume(t, "second", "32Mi", "--tls")
	refused := func(what string, options nvmehost.Options) {
		t.Helper()
		_, err := nvmehost.Connect(options)
		t.Logf("%s: %v", what, err)
		must(t, unless(err != nil, "it was admitted"))
	}
	// This host would not reconnect, so it shows that others' failures do not end its connections.
	host, m := v.connect(t, 1), newModel(32*mib)
	l := m.startLoad(t, everyday, host)
	must(t, l.await(mib))
	// With SPDK's default for TLS, a gateway would have one record under way for each round trip.
	sockets, err := exec.Command("ss", "--tcp", "--memory", "--numeric", "sport", "=", strconv.Itoa(v.Paths[0].Port)).Output()
	must(t, err)
	must(t, unless(regexp.MustCompile(`,tb\d{6}`).Match(sockets), "the gateway's send buffers are under 100 KB:\n%s", sockets))

	plain, stolen := v.options(1), v
	plain.Dial, stolen.Key = nil, other.Key
	refused("no TLS, on its port", plain)
	plain.Address = net.JoinHostPort(v.Paths[0].Address, strconv.Itoa(int(c.endpoint(t, 1).NVMePort)))
	refused("no TLS, on the other port", plain)
	options := v.options(1)
	options.Dial = stolen.dialTLS
	refused("another attachment's key as the PSK", options)
	// Linux drops a connection on which a session ticket comes. OpenSSL would save it.
	session, options := filepath.Join(t.TempDir(), "session"), other.options(1)
	options.Dial = func(_ context.Context, _, address string) (net.Conn, error) {
		return other.openTunnel(address, "-sess_out", session)
	}
	second, err := nvmehost.Connect(options)
	must(t, err)
	second.Close()
	_, err = os.Stat(session)
	must(t, unless(os.IsNotExist(err), "the gateway sent a session ticket"))
	must(t, l.await(16*mib))

	c.awaitNewSecrets(t, func() { must(t, c.api(t).Delete(t.Context(), c.secret(t, hostkey.SecretName))) })
	rotated := c.volume(t, "private", "32Mi", "--tls")
	options = rotated.options(1)
	options.Dial = v.dialTLS
	refused("the old PSK", options)
	must(t, l.await(mib))
	must(t, l.stop())
	host.Close()
	must(t, m.verify(rotated.multipath(t, 1, 2, 3)))
}
