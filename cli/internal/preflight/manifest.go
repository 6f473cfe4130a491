package preflight

import (
	"errors"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/node-agent/inspect"
)

func (c *Cluster) withBlankDrives() []Node {
	return slices.DeleteFunc(slices.Clone(c.Nodes), func(node Node) bool { return len(drivesIn(&node, v1alpha1.ReasonBlank)) == 0 })
}

// Manifest is a StorageCluster that names each blank drive, so that it takes none which comes later. Where
// some rotate, the others are cache drives.
func (c *Cluster) Manifest() (*v1alpha1.StorageCluster, error) {
	cluster := &v1alpha1.StorageCluster{}
	cluster.APIVersion, cluster.Kind, cluster.Name = v1alpha1.GroupVersion.String(), "StorageCluster", "main"
	for _, node := range c.withBlankDrives() {
		override, blank := v1alpha1.NodeOverride{Name: node.Name}, drivesIn(&node, v1alpha1.ReasonBlank)
		isHybrid := slices.ContainsFunc(blank, func(d inspect.Drive) bool { return d.Rotational })
		for _, drive := range blank {
			if selector := selectorFor(drive, node.Report.Drives); isHybrid && !drive.Rotational {
				override.Drives.Cache = append(override.Drives.Cache, selector)
			} else {
				override.Drives.Capacity = append(override.Drives.Capacity, selector)
			}
		}
		cluster.Spec.NodeOverrides = append(cluster.Spec.NodeOverrides, override)
		for _, taint := range node.Spec.Taints {
			toleration := corev1.Toleration{Key: taint.Key, Operator: corev1.TolerationOpExists}
			if !strings.HasPrefix(taint.Key, "node.kubernetes.io/") && !slices.Contains(cluster.Spec.Tolerations, toleration) {
				cluster.Spec.Tolerations = append(cluster.Spec.Tolerations, toleration)
			}
		}
	}
	if cluster.Spec.ReplicationFactor = int32(min(3, len(cluster.Spec.NodeOverrides))); cluster.Spec.ReplicationFactor == 0 {
		return nil, errors.New("no node has a blank drive of its own. With -o json, check shows what each drive holds. One that is NotNamed may be a pod's volume, so only you can select it")
	}
	return cluster, nil
}

// selectorFor prefers what outlasts a reboot, as long as it matches no other drive.
func selectorFor(drive inspect.Drive, all []inspect.Drive) v1alpha1.DriveSelector {
	isShared := slices.ContainsFunc(all, func(d inspect.Drive) bool { return d.Path != drive.Path && !d.IsPartition && d.Serial == drive.Serial })
	if drive.Serial != "" && !isShared && !strings.ContainsAny(drive.Serial, "*?") {
		return v1alpha1.DriveSelector{Serial: drive.Serial}
	}
	return v1alpha1.DriveSelector{Path: slices.Concat(drive.StablePaths, []string{drive.Path})[0]}
}
