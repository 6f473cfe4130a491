// Package bundle collects what it takes to find a fault. It never reads a Secret, a volume or another program's pod.
package bundle

import (
	"archive/tar"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/cli/internal/install"
	"orlop.io/orlop/cli/internal/traffic"
)

const (
	logLines    = 20_000
	logPatience = 30 * time.Second
)

// Source is where a bundle comes from.
type Source struct {
	API      client.Reader
	Core     typedcorev1.CoreV1Interface
	Agents   traffic.Agents
	Progress func(done, total int)
}

// kind says which objects of a kind are Orlop's: all of them, or those whose field starts with one of the values.
type kind struct {
	version, name, field string
	values               []string
	// Fields that may hold what is secret or private.
	without []string
}

var (
	orlop  = v1alpha1.GroupVersion.String()
	driver = []string{v1alpha1.CSIDriverName}
	kinds  = []kind{
		{version: orlop, name: "StorageCluster"}, {version: orlop, name: "StorageNode"}, {version: orlop, name: "Drive"}, {version: orlop, name: "Accelerator"},
		{version: orlop, name: "ShardMap"}, {version: orlop, name: "Volume"}, {version: orlop, name: "Snapshot"},
		{version: "v1", name: "Node", without: []string{"status.images"}},
		{"v1", "PersistentVolume", "spec.csi.driver", driver, nil},
		{"storage.k8s.io/v1", "StorageClass", "provisioner", driver, nil},
		{"storage.k8s.io/v1", "VolumeAttachment", "spec.attacher", driver, []string{"status.attachmentMetadata"}},
		{"v1", "Event", "reportingComponent", []string{"orlop-", v1alpha1.CSIDriverName}, nil},
	}
)

type writer struct {
	Source
	archive *tar.Writer
	gaps    []string
	err     error
}

// Write makes a tar.gz. It goes on past what it cannot get, and returns a list of that.
func Write(ctx context.Context, out io.Writer, source Source) (gaps []string, err error) {
	compressed := gzip.NewWriter(out)
	w := &writer{Source: source, archive: tar.NewWriter(compressed)}
	w.add("version.txt", []byte(v1alpha1.Version+"\n"), nil)
	for _, k := range kinds {
		text, err := w.objects(ctx, k)
		w.add("objects/"+strings.ToLower(k.name)+".yaml", text, err)
	}
	scrapes, err := w.Agents.Scrape(ctx)
	if err != nil {
		w.add("metrics", nil, err)
	}
	for node, scrape := range scrapes {
		w.add("metrics/"+node+".txt", scrape.Text, scrape.Err)
	}
	w.pods(ctx)
	w.add("missing.txt", []byte(strings.Join(w.gaps, "\n")), nil)
	return w.gaps, errors.Join(w.err, w.archive.Close(), compressed.Close())
}

func (w *writer) add(name string, content []byte, failure error) {
	if failure != nil {
		w.gaps = append(w.gaps, fmt.Sprintf("%s: %v", name, failure))
	} else if w.err == nil {
		if w.err = w.archive.WriteHeader(&tar.Header{Name: "orlop/" + name, Mode: 0o644, Size: int64(len(content)), ModTime: time.Now()}); w.err == nil {
			_, w.err = w.archive.Write(content)
		}
	}
}

func (w *writer) objects(ctx context.Context, k kind) ([]byte, error) {
	list := &unstructured.UnstructuredList{}
	list.SetGroupVersionKind(schema.FromAPIVersionAndKind(k.version, k.name+"List"))
	if err := w.API.List(ctx, list); err != nil {
		return nil, err
	}
	var kept []any
	for _, object := range list.Items {
		value, _, _ := unstructured.NestedString(object.Object, strings.Split(k.field, ".")...)
		if k.field != "" && !slices.ContainsFunc(k.values, func(start string) bool { return strings.HasPrefix(value, start) }) {
			continue
		}
		// Other programs put anything into annotations.
		annotations := object.GetAnnotations()
		maps.DeleteFunc(annotations, func(key, _ string) bool { return !strings.HasPrefix(key, "orlop.io/") })
		object.SetAnnotations(annotations)
		object.SetManagedFields(nil)
		for _, field := range k.without {
			unstructured.RemoveNestedField(object.Object, strings.Split(field, ".")...)
		}
		kept = append(kept, object.Object)
	}
	return yaml.Marshal(kept)
}

func (w *writer) pods(ctx context.Context) {
	namespace, err := install.Namespace(ctx, w.API, install.Agent)
	if err == nil && namespace == "" {
		err = fmt.Errorf("there is no ClusterRoleBinding %q to show Orlop's namespace", install.Agent)
	}
	if err != nil {
		w.add("pods", nil, err)
		return
	}
	var pods corev1.PodList
	selector, err := labels.Parse(fmt.Sprintf("%s in (orlop, %s)", v1alpha1.NameLabel, v1alpha1.NodePodName))
	if err = errors.Join(err, w.API.List(ctx, &pods, client.InNamespace(namespace), client.MatchingLabelsSelector{Selector: selector})); err != nil {
		w.add("pods", nil, err)
	}
	for i, pod := range pods.Items {
		w.Progress(i, len(pods.Items))
		// Webhooks add containers and variables of their own, with whatever values.
		for _, containers := range [][]corev1.Container{pod.Spec.Containers, pod.Spec.InitContainers} {
			for i := range containers {
				containers[i].Env = nil
			}
		}
		pod.Annotations, pod.ManagedFields = nil, nil
		text, err := yaml.Marshal(pod)
		w.add("pods/"+pod.Name+"/pod.yaml", text, err)
		for _, container := range pod.Status.ContainerStatuses {
			w.log(ctx, &pod, container.Name, ".log", false)
			if container.LastTerminationState.Terminated != nil {
				w.log(ctx, &pod, container.Name, ".previous.log", true)
			}
		}
	}
}

func (w *writer) log(ctx context.Context, pod *corev1.Pod, container, suffix string, previous bool) {
	ctx, cancel := context.WithTimeout(ctx, logPatience)
	defer cancel()
	options := &corev1.PodLogOptions{Container: container, Previous: previous, Timestamps: true, TailLines: new(int64(logLines))}
	text, err := w.Core.Pods(pod.Namespace).GetLogs(pod.Name, options).DoRaw(ctx)
	w.add("pods/"+pod.Name+"/"+container+suffix, text, err)
}
