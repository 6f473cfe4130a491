// Package config holds the agent's flags.
package config

import (
	"strings"

	"orlop.io/orlop/api/v1alpha1"
)

// Config does not change while the agent runs.
type Config struct {
	Cluster, Namespace, Node string
	Endpoint                 v1alpha1.Endpoint
	EngineSocket, StateDir   string
	// DeviceRoot holds the sys and dev folders. Empty means that only files are drives.
	DeviceRoot string
	// PodRevision is passed on in reports, so that the operator can tell them from the last pod's.
	PodRevision string
	// HostRoot is put before the path of each file drive.
	HostRoot string
	// APIServers, each as host:port, replace those that the API lists.
	APIServers []string
	// From the StorageCluster's driver, vmd, accelerator and network.subnets, when the pod was made.
	VFIO, VMD, Cards bool
	Subnets          []string
}

// HostPaths rewrites the paths in an engine's message to those that a user sees on the node.
func (c Config) HostPaths(message string) string {
	if c.HostRoot == "" {
		return message
	}
	return strings.ReplaceAll(message, " "+c.HostRoot+"/", " /")
}
