// Package metrics shows a node's engine to Prometheus and to kubectl orlop.
package metrics

import (
	"net/http"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/node-agent/enginepb"
	"orlop.io/orlop/node-agent/internal/claim"
)

// Reading is what one scrape is made from.
type Reading struct {
	Node, HostRoot string
	// Either is nil if the engine did not give it.
	Status  *enginepb.Status
	Traffic *enginepb.Traffic
	Volumes []*v1alpha1.Volume
	Drives  []claim.Finding
}

// Handler asks for a reading at each scrape.
func Handler(read func() Reading) http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collector(read))
	// Each scrape takes a connection to the engine, which the agent's own work must not lack.
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{MaxRequestsInFlight: 4, ErrorHandling: promhttp.ContinueOnError})
}

type collector func() Reading

func (collector) Describe(chan<- *prometheus.Desc) {}

func (c collector) Collect(out chan<- prometheus.Metric) {
	s := scrape{c(), out}
	s.health()
	serving := 0.0
	if s.Status.GetState() == enginepb.State_STATE_SERVING {
		serving = 1
		s.store()
		s.traffic()
		s.cards()
	}
	out <- prometheus.MustNewConstMetric(s.describe("engine_serving", "1 while the node's engine serves its store."), prometheus.GaugeValue, serving)
}

type scrape struct {
	Reading
	out chan<- prometheus.Metric
}

func (s scrape) describe(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc("orlop_"+name, help, labels, prometheus.Labels{"node": s.Node})
}

func (s scrape) put(name, help string, value uint64) {
	kind := prometheus.GaugeValue
	if strings.HasSuffix(name, "_total") {
		kind = prometheus.CounterValue
	}
	s.out <- prometheus.MustNewConstMetric(s.describe("node_"+name, help), kind, float64(value))
}

func (s scrape) store() {
	var mapped, lost, lacking, fetched uint64
	for _, volume := range s.Status.GetVolumes() {
		mapped, lost = mapped+volume.GetMappedBytes(), lost+volume.GetLostBlocks().GetCount()
	}
	for _, m := range s.Status.GetMaps() {
		// Each map has the engine's one count.
		lacking, fetched = lacking+uint64(m.GetResyncing()), m.GetFetchedBytes()
	}
	pool := s.Status.GetPool()
	s.put("capacity_bytes", "The room on the capacity drives.", pool.GetCapacityBytes())
	s.put("available_bytes", "How much more block data fits.", pool.GetAvailableBytes())
	s.put("kept_bytes", "The part of that which is kept for volumes with a reserve.", pool.GetKeptBytes())
	s.put("stored_bytes", "Block data, after compression and dedupe.", pool.GetStoredBytes())
	s.put("mapped_bytes", "Block data, before compression and dedupe.", mapped)
	s.put("metadata_bytes", "What metadata takes of the capacity drives.", pool.GetMetadataBytes())
	s.put("backlog_bytes", "What the write log holds that is not destaged yet.", s.Status.GetBacklogBytes())
	s.put("destaged_bytes_total", "New block data that destage has stored.", pool.GetDestagedBytes())
	s.put("damaged_blocks_total", "Blocks that failed their checksum here.", pool.GetDamagedBlocks())
	s.put("repaired_blocks_total", "Damaged blocks that were fetched from another copy.", pool.GetRepairedBlocks())
	s.put("lost_blocks", "Blocks that are damaged on every in-sync copy.", lost)
	s.put("resyncing_shards", "Shards that the node has yet to catch up on.", lacking)
	s.put("resync_bytes_total", "What resync has fetched.", fetched)
}

func (s scrape) traffic() {
	// Zeros would pass for a restart, and then for a burst.
	if s.Traffic == nil {
		return
	}
	s.flows("node", "hosts' commands through this gateway", "trim")(s.Traffic.GetHosts())

	objects := map[uint64]*v1alpha1.Volume{}
	for _, volume := range s.Volumes {
		objects[volume.Spec.ID.Uint64()] = volume
	}
	put := s.flows("volume", "a volume's commands through this gateway", "trim", "volume", "pvc_namespace", "pvc")
	for _, volume := range s.Traffic.GetVolumes() {
		if object := objects[volume.GetId()]; object != nil {
			put(volume.GetFlow(), object.Name, object.Spec.Claim.Namespace, object.Spec.Claim.Name)
		}
	}

	put = s.flows("drive", "the engine's requests to a drive", "flush", "drive", "role")
	for i, drive := range s.Status.GetDrives() {
		if all := s.Traffic.GetDrives(); drive.GetInUse() && i < len(all) && all[i].GetPath() == drive.GetPath() {
			role := strings.ToLower(strings.TrimPrefix(drive.GetRole().String(), "ROLE_"))
			put(all[i].GetFlow(), strings.TrimPrefix(drive.GetPath(), strings.TrimSuffix(s.HostRoot, "/")), role)
		}
	}
}

func (s scrape) cards() {
	for _, card := range s.Status.GetCards() {
		put := func(name, help string, value uint64) {
			s.out <- prometheus.MustNewConstMetric(s.describe("accelerator_"+name, help, "function"), prometheus.CounterValue, float64(value), card.GetCard().GetAddress())
		}
		put("blocks_total", "The blocks that a card has compressed.", card.GetBlocks())
		put("compressed_bytes_total", "What it made of them.", card.GetCompressedBytes())
		put("errors_total", "The blocks that it failed or got wrong.", card.GetErrors())
	}
}

// health is for the drives that are selected or in the store.
func (s scrape) health() {
	for i := range s.Drives {
		f := &s.Drives[i]
		if f.Role == "" {
			continue
		}
		put := func(name, help string, kind prometheus.ValueType, value float64) {
			s.out <- prometheus.MustNewConstMetric(s.describe("drive_"+name, help, "drive"), kind, value, f.Path)
		}
		info := s.describe("drive_info", "Always 1.", "drive", "model", "serial", "firmware")
		s.out <- prometheus.MustNewConstMetric(info, prometheus.GaugeValue, 1, f.Path, f.Model, f.Serial, f.Firmware)
		put("failing", "1 for a drive that should be replaced.", prometheus.GaugeValue, float64(min(1, len(f.Ailment))))
		if f.Health != nil {
			put("wear_ratio", "How much of its rated life a drive has used.", prometheus.GaugeValue, float64(f.Health.WearPercent)/100)
			put("temperature_celsius", "A drive's composite temperature.", prometheus.GaugeValue, float64(f.Health.TemperatureCelsius))
			put("media_errors_total", "Errors in its data that a drive could not correct.", prometheus.CounterValue, float64(f.Health.MediaErrors))
		}
	}
}

// flows gives what puts out one subject's I/O. `other` names its third kind of operation.
func (s scrape) flows(subject, what, other string, labels ...string) func(*enginepb.Flow, ...string) {
	labels = append(labels, "op")
	durations := s.describe(subject+"_io_duration_seconds", "How long "+what+" took to succeed.", labels...)
	bytes := s.describe(subject+"_io_bytes_total", "The bytes of "+what+" that succeeded.", labels...)
	errors := s.describe(subject+"_io_errors_total", "How many of "+what+" failed.", labels...)
	return func(flow *enginepb.Flow, values ...string) {
		for op, counts := range map[string]*enginepb.Counts{"read": flow.GetReads(), "write": flow.GetWrites(), other: flow.GetOthers()} {
			values, buckets, count := append(values, op), map[float64]uint64{}, uint64(0)
			for i, within := range counts.GetLatencies() {
				// A standby gateway has nothing to put in them, and they are most of the series.
				if count += within; i < len(s.Traffic.GetBoundsNs()) && counts.GetTotalNs() > 0 {
					buckets[float64(s.Traffic.GetBoundsNs()[i])/1e9] = count
				}
			}
			s.out <- prometheus.MustNewConstHistogram(durations, count, float64(counts.GetTotalNs())/1e9, buckets, values...)
			s.out <- prometheus.MustNewConstMetric(bytes, prometheus.CounterValue, float64(counts.GetBytes()), values...)
			s.out <- prometheus.MustNewConstMetric(errors, prometheus.CounterValue, float64(counts.GetErrors()), values...)
		}
	}
}
