package agent

import (
	"context"
	"net"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"orlop.io/orlop/api/apitest"
	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/node-agent/enginepb"
	"orlop.io/orlop/node-agent/internal/config"
	"orlop.io/orlop/node-agent/internal/enginetest"
)

const (
	clusterID  = "6f1c1c1e-58a4-4d0b-9d5e-0d6f3a1b2c3d"
	clusterKey = "sixteen bytes or more"

	// The controllers' timings, by which the tests wait.
	idleInterval   = time.Second
	resendInterval = 2 * time.Second
)

// suite plays the operator and the engine around an agent that has only its generated roles.
type suite struct {
	*apitest.Server
	cfg     config.Config
	engine  *enginetest.Engine
	writes  *atomic.Int64
	key     string
	cluster *v1alpha1.StorageCluster
	node    *v1alpha1.StorageNode
}

// newSuite starts an API server, but neither an engine nor an agent.
func newSuite(t *testing.T) *suite {
	log.SetLogger(logr.Discard())
	dir := t.TempDir()
	return &suite{
		Server: apitest.Start(t),
		cfg: config.Config{
			Cluster: "main", Namespace: apitest.Namespace, Node: "n", Endpoint: v1alpha1.Endpoint{Address: "::1", NVMePort: 4000, PeerPort: 4001},
			EngineSocket: filepath.Join(dir, "e.sock"), StateDir: filepath.Join(dir, "state"), HostRoot: filepath.Join(dir, "host"),
		},
		cluster: &v1alpha1.StorageCluster{ObjectMeta: metav1.ObjectMeta{Name: "main"}},
		node:    &v1alpha1.StorageNode{ObjectMeta: metav1.ObjectMeta{Name: "n"}},
	}
}

// TestAgent follows one node through its life, so each step builds on those before it.
func TestAgent(t *testing.T) {
	s := newSuite(t)
	s.engine = enginetest.New(s.cfg.EngineSocket)
	restConfig := s.As(t, "agent")
	s.writes = apitest.CountWrites(restConfig)
	s.createCluster(t, clusterKey)
	run := func(name string, step func(*testing.T)) {
		if !t.Run(name, step) {
			t.FailNow()
		}
	}

	stop := s.startAgent(t, restConfig)
	s.awaitNode(t, v1alpha1.ConditionReady, v1alpha1.ReasonEngineDown)
	s.engine.Start(t)
	t.Cleanup(s.engine.Stop)
	run("drives with data are refused", s.testRefusals)
	run("a failure to open is reported and tried again", s.testFirstOpen)
	run("the shard map reaches the engine", s.testShardMap)
	run("a volume is attached and deleted", s.testVolumeLife)
	run("a purged volume stays so when the engine forgets it", s.testForgottenTombstone)
	run("a deleted object frees nothing", s.testOrphan)
	run("a refused volume holds no other back", s.testRefusedVolume)
	run("a full pool is an event", s.testFullPool)
	run("a proposal is stored and applied", s.testSwap)
	run("a proposal that lost gives way", s.testLostSwap)
	run("a proposal from another lineage is not stored", s.testForkedSwap)
	run("a lone proposal waits", s.testLoneSwap)
	run("a later map from another lineage is not written back", s.testForkedRestore)
	run("a map that etcd lost is written back", s.testRestore)
	run("a deleted map is made again once most stores are heard", s.testLostMap)
	run("a restarted engine is reopened", s.testEngineRestart)
	stop()

	run("a swap goes round a frozen API server", func(t *testing.T) { s.testFrozenServer(t, restConfig) })

	stop = s.startAgent(t, restConfig)
	run("a restarted, idle agent disturbs nothing", s.testIdle)
	run("the map is sent again while shards take no writes", s.testUnconfirmedMap)
	run("after etcd is wiped, adoption brings back the map and the volumes", s.testAdoption)
	run("the Secret's key replaces the saved one", s.testMissedAdoption)
	stop()

	// It accepts connections and never answers, as a frozen API server does.
	frozen, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	stop = s.startAgent(t, &rest.Config{Host: "http://" + frozen.Addr().String()})
	run("the store opens without the API", s.testReopen)
	stop()
	require.NoError(t, frozen.Close())
	run("an agent that started in an outage reports when that ends", func(t *testing.T) { s.testOutageEnds(t, restConfig) })

	s.startAgent(t, restConfig)
	run("a wiped node with the only copy is not formatted", s.testWiped)
	run("with a copy elsewhere it is, unless its files are missing", s.testReplaced)
	run("a later cluster retires the saved state", s.testLaterCluster)
}

func (s *suite) createCluster(t *testing.T, key string) {
	s.key = key
	require.NoError(t, s.Create(t.Context(), &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: apitest.Namespace, Name: v1alpha1.SecretName("main")},
		StringData: map[string]string{"id": clusterID, "key": key},
	}))
	require.NoError(t, s.Create(t.Context(), s.cluster))
	s.cluster.Status.ID = clusterID
	require.NoError(t, s.Status().Update(t.Context(), s.cluster))
}

func (s *suite) startAgent(t *testing.T, restConfig *rest.Config) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { assert.NoError(t, Run(ctx, restConfig, s.cfg)) })
	stop = func() { cancel(); running.Wait() }
	t.Cleanup(stop)
	return stop
}

func (s *suite) awaitNode(t *testing.T, kind, reason string, phrases ...string) {
	t.Helper()
	s.Await(t, s.node, func(c *assert.CollectT) { apitest.HasCondition(c, s.node.Status.Conditions, kind, reason, phrases...) })
}

func (s *suite) opens() (opens []*enginepb.Open) {
	s.engine.With(func() { opens = s.engine.Opens })
	return opens
}
