package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"orlop.io/orlop/api/v1alpha1"
)

// up makes a cluster, or starts the folder's earlier one with its data.
func (c *cluster) up(ctx context.Context, wanted shapeFlags) error {
	if _, err := wanted.resolve(shape{}); err != nil {
		return err
	}
	if err := os.MkdirAll(c.dir, 0o755); err != nil {
		return err
	}
	unlock, err := lock(ctx, c.dir, syscall.LOCK_EX)
	if err != nil {
		return err
	}
	defer unlock()
	if err := c.enter(); err != nil && !errors.Is(err, errNoCluster) {
		return err
	}
	if c.running() {
		return fmt.Errorf("a cluster already runs in %s. Use another folder, or first run: hack/local down", c.dir)
	}
	isNew := c.Nodes == 0
	if c.shape, err = wanted.resolve(c.shape); err != nil {
		return err
	}
	if c.Memory, err = engineMemory(); err != nil {
		return err
	}
	if c.Network, err = readNetwork(); err != nil {
		return err
	}

	var reserved reservations
	c.Kubernetes = kubernetesPorts{reserved.take(), reserved.take(), reserved.take(), reserved.take()}
	c.Ports = make([]nodePorts, maxNodes)
	for i := range c.Ports {
		c.Ports[i] = nodePorts{reserved.take(), reserved.take(), reserved.take(), reserved.take()}
	}
	if reserved.err != nil {
		return reserved.err
	}

	var made []string
	if isNew {
		made = c.missingFiles()
	}
	if err = c.launch(ctx, reserved.sockets); err == nil {
		return nil
	}
	if stuck := kill(c.processes()...); stuck != nil {
		return errors.Join(err, stuck)
	}
	for _, path := range made {
		err = errors.Join(err, os.RemoveAll(path))
	}
	return err
}

// missingFiles lists what a failed first `up` removes. Logs stay, and so does all that was there.
func (c *cluster) missingFiles() (missing []string) {
	paths := []string{stateFile, kubeconfig, etcdData}
	for _, n := range c.nodes() {
		paths = append(paths, n.drives()...)
	}
	for _, path := range paths {
		if _, err := os.Lstat(path); errors.Is(err, fs.ErrNotExist) {
			missing = append(missing, path)
		}
	}
	return missing
}

func (c *cluster) launch(ctx context.Context, reserved []*os.File) error {
	if err := errors.Join(c.save(), os.MkdirAll(controlDir, 0o700)); err != nil {
		return err
	}
	if err := c.writeCredentials(); err != nil {
		return err
	}
	for _, n := range c.nodes() {
		if err := os.MkdirAll(n.name, 0o755); err != nil {
			return err
		}
		if err := c.startEngine(n); err != nil {
			return err
		}
	}
	if err := c.startKubernetes(ctx, reserved); err != nil {
		return err
	}
	api, err := newAPIClient()
	if err != nil {
		return err
	}
	if err := c.applyObjects(ctx, api, c.nodes()); err != nil {
		return err
	}

	if err := errors.Join(c.startOperator(), c.startCSI(reserved)); err != nil {
		return err
	}
	for _, n := range c.nodes() {
		if err := c.startAgent(n); err != nil {
			return err
		}
	}
	return c.awaitReady(ctx, api)
}

// applyObjects leaves the other nodes as they are, so that one which was drained or deleted stays so.
func (c *cluster) applyObjects(ctx context.Context, api client.Client, nodes []node) error {
	objects := []client.Object{&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: namespace}}}
	var overrides []v1alpha1.NodeOverride
	for _, n := range nodes {
		objects = append(objects, &corev1.Node{ObjectMeta: metav1.ObjectMeta{
			Name: n.name, Labels: map[string]string{corev1.LabelHostname: n.name, corev1.LabelOSStable: "linux"},
		}})
		overrides = append(overrides, v1alpha1.NodeOverride{Name: n.name, Drives: v1alpha1.DriveSelection{
			Cache:    c.selectFiles(n.drives()[:1], c.Cache),
			Capacity: c.selectFiles(n.drives()[1:], c.Capacity),
		}})
	}
	for _, object := range objects {
		if err := api.Create(ctx, object); client.IgnoreAlreadyExists(err) != nil {
			return err
		}
	}
	return retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		storage := &v1alpha1.StorageCluster{ObjectMeta: metav1.ObjectMeta{Name: clusterName}}
		_, err := controllerutil.CreateOrUpdate(ctx, api, storage, func() error {
			storage.Spec.ReplicationFactor = int32(c.Copies)
			storage.Spec.Memory = quantity(c.Memory)
			// The folder may be from an earlier release, and only this one's engine is here to open it.
			storage.Spec.DriveFormat = v1alpha1.DriveFormat
			others := slices.DeleteFunc(storage.Spec.NodeOverrides, func(o v1alpha1.NodeOverride) bool {
				return slices.ContainsFunc(nodes, func(n node) bool { return n.name == o.Name })
			})
			storage.Spec.NodeOverrides = append(others, overrides...)
			return nil
		})
		return err
	})
}

func (c *cluster) selectFiles(paths []string, size int64) (selectors []v1alpha1.DriveSelector) {
	for _, path := range paths {
		selectors = append(selectors, v1alpha1.DriveSelector{
			File: &v1alpha1.FileDrive{Path: filepath.Join(c.dir, path), Size: *quantity(size)},
		})
	}
	return selectors
}
