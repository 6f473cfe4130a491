// Command orlop-operator reconciles StorageClusters, and folds the nodes' reports into Volumes.
package main

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/client/config"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/manager/signals"
	registry "sigs.k8s.io/controller-runtime/pkg/metrics"

	"orlop.io/orlop/internal/leader"
	"orlop.io/orlop/internal/ports"
	"orlop.io/orlop/internal/relist"
	"orlop.io/orlop/operator/internal/controller"
	"orlop.io/orlop/operator/internal/metrics"
	"orlop.io/orlop/operator/internal/resources"
)

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "orlop-operator:", err)
		os.Exit(1)
	}
}

func run() error {
	var install resources.Install
	var options manager.Options
	flag.StringVar(&install.Namespace, "namespace", "", "the namespace for the node pods, the cluster's Secret and the leader's lease (required)")
	flag.StringVar(&install.Image, "image", "", "the node pods' image (required)")
	pullPolicy := flag.String("image-pull-policy", string(corev1.PullIfNotPresent), "the node pods' pull policy")
	pullSecrets := flag.String("image-pull-secrets", "", "the node pods' pull secrets, separated by commas")
	flag.StringVar(&install.ServiceAccount, "agent-service-account", "orlop-agent", "the node pods' service account")
	flag.StringVar(&install.PriorityClass, "priority-class", "system-node-critical", "the priority class of the node pods and the guard pods")
	ports.Register(&install.Ports)
	flag.BoolVar(&install.IssuesCertificates, "issue-certificates", true, "make and renew the engines' certificate")
	flag.BoolVar(&options.LeaderElection, "leader-elect", false, "act only while holding the leader's lease")
	flag.StringVar(&options.HealthProbeBindAddress, "health-probe-bind-address", ":8081", "where to serve /healthz and /readyz, or 0")
	flag.StringVar(&options.Metrics.BindAddress, "metrics-bind-address", "0", "where to serve /metrics over TLS, or 0")
	flag.Parse()

	install.ImagePullPolicy = corev1.PullPolicy(*pullPolicy)
	install.ImagePullSecrets = strings.Fields(strings.ReplaceAll(*pullSecrets, ",", " "))
	switch {
	case flag.NArg() > 0:
		return fmt.Errorf("unexpected argument %q; write a boolean flag as --flag=false", flag.Arg(0))
	case install.Namespace == "" || install.Image == "":
		return errors.New("--namespace and --image are required")
	case !slices.Contains([]corev1.PullPolicy{corev1.PullAlways, corev1.PullIfNotPresent, corev1.PullNever}, install.ImagePullPolicy):
		return fmt.Errorf("--image-pull-policy is %q; use Always, IfNotPresent or Never", *pullPolicy)
	}

	if err := ports.Check(install.Ports); err != nil {
		return err
	}

	log.SetLogger(klog.Background())
	restConfig, err := config.GetConfig()
	if err != nil {
		return err
	}
	restConfig.Wrap(relist.AfterBreak)
	ctx := signals.SetupSignalHandler()
	collector := &metrics.Collector{}
	registry.Registry.MustRegister(collector)
	options.LeaderElectionID, options.LeaderElectionNamespace = controller.LeaseName, install.Namespace
	return leader.Run(ctx, restConfig, options, func(options manager.Options) (manager.Manager, error) {
		mgr, err := controller.NewManager(ctx, restConfig, options, install)
		if err == nil {
			collector.Use(mgr.GetClient(), mgr.Elected())
		}
		return mgr, err
	})
}
