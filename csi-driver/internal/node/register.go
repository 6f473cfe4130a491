package node

import (
	"context"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/go-logr/logr"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	registration "k8s.io/kubelet/pkg/apis/pluginregistration/v1"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/csi-driver/internal/server"
)

// Serve answers CSI calls on a socket in kubelet's folder, and registers that socket with kubelet.
// The folder must have the same path here as on the node.
func Serve(ctx context.Context, kubeletDir string, service csi.NodeServer) error {
	socket := filepath.Join(kubeletDir, "plugins", v1alpha1.CSIDriverName, "csi.sock")
	// Kubelet calls the CSI socket as soon as it sees the other, so this one comes first.
	csiListener, err := server.Listen(ctx, socket)
	if err != nil {
		return err
	}
	registrationListener, err := listenForKubelet(ctx, filepath.Join(kubeletDir, "plugins_registry"))
	if err != nil {
		_ = csiListener.Close()
		return err
	}

	registrar := &registrar{socket: socket, refused: make(chan error, 1)}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		return server.Serve(ctx, csiListener, func(s grpc.ServiceRegistrar) {
			csi.RegisterIdentityServer(s, server.Identity{})
			csi.RegisterNodeServer(s, service)
		})
	})
	group.Go(func() error {
		return server.Serve(ctx, registrationListener, func(s grpc.ServiceRegistrar) {
			registration.RegisterRegistrationServer(s, registrar)
		})
	})
	group.Go(func() error {
		// Ending the process shows the refusal in the pod's status, and the restart registers again.
		select {
		case err := <-registrar.refused:
			return err
		case <-ctx.Done():
			return nil
		}
	})
	return group.Wait()
}

// listenForKubelet opens a registration socket that is named for this boot. Kubelet has been dialing
// the one that a power cut left, and backs off from that path for up to two minutes. Within a boot the
// name stays, because kubelet keeps deregistering and registering in order only for one path.
func listenForKubelet(ctx context.Context, dir string) (net.Listener, error) {
	boot, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil {
		return nil, err
	}
	stale, err := fs.Glob(os.DirFS(dir), v1alpha1.CSIDriverName+"-*.sock")
	if err != nil {
		return nil, err
	}
	for _, name := range stale {
		if err := os.Remove(filepath.Join(dir, name)); err != nil {
			return nil, err
		}
	}
	// A socket's whole path has at most 107 bytes.
	return server.Listen(ctx, filepath.Join(dir, fmt.Sprintf("%s-%.8s.sock", v1alpha1.CSIDriverName, boot)))
}

type registrar struct {
	registration.UnimplementedRegistrationServer
	socket  string
	refused chan error
}

func (r *registrar) GetInfo(context.Context, *registration.InfoRequest) (*registration.PluginInfo, error) {
	return &registration.PluginInfo{
		Type:              registration.CSIPlugin,
		Name:              v1alpha1.CSIDriverName,
		Endpoint:          r.socket,
		SupportedVersions: []string{"1.0.0"},
	}, nil
}

func (r *registrar) NotifyRegistrationStatus(ctx context.Context, status *registration.RegistrationStatus) (*registration.RegistrationStatusResponse, error) {
	if status.GetPluginRegistered() {
		logr.FromContextOrDiscard(ctx).Info("Registered with kubelet")
	} else {
		select {
		case r.refused <- fmt.Errorf("kubelet refused the plugin: %s", status.GetError()):
		default:
		}
	}
	return &registration.RegistrationStatusResponse{}, nil
}
