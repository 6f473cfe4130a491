package command

import (
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/cli/internal/words"
	"orlop.io/orlop/internal/view"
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
		return output.print(cmd.OutOrStdout(), status, append(summary(status, cluster.Now), problems(status, titles)...))
	}
	return cmd
}

func summary(status view.Status, now time.Time) [][]string {
	verdict := fmt.Sprintf("StorageCluster %q is %s.", status.Name, status.State)
	if status.State == view.Unknown {
		verdict = fmt.Sprintf("The state of StorageCluster %q is unknown.", status.Name)
	}
	rows := [][]string{{verdict}, nil, {"Checked:", words.Ago(status.ObservedAt, now)}, {"Nodes:", words.Nodes(status)}}
	for _, margin := range status.Margins {
		rows = append(rows, []string{words.Copies(margin.ReplicationFactor) + ":", words.Counted(margin.Volumes, "volume") + ". " + words.Outlook(margin, status.RefusesWrites)})
	}
	for _, domain := range status.Domains {
		rows = append(rows, []string{"Domains:", words.Tolerance(domain)})
	}
	if status.Rebuild != "" {
		rows = append(rows, []string{"Rebuild:", status.Rebuild})
	}
	if space := status.Space; space != nil {
		rows = append(rows, []string{"Space:", fmt.Sprintf("%s of %s used, with every copy counted",
			words.Size(space.StoredBytes), words.Size(space.UsableBytes)) + words.Aged(space.StaleSince, now)})
		rows = append(rows, []string{"Writable:", fmt.Sprintf("%s more, in volumes with %s", words.Writable(space), words.Copies(space.ReplicationFactor)) + words.Aged(space.StaleSince, now)})
		if space.Reduction > 0 {
			rows = append(rows, []string{"Savings:", fmt.Sprintf("%.1f:1 by compression and dedupe, on %s of data", space.Reduction, words.Size(space.WrittenBytes)) + words.Aged(space.StaleSince, now)})
		}
		if forecast := space.Forecast; forecast != nil {
			rows = append(rows, []string{"Full:", fmt.Sprintf("on %s, %s", forecast.FullAt.Local().Format(time.DateOnly), words.Forecast(forecast, now))})
		}
	}
	return rows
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
