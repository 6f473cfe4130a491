package command

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"time"

	"github.com/schollz/progressbar/v3"
	"github.com/spf13/cobra"
	"golang.org/x/term"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"orlop.io/orlop/cli/internal/fleet"
	"orlop.io/orlop/cli/internal/install"
	"orlop.io/orlop/cli/internal/preflight"
)

// releaseImage is set by make release, for use before Orlop is installed.
var releaseImage string

// errand has the flags of a command that runs pods on nodes.
type errand struct {
	*plugin
	image, selector string
	timeout         time.Duration
}

func (p *plugin) newErrand(cmd *cobra.Command, imageHelp string) *errand {
	e := &errand{plugin: p}
	cmd.Flags().StringVar(&e.image, "image", "", imageHelp)
	cmd.Flags().StringVarP(&e.selector, "selector", "l", "", "Only the nodes with these labels")
	cmd.Flags().DurationVar(&e.timeout, "timeout", 5*time.Minute, "How long to wait for the pods")
	return e
}

// operator is nil where Orlop is not installed.
func (p *plugin) operator(ctx context.Context) (*appsv1.Deployment, error) {
	namespace, err := install.Namespace(ctx, p.api, install.Operator)
	if err != nil || namespace == "" {
		return nil, err
	}
	var found appsv1.Deployment
	if err := p.api.Get(ctx, client.ObjectKey{Namespace: namespace, Name: install.Operator}, &found); err != nil {
		return nil, client.IgnoreNotFound(err)
	}
	return &found, nil
}

// prepare takes from the installation what the flags leave out. `derive` makes the default image of Orlop's own.
func (e *errand) prepare(ctx context.Context, derive func(string) string) (*fleet.Fleet, []corev1.Node, error) {
	selector, err := labels.Parse(e.selector)
	if err != nil {
		return nil, nil, fmt.Errorf("--selector: %w", err)
	}
	var nodes corev1.NodeList
	operator, err := e.operator(ctx)
	if err = errors.Join(err, e.api.List(ctx, &nodes, client.MatchingLabelsSelector{Selector: selector})); err != nil {
		return nil, nil, err
	}
	pods, own := &fleet.Fleet{Core: e.core, Namespace: *e.flags.Namespace, Image: e.image}, releaseImage
	if operator != nil {
		own, pods.PullSecrets = operator.Spec.Template.Spec.Containers[0].Image, operator.Spec.Template.Spec.ImagePullSecrets
		pods.Namespace = cmp.Or(pods.Namespace, operator.Namespace)
	}
	if pods.Image == "" && own == "" {
		return nil, nil, errors.New("no installation shows which image to run. Give --image")
	}
	pods.Image = cmp.Or(pods.Image, derive(own))
	if nodes.Items = slices.DeleteFunc(nodes.Items, func(node corev1.Node) bool { return node.Status.NodeInfo.OperatingSystem == "windows" }); len(nodes.Items) == 0 {
		return nil, nil, fmt.Errorf("no Linux node matches --selector %q", e.selector)
	}
	return pods, nodes.Items, nil
}

// runnable names the nodes on which a pod of Orlop's image can run now.
func runnable(nodes []corev1.Node) (names []string) {
	for _, node := range nodes {
		if fleet.IsReady(node) && preflight.IsSupported(&node) {
			names = append(names, node.Name)
		}
	}
	return names
}

// runAgent has orlop-agent do an errand on each node that can, with the node's devices and network, and its files below /host.
func (e *errand) runAgent(cmd *cobra.Command, pods *fleet.Fleet, nodes []corev1.Node, name string, flagsFor func(node string) []string) error {
	err := pods.Start(cmd.Context(), name, runnable(nodes), func(node string) corev1.PodSpec {
		spec := corev1.PodSpec{HostNetwork: true, DNSPolicy: corev1.DNSClusterFirstWithHostNet, Containers: []corev1.Container{{
			Command:                  append([]string{"orlop-agent", name}, flagsFor(node)...),
			SecurityContext:          &corev1.SecurityContext{Privileged: new(true), RunAsUser: new(int64(0))},
			TerminationMessagePolicy: corev1.TerminationMessageFallbackToLogsOnError,
		}}}
		for i, mount := range [][2]string{{"/dev", "/dev"}, {"/lib/modules", "/lib/modules"}, {"/", "/host"}} {
			volume := corev1.Volume{Name: fmt.Sprint("host-", i), VolumeSource: corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: mount[0]}}}
			spec.Volumes = append(spec.Volumes, volume)
			spec.Containers[0].VolumeMounts = append(spec.Containers[0].VolumeMounts, corev1.VolumeMount{Name: volume.Name, MountPath: mount[1]})
		}
		return spec
	})
	if err != nil {
		return err
	}
	bar := progress(len(pods.Pods), "Waiting for the nodes")
	defer func() { _ = bar.Finish() }()
	return pods.Await(cmd.Context(), e.timeout, func(done int) { _ = bar.Set(done) }, corev1.PodPending, corev1.PodRunning)
}

// progress shows only on a terminal.
func progress(total int, title string) *progressbar.ProgressBar {
	out := io.Discard
	if term.IsTerminal(int(os.Stderr.Fd())) {
		out = os.Stderr
	}
	return progressbar.NewOptions(max(total, 1), progressbar.OptionSetWriter(out), progressbar.OptionSetDescription(title),
		progressbar.OptionShowCount(), progressbar.OptionClearOnFinish(), progressbar.OptionSetPredictTime(false))
}
