package command

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/schollz/progressbar/v3"
	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/internal/view"
)

// blockedError is the reason why a node or a drive cannot leave.
type blockedError string

func (e blockedError) Error() string { return string(e) }

// endedError says why an order is no longer there.
type endedError string

func (e endedError) Error() string { return string(e) }

func (p *plugin) drainCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "drain NODE [DRIVE]", Args: cobra.RangeArgs(1, 2), ValidArgsFunction: p.completeDrain, PreRunE: p.connect,
		Short: "Move the data off a node or a drive, so that it can be removed",
		Long: `Move a node's data to the other nodes, or a capacity drive's to the node's other drives. I/O goes on meanwhile.

A node gets an override with no drives in the StorageCluster. If you keep that object in Git, make the change there.
To reboot a node, use "kubectl drain", which moves no data.

DRIVE is a path, a serial number or the name of a Drive, whose spec.drain is set.
A cache drive needs a blank one that is selected, to which the write log moves. The node's other cache drives go with it.`,
	}
	undo := cmd.Flags().Bool("undo", false, "Take the order back")
	waits := cmd.Flags().Bool("wait", true, "Return only when the data has moved")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) == 2 {
			return p.drainDrive(cmd, args[0], args[1], *undo, *waits)
		}
		if *undo {
			return p.undrain(cmd, args[0])
		}
		return p.drain(cmd, args[0], *waits)
	}
	return cmd
}

func isMember(cluster *v1alpha1.StorageCluster, node string) bool {
	return slices.ContainsFunc(cluster.Status.Nodes, func(n v1alpha1.ClusterNode) bool { return n.Name == node })
}

func overrideOf(cluster *v1alpha1.StorageCluster, node string) *v1alpha1.NodeOverride {
	if i := slices.IndexFunc(cluster.Spec.NodeOverrides, func(o v1alpha1.NodeOverride) bool { return o.Name == node }); i >= 0 {
		return &cluster.Spec.NodeOverrides[i]
	}
	return nil
}

func isDrained(override *v1alpha1.NodeOverride) bool {
	return override != nil && len(override.Drives.Capacity) == 0
}

// keptKey names the annotation with the overrides that drains have replaced, by node.
const keptKey = "orlop.io/drained-overrides"

// change edits the StorageCluster and the overrides that it keeps.
func (p *plugin) change(ctx context.Context, edit func(*v1alpha1.StorageCluster, map[string]v1alpha1.DriveSelection) error) error {
	return retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		cluster, err := p.active(ctx)
		if err != nil {
			return err
		}
		before, kept := cluster.DeepCopy(), map[string]v1alpha1.DriveSelection{}
		if text, found := cluster.Annotations[keptKey]; found {
			if err := json.Unmarshal([]byte(text), &kept); err != nil {
				return fmt.Errorf("StorageCluster %q: correct or remove the annotation %s: %w", cluster.Name, keptKey, err)
			}
		}
		if err := edit(cluster, kept); err != nil {
			return err
		}
		if delete(cluster.Annotations, keptKey); len(kept) > 0 {
			text, _ := json.Marshal(kept) // It came from JSON.
			metav1.SetMetaDataAnnotation(&cluster.ObjectMeta, keptKey, string(text))
		}
		return p.api.Patch(ctx, cluster, client.MergeFromWithOptions(before, client.MergeFromWithOptimisticLock{}))
	})
}

func (p *plugin) drain(cmd *cobra.Command, node string, waits bool) error {
	began := false
	err := p.change(cmd.Context(), func(cluster *v1alpha1.StorageCluster, kept map[string]v1alpha1.DriveSelection) error {
		override := overrideOf(cluster, node)
		switch began = !isDrained(override); {
		case !began:
		case !isMember(cluster, node):
			return fmt.Errorf("StorageCluster %q has no data on a node %q. \"kubectl get storagenodes\" lists its nodes", cluster.Name, node)
		case override != nil:
			kept[node], override.Drives = override.Drives, v1alpha1.DriveSelection{}
		default:
			delete(kept, node)
			cluster.Spec.NodeOverrides = append(cluster.Spec.NodeOverrides, v1alpha1.NodeOverride{Name: node})
		}
		return nil
	})
	if err != nil {
		return err
	}
	err = p.follow(cmd, node, waits)
	if errors.As(err, new(blockedError)) && began {
		return errors.Join(err, p.undrain(cmd, node))
	}
	if err != nil {
		return standing(err)
	}
	return nil
}

func standing(err error) error {
	if errors.As(err, new(endedError)) {
		return err
	}
	return fmt.Errorf("%w\nThe order stands. Run this again to follow it, or with --undo to take it back", err)
}

// follow waits at least for the operator's verdict.
func (p *plugin) follow(cmd *cobra.Command, node string, waits bool) error {
	var bar *progressbar.ProgressBar
	outcome, told := "is being drained.", ""
	err := wait.PollUntilContextCancel(cmd.Context(), time.Second, true, func(ctx context.Context) (bool, error) {
		cluster, err := p.active(ctx)
		maps := &v1alpha1.ShardMapList{}
		if err != nil {
			return false, err
		}
		if err := p.list(ctx, maps); err != nil {
			return false, err
		}
		left := view.NewCluster(cluster, maps.Items, nil).ShardsOn(node)
		if bar == nil {
			bar = progress(left, "Moving shards")
		}
		if !isDrained(overrideOf(cluster, node)) {
			return false, endedError(fmt.Sprintf("Something has taken the override of node %q out of StorageCluster %q. If that is kept in Git, make the change there.", node, cluster.Name))
		}
		if cluster.Status.ObservedGeneration != cluster.Generation {
			return false, nil
		}
		for _, problem := range cluster.Status.Problems {
			if problem.Reason == v1alpha1.ReasonDrainBlocked && problem.Node == node {
				return false, blockedError(plain(problem.Message))
			}
			if problem.Reason == v1alpha1.ReasonAwaitsHost && problem.Node == node && problem.Message != told {
				told = problem.Message
				cmd.PrintErrln(plain(told))
			}
		}
		if left == 0 && !isMember(cluster, node) {
			outcome = "holds no data, and can be switched off."
			return true, bar.Finish()
		}
		return !waits, bar.Set(max(0, bar.GetMax()-left))
	})
	if bar != nil {
		_ = bar.Clear()
	}
	if err == nil {
		_, err = fmt.Fprintf(cmd.OutOrStdout(), "Node %q %s\n", node, outcome)
	}
	return err
}

func (p *plugin) undrain(cmd *cobra.Command, node string) error {
	err := p.change(cmd.Context(), func(cluster *v1alpha1.StorageCluster, kept map[string]v1alpha1.DriveSelection) error {
		override := overrideOf(cluster, node)
		if !isDrained(override) {
			return fmt.Errorf("StorageCluster %q does not drain a node %q", cluster.Name, node)
		}
		if drives, found := kept[node]; found {
			override.Drives = drives
		} else {
			cluster.Spec.NodeOverrides = slices.DeleteFunc(cluster.Spec.NodeOverrides, func(o v1alpha1.NodeOverride) bool { return o.Name == node })
		}
		delete(kept, node)
		return nil
	})
	if err == nil {
		_, err = fmt.Fprintf(cmd.OutOrStdout(), "Node %q is not drained, and stores data as before.\n", node)
	}
	return err
}
