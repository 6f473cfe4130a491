package agent

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	eventsv1 "k8s.io/api/events/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/uuid"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"orlop.io/orlop/api/v1alpha1"
)

// +kubebuilder:rbac:groups=events.k8s.io,resources=events,verbs=create

const maxQueuedEvents = 32

// newEvent is a warning about a write, until the caller says otherwise.
func newEvent(node, kind string, object metav1.Object, reason, note string) *eventsv1.Event {
	return &eventsv1.Event{
		// Events about cluster-scoped objects belong in the default namespace.
		ObjectMeta: metav1.ObjectMeta{GenerateName: "orlop-", Namespace: metav1.NamespaceDefault},
		EventTime:  metav1.NowMicro(),
		Regarding:  corev1.ObjectReference{APIVersion: v1alpha1.GroupVersion.String(), Kind: kind, Name: object.GetName(), UID: object.GetUID()},
		Type:       corev1.EventTypeWarning, Reason: reason, Action: "Write", Note: v1alpha1.EventNote(note),
		ReportingController: "orlop-agent", ReportingInstance: node[:min(len(node), 128)],
	}
}

// announce logs a change of a map, and queues an event about it. It never waits.
func (a *agent) announce(ctx context.Context, m *v1alpha1.ShardMap, eventType, reason, note string) {
	log.FromContext(ctx).Info(note, "shardMap", m.Name, "version", m.Spec.Version)
	event := newEvent(a.Node, "ShardMap", m, reason, note)
	event.Type = eventType
	a.queue(event)
}

func (a *agent) queue(event *eventsv1.Event) {
	select {
	case a.events <- event:
	default:
	}
}

// sendEvent waits for a queued event, and tries it once.
func (a *agent) sendEvent(ctx context.Context) (time.Duration, error) {
	select {
	case <-ctx.Done():
		return idleInterval, nil
	case event := <-a.events:
		// One name for all tries, so that two servers store one event.
		event.Name = event.GenerateName + string(uuid.NewUUID())
		_, err := ask(ctx, a.servers, func(ctx context.Context, api client.Client) (any, error) {
			return nil, api.Create(ctx, event.DeepCopy())
		})
		return 0, client.IgnoreAlreadyExists(err)
	}
}
