// Package node is the CSI node service. It keeps no state in memory: sysfs, the mount table, the
// Volume object and a file for each ticket say where each volume stands, so the plugin may be killed at any moment.
package node

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/csi-driver/internal/mounts"
	"orlop.io/orlop/csi-driver/internal/nqn"
	"orlop.io/orlop/csi-driver/internal/server"
	"orlop.io/orlop/csi-driver/nvme"
)

// Initiator is the kernel's NVMe host. See nvme.Initiator.
type Initiator interface {
	Prepare(ctx context.Context) error
	CanAuthenticate() bool
	Connect(target nvme.Target) error
	Disconnect(controller nvme.Controller) error
	Rekey(controller nvme.Controller, key string) error
	Rescan(controller nvme.Controller) error
	Protect(device nvme.Device) error
	Controllers() []nvme.Controller
	Devices() []nvme.Device
}

// Mounts is the node's mount table. See mounts.Table.
type Mounts interface {
	At(path string) (*mounts.Mount, error)
	Mount(source, path, fsType string, options []string) error
	MakeReadOnly(path string) error
	Unmount(path string) error
	Sync(path string) error
	Elsewhere(device, path string) (other string, err error)
	Writable(device string) (path string, err error)
	Everywhere(device string) (paths []string, err error)
	ShutDown(path, device string) bool
}

// Service answers the node's calls.
type Service struct {
	csi.UnimplementedNodeServer

	// Name is the Kubernetes node's.
	Name string
	// Namespace has the host key, and TicketDir the attachments' tickets.
	Namespace, TicketDir string
	// API must read from the API server, not from a cache.
	API client.Client
	// Watcher must have no timeout.
	Watcher   client.WithWatch
	Initiator Initiator
	Mounts    Mounts
	// Patience is how long a volume may have no serving path before a stage fails, and before the
	// writes that are queued for a volume which the node is leaving are given up.
	Patience time.Duration

	locks   server.Locks
	watches watches
	// By volume, what stops its running trim.
	trims sync.Map
	// Has the volumes whose paths are being removed, or just were. They must not be mended.
	released sync.Map
}

// NodeGetInfo gives the node's name as its id, and as its place for pinned volumes.
func (s *Service) NodeGetInfo(context.Context, *csi.NodeGetInfoRequest) (*csi.NodeGetInfoResponse, error) {
	return &csi.NodeGetInfoResponse{NodeId: s.Name, AccessibleTopology: server.TopologyOf(s.Name)}, nil
}

// NodeGetCapabilities lists the optional calls that are served.
func (*Service) NodeGetCapabilities(context.Context, *csi.NodeGetCapabilitiesRequest) (*csi.NodeGetCapabilitiesResponse, error) {
	response := &csi.NodeGetCapabilitiesResponse{}
	for _, call := range []csi.NodeServiceCapability_RPC_Type{
		csi.NodeServiceCapability_RPC_STAGE_UNSTAGE_VOLUME,
		csi.NodeServiceCapability_RPC_GET_VOLUME_STATS,
		csi.NodeServiceCapability_RPC_EXPAND_VOLUME,
		csi.NodeServiceCapability_RPC_SINGLE_NODE_MULTI_WRITER,
	} {
		response.Capabilities = append(response.Capabilities, &csi.NodeServiceCapability{
			Type: &csi.NodeServiceCapability_Rpc{Rpc: &csi.NodeServiceCapability_RPC{Type: call}},
		})
	}
	return response, nil
}

// locked does work on a volume under its lock. The work outlasts the caller's deadline, so that a
// slow mkfs ends once and is not started again and again. Errors come to name the volume and node.
func (s *Service) locked(ctx context.Context, volume string, work func(context.Context) error) error {
	release, err := s.locks.Take(v1alpha1.KindVolume, volume)
	if err != nil {
		return err
	}
	defer release()
	if err = work(context.WithoutCancel(ctx)); err == nil {
		return nil
	}
	failure, hasCode := status.FromError(err)
	code := failure.Code()
	if !hasCode {
		code = codes.Unavailable
	}
	return status.Error(code, fmt.Sprintf("Volume %q on node %q: %s", volume, s.Name, failure.Message()))
}

// pollInterval is how often sysfs is read while a call waits.
func (s *Service) pollInterval() time.Duration { return s.Patience / 300 }

func (s *Service) controllersOf(volume string) []nvme.Controller {
	return slices.DeleteFunc(s.Initiator.Controllers(), func(c nvme.Controller) bool { return !belongs(c.Subsystem, volume) })
}

func (s *Service) devicesOf(volume string) []nvme.Device {
	return slices.DeleteFunc(s.Initiator.Devices(), func(d nvme.Device) bool { return !belongs(d.Subsystem, volume) })
}

func belongs(subsystem, volume string) bool {
	name, ours := nqn.Volume(subsystem)
	return ours && name == volume
}
