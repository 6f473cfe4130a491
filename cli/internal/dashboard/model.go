package dashboard

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/cli/internal/plot"
	"orlop.io/orlop/cli/internal/traffic"
	"orlop.io/orlop/cli/internal/words"
	"orlop.io/orlop/internal/view"
)

const shownVolumes = 50

// Objects are what the page is made from.
type Objects struct {
	Cluster    *view.Cluster
	Nodes      v1alpha1.StorageNodeList
	Drives     v1alpha1.DriveList
	Persistent corev1.PersistentVolumeList
}

type moment struct {
	at time.Time
	// Nil where no node gave one.
	rate *traffic.Rate
}

// seen is never changed in place, so a copy can be read without the lock.
type seen struct {
	at                  time.Time
	objects             *Objects
	fault, trafficFault error
	before, now         traffic.Reading
	history             []moment
}

type model struct {
	// By this machine's clock, and by the cluster's.
	At, Now                     time.Time
	Fault, TrafficFault, Filter string
	Status                      *view.Status
	Charts                      []plot.Chart
	Nodes                       []node
	Volumes                     []volume
	Matches                     int
}

type node struct {
	view.Node
	Tone   string
	Drives []drive
}

type drive struct {
	v1alpha1.DriveStatus
	Rate *traffic.Rate
	// Why a drive that is selected is not used.
	Fault string
}

type volume struct {
	view.Volume
	// Nil where it is unknown.
	Rate *traffic.Rate
}

func (v volume) iops() float64 {
	if v.Rate == nil {
		return 0
	}
	return v.Rate.IOPS()
}

func tone(state view.State) string {
	return map[view.State]string{
		view.Healthy: "good", view.Pending: "faint", view.Degraded: "warn", view.Unknown: "warn", view.Full: "bad", view.Unavailable: "bad",
	}[state]
}

func (s seen) compose(filter string) model {
	m := model{At: s.at, Filter: filter}
	if s.fault != nil {
		m.Fault = s.fault.Error()
		return m
	}
	m.Now = s.objects.Cluster.Now
	m.Status, m.Charts, m.Nodes = new(s.objects.Cluster.Sum(s.objects.Nodes.Items)), s.charts(), s.nodes()
	silent := slices.Sorted(maps.Keys(s.now.Failures))
	if s.trafficFault != nil {
		m.TrafficFault = fmt.Sprintf("There are no live figures: %v.", s.trafficFault)
	} else if len(silent) > 0 {
		m.TrafficFault = fmt.Sprintf("The live figures lack %s, such as %s: %v.", words.Counted(len(silent), "node"), silent[0], s.now.Failures[silent[0]])
	}
	m.Volumes = s.volumes(strings.ToLower(strings.TrimSpace(filter)))
	m.Matches, m.Volumes = len(m.Volumes), m.Volumes[:min(len(m.Volumes), shownVolumes)]
	return m
}

func (s seen) charts() []plot.Chart {
	labels, first := make([]string, points), points-len(s.history)
	for i, one := range s.history {
		if (first+i)%(points/4) == 0 {
			labels[first+i] = one.at.Format(time.TimeOnly)
		}
	}
	chart := func(title string, format func(float64) string, pick func(traffic.Flow) float64) plot.Chart {
		reads, writes := slices.Repeat([]float64{math.NaN()}, first), slices.Repeat([]float64{math.NaN()}, first)
		for _, one := range s.history {
			read, write := math.NaN(), math.NaN()
			if one.rate != nil {
				read, write = pick(one.rate.Read), pick(one.rate.Write)
			}
			reads, writes = append(reads, read), append(writes, write)
		}
		latest := func(values []float64) string {
			if math.IsNaN(values[points-1]) {
				return words.Unknown
			}
			return format(values[points-1])
		}
		return plot.Chart{Title: title, Labels: labels, Format: format, Lines: []plot.Line{
			{Name: "read " + latest(reads), Values: reads}, {Name: "write " + latest(writes), Values: writes},
		}}
	}
	return []plot.Chart{
		chart("IOPS", words.Number, func(flow traffic.Flow) float64 { return flow.Ops }),
		chart("Latency", words.Latency, func(flow traffic.Flow) float64 { return flow.Latency }),
	}
}

func (s seen) nodes() (nodes []node) {
	rates, drives := map[traffic.Subject]*traffic.Rate{}, map[string][]drive{}
	for _, rate := range s.now.Since(s.before, traffic.Drive) {
		rates[rate.Subject] = &rate
	}
	for i := range s.objects.Drives.Items {
		status := s.objects.Drives.Items[i].Status
		one := drive{DriveStatus: status, Rate: rates[traffic.Subject{Node: status.Node, Name: status.Path}]}
		usable := meta.FindStatusCondition(status.Conditions, v1alpha1.ConditionUsable)
		if usable != nil && status.Role != "" && usable.Reason != v1alpha1.ReasonClaimed {
			one.Fault = usable.Reason
		}
		if usable != nil && usable.Status == metav1.ConditionUnknown {
			one.Fault = words.Unknown
		}
		if status.Role != "" || status.Type != v1alpha1.DrivePartition {
			drives[status.Node] = append(drives[status.Node], one)
		}
	}
	tones := map[view.NodeState]string{
		view.Up: "good", view.Down: "bad", view.Filled: "bad", view.Resyncing: "warn", view.Waiting: "warn", view.Unseen: "warn", view.Leaving: "warn", view.Unused: "faint",
	}
	for _, one := range s.objects.Cluster.ListNodes(s.objects.Nodes.Items) {
		slices.SortFunc(drives[one.Name], func(a, b drive) int {
			return cmp.Or(cmp.Compare(cmp.Or(a.Role, "~"), cmp.Or(b.Role, "~")), cmp.Compare(a.Path, b.Path))
		})
		nodes = append(nodes, node{one, tones[one.State], drives[one.Name]})
	}
	return nodes
}

func (s seen) volumes(filter string) (volumes []volume) {
	rates := s.now.Volumes(s.before)
	for _, one := range s.objects.Cluster.ListVolumes(s.objects.Persistent.Items, nil) {
		if strings.Contains(fmt.Sprintln(one.Title(), one.Name, one.State, strings.Join(one.Nodes, " ")), filter) {
			volumes = append(volumes, volume{one, rates.Of(one)})
		}
	}
	slices.SortStableFunc(volumes, func(a, b volume) int {
		return cmp.Or(cmp.Compare(b.State.Rank(), a.State.Rank()), cmp.Compare(b.ReplicationFactor-b.Copies, a.ReplicationFactor-a.Copies), cmp.Compare(b.iops(), a.iops()))
	})
	return volumes
}
