package node

import (
	"context"
	"fmt"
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
	registrationListener, err := server.Listen(ctx, filepath.Join(kubeletDir, "plugins_registry", v1alpha1.CSIDriverName+"-reg.sock"))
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
