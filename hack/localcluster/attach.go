package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/node-agent/enginepb"
)

// access is what the flags of `volume` say of the test host's attachment.
type access struct{ anyPath, authenticate, tls bool }

func accessOf(attachment *v1alpha1.Attachment) access {
	return access{attachment.AnyPath, attachment.Authenticate, attachment.TLS}
}

func testAttachment(volume *v1alpha1.Volume) *v1alpha1.Attachment {
	for i, attachment := range volume.Spec.Attachments {
		if attachment.Host == testHost {
			return &volume.Spec.Attachments[i]
		}
	}
	return nil
}

// isExported stays true while gateways are down.
func isExported(volume *v1alpha1.Volume) bool {
	return slices.ContainsFunc(testPaths(volume), func(p v1alpha1.Path) bool { return p.Exported })
}

func testPaths(volume *v1alpha1.Volume) []v1alpha1.Path {
	attachment := testAttachment(volume)
	for _, status := range volume.Status.Attachments {
		if attachment != nil && status.Epoch == attachment.Epoch {
			return status.Paths
		}
	}
	return nil
}

// attach returns when every running node serves the test host. The driver waits only for the first.
func (c *cluster) attach(ctx context.Context, api client.Client, key client.ObjectKey, volume *v1alpha1.Volume, how access) error {
	if attachment := testAttachment(volume); attachment != nil && accessOf(attachment) != how {
		if err := unpublish(ctx, key.Name); err != nil {
			return err
		}
	}
	if err := publish(ctx, key.Name); err != nil {
		return err
	}
	if err := setAccess(ctx, api, key, volume, how); err != nil {
		return err
	}
	// This waits for the new attachment, if there is one.
	if err := publish(ctx, key.Name); err != nil {
		return err
	}
	return await(ctx, time.Minute, func(ctx context.Context) error {
		for _, n := range c.nodes() {
			if pinned := volume.Spec.Pinned; pinned != nil && pinned.Node != n.name {
				continue
			}
			// A node that is frozen, or has no store, counts as down.
			brief, cancel := context.WithTimeout(ctx, 5*time.Second)
			status, err := n.serving(brief)
			cancel()
			if err == nil && n.agent().alive() && !follows(status, volume) {
				return pending("%s to export volume %q", n.name, key.Name)
			}
		}
		return nil
	})
}

// awaitGateways gives the operator a moment to lead a path through each running node that was added, and reads the volume again.
func (c *cluster) awaitGateways(ctx context.Context, api client.Reader, volume *v1alpha1.Volume) error {
	storage := &v1alpha1.StorageCluster{}
	if err := api.Get(ctx, client.ObjectKey{Name: clusterName}, storage); err != nil || volume.Spec.Pinned != nil {
		return err
	}
	var nodes corev1.NodeList
	if err := api.List(ctx, &nodes, client.MatchingLabels(storage.Spec.NodeSelector)); err != nil {
		return err
	}
	expected := slices.DeleteFunc(c.nodes(), func(n node) bool {
		isSelected := slices.ContainsFunc(nodes.Items, func(k corev1.Node) bool { return k.Name == n.name && !k.Spec.Unschedulable })
		return !isSelected || len(storage.Spec.DrivesFor(n.name).Capacity) == 0 || checkAlive(n.engine(), n.agent()) != nil
	})
	err := await(ctx, 15*time.Second, func(ctx context.Context) error {
		latest := &v1alpha1.Volume{}
		if err := api.Get(ctx, client.ObjectKeyFromObject(volume), latest); err != nil {
			return err
		}
		*volume = *latest
		for _, n := range expected {
			if !slices.ContainsFunc(testPaths(volume), func(p v1alpha1.Path) bool { return p.Node == n.name && (p.Exported || p.Down) }) {
				return pending("a path through %s", n.name)
			}
		}
		return nil
	})
	// The other paths serve all the same.
	if errors.As(err, new(pendingError)) && ctx.Err() == nil {
		fmt.Fprintf(os.Stderr, "warning: %v\n", err)
		return nil
	}
	return err
}

func publish(ctx context.Context, id string) error {
	return callCSI(ctx, func(ctx context.Context, controller csi.ControllerClient) error {
		_, err := controller.ControllerPublishVolume(ctx, &csi.ControllerPublishVolumeRequest{
			VolumeId: id, NodeId: testHost, VolumeCapability: rawBlock,
		})
		return err
	})
}

func unpublish(ctx context.Context, id string) error {
	return callCSI(ctx, func(ctx context.Context, controller csi.ControllerClient) error {
		_, err := controller.ControllerUnpublishVolume(ctx, &csi.ControllerUnpublishVolumeRequest{VolumeId: id, NodeId: testHost})
		return err
	})
}

// setAccess replaces the driver's attachment, since its access cannot change. It also reads the volume.
func setAccess(ctx context.Context, api client.Client, key client.ObjectKey, volume *v1alpha1.Volume, how access) error {
	return retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		*volume = v1alpha1.Volume{}
		err := api.Get(ctx, key, volume)
		attachment := testAttachment(volume)
		if err != nil || attachment == nil || accessOf(attachment) == how {
			return err
		}
		volume.Spec.AttachEpoch++
		attachment.Epoch, attachment.AnyPath, attachment.Authenticate = volume.Spec.AttachEpoch, how.anyPath, how.authenticate
		attachment.TLS = how.tls
		attachment.NQN += fmt.Sprint(".", attachment.Epoch)
		return api.Update(ctx, volume)
	})
}

// follows reports whether an engine's exports are those of the volume's spec.
func follows(status *enginepb.Status, volume *v1alpha1.Volume) bool {
	return slices.ContainsFunc(status.GetVolumes(), func(v *enginepb.VolumeStatus) bool {
		return v.GetId() == volume.Spec.ID.Uint64() && v.GetRevision() >= uint64(volume.Generation)
	})
}

// attachedVolumes is empty when the API does not answer, since a node can start without it.
func attachedVolumes(ctx context.Context) []v1alpha1.Volume {
	config, err := restConfig()
	if err != nil {
		return nil
	}
	config.Timeout = 2 * time.Second
	var volumes v1alpha1.VolumeList
	if api, err := apiClientFor(config); err != nil || api.List(ctx, &volumes) != nil {
		return nil
	}
	return slices.DeleteFunc(volumes.Items, func(v v1alpha1.Volume) bool { return testAttachment(&v) == nil })
}
