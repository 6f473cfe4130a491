package main

import (
	"context"
	"encoding/json"
	"errors"
	"os/exec"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/tools/clientcmd"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/node-agent/enginepb"
)

// cli runs kubectl-orlop on the local cluster.
func (b *bench) cli(ctx context.Context, args ...string) *exec.Cmd {
	return b.command(ctx, b.cpus[:], append([]string{"bin/kubectl-orlop", "--kubeconfig", b.clusterFile("kubeconfig")}, args...)...)
}

// drainDrive returns when the first node's first capacity drive is empty.
func (b *bench) drainDrive(ctx context.Context) error {
	return errorOf(output(b.cli(ctx, "drain", "node-1", b.clusterFile("node-1", "capacity-1.img"))))
}

func (b *bench) patchSpec(ctx context.Context, spec params) error {
	config, badConfig := clientcmd.BuildConfigFromFlags("", b.clusterFile("kubeconfig"))
	patch, badSpec := json.Marshal(params{"spec": spec})
	if err := errors.Join(badConfig, badSpec); err != nil {
		return err
	}
	api, err := dynamic.NewForConfig(config)
	if err != nil {
		return err
	}
	return errorOf(api.Resource(v1alpha1.GroupVersion.WithResource("storageclusters")).Patch(ctx, "main", types.MergePatchType, patch, metav1.PatchOptions{}))
}

func (b *bench) orderScrub(ctx context.Context, scrub params) error {
	scrub["at"] = time.Now().UTC().Format(time.RFC3339)
	return b.patchSpec(ctx, params{"scrub": scrub})
}

// usePeerTLS returns when the first node has linked to the others anew. It is the gateway, so every write passes those links.
func (b *bench) usePeerTLS(ctx context.Context) error {
	before, err := b.status(ctx, 1)
	if err != nil {
		return err
	}
	if err := b.patchSpec(ctx, params{"security": params{"peerTLS": true}}); err != nil {
		return err
	}
	return b.awaitStatus(ctx, func(s *enginepb.Status) bool {
		return !slices.Equal(s.GetCredentials(), before.GetCredentials()) &&
			!slices.ContainsFunc(s.GetPeers(), func(peer *enginepb.PeerStatus) bool { return !peer.GetLinked() })
	})
}

// awaitStatus watches the first node.
func (b *bench) awaitStatus(ctx context.Context, holds func(*enginepb.Status) bool) error {
	return poll(ctx, func() (bool, error) {
		status, err := b.status(ctx, 1)
		return holds(status), err
	})
}
