package main

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/csi-driver/volumeid"
	"orlop.io/orlop/node-agent/enginepb"
)

var rawBlock = &csi.VolumeCapability{
	AccessType: &csi.VolumeCapability_Block{Block: &csi.VolumeCapability_BlockVolume{}},
	AccessMode: &csi.VolumeCapability_AccessMode{Mode: csi.VolumeCapability_AccessMode_SINGLE_NODE_WRITER},
}

// target is what `volume` prints.
type target struct {
	NQN     string `json:"nqn"`
	HostNQN string `json:"hostNqn"`
	Paths   []path `json:"paths"`
}

type path struct {
	Node    string `json:"node"`
	Address string `json:"address"`
	Port    int    `json:"port"`
}

func (c *cluster) volume(ctx context.Context, name, size string, parameters []string) (*target, error) {
	request, err := createRequest(name, size, parameters)
	if err != nil {
		return nil, err
	}
	if err := c.enterRunning(); err != nil {
		return nil, err
	}
	api, err := newAPIClient()
	if err != nil {
		return nil, err
	}

	key := client.ObjectKey{Name: volumeid.ForName(name)}
	var volume v1alpha1.Volume
	if err = api.Get(ctx, key, &volume); apierrors.IsNotFound(err) || volume.Spec.DeleteData {
		err = callCSI(ctx, func(ctx context.Context, controller csi.ControllerClient) error {
			_, err := controller.CreateVolume(ctx, request)
			return err
		})
	}
	if err != nil {
		return nil, err
	}
	if !isExported(&volume) {
		if err := c.attach(ctx, api, key, &volume); err != nil {
			return nil, err
		}
	}
	return c.target(&volume)
}

func createRequest(name, size string, parameters []string) (*csi.CreateVolumeRequest, error) {
	if name == "" {
		return nil, usageError("NAME is empty")
	}
	bytes, err := parseSize("SIZE", size, 1, v1alpha1.MaxVolumeBytes)
	if err != nil {
		return nil, err
	}
	request := &csi.CreateVolumeRequest{
		Name:               name,
		CapacityRange:      &csi.CapacityRange{RequiredBytes: bytes},
		VolumeCapabilities: []*csi.VolumeCapability{rawBlock},
		Parameters:         map[string]string{},
	}
	for _, parameter := range parameters {
		key, value, ok := strings.Cut(parameter, "=")
		if !ok {
			return nil, usageError(fmt.Sprintf("write the parameter %q as key=value, like compression=dense", parameter))
		}
		request.Parameters[key] = value
	}
	return request, nil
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
	attachment := testAttachment(volume)
	return attachment != nil && slices.ContainsFunc(volume.Status.Attachments, func(s v1alpha1.AttachmentStatus) bool {
		return s.Epoch == attachment.Epoch && slices.ContainsFunc(s.Paths, func(p v1alpha1.Path) bool { return p.Exported })
	})
}

// attach returns when every running node serves the test host. The driver waits only for the first.
func (c *cluster) attach(ctx context.Context, api client.Client, key client.ObjectKey, volume *v1alpha1.Volume) error {
	if err := callCSI(ctx, func(ctx context.Context, controller csi.ControllerClient) error {
		_, err := controller.ControllerPublishVolume(ctx, &csi.ControllerPublishVolumeRequest{
			VolumeId: key.Name, NodeId: testHost, VolumeCapability: rawBlock,
		})
		return err
	}); err != nil {
		return err
	}
	*volume = v1alpha1.Volume{}
	if err := api.Get(ctx, key, volume); err != nil {
		return err
	}
	return await(ctx, time.Minute, func(ctx context.Context) error {
		for _, n := range c.nodes() {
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

func (c *cluster) target(volume *v1alpha1.Volume) (*target, error) {
	attachment := testAttachment(volume)
	if attachment == nil {
		return nil, fmt.Errorf("volume %q was detached meanwhile. Try again", volume.Name)
	}
	t := &target{NQN: attachment.NQN, HostNQN: attachment.HostNQN}
	for _, n := range c.nodes() {
		if slices.Contains(attachment.Gateways, n.name) {
			t.Paths = append(t.Paths, path{n.name, loopback, n.ports.NVMe})
		}
	}
	return t, nil
}

func (c *cluster) deleteVolume(ctx context.Context, name string) error {
	if err := c.enterRunning(); err != nil {
		return err
	}
	id := volumeid.ForName(name)
	return callCSI(ctx, func(ctx context.Context, controller csi.ControllerClient) error {
		_, err := controller.ControllerUnpublishVolume(ctx, &csi.ControllerUnpublishVolumeRequest{VolumeId: id, NodeId: testHost})
		if err == nil {
			_, err = controller.DeleteVolume(ctx, &csi.DeleteVolumeRequest{VolumeId: id})
		}
		return err
	})
}
