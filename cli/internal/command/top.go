package command

import (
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
		cmd.PrintErrln(plain(fmt.Sprintf("warning: node %q is left out: %v", node, now.Failures[node])))
	}
	if len(now.Failures) == nodes {
		return errors.New("no agent has answered. You need the right to get pods/proxy in Orlop's namespace, and the API server must reach the agents' port")
	}
	rates := slices.DeleteFunc(now.Since(before, kind), func(rate traffic.Rate) bool {
		return kind == traffic.Volume && *p.flags.Namespace != "" && rate.Namespace != *p.flags.Namespace
	})
	titles := map[traffic.Kind][]string{traffic.Volume: {"NAMESPACE", "PVC", "VOLUME"}, traffic.Node: {"NODE"}, traffic.Drive: {"NODE", "PATH"}}[kind]
	rows := [][]string{append(titles, "READS/S", "WRITES/S", "READ", "WRITTEN", "READ LATENCY", "WRITE LATENCY")}
	for _, r := range rates {
		names := []string{r.Node, r.Name}
		if kind == traffic.Volume {
			names = []string{orNone(r.Namespace), orNone(r.Claim), r.Name}
		}
		rows = append(rows, append(names[:len(titles)], words.Number(r.Read.Ops), words.Number(r.Write.Ops),
			words.Throughput(r.Read.Bytes), words.Throughput(r.Write.Bytes), words.Latency(r.Read.Latency), words.Latency(r.Write.Latency)))
	}
	return output.print(cmd.OutOrStdout(), rates, rows)
}
