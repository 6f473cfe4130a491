package controller

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/go-logr/logr"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	eventsv1 "k8s.io/api/events/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"orlop.io/orlop/api/apitest"
	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/operator/internal/resources"
)

// suite plays users and agents against an operator that has only its generated roles.
type suite struct {
	*apitest.Server
	config  *rest.Config
	writes  *atomic.Int64
	cluster *v1alpha1.StorageCluster
}

// TestOperator follows one cluster through its life, so each step builds on those before it.
func TestOperator(t *testing.T) {
	log.SetLogger(logr.Discard())
	s := &suite{Server: apitest.Start(t), cluster: &v1alpha1.StorageCluster{ObjectMeta: named("main")}}
	s.config = s.As(t, "operator")
	s.writes = apitest.CountWrites(s.config)
	for _, node := range []string{"a", "b", "c", "d"} {
		require.NoError(t, s.Create(t.Context(), &corev1.Node{ObjectMeta: named(node)}))
	}
	run := func(name string, step func(*testing.T)) {
		if !t.Run(name, step) {
			t.FailNow()
		}
	}

	stop := s.startOperator(t)
	run("a cluster with no selectors runs agents", s.testBareCluster)
	run("a second cluster does nothing", s.testSecondCluster)
	run("the DaemonSet follows the spec", s.testDaemonSet)
	run("refused drives and too few nodes are named", s.testTooFewNodes)
	run("it forms when the last node has reported", s.testForming)
	run("a map that the cache has yet to see is not called lost", s.testLaggingMap)
	run("a volume is attached, detached and deleted", s.testVolumeLife)
	run("a silent gateway does not stop an attach", s.testSilentGateway)
	run("a volume from a backup gets its later gateways", s.testRestoredGateways)
	run("a full pool is an event", s.testFullPool)
	run("each class gets capacities and a CDI profile", s.testClasses)
	stop()

	run("an operator that loses its lease gets it again", s.testLostLease)
	s.startOperator(t)
	run("a restarted, idle operator writes nothing", s.testIdle)
	run("a late node joins", s.testJoin)
	run("an evicted node blocks no detach, and is rebuilt", s.testRebuild)
	run("a dead node's pods are freed, but only on evidence", s.testFailover)
	run("a second drain waits for the first node's return", s.testGuards)
	run("a deselected node keeps its pod until it is drained", s.testDrain)
	run("TLS is required once every engine has the certificate", s.testPeerTLS)
	run("a cluster with volumes outlasts its deletion", s.testDeletion)
	run("a recreated cluster keeps its id, key and map", s.testRecreation)
	run("a lost Secret or map is not replaced", s.testLosses)
	run("after etcd is wiped, the drives are adopted", s.testAdoption)
}

var testInstall = resources.Install{
	Namespace: apitest.Namespace, Image: "orlop:test", ImagePullPolicy: corev1.PullIfNotPresent, ServiceAccount: "orlop-agent",
	Ports: v1alpha1.Endpoint{NVMePort: 4460, PeerPort: 4461, QueryPort: 4462, NVMeTLSPort: 4463}, IssuesCertificates: true,
}

func named(name string) metav1.ObjectMeta { return metav1.ObjectMeta{Name: name} }

func (s *suite) startOperator(t *testing.T) (stop func()) {
	var options manager.Options
	options.Metrics.BindAddress, options.Controller.SkipNameValidation = "0", new(true)
	ctx, cancel := context.WithCancel(t.Context())
	mgr, err := NewManager(ctx, s.config, options, testInstall)
	var running sync.WaitGroup
	stop = func() { cancel(); running.Wait() }
	t.Cleanup(stop)
	require.NoError(t, err)
	running.Go(func() { assert.NoError(t, mgr.Start(ctx)) })
	return stop
}

func storeOf(node string) v1alpha1.ID { return v1alpha1.NewID(uint64(node[0])) }

// report writes a node's status as its agent would.
func (s *suite) report(t *testing.T, name, reason string, edit func(*v1alpha1.StorageNodeStatus)) {
	node := &v1alpha1.StorageNode{ObjectMeta: named(name)}
	require.NoError(t, client.IgnoreAlreadyExists(s.Create(t.Context(), node.DeepCopy())))
	require.NoError(t, s.Get(t.Context(), client.ObjectKeyFromObject(node), node))
	status := &node.Status
	status.ClusterID, status.ObservedGeneration = s.cluster.Status.ID, s.cluster.Generation
	status.Endpoint = v1alpha1.Endpoint{Address: "127.0.0.1", NVMePort: 4000 + int32(name[0]), PeerPort: 5000}
	if reason == v1alpha1.ReasonServing {
		status.Store = storeOf(name)
	}
	v1alpha1.SetCondition(&status.Conditions, 0, v1alpha1.ConditionReady, reason == v1alpha1.ReasonServing, reason, name+" says "+reason)
	if edit != nil {
		edit(status)
	}
	require.NoError(t, s.Status().Update(t.Context(), node))
}

func (s *suite) awaitCluster(t *testing.T, kind, reason string, phrases ...string) {
	t.Helper()
	s.Await(t, s.cluster, func(c *assert.CollectT) {
		require.Equal(c, s.cluster.Generation, s.cluster.Status.ObservedGeneration)
		apitest.HasCondition(c, s.cluster.Status.Conditions, kind, reason, phrases...)
	})
}

func (s *suite) awaitWarning(t *testing.T, reason, phrase string) {
	t.Helper()
	s.awaitWarningOn(t, "main", reason, phrase)
}

func (s *suite) awaitWarningOn(t *testing.T, name, reason, phrase string) {
	t.Helper()
	apitest.Eventually(t, func(c *assert.CollectT) {
		var list eventsv1.EventList
		require.NoError(c, s.List(t.Context(), &list, client.MatchingFields{"regarding.name": name, "reason": reason, "type": "Warning"}))
		notes := ""
		for _, event := range list.Items {
			notes += event.Note
		}
		require.Contains(c, notes, phrase)
	})
}
