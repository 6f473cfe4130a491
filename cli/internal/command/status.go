package command

import (
	"fmt"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/cli/internal/view"
)

const namedVolumes = 5

func (p *plugin) statusCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "status", Short: "Say whether the data is safe, how much room is left, and what to do", Args: cobra.NoArgs, PreRunE: p.connect}
	output := addFormat(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		nodes, persistent := &v1alpha1.StorageNodeList{}, &corev1.PersistentVolumeList{}
		cluster, err := p.cluster(cmd.Context(), nodes, persistent)
		if err != nil {
			return err
		}
		titles := map[string]string{}
		for _, volume := range cluster.ListVolumes(persistent.Items, nil) {
			titles[volume.Name] = volume.Title()
		}
		status := cluster.Sum(nodes.Items)
		return output.print(cmd.OutOrStdout(), status, append(summary(status), problems(status, titles)...))
	}
	return cmd
}

func size(bytes int64) string { return humanize.IBytes(uint64(bytes)) }

func summary(status view.Status) [][]string {
	rows := [][]string{
		{fmt.Sprintf("StorageCluster %q is %s.", status.Name, status.State)}, nil,
		{"Nodes:", fmt.Sprintf("%d of %d up", status.NodesUp, status.Nodes)},
	}
	for _, margin := range status.Margins {
		title := fmt.Sprintf("%d copies:", margin.ReplicationFactor)
		if margin.ReplicationFactor == 1 {
			title = "1 copy:"
		}
		rows = append(rows, []string{title, counted(margin.Volumes, "volume") + ". " + outlook(margin)})
	}
	if space := status.Space; space != nil {
		rows = append(rows, []string{"Space:", fmt.Sprintf("%s of %s used, and %s free, with every copy counted",
			size(space.StoredBytes), size(space.UsableBytes), size(space.FreeBytes))})
		if space.Reduction > 0 {
			rows = append(rows, []string{"Savings:", fmt.Sprintf("%.1f:1 by compression and dedupe, on %s of data", space.Reduction, size(space.WrittenBytes))})
		}
	}
	return rows
}

func outlook(margin view.Margin) string {
	writes, data := "Writes wait now.", "One more failed node can lose data."
	if margin.WithWrites == 0 {
		writes = "One more failed node can make writes wait."
	} else if margin.WithWrites > 0 {
		writes = fmt.Sprintf("Writes go on if %s.", failing(margin.WithWrites))
	}
	if margin.WithData < 0 {
		return "Some data has no copy that is up."
	} else if margin.WithData > 0 {
		data = fmt.Sprintf("No data is lost if %s.", failing(margin.WithData))
	}
	return writes + " " + data
}

func failing(nodes int) string {
	if nodes == 1 {
		return "1 more node fails"
	}
	return fmt.Sprintf("%d more nodes fail", nodes)
}

func problems(status view.Status, titles map[string]string) (rows [][]string) {
	if len(status.Problems) > 0 {
		rows = [][]string{nil, {"Problems:"}}
	}
	for _, problem := range status.Problems {
		rows = append(rows, []string{"- " + problem.Message})
		var named []string
		for _, name := range problem.Volumes[:min(len(problem.Volumes), namedVolumes)] {
			named = append(named, titles[name])
		}
		if more := len(problem.Volumes) - len(named); more > 0 {
			named = append(named, fmt.Sprintf("and %d more", more))
		}
		if len(named) > 0 {
			rows = append(rows, []string{"  Volumes: " + strings.Join(named, ", ")})
		}
	}
	return rows
}
