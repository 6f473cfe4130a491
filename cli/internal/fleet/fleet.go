// Package fleet runs a pod on each of some nodes, and removes them again.
package fleet

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/apimachinery/pkg/util/wait"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/util/retry"
)

const (
	label = "orlop.io/errand"
	// Nodes are listed less often than pods, because the list is long and a wait can take hours.
	nodeInterval = 10 * time.Second
)

// Fleet is the pods of one run of a command.
type Fleet struct {
	Core typedcorev1.CoreV1Interface
	// With none, it makes one that allows privileged pods.
	Namespace   string
	Image       string
	PullSecrets []corev1.LocalObjectReference
	// Pods has the latest of each, by node.
	Pods map[string]*corev1.Pod

	run           string
	ownsNamespace bool
	// The nodes that were Ready at the last look.
	ready    map[string]bool
	lookedAt time.Time
}

// Start makes the pods. Call Stop even if it fails. Each has one container, which gets the image.
func (f *Fleet) Start(ctx context.Context, errand string, nodes []string, specFor func(node string) corev1.PodSpec) error {
	f.run, f.Pods = fmt.Sprintf("orlop-%s-%s", errand, rand.String(5)), map[string]*corev1.Pod{}
	if f.Namespace == "" {
		labels := map[string]string{label: f.run}
		for _, mode := range []string{"enforce", "warn", "audit"} {
			labels["pod-security.kubernetes.io/"+mode] = "privileged"
		}
		if _, err := f.Core.Namespaces().Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: f.run, Labels: labels}}, metav1.CreateOptions{}); err != nil {
			return err
		}
		f.Namespace, f.ownsNamespace = f.run, true
	}
	for number, node := range nodes {
		pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint(f.run, "-", number), Labels: map[string]string{label: f.run}}, Spec: specFor(node)}
		f.place(&pod.Spec, node)
		// A new namespace gets its service account a moment later.
		err := retry.OnError(wait.Backoff{Steps: 20, Duration: time.Second / 2}, func(err error) bool { return f.ownsNamespace && apierrors.IsForbidden(err) }, func() (err error) {
			f.Pods[node], err = f.Core.Pods(f.Namespace).Create(ctx, pod, metav1.CreateOptions{})
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// place goes through the scheduler, which a claim may be waiting for.
func (f *Fleet) place(spec *corev1.PodSpec, node string) {
	spec.Containers[0].Name, spec.Containers[0].Image, spec.ImagePullSecrets = "main", f.Image, f.PullSecrets
	spec.RestartPolicy, spec.TerminationGracePeriodSeconds = corev1.RestartPolicyNever, new(int64(1))
	spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
	spec.Affinity = &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{
		NodeSelectorTerms: []corev1.NodeSelectorTerm{{
			MatchFields: []corev1.NodeSelectorRequirement{{Key: metav1.ObjectNameField, Operator: corev1.NodeSelectorOpIn, Values: []string{node}}},
		}},
	}}}
}

// Await returns when no pod is in one of the phases, but for those that are stuck or lost, or when the time is up.
func (f *Fleet) Await(ctx context.Context, patience time.Duration, progress func(done int), phases ...corev1.PodPhase) error {
	err := wait.PollUntilContextTimeout(ctx, time.Second, patience, true, func(context.Context) (bool, error) {
		list, err := f.Core.Pods(f.Namespace).List(ctx, metav1.ListOptions{LabelSelector: label + "=" + f.run})
		if err != nil {
			return false, err
		}
		if err = f.lookAtNodes(ctx); err != nil {
			return false, err
		}
		done := 0
		for node, old := range f.Pods {
			if i := slices.IndexFunc(list.Items, func(pod corev1.Pod) bool { return pod.UID == old.UID }); i >= 0 {
				f.Pods[node] = &list.Items[i]
			} else if old.Status.Phase != corev1.PodSucceeded && old.Status.Phase != corev1.PodFailed {
				old.Status = corev1.PodStatus{Phase: corev1.PodFailed, Message: "it was deleted before it had finished. Run this again"}
			}
			if pod := f.Pods[node]; !slices.Contains(phases, pod.Status.Phase) || isStuck(pod) || f.isLost(node) {
				done++
			}
		}
		progress(done)
		return done == len(f.Pods), nil
	})
	if wait.Interrupted(err) {
		return ctx.Err()
	}
	return err
}

func (f *Fleet) lookAtNodes(ctx context.Context) error {
	if time.Since(f.lookedAt) < nodeInterval {
		return nil
	}
	nodes, err := f.Core.Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	f.ready, f.lookedAt = map[string]bool{}, time.Now()
	for _, node := range nodes.Items {
		f.ready[node.Name] = IsReady(node)
	}
	return nil
}

// IsReady reads the node's Ready condition.
func IsReady(node corev1.Node) bool {
	return slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
	})
}

// isLost is true of a pod that may show as Running for ever: it tolerates every taint, and no kubelet reports on it.
func (f *Fleet) isLost(node string) bool {
	return f.Pods[node].Status.Phase == corev1.PodRunning && !f.ready[node]
}

func isStuck(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.ContainerStatuses, func(container corev1.ContainerStatus) bool {
		waiting := container.State.Waiting
		return waiting != nil && slices.Contains([]string{"ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull"}, waiting.Reason)
	})
}

// Obstacle says why a node's pod has not come further.
func (f *Fleet) Obstacle(node string) error {
	if f.isLost(node) {
		return errors.New("it is no longer Ready. Bring it back or delete it, and run this again")
	}
	pod := f.Pods[node]
	cause := pod.Status.Message
	for _, condition := range pod.Status.Conditions {
		if condition.Type == corev1.PodScheduled {
			cause = cmp.Or(cause, condition.Message)
		}
	}
	for _, container := range pod.Status.ContainerStatuses {
		if waiting := container.State.Waiting; waiting != nil {
			cause = cmp.Or(waiting.Message, waiting.Reason)
		} else if ended := container.State.Terminated; ended != nil {
			cause = cmp.Or(strings.TrimSpace(ended.Message), ended.Reason)
		}
	}
	return fmt.Errorf("its pod is %s: %s", pod.Status.Phase, cmp.Or(cause, "it needs more time than --timeout gives"))
}

// Result decodes the JSON that a node's pod has printed last.
func (f *Fleet) Result(ctx context.Context, node string, into any) error {
	if f.Pods[node].Status.Phase != corev1.PodSucceeded {
		return f.Obstacle(node)
	}
	log, err := f.Core.Pods(f.Namespace).GetLogs(f.Pods[node].Name, &corev1.PodLogOptions{}).DoRaw(ctx)
	if err != nil {
		return err
	}
	log = bytes.TrimSpace(log)
	return json.Unmarshal(log[bytes.LastIndexByte(log, '\n')+1:], into)
}

// Stop removes what Start made, also after an interrupt.
func (f *Fleet) Stop() (err error) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	if f.ownsNamespace {
		err = f.Core.Namespaces().Delete(ctx, f.Namespace, metav1.DeleteOptions{})
	} else if len(f.Pods) > 0 {
		err = f.Core.Pods(f.Namespace).DeleteCollection(ctx, metav1.DeleteOptions{}, metav1.ListOptions{LabelSelector: label + "=" + f.run})
	}
	if err != nil {
		return fmt.Errorf("remove the pods with the label %s=%s yourself: %w", label, f.run, err)
	}
	return nil
}
