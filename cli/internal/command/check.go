package command

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/client-go/discovery"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/cli/internal/fleet"
	"orlop.io/orlop/cli/internal/preflight"
	"orlop.io/orlop/cli/internal/words"
	"orlop.io/orlop/internal/ports"
	"orlop.io/orlop/node-agent/inspect"
)

// Each node probes the next so many, so that a large cluster's check does not take each pair.
const probedPeers = 16

func (p *plugin) checkCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "check", Short: "Check the nodes before an install or an upgrade", Args: cobra.NoArgs, PreRunE: p.connect}
	output, e := addFormat(cmd), p.newErrand(cmd, "Orlop's image. The default is the installed one")
	manifest := cmd.Flags().Bool("print-cluster", false, "Print a StorageCluster for the blank drives, and the findings on stderr")
	numbers := cmd.Flags().IntSlice("ports", ports.Numbers(ports.Default),
		"The chart's ports. Once there is a cluster, the default is those that it uses")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		cluster, err := e.survey(cmd, *numbers)
		if err != nil {
			return err
		}
		findings, reports, failures := cluster.Judge(), map[string]inspect.Report{}, 0
		rows := [][]string{{"NODE", "CHECK", "RESULT", "DETAILS"}}
		for _, finding := range findings {
			if rows = append(rows, []string{orNone(finding.Node), finding.Check, string(finding.Level), finding.Message}); finding.Level == preflight.Failure {
				failures++
			}
		}
		for _, node := range cluster.Nodes {
			reports[node.Name] = node.Report
		}
		if !*manifest {
			err = output.print(cmd.OutOrStdout(), map[string]any{"findings": findings, "nodes": reports}, rows)
		} else if err = table(cmd.ErrOrStderr(), rows); err == nil {
			var object *v1alpha1.StorageCluster
			if object, err = cluster.Manifest(); err == nil {
				err = new(cmp.Or(*output, "yaml")).print(cmd.OutOrStdout(), object, nil)
			}
		}
		if err == nil && failures > 0 {
			return fmt.Errorf("%s failed", words.Counted(failures, "check"))
		}
		return err
	}
	return cmd
}

// clusters is empty where the CRDs are not installed.
func (p *plugin) clusters(ctx context.Context) (list v1alpha1.StorageClusterList, err error) {
	if err = p.api.List(ctx, &list); meta.IsNoMatchError(err) {
		err = nil
	}
	return list, err
}

func (e *errand) survey(cmd *cobra.Command, numbers []int) (cluster *preflight.Cluster, err error) {
	ctx := cmd.Context()
	server, err := discovery.NewDiscoveryClient(e.core.RESTClient()).ServerVersion()
	if err != nil {
		return nil, err
	}
	cluster = &preflight.Cluster{Kubernetes: server.GitVersion}
	if existing, err := e.clusters(ctx); err != nil {
		return nil, err
	} else if active := existing.Active(); active != nil && active.Status.ShardMap != "" {
		var reports v1alpha1.StorageNodeList
		if cluster.Orlop, err = e.cluster(ctx, &reports); err != nil {
			return nil, err
		}
		if cluster.Status = cluster.Orlop.Sum(reports.Items); len(reports.Items) > 0 && !cmd.Flags().Changed("ports") {
			numbers = ports.Numbers(reports.Items[0].Status.Endpoint)
		}
	} else {
		cluster.HasAgents = active != nil
	}

	pods, nodes, err := e.prepare(ctx, func(image string) string { return image })
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, pods.Stop()) }()
	if err = e.runAgent(cmd, pods, nodes, "inspect", func(node string) []string { return inspectFlags(node, nodes, numbers) }); err != nil {
		return nil, err
	}
	for _, node := range nodes {
		one := preflight.Node{Node: node, Fault: errors.New("it is not Ready")}
		if pods.Pods[node.Name] != nil {
			one.Fault = pods.Result(ctx, node.Name, &one.Report)
		}
		cluster.Nodes = append(cluster.Nodes, one)
	}
	return cluster, nil
}

func inspectFlags(name string, nodes []corev1.Node, numbers []int) (flags []string) {
	own := slices.IndexFunc(nodes, func(node corev1.Node) bool { return node.Name == name })
	for _, peer := range slices.Concat(nodes[own+1:], nodes[:own]) {
		if address := preflight.Address(&peer); address != "" && fleet.IsReady(peer) && preflight.IsSupported(&peer) && len(flags) < probedPeers {
			flags = append(flags, "--peers="+address)
		}
	}
	for _, port := range numbers {
		flags = append(flags, "--ports="+strconv.Itoa(port))
	}
	return flags
}
