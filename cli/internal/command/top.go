package command

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"orlop.io/orlop/cli/internal/traffic"
	"orlop.io/orlop/cli/internal/words"
	"orlop.io/orlop/internal/view"
)

func (p *plugin) agents() traffic.Agents { return traffic.NewAgents(p.api, p.core, p.config) }

func (p *plugin) topCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "top [volumes|nodes|drives]", Short: "Show IOPS, throughput and latency, the busiest first", PreRunE: p.connect,
		ValidArgs: []string{"volumes", "nodes", "drives"}, ArgAliases: []string{"volume", "node", "drive"}, Args: cobra.MaximumNArgs(1),
	}
	output := addFormat(cmd)
	interval := cmd.Flags().Duration("interval", 2*time.Second, "How long to measure for")
	watches := cmd.Flags().BoolP("watch", "w", false, "Go on until interrupted")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		ctx, kind := cmd.Context(), traffic.Kind(strings.TrimSuffix(append(args, "volumes")[0], "s"))
		if !slices.Contains(cmd.ArgAliases, string(kind)) {
			return fmt.Errorf("there is no top of %q. Give volumes, nodes or drives", args[0])
		} else if *interval < 100*time.Millisecond {
			return errors.New("--interval must be at least 100ms")
		} else if _, err := p.active(ctx); err != nil {
			return err
		}
		var before traffic.Reading
		agents := p.agents()
		for round := 0; round < 2 || *watches; round++ {
			if round > 0 && !pause(ctx, *interval) {
				return nil
			}
			scrapes, err := agents.Scrape(ctx)
			if err != nil {
				return err
			}
			now := traffic.Parse(scrapes)
			if round > 0 {
				if err := p.showRates(cmd, output, kind, before, now, len(scrapes)); err != nil {
					return err
				}
			}
			before = now
		}
		return nil
	}
	return cmd
}

// pause is false if the context ended first.
func pause(ctx context.Context, length time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(length):
		return true
	}
}

func (p *plugin) showRates(cmd *cobra.Command, output *format, kind traffic.Kind, before, now traffic.Reading, nodes int) error {
	for _, node := range slices.Sorted(maps.Keys(now.Failures)) {
		cmd.PrintErrln(plain(fmt.Sprintf("warning: node %q gave no figures: %v", node, now.Failures[node])))
	}
	if len(now.Failures) == nodes {
		return errors.New("no agent has answered. The warnings say why. You need the right to use pods/portforward in Orlop's namespace")
	}
	titles := map[traffic.Kind][]string{traffic.Volume: {"NAMESPACE", "PVC", "VOLUME"}, traffic.Node: {"NODE"}, traffic.Drive: {"NODE", "PATH"}}[kind]
	rows := [][]string{append(titles, "READS/S", "WRITES/S", "READ", "WRITTEN", "READ LATENCY", "WRITE LATENCY")}
	list := nodeRates(kind, before, now)
	if kind == traffic.Volume {
		_, volumes, err := p.volumesIn(cmd.Context(), *p.flags.Namespace)
		if err != nil {
			return err
		}
		list, rows[0] = volumeRates(volumes, *p.flags.Namespace, before, now), append(rows[0], "PODS")
	}
	for _, r := range list {
		row, figures := []string{r.Node, r.Name}[:min(2, len(titles))], slices.Repeat([]string{words.Unknown}, 6)
		if r.Read != nil {
			figures = []string{
				words.Number(r.Read.Ops), words.Number(r.Write.Ops),
				words.Throughput(r.Read.Bytes), words.Throughput(r.Write.Bytes), words.Latency(r.Read.Latency), words.Latency(r.Write.Latency),
			}
		}
		if kind == traffic.Volume {
			row, figures = []string{orNone(r.Namespace), orNone(r.Claim), r.Name}, append(figures, orNone(r.Pods...))
		}
		rows = append(rows, append(row, figures...))
	}
	return output.print(cmd.OutOrStdout(), list, rows)
}

// topRow has no flows where they are unknown.
type topRow struct {
	traffic.Subject
	Pods  []string      `json:"pods,omitempty"`
	Read  *traffic.Flow `json:"read"`
	Write *traffic.Flow `json:"write"`
}

func (r topRow) iops() float64 {
	if r.Read == nil {
		return -1
	}
	return r.Read.Ops + r.Write.Ops
}

// nodeRates is for nodes or their drives.
func nodeRates(kind traffic.Kind, before, now traffic.Reading) []topRow {
	list := []topRow{}
	for _, rate := range now.Since(before, kind) {
		list = append(list, topRow{Subject: rate.Subject, Read: &rate.Read, Write: &rate.Write})
	}
	for _, node := range now.Gaps(before) {
		list = append(list, topRow{Subject: traffic.Subject{Node: node}})
	}
	return list
}

// volumeRates is for the volumes that are attached.
func volumeRates(volumes []view.Volume, namespace string, before, now traffic.Reading) []topRow {
	list, rates := []topRow{}, now.Volumes(before)
	for _, volume := range volumes {
		if len(volume.Nodes) == 0 || namespace != "" && volume.Namespace != namespace {
			continue
		}
		row := topRow{Subject: traffic.Subject{Name: volume.Name, Namespace: volume.Namespace, Claim: volume.Claim}, Pods: volume.Pods}
		if rate := rates.Of(volume); rate != nil {
			row.Read, row.Write = &rate.Read, &rate.Write
		}
		list = append(list, row)
	}
	slices.SortStableFunc(list, func(a, b topRow) int { return cmp.Compare(b.iops(), a.iops()) })
	return list
}
