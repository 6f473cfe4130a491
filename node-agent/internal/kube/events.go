package kube

import (
	"cmp"
	"context"

	corev1 "k8s.io/api/core/v1"
	eventsv1 "k8s.io/api/events/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/uuid"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/node-agent/internal/job"
)

// +kubebuilder:rbac:groups=events.k8s.io,resources=events,verbs=create

const maxQueuedEvents = 32

// NewEvent makes a warning about one of Orlop's objects.
func NewEvent(node, kind string, object metav1.Object, reason, note string) *eventsv1.Event {
	return &eventsv1.Event{
		// Events about cluster-scoped objects belong in the default namespace.
		ObjectMeta: metav1.ObjectMeta{GenerateName: "orlop-", Namespace: metav1.NamespaceDefault},
		EventTime:  metav1.NowMicro(),
		Regarding:  corev1.ObjectReference{APIVersion: v1alpha1.GroupVersion.String(), Kind: kind, Name: object.GetName(), UID: object.GetUID()},
		Type:       corev1.EventTypeWarning, Reason: reason, Action: "Write", Note: v1alpha1.EventNote(note),
		ReportingController: "orlop-agent", ReportingInstance: node[:min(len(node), 128)],
	}
}

// Recorder sends events in the background, so that a failover never waits for one. Unlike
// client-go's recorder, it can use any of the API servers, and it merges no events.
type Recorder struct {
	servers *Servers
	queue   chan *eventsv1.Event
	queued  job.Signal
}

func newRecorder(servers *Servers) *Recorder {
	return &Recorder{servers: servers, queue: make(chan *eventsv1.Event, maxQueuedEvents)}
}

func (r *Recorder) setupWithManager(mgr manager.Manager) error {
	return job.Add(mgr, job.Job{Name: "events", Reconciler: reconcile.Func(r.send), Sources: []source.Source{r.queued.Source()}})
}

// Record never blocks. It drops the event if too many are waiting.
func (r *Recorder) Record(event *eventsv1.Event) {
	select {
	case r.queue <- event:
		r.queued.Notify()
	default:
	}
}

// send tries each waiting event once, and returns the last error.
func (r *Recorder) send(ctx context.Context, _ reconcile.Request) (_ reconcile.Result, failure error) {
	for range len(r.queue) {
		event := <-r.queue
		// The name is chosen here, so that two servers which both get the request store one event.
		event.Name = event.GenerateName + string(uuid.NewUUID())
		failure = cmp.Or(client.IgnoreAlreadyExists(r.servers.Create(ctx, event)), failure)
	}
	return reconcile.Result{}, failure
}
