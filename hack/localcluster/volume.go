package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/container-storage-interface/spec/lib/go/csi"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/csi-driver/volumeid"
	"orlop.io/orlop/internal/hostkey"
	"orlop.io/orlop/node-agent/query"
)

var rawBlock = &csi.VolumeCapability{
	AccessType: &csi.VolumeCapability_Block{Block: &csi.VolumeCapability_BlockVolume{}},
	AccessMode: &csi.VolumeCapability_AccessMode{Mode: csi.VolumeCapability_AccessMode_SINGLE_NODE_WRITER},
}

// target is what `volume` prints.
type target struct {
	NQN     string `json:"nqn"`
	HostNQN string `json:"hostNqn"`
	Key     string `json:"dhchapKey,omitempty"`
	TLS     bool   `json:"tls,omitempty"`
	Paths   []path `json:"paths"`
}

type path struct {
	Node    string `json:"node"`
	Address string `json:"address"`
	Port    int    `json:"port"`
}

func (c *cluster) volume(ctx context.Context, name, size string, parameters []string, how access) (*target, error) {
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
		if err = checkUnused(ctx, api, name, &v1alpha1.Snapshot{}); err != nil {
			return nil, err
		}
		if request.VolumeContentSource, err = contentSource(ctx, api, request.Parameters); err != nil {
			return nil, err
		}
		err = callCSI(ctx, func(ctx context.Context, controller csi.ControllerClient) error {
			_, err := controller.CreateVolume(ctx, request)
			return err
		})
	}
	if err != nil {
		return nil, err
	}
	if !isExported(&volume) || accessOf(testAttachment(&volume)) != how {
		if err := c.attach(ctx, api, key, &volume, how); err != nil {
			return nil, err
		}
	}
	if err := c.awaitGateways(ctx, api, &volume); err != nil {
		return nil, err
	}
	return c.target(ctx, api, &volume)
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
		// As if the first pod ran there.
		AccessibilityRequirements: &csi.TopologyRequirement{Preferred: []*csi.Topology{{Segments: map[string]string{v1alpha1.TopologyKey: "node-1"}}}},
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

func (c *cluster) target(ctx context.Context, api client.Reader, volume *v1alpha1.Volume) (*target, error) {
	attachment := testAttachment(volume)
	if attachment == nil {
		return nil, fmt.Errorf("volume %q was detached meanwhile. Try again", volume.Name)
	}
	t := &target{NQN: attachment.NQN, HostNQN: attachment.HostNQN, TLS: attachment.TLS}
	for _, n := range c.nodes() {
		if slices.Contains(attachment.Gateways, n.name) {
			t.Paths = append(t.Paths, path{n.name, n.Address, map[bool]int{false: n.ports.NVMe, true: n.ports.NVMeTLS}[attachment.TLS]})
		}
	}
	if !attachment.Authenticate {
		return t, nil
	}
	secret := &corev1.Secret{}
	hostKey, err := hostkey.Read(ctx, api, namespace)
	err = errors.Join(err, api.Get(ctx, client.ObjectKey{Namespace: namespace, Name: query.SecretName}, secret))
	t.Key = hostkey.Key(hostKey, hostkey.Ticket(secret.Data[hostkey.TicketsField], attachment.NQN))
	return t, err
}

func (c *cluster) deleteVolume(ctx context.Context, name string) error {
	if err := c.enterRunning(); err != nil {
		return err
	}
	api, err := newAPIClient()
	if err != nil {
		return err
	}
	id := volumeid.ForName(name)
	return c.unlessStarved(ctx, api, func(ctx context.Context, progressed func()) error {
		if err := unpublish(ctx, id); err != nil {
			return err
		}
		progressed()
		return callCSI(ctx, func(ctx context.Context, controller csi.ControllerClient) error {
			_, errSnapshot := controller.DeleteSnapshot(ctx, &csi.DeleteSnapshotRequest{SnapshotId: id})
			_, err := controller.DeleteVolume(ctx, &csi.DeleteVolumeRequest{VolumeId: id})
			return cmp.Or(errSnapshot, err)
		})
	})
}
