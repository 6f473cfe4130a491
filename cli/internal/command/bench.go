package command

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/tools/remotecommand"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/cli/internal/bench"
	"orlop.io/orlop/cli/internal/words"
)

func (p *plugin) benchCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "bench [PROFILE...]", Short: "Run fio on every node at once: " + strings.Join(bench.Profiles, ", "), PreRunE: p.connect,
		ValidArgs: bench.Profiles, Args: cobra.ArbitraryArgs,
	}
	cmd.AddCommand(reportCommand())
	output, e := addFormat(cmd), p.newErrand(cmd, "An image with fio. The default is Orlop's, with -fio after its repository")
	run, size := &bench.Run{}, resource.QuantityValue{Quantity: resource.MustParse("4Gi")}
	cmd.Flags().StringVar(&run.Name, "name", "", "The run's name. Its results go to NAME.json and NAME.html. The default has the time")
	cmd.Flags().StringVar(&run.StorageClass, "storage-class", v1alpha1.StorageClassName, "Any class with raw block volumes")
	cmd.Flags().Var(&size, "size", "Each node's volume")
	cmd.Flags().IntVar(&run.Depth, "depth", 32, "The commands in flight on each node")
	length := cmd.Flags().Duration("runtime", 30*time.Second, "The length of each step")
	cmd.RunE = func(cmd *cobra.Command, profiles []string) error {
		if len(profiles) == 0 {
			profiles = bench.Profiles
		}
		var steps []bench.Step
		for _, profile := range profiles {
			if steps = append(steps, bench.Steps(profile)...); !slices.Contains(bench.Profiles, profile) {
				return fmt.Errorf("there is no profile %q. There are %s", profile, strings.Join(bench.Profiles, ", "))
			}
		}
		run.Began, run.Seconds, run.VolumeBytes = time.Now().Truncate(time.Second), int(length.Seconds()), size.Value()
		if run.Seconds < 1 || run.Depth < 1 || run.VolumeBytes < 1<<20 {
			return errors.New("--runtime must be at least 1s, --depth at least 1, and --size at least 1Mi")
		}
		run.Name = cmp.Or(run.Name, run.Began.Format("bench-20060102-150405"))
		// Made first, so that an hour's results are not lost to a wrong name.
		file, err := os.OpenFile(run.Name+".json", os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
		if err != nil {
			return fmt.Errorf("%w. Give another --name", err)
		}
		err = e.measure(cmd, run, steps)
		if len(run.Results) == 0 {
			return errors.Join(err, file.Close(), os.Remove(file.Name()))
		}
		rows := [][]string{{"PROFILE", "STEP", "IOPS", "THROUGHPUT", "MEAN LATENCY", "P99 LATENCY"}}
		for _, r := range run.Results {
			rows = append(rows, []string{r.Profile, r.Step, words.Number(r.IOPS), words.Throughput(r.BytesPerSecond), words.Latency(r.MeanLatency), words.Latency(r.P99Latency)})
		}
		return errors.Join(err, json.NewEncoder(file).Encode(run), file.Close(),
			output.print(cmd.OutOrStdout(), run, rows), writeReport(cmd, run.Name+".html", []bench.Run{*run}))
	}
	return cmd
}

// fioImage is beside Orlop's own, under the same tag.
func fioImage(own string) string {
	tag := strings.LastIndexByte(own, '/') + 1
	if length := strings.IndexAny(own[tag:], ":@"); length >= 0 {
		name, _, _ := strings.Cut(own[tag+length:], "@")
		return own[:tag+length] + "-fio" + name
	}
	return own + "-fio"
}

func (e *errand) measure(cmd *cobra.Command, run *bench.Run, steps []bench.Step) (err error) {
	ctx := cmd.Context()
	pods, nodes, err := e.prepare(ctx, fioImage)
	if err != nil {
		return err
	}
	// Unless it is asked for, a node that keeps workloads away gets none.
	if run.Nodes = runnable(slices.DeleteFunc(nodes, func(node corev1.Node) bool { return e.selector == "" && len(node.Spec.Taints) > 0 })); len(run.Nodes) == 0 {
		return errors.New("no node is Ready and without taints. Name some with --selector")
	}
	defer func() { err = errors.Join(err, pods.Stop()) }()
	bar := progress(len(steps)+2, "Starting the pods")
	defer func() { _ = bar.Finish() }()
	if err = pods.Start(ctx, "bench", run.Nodes, func(string) corev1.PodSpec { return benchPod(run) }); err != nil {
		return err
	}
	if err = pods.Await(ctx, e.timeout, func(int) { _ = bar.RenderBlank() }, corev1.PodPending); err != nil {
		return err
	}
	for _, node := range run.Nodes {
		if pods.Pods[node].Status.Phase != corev1.PodRunning {
			return fmt.Errorf("node %q: %w", node, pods.Obstacle(node))
		}
	}
	exec := func(ctx context.Context, node string, command []string) ([]byte, error) {
		return e.exec(ctx, pods.Pods[node], command)
	}
	return run.Measure(ctx, exec, steps, func(what string) {
		bar.Describe(what)
		_ = bar.Add(1)
	})
}

// benchPod has a claim that goes when it does.
func benchPod(run *bench.Run) corev1.PodSpec {
	return corev1.PodSpec{
		AutomountServiceAccountToken: new(false),
		Containers: []corev1.Container{{
			Command: []string{"sleep", "86400"}, VolumeDevices: []corev1.VolumeDevice{{Name: "data", DevicePath: bench.Device}},
		}},
		Volumes: []corev1.Volume{{Name: "data", VolumeSource: corev1.VolumeSource{Ephemeral: &corev1.EphemeralVolumeSource{
			VolumeClaimTemplate: &corev1.PersistentVolumeClaimTemplate{Spec: corev1.PersistentVolumeClaimSpec{
				StorageClassName: &run.StorageClass, VolumeMode: new(corev1.PersistentVolumeBlock),
				AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
				Resources:   corev1.VolumeResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceStorage: *resource.NewQuantity(run.VolumeBytes, resource.BinarySI)}},
			}},
		}}}},
	}
}

func (p *plugin) exec(ctx context.Context, pod *corev1.Pod, command []string) ([]byte, error) {
	url := p.core.RESTClient().Post().Namespace(pod.Namespace).Resource("pods").Name(pod.Name).SubResource("exec").
		VersionedParams(&corev1.PodExecOptions{Container: "main", Command: command, Stdout: true, Stderr: true}, scheme.ParameterCodec).URL()
	executor, err := remotecommand.NewWebSocketExecutor(p.config, http.MethodGet, url.String())
	if err != nil {
		return nil, err
	}
	var stdout, stderr bytes.Buffer
	if err = executor.StreamWithContext(ctx, remotecommand.StreamOptions{Stdout: &stdout, Stderr: &stderr}); err != nil && ctx.Err() == nil {
		return nil, fmt.Errorf("%w: %s", err, plain(strings.TrimSpace(stderr.String())))
	} else if err != nil {
		return nil, err
	}
	return stdout.Bytes(), nil
}

func reportCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "report RUN.json...", Short: "Make one page that compares runs", Args: cobra.MinimumNArgs(1)}
	out := cmd.Flags().String("out", "report.html", "The page to write")
	cmd.RunE = func(cmd *cobra.Command, paths []string) error {
		runs := make([]bench.Run, len(paths))
		for i, path := range paths {
			text, err := os.ReadFile(path)
			if err != nil {
				return err
			}
			if json.Unmarshal(text, &runs[i]) != nil || len(runs[i].Results) == 0 {
				return fmt.Errorf("%s has no results. Give the JSON files that kubectl orlop bench wrote", path)
			}
		}
		return writeReport(cmd, *out, runs)
	}
	return cmd
}

func writeReport(cmd *cobra.Command, path string, runs []bench.Run) error {
	var page bytes.Buffer
	err := bench.Report(&page, runs)
	if err == nil {
		err = os.WriteFile(path, page.Bytes(), 0o644)
	}
	if err == nil {
		cmd.PrintErrf("The report is in %s.\n", path)
	}
	return err
}
