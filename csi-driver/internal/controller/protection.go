package controller

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/csi-driver/internal/nqn"
	"orlop.io/orlop/internal/hostkey"
	"orlop.io/orlop/internal/hostreport"
)

// protect gives a new attachment the strongest protection that its node has, or says what that waits for.
func (s *Service) protect(ctx context.Context, attachment *v1alpha1.Attachment, volume *v1alpha1.Volume, cluster *v1alpha1.StorageCluster) (string, error) {
	host, security := attachment.Host, cluster.Spec.Security
	if !security.AuthenticatesHosts() || host == s.TestHost {
		return "", nil
	}
	report, awaited, err := s.hostReport(ctx, host)
	switch {
	case awaited != "" || err != nil:
		return awaited, err
	case report == nil || report.Authenticates:
		attachment.Authenticate, attachment.TLS = true, security.HostTLS
		if excess := len(hostkey.Identity(attachment.HostNQN, attachment.NQN)) - hostkey.MaxIdentityBytes; attachment.TLS && excess > 0 {
			return "", status.Errorf(codes.FailedPrecondition, "The names of Volume %q and node %q are together %d bytes too long for NVMe's TLS. "+
				"Use another node, or set spec.security.hostTLS to false", volume.Name, host, excess)
		}
		return "", nil
	case security.HostTLS:
		return "", status.Errorf(codes.FailedPrecondition, "Node %q has no DH-HMAC-CHAP in its kernel, which spec.security.hostTLS of StorageCluster %q needs. "+
			"Use another node or kernel, or set that to false", host, cluster.Name)
	}
	if attachment.HostAddresses = report.HostAddresses(); len(attachment.HostAddresses) == 0 {
		return fmt.Sprintf("the orlop-csi-node pod on node %q to report an IP address", host), nil
	}
	// Whatever goes by this name in place of the secret one must not admit a name that anyone can work out.
	attachment.HostNQN = nqn.Host(rand.Text())
	return s.awaitsAddressChecks(ctx, cluster)
}

// hostReport is nil where no plugin will report. Only a report lowers an attachment's protection.
func (s *Service) hostReport(ctx context.Context, host string) (report *hostreport.Report, awaited string, err error) {
	node := &storagev1.CSINode{}
	if err := s.API.Get(ctx, client.ObjectKey{Name: host}, node); apierrors.IsNotFound(err) {
		return nil, "", nil
	} else if err != nil {
		return nil, "", err
	}
	// A plugin reports before it registers. Until then, a report may be of the kernel that the node ran before.
	if !slices.ContainsFunc(node.Spec.Drivers, func(driver storagev1.CSINodeDriver) bool { return driver.Name == v1alpha1.CSIDriverName }) {
		return nil, fmt.Sprintf("the orlop-csi-node pod on node %q to register with kubelet", host), nil
	}
	if report, err = hostreport.Of(node); err != nil {
		return nil, "", status.Error(codes.FailedPrecondition, err.Error())
	}
	return report, "", nil
}

// awaitsAddressChecks holds an attachment back while any member's engine is from before these checks. Such an engine
// stores the attachment without its addresses and passes that on, also if it is down now and comes back later.
func (s *Service) awaitsAddressChecks(ctx context.Context, cluster *v1alpha1.StorageCluster) (string, error) {
	var nodes v1alpha1.StorageNodeList
	if err := s.API.List(ctx, &nodes); err != nil {
		return "", err
	}
	for i := range nodes.Items {
		node := &nodes.Items[i]
		if node.Status.Gateway == nil && slices.ContainsFunc(cluster.Status.Nodes, func(n v1alpha1.ClusterNode) bool { return n.Name == node.Name }) {
			return fmt.Sprintf("the orlop-node-agent pod on node %q to be upgraded, or that node to be removed", node.Name), nil
		}
	}
	return "", nil
}
