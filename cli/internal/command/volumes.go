package command

import (
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"orlop.io/orlop/cli/internal/words"
	"orlop.io/orlop/internal/view"
)

func (p *plugin) volumesCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "volumes", Aliases: []string{"volume"}, Args: cobra.NoArgs, PreRunE: p.connect,
		Short: "List volumes with their claims and pods, in all namespaces or in that of -n",
	}
	output := addFormat(cmd)
	everywhere := cmd.Flags().BoolP("all-namespaces", "A", false, "Ignore -n")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		persistent, pods, namespace := &corev1.PersistentVolumeList{}, &corev1.PodList{}, *p.flags.Namespace
		if *everywhere {
			namespace = ""
		}
		cluster, err := p.cluster(cmd.Context(), persistent)
		if err != nil {
			return err
		}
		if err := p.api.List(cmd.Context(), pods, client.InNamespace(namespace)); err != nil {
			return err
		}
		volumes := slices.DeleteFunc(cluster.ListVolumes(persistent.Items, pods.Items), func(v view.Volume) bool {
			return namespace != "" && v.Namespace != namespace
		})
		rows := [][]string{{"NAMESPACE", "PVC", "STATE", "COPIES", "SIZE", "HELD", "NODES", "PODS", "VOLUME"}}
		for _, v := range volumes {
			rows = append(rows, []string{
				orNone(v.Namespace), orNone(v.Claim), string(v.State), fmt.Sprintf("%d/%d", v.Copies, v.ReplicationFactor),
				words.Size(v.SizeBytes), words.Size(v.HeldBytes), orNone(v.Nodes...), orNone(v.Pods...), v.Name,
			})
		}
		return output.print(cmd.OutOrStdout(), volumes, rows)
	}
	return cmd
}
