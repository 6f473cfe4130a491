package traffic

import (
	"bytes"
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"orlop.io/orlop/internal/view"
)

// Kind is what is counted.
type Kind string

// The kinds, as in the metrics' names.
const (
	Node   Kind = "node"
	Volume Kind = "volume"
	Drive  Kind = "drive"
)

// Subject is a node, a volume or a drive. A volume has no node, since its gateways are summed.
type Subject struct {
	Node string `json:"node,omitempty"`
	// A volume's name, or a drive's path.
	Name      string `json:"name,omitempty"`
	Namespace string `json:"namespace,omitempty"`
	Claim     string `json:"claim,omitempty"`
}

// Flow is a count, or a rate: so much in a second.
type Flow struct {
	Ops   float64 `json:"iops"`
	Bytes float64 `json:"bytesPerSecond"`
	// What those took between them.
	Busy float64 `json:"-"`
	// The mean, in seconds.
	Latency float64 `json:"latencySeconds"`
}

func (f *Flow) add(other Flow) {
	if f.Ops, f.Bytes, f.Busy = f.Ops+other.Ops, f.Bytes+other.Bytes, f.Busy+other.Busy; f.Ops > 0 {
		f.Latency = f.Busy / f.Ops
	}
}

// Rate is one subject's I/O.
type Rate struct {
	Subject
	Read  Flow `json:"read"`
	Write Flow `json:"write"`
}

// IOPS is of reads and writes.
func (r Rate) IOPS() float64 { return r.Read.Ops + r.Write.Ops }

// Total sums rates.
func Total(rates []Rate) (total Rate) {
	for _, rate := range rates {
		total.Read.add(rate.Read)
		total.Write.add(rate.Write)
	}
	return total
}

type series struct {
	Subject
	kind    Kind
	isWrite bool
}

type counters struct {
	at    time.Time
	flows map[series]Flow
}

// Reading is the counters of the nodes that answered.
type Reading struct {
	nodes map[string]counters
	// By node, why the others did not.
	Failures map[string]error
}

// Parse makes a reading.
func Parse(scrapes map[string]Scrape) Reading {
	reading := Reading{map[string]counters{}, map[string]error{}}
	for node, scrape := range scrapes {
		parser := expfmt.NewTextParser(model.UTF8Validation)
		families, err := parser.TextToMetricFamilies(bytes.NewReader(scrape.Text))
		if err = cmp.Or(scrape.Err, err); err != nil {
			reading.Failures[node] = err
			continue
		}
		flows := map[series]Flow{}
		for name, family := range families {
			kind, measure, _ := strings.Cut(strings.TrimPrefix(name, "orlop_"), "_io_")
			for _, metric := range family.GetMetric() {
				labels := map[string]string{}
				for _, label := range metric.GetLabel() {
					labels[label.GetName()] = label.GetValue()
				}
				if measure == "errors_total" || labels["op"] != "read" && labels["op"] != "write" {
					continue
				}
				key := series{Subject{node, labels["drive"], "", ""}, Kind(kind), labels["op"] == "write"}
				if key.kind == Volume {
					key.Subject = Subject{"", labels["volume"], labels["pvc_namespace"], labels["pvc"]}
				}
				flow, times := flows[key], metric.GetHistogram()
				flow.add(Flow{Ops: float64(times.GetSampleCount()), Busy: times.GetSampleSum(), Bytes: metric.GetCounter().GetValue()})
				flows[key] = flow
			}
		}
		reading.nodes[node] = counters{scrape.At, flows}
	}
	return reading
}

// Since gives the rates of one kind, the busiest first. It leaves out counters that have started again.
func (r Reading) Since(before Reading, kind Kind) []Rate {
	bySubject := map[Subject]Rate{}
	for node, now := range r.nodes {
		for key, flow := range now.flows {
			old, known := before.nodes[node].flows[key]
			if key.kind != kind || !known || flow.Ops < old.Ops || flow.Busy < old.Busy {
				continue
			}
			rate, seconds := bySubject[key.Subject], now.at.Sub(before.nodes[node].at).Seconds()
			into := &rate.Read
			if key.isWrite {
				into = &rate.Write
			}
			into.add(Flow{Ops: (flow.Ops - old.Ops) / seconds, Bytes: (flow.Bytes - old.Bytes) / seconds, Busy: (flow.Busy - old.Busy) / seconds})
			rate.Subject = key.Subject
			bySubject[key.Subject] = rate
		}
	}
	rates := []Rate{}
	for _, rate := range bySubject {
		rates = append(rates, rate)
	}
	slices.SortFunc(rates, func(a, b Rate) int {
		return cmp.Or(cmp.Compare(b.IOPS(), a.IOPS()), cmp.Compare(a.Node, b.Node), cmp.Compare(a.Name, b.Name))
	})
	return rates
}

// measures is false for a node that was not heard both times, whose engine does not serve, or whose engine has restarted.
func (r Reading) measures(before Reading, node string) bool {
	for _, isWrite := range []bool{false, true} {
		key := series{Subject{Node: node}, Node, isWrite}
		old, was := before.nodes[node].flows[key]
		if now, is := r.nodes[node].flows[key]; !was || !is || now.Ops < old.Ops {
			return false
		}
	}
	return true
}

// Gaps names the nodes whose rates are unknown.
func (r Reading) Gaps(before Reading) []string {
	nodes := slices.Concat(slices.Collect(maps.Keys(r.nodes)), slices.Collect(maps.Keys(r.Failures)))
	slices.Sort(nodes)
	return slices.DeleteFunc(nodes, func(node string) bool { return r.measures(before, node) })
}

// VolumeRates are those of all volumes between two readings.
type VolumeRates struct {
	before, now Reading
	byName      map[string]Rate
}

// Volumes gives the volumes' rates.
func (r Reading) Volumes(before Reading) VolumeRates {
	rates := VolumeRates{before, r, map[string]Rate{}}
	for _, rate := range r.Since(before, Volume) {
		rates.byName[rate.Name] = rate
	}
	return rates
}

// Of is nil for a rate that is unknown. A host uses one gateway at a time, so the others' silence
// hides nothing once that one is found. But no I/O is known only from all of them.
func (v VolumeRates) Of(volume view.Volume) *Rate {
	rate, measured := v.byName[volume.Name]
	whole := !slices.ContainsFunc(volume.Gateways, func(node string) bool { return !v.now.measures(v.before, node) })
	if len(volume.Nodes) == 0 || measured && whole || rate.IOPS() > 0 && len(volume.Nodes) == 1 {
		return &rate
	}
	return nil
}
