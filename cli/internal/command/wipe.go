package command

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/google/uuid"
	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/cli/internal/fleet"
)

func (p *plugin) wipeCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "wipe CLUSTER-ID", Short: "Destroy the data of a deleted StorageCluster, and zero its drives", Args: cobra.ExactArgs(1), PreRunE: p.connect}
	e := p.newErrand(cmd, "Orlop's image. The default is the installed one")
	cmd.Flags().Lookup("timeout").Usage = "How long to wait for the pods. Unless this is given, those that have begun get as long as they need"
	isSure := cmd.Flags().Bool("destroy-all-data", false, "Without this, nothing is done")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		id := args[0]
		if parsed, err := uuid.Parse(id); err != nil || parsed.String() != id {
			return fmt.Errorf(`%q is not a cluster's id. This shows it: kubectl get shardmaps -o jsonpath='{.items[*].spec.clusterID}'`, id)
		}
		clusters, err := p.clusters(cmd.Context())
		if err != nil {
			return err
		}
		for _, cluster := range clusters.Items {
			if cluster.Status.ID == id || cluster.Spec.Adopt == id {
				return fmt.Errorf("the StorageCluster %q has that data. Delete it first", cluster.Name)
			}
		}
		if !*isSure {
			return fmt.Errorf("this destroys every volume and snapshot of cluster %s, for good. Add --destroy-all-data if you mean that", id)
		}
		if err := e.wipe(cmd, id); err != nil || e.selector != "" {
			return err
		}
		return p.forget(cmd.Context(), id)
	}
	return cmd
}

func (e *errand) wipe(cmd *cobra.Command, id string) (err error) {
	pods, nodes, err := e.prepare(cmd.Context(), func(image string) string { return image })
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, pods.Stop()) }()
	if err = e.runAgent(cmd, pods, nodes, "wipe", func(string) []string { return []string{"--cluster-id=" + id, "--host-root=/host"} }); err != nil {
		return err
	}
	if err = awaitZeros(cmd, pods); err != nil {
		return err
	}
	rows := [][]string{{"NODE", "WIPED"}}
	for _, node := range nodes {
		var wiped []string
		if !fleet.IsReady(node) {
			err = errors.Join(err, fmt.Errorf("node %q is not Ready. Bring it back or delete it, and run this again", node.Name))
		} else if pods.Pods[node.Name] == nil {
			continue
		} else if failure := pods.Result(cmd.Context(), node.Name, &wiped); failure != nil {
			err = errors.Join(err, fmt.Errorf("node %q: %w", node.Name, failure))
		} else {
			rows = append(rows, []string{node.Name, orNone(wiped...)})
		}
	}
	return errors.Join(table(cmd.OutOrStdout(), rows), err)
}

// awaitZeros gives the pods that are at work all the time that they need, unless the user has set a limit.
func awaitZeros(cmd *cobra.Command, pods *fleet.Fleet) error {
	isRunning := func(pod *corev1.Pod) bool { return pod.Status.Phase == corev1.PodRunning }
	if cmd.Flags().Changed("timeout") || !slices.ContainsFunc(slices.Collect(maps.Values(pods.Pods)), isRunning) {
		return nil
	}
	cmd.PrintErrln("Some drives are still being zeroed, which takes hours for one that has to be written whole. If you interrupt this, the same command goes on where it stopped.")
	bar := progress(len(pods.Pods), "Zeroing the drives")
	defer func() { _ = bar.Finish() }()
	return pods.Await(cmd.Context(), math.MaxInt64, func(done int) { _ = bar.Set(done) }, corev1.PodRunning)
}

// forget removes the objects that stood for the data. Each ShardMap goes last, so that a second try still finds the id.
func (p *plugin) forget(ctx context.Context, id string) error {
	var secrets corev1.SecretList
	var volumes v1alpha1.VolumeList
	var snapshots v1alpha1.SnapshotList
	var shardMaps v1alpha1.ShardMapList
	err := errors.Join(p.api.List(ctx, &volumes), p.api.List(ctx, &snapshots), p.api.List(ctx, &shardMaps))
	if meta.IsNoMatchError(err) {
		err = nil
	}
	err = errors.Join(err, p.api.List(ctx, &secrets, client.MatchingLabels{"app.kubernetes.io/managed-by": "orlop-operator"}))
	remove := func(object client.Object, of string) {
		if of == id && err == nil {
			err = client.IgnoreNotFound(p.api.Delete(ctx, object))
		}
	}
	for _, volume := range volumes.Items {
		remove(&volume, volume.Status.ClusterID)
	}
	for _, snapshot := range snapshots.Items {
		remove(&snapshot, snapshot.AsVolume().Status.ClusterID)
	}
	for _, secret := range secrets.Items {
		remove(&secret, string(secret.Data[v1alpha1.SecretIDField]))
	}
	for _, shardMap := range shardMaps.Items {
		remove(&shardMap, shardMap.Spec.ClusterID)
	}
	return err
}
