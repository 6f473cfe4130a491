package command

import (
	"context"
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

func (p *plugin) volumesCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "volumes", Aliases: []string{"volume"}, Args: cobra.NoArgs, PreRunE: p.connect,
		Short: "List volumes with their claims and pods, in all namespaces or in that of -n",
		Long:  "List volumes with their claims and pods, in all namespaces or in that of -n.\n\n" + contentHelp,
	}
	output := addFormat(cmd)
	everywhere := cmd.Flags().BoolP("all-namespaces", "A", false, "Ignore -n")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		namespace := *p.flags.Namespace
		if *everywhere {
			namespace = ""
		}
		cluster, volumes, err := p.volumesIn(cmd.Context(), namespace)
		if err != nil {
			return err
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
		return output.print(cmd.OutOrStdout(), volumes, rows)
	}
	return cmd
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
