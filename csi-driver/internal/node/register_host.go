package node

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/go-logr/logr"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/internal/hostreport"
)

// Prober says what the kernel has. See nvme.Initiator.
type Prober interface {
	Prepare(ctx context.Context) error
	CanAuthenticate() bool
}

// HostReporter is a node service that also tells the cluster how its node can prove who it is.
type HostReporter struct {
	csi.NodeServer
	// Name is the Kubernetes node's.
	Name   string
	API    client.Client
	Kernel Prober
	// Addresses lists those of the node.
	Addresses func() ([]netip.Addr, error)

	mu   sync.Mutex
	sent []byte
}

// NodeGetInfo is kubelet's last call before it lists the driver in the CSINode, for which attachments wait.
func (r *HostReporter) NodeGetInfo(ctx context.Context, request *csi.NodeGetInfoRequest) (*csi.NodeGetInfoResponse, error) {
	// A Node that was made anew has no CSINode until this call succeeds. Follow then fills that.
	if err := r.report(ctx, true); client.IgnoreNotFound(err) != nil {
		return nil, status.Error(codes.Unavailable, err.Error())
	}
	return r.NodeServer.NodeGetInfo(ctx, request)
}

// Follow reports each change until ctx ends: a node's addresses change, and a module may be installed late.
func (r *HostReporter) Follow(ctx context.Context, interval time.Duration) {
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		if err := r.report(ctx, false); err != nil {
			logr.FromContextOrDiscard(ctx).Error(err, "Gateways may not know this node's addresses")
		}
	}, interval)
}

// report with `always` also fills a CSINode that kubelet has made anew.
func (r *HostReporter) report(ctx context.Context, always bool) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	addresses, err := r.Addresses()
	if err != nil {
		return fmt.Errorf("listing the addresses of node %q: %w", r.Name, err)
	}
	// A kernel without its driver cannot be asked. It is taken to lack keys, since a secret NQN works on any.
	text, err := json.Marshal(hostreport.Report{
		Authenticates: r.Kernel.Prepare(ctx) == nil && r.Kernel.CanAuthenticate(),
		Addresses:     addresses[:min(len(addresses), v1alpha1.MaxHostAddresses)],
	})
	if err != nil || !always && bytes.Equal(text, r.sent) {
		return err
	}
	patch, err := json.Marshal(map[string]any{"metadata": map[string]any{"annotations": map[string]string{hostreport.Annotation: string(text)}}})
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	r.sent = nil
	if err := r.API.Patch(ctx, &storagev1.CSINode{ObjectMeta: metav1.ObjectMeta{Name: r.Name}}, client.RawPatch(types.MergePatchType, patch)); err != nil {
		return fmt.Errorf("annotating CSINode %q: %w", r.Name, err)
	}
	r.sent = text
	return nil
}

// InterfaceAddresses are those that a connection to a gateway can come from, on any storage subnet.
// They leave out interfaces that are down, such as the one on which kube-proxy keeps every Service's address.
func InterfaceAddresses() ([]netip.Addr, error) {
	interfaces, err := net.Interfaces()
	if err != nil {
		return nil, err
	}
	// Go reads every interface's addresses anew for each one, and a node has an interface for each pod.
	all, err := net.InterfaceAddrs()
	if err != nil {
		return nil, err
	}
	found := unicast(all)
	for _, link := range interfaces {
		if link.Flags&net.FlagUp == 0 {
			// It may just have gone, and its addresses with it.
			idle, _ := link.Addrs()
			for _, address := range unicast(idle) {
				// Another interface may have it too.
				if i := slices.Index(found, address); i >= 0 {
					found = slices.Delete(found, i, i+1)
				}
			}
		}
	}
	return found, nil
}

func unicast(addresses []net.Addr) (found []netip.Addr) {
	for _, address := range addresses {
		if prefix, err := netip.ParsePrefix(address.String()); err == nil && prefix.Addr().IsGlobalUnicast() {
			found = append(found, prefix.Addr())
		}
	}
	return found
}
