package local_test

import (
	"fmt"
	"net"
	"strings"
	"testing"

	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/e2e/nvmehost"
	"orlop.io/orlop/internal/hostkey"
	"orlop.io/orlop/internal/hostreport"
)

// register does what kubelet and the node plugin would.
func (c *cluster) register(t *testing.T, name string, authenticates bool, address string) {
	t.Helper()
	scheme := runtime.NewScheme()
	must(t, storagev1.AddToScheme(scheme))
	api, err := client.New(c.restConfig(t), client.Options{Scheme: scheme})
	must(t, err)
	node := &storagev1.CSINode{ObjectMeta: metav1.ObjectMeta{Name: name}}
	_, err = controllerutil.CreateOrUpdate(t.Context(), api, node, func() error {
		node.Annotations = map[string]string{hostreport.Annotation: fmt.Sprintf(`{"authenticates": %t, "addresses": ["fd00::9", %q]}`, authenticates, address)}
		node.Spec.Drivers = []storagev1.CSINodeDriver{{Name: v1alpha1.CSIDriverName, NodeID: name}}
		return nil
	})
	must(t, err)
}

// TestHostProtection tells hosts apart by their loopback addresses.
func TestHostProtection(t *testing.T) {
	c := newCluster(t, memoryDir(t), leastMemory).up(t, append([]string{"--nodes", "1"}, smallDrives...)...)
	c.register(t, "old", false, "127.0.0.2")
	c.register(t, "new", true, "127.0.0.2")
	attach := func(t *testing.T, name, node string, want v1alpha1.Protection) *podVolume {
		v, err := c.attachTo(t, name, node)
		must(t, err)
		wantEqual(t, "the protection", c.volumeObject(t, name).Status.Attachments[0].Protection, want)
		return v
	}
	connect := func(t *testing.T, v *podVolume, hostNQN, from string) (*nvmehost.Controller, error) {
		options := v.optionsFor(c.pathsOf(t, v.name)[0])
		options.HostNQN, options.Dial = hostNQN, (&net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(from)}}).DialContext
		host, err := nvmehost.Connect(options)
		if err == nil {
			t.Cleanup(host.Close)
		}
		return host, err
	}
	data := randomBytes(1, blockSize)

	inTurn(t, []subtest{
		{"Key", func(t *testing.T) {
			v := attach(t, "keyed", "new", v1alpha1.ProtectionKey)
			_, err := connect(t, v, v.HostNQN, "127.0.0.3")
			must(t, err)
		}},
		{"SecretNQN", func(t *testing.T) {
			v, other := attach(t, "secret", "old", v1alpha1.ProtectionSecretNQN), attach(t, "other", "old", v1alpha1.ProtectionSecretNQN)
			secret := hostkey.SecretHostNQN(v.ticket)
			wantEqual(t, "the Volume has the secret", strings.Contains(fmt.Sprintf("%+v", c.volumeObject(t, v.name)), secret), false)
			host, err := connect(t, v, secret, "127.0.0.2")
			must(t, err)
			for _, stranger := range [][2]string{{secret, "127.0.0.3"}, {v.HostNQN, "127.0.0.2"}, {hostkey.SecretHostNQN(other.ticket), "127.0.0.2"}} {
				_, err := connect(t, v, stranger[0], stranger[1])
				wantError(t, err, nvmehost.ConnectInvalidHost)
			}
			// A stranger that was let in would have replaced this controller.
			must(t, host.Write(0, data))

			c.register(t, "old", false, "127.0.0.3")
			c.awaitRevision(t, v.name, func(volume *v1alpha1.Volume) bool { return volume.Spec.Attachments[0].HostAddresses[1] == "127.0.0.3" })
			must(t, expect(0, data, host))
			_, err = connect(t, v, secret, "127.0.0.2")
			wantError(t, err, nvmehost.ConnectInvalidHost)
			moved, err := connect(t, v, secret, "127.0.0.3")
			must(t, err)
			must(t, expect(0, data, moved))
		}},
		{"TLSIsNeverLowered", func(t *testing.T) {
			c.patchSpec(t, `{"security": {"hostTLS": true}}`)
			_, err := c.attachTo(t, "refused", "old")
			must(t, mentions(fmt.Sprint(err), `Node "old" has no DH-HMAC-CHAP`, "hostTLS"))
			attach(t, "encrypted", "new", v1alpha1.ProtectionTLS)
		}},
		{"TurnedOff", func(t *testing.T) {
			c.patchSpec(t, `{"security": {"hostTLS": false, "hostAuthentication": false}}`)
			v := attach(t, "open", "old", v1alpha1.ProtectionNone)
			_, err := connect(t, v, v.HostNQN, "127.0.0.4")
			must(t, err)
		}},
	})
}

// awaitRevision returns when the volume is as wanted, and every engine follows that.
func (c *cluster) awaitRevision(t *testing.T, name string, isWanted func(*v1alpha1.Volume) bool) {
	t.Helper()
	eventually(t, func() error {
		volume := c.volumeObject(t, name)
		return unless(isWanted(volume) && volume.Status.FencedGeneration == volume.Generation, "the volume is %+v", volume)
	})
}
