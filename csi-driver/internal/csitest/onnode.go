package csitest

import (
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// OnNode gives a client that the API server takes for a pod of one of the chart's service accounts, on a node.
func (c *Cluster) OnNode(t *testing.T, account, node string) client.WithWatch {
	config := rest.CopyConfig(c.env.Config)
	config.Impersonate = rest.ImpersonationConfig{
		UserName: "system:serviceaccount:" + Namespace + ":" + account, Extra: map[string][]string{"authentication.kubernetes.io/node-name": {node}},
	}
	api, err := client.NewWithWatch(config, client.Options{Scheme: c.Scheme()})
	require.NoError(t, err)
	return api
}
