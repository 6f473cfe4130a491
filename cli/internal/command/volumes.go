package command

import (
	"context"
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"orlop.io/orlop/cli/internal/words"
	"orlop.io/orlop/internal/view"
)

const contentHelp = `DATA is all that it reads, with what it has from a snapshot or another volume.
FREES is the part that nothing else reads, which deleting it would free.
Both count one copy, before compression and dedupe. A ~ marks an estimate.`

// listCommand prints what list gives for one namespace, or for all if that is empty.
func (p *plugin) listCommand(noun, details string, list func(ctx context.Context, namespace string) (items any, rows [][]string, err error)) *cobra.Command {
	short := fmt.Sprintf("List %ss with %s, in all namespaces or in that of -n", noun, details)
	cmd := &cobra.Command{
		Use: noun + "s", Aliases: []string{noun}, Args: cobra.NoArgs, PreRunE: p.connect,
		Short: short, Long: short + ".\n\n" + contentHelp,
	}
	output := addFormat(cmd)
	everywhere := cmd.Flags().BoolP("all-namespaces", "A", false, "Ignore -n")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		namespace := *p.flags.Namespace
		if *everywhere {
			namespace = ""
		}
		items, rows, err := list(cmd.Context(), namespace)
		if err != nil {
			return err
		}
		return output.print(cmd.OutOrStdout(), items, rows)
	}
	return cmd
}

func (p *plugin) volumesCommand() *cobra.Command {
	return p.listCommand("volume", "their claims and pods", func(ctx context.Context, namespace string) (any, [][]string, error) {
		cluster, volumes, err := p.volumesIn(ctx, namespace)
		if err != nil {
			return nil, nil, err
		}
		volumes = slices.DeleteFunc(volumes, func(v view.Volume) bool { return namespace != "" && v.Namespace != namespace })
		rows := [][]string{{"NAMESPACE", "PVC", "STATE", "COPIES", "PATHS", "SIZE", "DATA", "FREES", "NODES", "PODS", "VOLUME"}}
		for _, v := range volumes {
			rows = append(rows, []string{
				orNone(v.Namespace), orNone(v.Claim), string(v.State), words.Share(v.State, v.Copies, v.ReplicationFactor), words.Paths(v),
				words.Size(v.SizeBytes), words.Measured(v.DataBytes, v.Content, cluster.Now), words.Measured(v.ExclusiveBytes, v.Content, cluster.Now),
				orNone(v.Nodes...), orNone(v.Pods...), v.Name,
			})
		}
		return volumes, rows, nil
	})
}

// volumesIn lists all volumes, with the pods of one namespace or of all.
func (p *plugin) volumesIn(ctx context.Context, namespace string) (*view.Cluster, []view.Volume, error) {
	persistent, pods := &corev1.PersistentVolumeList{}, &corev1.PodList{}
	cluster, err := p.cluster(ctx, persistent)
	if err != nil {
		return nil, nil, err
	}
	if err := p.api.List(ctx, pods, client.InNamespace(namespace)); err != nil {
		return nil, nil, err
	}
	return cluster, cluster.ListVolumes(persistent.Items, pods.Items), nil
}
