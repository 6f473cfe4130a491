package main

import (
	"context"
	"fmt"

	"github.com/container-storage-interface/spec/lib/go/csi"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/csi-driver/volumeid"
)

const fromKey = "from"

func (c *cluster) snapshot(ctx context.Context, volume, name string) error {
	if volume == "" || name == "" {
		return usageError("VOLUME or NAME is empty")
	}
	if err := c.enterRunning(); err != nil {
		return err
	}
	api, err := newAPIClient()
	if err != nil {
		return err
	}
	if err := checkUnused(ctx, api, name, &v1alpha1.Volume{}); err != nil {
		return err
	}
	return callCSI(ctx, func(ctx context.Context, controller csi.ControllerClient) error {
		_, err := controller.CreateSnapshot(ctx, &csi.CreateSnapshotRequest{Name: name, SourceVolumeId: volumeid.ForName(volume)})
		return err
	})
}

// checkUnused keeps volumes' and snapshots' names apart, since `from` and `delete` take either.
func checkUnused(ctx context.Context, api client.Client, name string, other v1alpha1.Stored) error {
	err := api.Get(ctx, client.ObjectKey{Name: volumeid.ForName(name)}, other)
	if err == nil && !other.AsVolume().Spec.DeleteData {
		return fmt.Errorf("%s has that name. Choose another", other.AsVolume().Title())
	}
	return client.IgnoreNotFound(err)
}

// contentSource takes `from` out of the parameters.
func contentSource(ctx context.Context, api client.Client, parameters map[string]string) (*csi.VolumeContentSource, error) {
	name, given := parameters[fromKey]
	if !given {
		return nil, nil
	}
	delete(parameters, fromKey)
	key := client.ObjectKey{Name: volumeid.ForName(name)}
	if err := api.Get(ctx, key, &v1alpha1.Snapshot{}); !apierrors.IsNotFound(err) {
		snapshot := &csi.VolumeContentSource_SnapshotSource{SnapshotId: key.Name}
		return &csi.VolumeContentSource{Type: &csi.VolumeContentSource_Snapshot{Snapshot: snapshot}}, err
	}
	err := api.Get(ctx, key, &v1alpha1.Volume{})
	if apierrors.IsNotFound(err) {
		return nil, fmt.Errorf("from=%s names no snapshot and no volume", name)
	}
	volume := &csi.VolumeContentSource_VolumeSource{VolumeId: key.Name}
	return &csi.VolumeContentSource{Type: &csi.VolumeContentSource_Volume{Volume: volume}}, err
}
