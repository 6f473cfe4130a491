// Package metrics shows Prometheus what the API says of the cluster and its volumes.
package metrics

import (
	"context"
	"errors"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/internal/view"
)

// Collector reads the operator's cache at each scrape.
type Collector struct{ source atomic.Pointer[source] }

type source struct {
	api     client.Reader
	elected <-chan struct{}
}

// Use takes a new manager's cache. Nothing is shown until elected is closed, so that no series is there twice.
func (c *Collector) Use(api client.Reader, elected <-chan struct{}) {
	c.source.Store(&source{api, elected})
}

// Describe gives nothing, because which series there are follows the objects.
func (*Collector) Describe(chan<- *prometheus.Desc) {}

// Collect implements prometheus.Collector.
func (c *Collector) Collect(out chan<- prometheus.Metric) {
	from := c.source.Load()
	if from == nil {
		return
	}
	select {
	case <-from.elected:
	default:
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	var clusters v1alpha1.StorageClusterList
	var maps v1alpha1.ShardMapList
	var volumes v1alpha1.VolumeList
	if err := errors.Join(from.api.List(ctx, &clusters), from.api.List(ctx, &maps), from.api.List(ctx, &volumes, client.UnsafeDisableDeepCopy)); err != nil {
		out <- prometheus.NewInvalidMetric(prometheus.NewInvalidDesc(err), err)
	} else if active := clusters.Active(); active != nil {
		cluster := view.NewCluster(active, maps.Items, volumes.Items)
		scrape(out).cluster(cluster)
		scrape(out).volumes(cluster)
	}
}

type scrape chan<- prometheus.Metric

func (s scrape) gauge(name, help string, labels ...string) func(value float64, values ...string) {
	description := prometheus.NewDesc("orlop_"+name, help, labels, nil)
	return func(value float64, values ...string) {
		s <- prometheus.MustNewConstMetric(description, prometheus.GaugeValue, value, values...)
	}
}

func flag(truth bool) float64 {
	if truth {
		return 1
	}
	return 0
}

func (s scrape) cluster(cluster *view.Cluster) {
	status := cluster.Sum(nil)
	put := s.gauge("cluster_state", "1 for the state that kubectl orlop status shows.", "state")
	for _, state := range []view.State{view.Healthy, view.Degraded, view.Full, view.Unknown, view.Unavailable} {
		put(flag(state == status.State), string(state))
	}
	put = s.gauge("cluster_condition", "1 while a condition of the StorageCluster is true.", "condition", "reason")
	for _, condition := range cluster.Status.Conditions {
		put(flag(condition.Status == metav1.ConditionTrue), condition.Type, condition.Reason)
	}
	put = s.gauge("cluster_failures_survivable", "How many more nodes can fail while writes go on, or while no data is lost.", "replication_factor", "keeping")
	for _, margin := range status.Margins {
		if status.RefusesWrites {
			margin.WithWrites = -1
		}
		put(float64(margin.WithWrites), strconv.Itoa(margin.ReplicationFactor), "writes")
		put(float64(margin.WithData), strconv.Itoa(margin.ReplicationFactor), "data")
	}
	put = s.gauge("node_up", "1 while a storage node serves, as far as its peers can tell too. It is absent while that is unknown.", "node")
	for _, node := range cluster.Status.Nodes {
		if !node.Unknown {
			put(flag(node.Up), node.Name)
		}
	}
	if !status.ObservedAt.IsZero() {
		s.gauge("cluster_observed_timestamp_seconds", "When the operator last judged the cluster.")(float64(status.ObservedAt.Unix()))
	}
	if space := status.Space; space != nil {
		s.gauge("cluster_fullest_ratio", "How much of its room the fullest node has used or kept.")(space.Fullest)
		if space.WritableBytes != nil {
			s.gauge("cluster_writable_bytes", "How much more fits in volumes with the cluster's replication factor.")(float64(*space.WritableBytes))
		}
		if space.Forecast != nil {
			s.gauge("cluster_full_in_seconds", "When that node fills. It is absent without steady growth.")(time.Until(space.Forecast.FullAt).Seconds())
		}
	}
	if expires := cluster.Status.Security.CertificateExpires; expires != nil {
		s.gauge("certificate_expiry_timestamp_seconds", "When the engines' certificate ends.")(float64(expires.Unix()))
	}
}

func (s scrape) volumes(cluster *view.Cluster) {
	claims := map[string]v1alpha1.ClaimReference{}
	for i := range cluster.Volumes {
		claims[cluster.Volumes[i].Name] = cluster.Volumes[i].Spec.Claim
	}
	gauge := func(name, help string) func(float64, ...string) {
		return s.gauge("volume_"+name, help, "volume", "pvc_namespace", "pvc")
	}
	size, held := gauge("size_bytes", "A volume's size."), gauge("held_bytes", "What it wrote that it, its snapshots or its clones still hold.")
	copies, missing := gauge("copies", "Its fewest copies that are in sync and up."), gauge("missing_copies", "How many more it should have.")
	data, exclusive := gauge("data_bytes", "All that it reads, inherited or not."), gauge("exclusive_bytes", "What deleting it would free.")
	stale := gauge("usage_stale_since_timestamp_seconds", "When its bytes were counted. It is absent while they are current.")
	paths := gauge("paths", "The usable paths of the attachment that has the fewest. It is absent while it is not attached.")
	state := s.gauge("volume_state", "1 for the state that kubectl orlop volumes shows.", "volume", "pvc_namespace", "pvc", "state")
	for _, volume := range cluster.ListVolumes(nil, nil) {
		labels := []string{volume.Name, claims[volume.Name].Namespace, claims[volume.Name].Name}
		size(float64(volume.SizeBytes), labels...)
		held(float64(volume.HeldBytes), labels...)
		state(1, append(labels, string(volume.State))...)
		if volume.DataBytes != nil {
			data(float64(*volume.DataBytes), labels...)
			exclusive(float64(*volume.ExclusiveBytes), labels...)
		}
		if !volume.StaleSince.IsZero() {
			stale(float64(volume.StaleSince.Unix()), labels...)
		}
		if volume.State == view.Unknown {
			continue
		}
		if volume.PlannedPaths > 0 {
			paths(float64(volume.Paths), labels...)
		}
		copies(float64(volume.Copies), labels...)
		missing(float64(volume.ReplicationFactor-volume.Copies), labels...)
	}
}
