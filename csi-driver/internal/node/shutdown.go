package node

// A full pool fails a filesystem's writes, and ext4 and XFS then refuse all others until they are mounted anew.
// The plugin reports that on the Volume, the operator replaces the pods once there is room, and the
// next pod gets a new mount.

import (
	"context"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/csi-driver/internal/nqn"
	"orlop.io/orlop/csi-driver/internal/volumes"
	"orlop.io/orlop/csi-driver/nvme"
)

// ReportShutdowns keeps each mounted volume's ShutDownAnnotation true, until ctx ends.
func (s *Service) ReportShutdowns(ctx context.Context, interval time.Duration) {
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		controllers := s.Initiator.Controllers()
		for _, device := range s.Initiator.Devices() {
			name, ours := nqn.Volume(device.Subsystem)
			// With no path, a look at the filesystem could wait for one.
			if !ours || !slices.ContainsFunc(controllers, func(c nvme.Controller) bool { return c.Subsystem == device.Subsystem && c.Serving }) {
				continue
			}
			if err := s.checkFilesystem(ctx, name, device); err != nil {
				logr.FromContextOrDiscard(ctx).Error(err, "Cannot report the filesystem's state", "volume", name)
			}
		}
	}, interval)
}

func (s *Service) checkFilesystem(ctx context.Context, name string, device nvme.Device) error {
	stale := func() (value *string, isStale bool, err error) {
		path, err := s.Mounts.Writable(device.Number)
		if path == "" {
			return nil, false, err
		}
		volume := s.watches.volume(name)
		if !s.Mounts.ShutDown(path, device.Path) {
			return nil, volume != nil && volume.Annotations[v1alpha1.ShutDownAnnotation] != "", nil
		}
		text, err := s.shutDownValue(device)
		return &text, err == nil && (volume == nil || volume.Annotations[v1alpha1.ShutDownAnnotation] != text), err
	}
	if _, isStale, err := stale(); !isStale {
		return err
	}
	// Under the lock, a new mount and its pod cannot be taken for the old.
	return s.locked(ctx, name, func(ctx context.Context) error {
		value, isStale, err := stale()
		if !isStale {
			return err
		}
		return s.annotate(ctx, name, value)
	})
}

var podPattern = regexp.MustCompile(`/pods/([^/]+)/volumes/kubernetes\.io~csi/`)

func (s *Service) shutDownValue(device nvme.Device) (string, error) {
	paths, err := s.Mounts.Everywhere(device.Number)
	var pods []string
	for _, path := range paths {
		if match := podPattern.FindStringSubmatch(path); match != nil {
			pods = append(pods, match[1])
		}
	}
	slices.Sort(pods)
	return v1alpha1.ShutDownValue(s.Name, slices.Compact(pods)), err
}

// annotate removes the annotation if the value is nil.
func (s *Service) annotate(ctx context.Context, name string, value *string) error {
	patch, err := json.Marshal(map[string]any{"metadata": map[string]any{"annotations": map[string]*string{v1alpha1.ShutDownAnnotation: value}}})
	if err != nil {
		return err
	}
	volume := &v1alpha1.Volume{}
	volume.Name = name
	return s.API.Patch(ctx, volume, client.RawPatch(types.MergePatchType, patch))
}

// remountIfShutDown keeps a new pod from a dead filesystem. Kubelet stages a volume again only if no pod
// on the node has wanted it in between.
func (s *Service) remountIfShutDown(ctx context.Context, request *csi.NodePublishVolumeRequest) error {
	name, path := request.GetVolumeId(), request.GetStagingTargetPath()
	if bound, err := s.Mounts.At(request.GetTargetPath()); err != nil || bound != nil || request.GetVolumeCapability().GetMount() == nil {
		return err
	}
	staged, err := s.Mounts.At(path)
	if err != nil {
		return err
	}
	if staged == nil {
		// An earlier call may have unmounted it, and failed to mount it.
		if volume, _ := volumes.Get(ctx, s.API, name); volume == nil {
			return nil
		} else if node, _ := volume.ShutDown(); node != s.Name {
			return nil
		}
	} else {
		devices := s.devicesOf(name)
		found := slices.IndexFunc(devices, func(d nvme.Device) bool { return d.Number == staged.Device })
		if found < 0 || staged.ReadOnly || !s.Mounts.ShutDown(path, devices[found].Path) {
			return nil
		}
		if err := s.releaseShutDown(ctx, name, path, devices[found]); err != nil {
			return err
		}
	}
	return s.stage(ctx, &csi.NodeStageVolumeRequest{
		VolumeId: name, StagingTargetPath: path, VolumeCapability: request.GetVolumeCapability(), PublishContext: request.GetPublishContext(),
	})
}

// releaseShutDown reports first, because the annotation is what lets a later call finish the work.
func (s *Service) releaseShutDown(ctx context.Context, name, path string, device nvme.Device) error {
	value, err := s.shutDownValue(device)
	if err == nil {
		err = s.annotate(ctx, name, &value)
	}
	if err != nil {
		return err
	}
	if other, err := s.Mounts.Elsewhere(device.Number, path); err != nil {
		return err
	} else if other != "" {
		return fmt.Errorf("its filesystem has shut down, and is mounted anew once no pod holds it. One does at %s. The claim's events say what that waits for", other)
	}
	s.stopTrim(name)
	return s.Mounts.Unmount(path)
}
