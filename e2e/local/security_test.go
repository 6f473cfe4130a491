package local_test

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/e2e/nvmehost"
	"orlop.io/orlop/internal/hostkey"
	"orlop.io/orlop/internal/peertls"
	"orlop.io/orlop/internal/ports"
)

func TestSecurity(t *testing.T) {
	c := newCluster(t, memoryDir(t), leastMemory, "ORLOP_TEST_CONTROL=1").up(t, smallDrives...)
	inTurn(t, []subtest{
		{"HostKeys", c.testHostKeys},
		{"HostTLS", c.testHostTLS},
		{"PeerTLS", c.testPeerTLS},
		{"WithoutTheAPI", c.testCredentialsWithoutTheAPI},
		{"TLSOff", func(t *testing.T) {
			c.underLoad(t, func(target, *load) {
				c.patchSpec(t, `{"security": {"peerTLS": false}}`)
				eventually(t, func() error { return c.greet(t, 1, nil) })
			})
		}},
	})
}

func (c *cluster) secret(t *testing.T, name string) *corev1.Secret {
	t.Helper()
	secret := &corev1.Secret{}
	must(t, c.api(t).Get(t.Context(), client.ObjectKey{Namespace: "orlop-system", Name: name}, secret))
	return secret
}

// awaitNewSecrets spares the operator's half minute.
func (c *cluster) awaitNewSecrets(t *testing.T, change func()) {
	t.Helper()
	before := c.storageCluster(t).Status.Security.Secrets
	change()
	c.patchSpec(t, `{"overcommitPercent": %d}`, 900_000+time.Now().UnixMilli()%100_000)
	eventually(t, func() error {
		var nodes v1alpha1.StorageNodeList
		must(t, c.api(t).List(t.Context(), &nodes))
		for _, node := range nodes.Items {
			if node.Status.Secrets == before {
				return fmt.Errorf("%s has the old secrets", node.Name)
			}
		}
		return nil
	})
}

func (v target) refusesKey(t *testing.T, key string) {
	t.Helper()
	for node := range v.Paths {
		options := v.options(node + 1)
		options.Key = key
		_, err := nvmehost.Connect(options)
		wantError(t, err, map[bool]nvmehost.Status{true: nvmehost.AuthenticationRequired, false: nvmehost.InternalError}[key == ""])
	}
}

func (c *cluster) testHostKeys(t *testing.T) {
	v, other := c.volume(t, "keyed", "32Mi", "--authenticate"), c.volume(t, "other", "32Mi", "--authenticate")
	// This host would not reconnect, so it shows that no refused one takes its path.
	host, m := v.connect(t, 1), newModel(32*mib)
	l := m.startLoad(t, everyday, host)
	must(t, l.await(mib))
	v.refusesKey(t, "")
	v.refusesKey(t, other.Key)

	c.awaitNewSecrets(t, func() { must(t, c.api(t).Delete(t.Context(), c.secret(t, hostkey.SecretName))) })
	v.refusesKey(t, v.Key)
	must(t, l.await(mib))
	must(t, l.stop())
	host.Close()
	rotated := c.volume(t, "keyed", "32Mi", "--authenticate")
	wantEqual(t, "the attachment", rotated.NQN, v.NQN)
	must(t, m.verify(rotated.multipath(t, 1, 2, 3)))
}

// leaks says whether a capture of all of the nodes' ports shows what a host writes and reads meanwhile.
func (c *cluster) leaks(t *testing.T, access string) bool {
	t.Helper()
	var filters []string
	for _, node := range c.nodes() {
		for _, port := range ports.Numbers(c.endpoint(t, node)) {
			filters = append(filters, fmt.Sprint("tcp port ", port))
		}
	}
	// The buffer holds the whole capture. In immediate mode it would hold only a few packets.
	words := []string{"sudo", "tcpdump", "-i", "lo", "-U", "-B", "262144", "-w", "-", strings.Join(filters, " or ")}
	if os.Geteuid() == 0 {
		words = words[1:]
	}
	var captured bytes.Buffer
	tcpdump := exec.Command(words[0], words[1:]...)
	tcpdump.Stdout = &captured
	messages, err := tcpdump.StderrPipe()
	must(t, errors.Join(err, tcpdump.Start()))
	// It says so when it listens.
	_, err = messages.Read(make([]byte, 1))
	must(t, err)

	const plaintext = "the customer's card number is 4111"
	data := bytes.Repeat([]byte(plaintext), mib)[:4*mib]
	host := c.anyPathVolume(t, "plain", "32Mi", "compression=none", access).connect(t, 1)
	defer host.Close()
	must(t, errors.Join(write(host, 0, data), expect(0, data, host)))
	// The kernel hands over the last packets after a second.
	time.Sleep(2500 * time.Millisecond)
	must(t, tcpdump.Process.Signal(os.Interrupt))
	summary, _ := io.ReadAll(messages)
	must(t, tcpdump.Wait())
	if captured.Len() < 4*len(data) || !bytes.Contains(summary, []byte("\n0 packets dropped by kernel")) {
		t.Fatalf("the capture of %d bytes is not whole: %s", captured.Len(), summary)
	}
	return bytes.Contains(captured.Bytes(), []byte(plaintext))
}

// greet is nil if an engine answers a peer's first message.
func (c *cluster) greet(t *testing.T, node int, config *tls.Config) error {
	at := c.endpoint(t, node)
	conn, err := net.Dial("tcp", net.JoinHostPort(at.Address, strconv.Itoa(int(at.PeerPort))))
	must(t, err)
	defer func() { _ = conn.Close() }()
	must(t, conn.SetDeadline(time.Now().Add(patience)))
	if config != nil {
		conn = tls.Client(conn, config)
	}
	hello := append([]byte("ORLOPEER"), make([]byte, 76)...)
	if _, err = conn.Write(hello); err == nil {
		_, err = io.ReadFull(conn, hello)
	}
	return err
}

func clientOf(t *testing.T, data map[string][]byte) *tls.Config {
	pair, err := tls.X509KeyPair(data["tls.crt"], data["tls.key"])
	must(t, err)
	config := &tls.Config{ServerName: peertls.Name, RootCAs: x509.NewCertPool(), Certificates: []tls.Certificate{pair}}
	config.RootCAs.AppendCertsFromPEM(data["ca.crt"])
	return config
}

// forAnotherProgram is signed by the engines' own authority.
func forAnotherProgram(t *testing.T, data map[string][]byte) tls.Certificate {
	authority, err := tls.X509KeyPair(data["ca.crt"], data["ca.key"])
	must(t, err)
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(t, err)
	template := &x509.Certificate{DNSNames: []string{"shop.example"}, NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour)}
	signed, err := x509.CreateCertificate(rand.Reader, template, authority.Leaf, key.Public(), authority.PrivateKey)
	must(t, err)
	return tls.Certificate{Certificate: [][]byte{signed}, PrivateKey: key}
}

func (c *cluster) testPeerTLS(t *testing.T) {
	wantEqual(t, "plaintext with TLS for hosts alone", c.leaks(t, "--tls"), true)
	version := c.shardMap(t).Version
	c.underLoad(t, func(_ target, l *load) {
		c.patchSpec(t, `{"security": {"peerTLS": true}}`)
		for _, node := range c.nodes() {
			eventually(t, func() error { return unless(c.greet(t, node, nil) != nil, "node %d links without TLS", node) })
		}
		must(t, l.await(32*mib))

		secret := c.secret(t, peertls.SecretName)
		config := clientOf(t, secret.Data)
		must(t, c.greet(t, 1, config))
		foreign, err := peertls.Issue(nil, time.Now())
		must(t, err)
		for name, certificate := range map[string]tls.Certificate{
			"none": {}, "another authority's": clientOf(t, foreign).Certificates[0], "another program's": forAnotherProgram(t, secret.Data),
		} {
			refused := config.Clone()
			refused.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &certificate, nil }
			err := c.greet(t, 1, refused)
			t.Logf("as a certificate, %s: %v", name, err)
			must(t, unless(err != nil, "it was answered"))
		}

		// As cert-manager renews it: in place, and with no key of the authority.
		secret.Data, err = peertls.Issue(secret.Data, time.Now())
		must(t, err)
		delete(secret.Data, "ca.key")
		c.awaitNewSecrets(t, func() { must(t, c.api(t).Update(t.Context(), secret)) })
		renewed := clientOf(t, secret.Data).Certificates[0].Leaf
		config.VerifyConnection = func(state tls.ConnectionState) error {
			return unless(state.PeerCertificates[0].Equal(renewed), "that is the old certificate")
		}
		for _, node := range c.nodes() {
			must(t, c.greet(t, node, config))
		}
	})
	wantEqual(t, "the map's version, which an eviction raises", c.shardMap(t).Version, version)
	wantEqual(t, "plaintext with TLS for engines alone", c.leaks(t, "--authenticate"), true)
	wantEqual(t, "plaintext with both", c.leaks(t, "--tls"), false)
}

func unless(holds bool, format string, args ...any) error {
	if holds {
		return nil
	}
	return fmt.Errorf(format, args...)
}

func (c *cluster) testCredentialsWithoutTheAPI(t *testing.T) {
	v := c.volume(t, "other", "32Mi", "--authenticate")
	c.do(t, "kill", "kubernetes")
	c.each(t, "kill", 1, 2, 3)
	c.each(t, "start", 1, 2, 3)
	host, data := v.multipath(t, 1, 2, 3), randomBytes(9, mib)
	must(t, errors.Join(write(host, 0, data), expect(0, data, host)))
	c.do(t, "start", "kubernetes")
	c.awaitHealthy(t)
	wantEqual(t, "plaintext after a restart", c.leaks(t, "--tls"), false)
}
