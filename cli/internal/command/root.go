// Package command has the subcommands of kubectl orlop.
package command

import (
	"context"
	"errors"
	"slices"

	"github.com/spf13/cobra"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/internal/view"
)

// plugin is what the subcommands share.
type plugin struct {
	flags  *genericclioptions.ConfigFlags
	config *rest.Config
	api    client.Client
	// For logs, exec and proxies.
	core  typedcorev1.CoreV1Interface
	clock serverClock
}

// New is the whole command.
func New() *cobra.Command {
	p := &plugin{flags: genericclioptions.NewConfigFlags(true)}
	root := &cobra.Command{
		Use:          "kubectl-orlop",
		Short:        "Look after Orlop, block storage for Kubernetes",
		Annotations:  map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl orlop"},
		Version:      v1alpha1.Version,
		SilenceUsage: true,
	}
	root.SetErrPrefix("error:")
	p.flags.AddFlags(root.PersistentFlags())
	root.AddCommand(p.statusCommand(), p.volumesCommand(), p.snapshotsCommand(), p.drivesCommand(), p.topCommand(), p.dashboardCommand(),
		p.drainCommand(), p.checkCommand(), p.benchCommand(), p.bundleCommand(), p.wipeCommand())
	return root
}

func (p *plugin) connect(*cobra.Command, []string) error {
	config, err := p.flags.ToRESTConfig()
	scheme := runtime.NewScheme()
	if err := errors.Join(err, corev1.AddToScheme(scheme), appsv1.AddToScheme(scheme), rbacv1.AddToScheme(scheme), v1alpha1.AddToScheme(scheme)); err != nil {
		return err
	}
	// Each node is asked by itself, and the server has its own limits.
	p.config, config.QPS = config, -1
	if p.core, err = typedcorev1.NewForConfig(config); err != nil {
		return err
	}
	timed := rest.CopyConfig(config)
	timed.Wrap(p.clock.follow)
	p.api, err = client.New(timed, client.Options{Scheme: scheme})
	return err
}

func (p *plugin) list(ctx context.Context, lists ...client.ObjectList) error {
	for _, list := range lists {
		if err := p.api.List(ctx, list); meta.IsNoMatchError(err) {
			return errors.New("this cluster does not have Orlop's CRDs. Install the chart, or pick another --context")
		} else if err != nil {
			return err
		}
	}
	return nil
}

// active picks the StorageCluster as the operator does.
func (p *plugin) active(ctx context.Context) (*v1alpha1.StorageCluster, error) {
	var clusters v1alpha1.StorageClusterList
	if err := p.list(ctx, &clusters); err != nil {
		return nil, err
	}
	if len(clusters.Items) == 0 {
		return nil, errors.New("there is no StorageCluster. Apply one, which says what drives to use")
	}
	return clusters.Active(), nil
}

// cluster fills the other lists too.
func (p *plugin) cluster(ctx context.Context, others ...client.ObjectList) (*view.Cluster, error) {
	cluster, err := p.active(ctx)
	if err != nil {
		return nil, err
	}
	maps, volumes := &v1alpha1.ShardMapList{}, &v1alpha1.VolumeList{}
	if err := p.list(ctx, append(others, maps, volumes)...); err != nil {
		return nil, err
	}
	seen := view.NewCluster(cluster, maps.Items, volumes.Items)
	seen.Now = p.clock.now()
	return seen, nil
}

func (p *plugin) completeNodes(cmd *cobra.Command, args []string, _ string) ([]string, cobra.ShellCompDirective) {
	var nodes v1alpha1.StorageNodeList
	if p.connect(cmd, args) != nil || p.list(cmd.Context(), &nodes) != nil {
		return nil, cobra.ShellCompDirectiveError
	}
	var names []string
	for i := range nodes.Items {
		if !slices.Contains(args, nodes.Items[i].Name) {
			names = append(names, nodes.Items[i].Name)
		}
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}
