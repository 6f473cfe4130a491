package view

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"

	"orlop.io/orlop/api/v1alpha1"
)

// State sums up a cluster or a volume.
type State string

// The states.
const (
	Healthy     State = "healthy"
	Degraded    State = "degraded"
	Unavailable State = "unavailable"
)

// Status says whether the data is safe, and how much room is left.
type Status struct {
	Name     string    `json:"name"`
	State    State     `json:"state"`
	Nodes    int       `json:"nodes"`
	NodesUp  int       `json:"nodesUp"`
	Volumes  int       `json:"volumes"`
	Margins  []Margin  `json:"margins"`
	Space    *Space    `json:"space,omitempty"`
	Problems []Problem `json:"problems"`
}

// Margin is how many more nodes can fail, at worst, for the volumes with one replication factor.
type Margin struct {
	ReplicationFactor int `json:"replicationFactor"`
	Volumes           int `json:"volumes"`
	// Each is -1 where that has already come about.
	WithWrites int `json:"failuresWithWrites"`
	WithData   int `json:"failuresWithData"`
}

// Space counts every copy, except in WrittenBytes.
type Space struct {
	UsableBytes  int64 `json:"usableBytes"`
	StoredBytes  int64 `json:"storedBytes"`
	FreeBytes    int64 `json:"freeBytes"`
	WrittenBytes int64 `json:"writtenBytes"`
	// What the copies would take without compression and dedupe, divided by what they take. 0 while nothing is stored.
	Reduction float64 `json:"reduction"`
	// How much of its room the fullest node has used or kept, from 0 to 1.
	Fullest  float64   `json:"fullest"`
	Forecast *Forecast `json:"forecast,omitempty"`
}

// Problem is one of the cluster's, with the volumes that its node has a part in.
type Problem struct {
	v1alpha1.Problem `json:",inline"`
	Volumes          []string `json:"volumes,omitempty"`
}

// Sum judges the cluster. It goes by the shard maps too, since those stay true while the operator is down.
func (c *Cluster) Sum(nodes []v1alpha1.StorageNode) Status {
	status := Status{Name: c.Name, State: Healthy, Nodes: len(c.Status.Nodes), Volumes: len(c.Volumes), Space: c.space(nodes)}
	volumes := c.allCopies()
	groups := slices.Clone(volumes)
	for i := range c.Maps {
		if spec := &c.Maps[i].Spec; spec.ReplicationFactor == c.Spec.ReplicationFactor {
			groups = append(groups, c.mapCopies(spec))
		}
	}
	lacking := map[string]bool{}
	for _, group := range groups {
		maps.Copy(lacking, group.lacking)
		// A pinned volume is meant to share its node's fate.
		if state := group.state(); state == Unavailable && group.planned > 1 && group.nodes != nil {
			status.State = Unavailable
		} else if state != Healthy && status.State == Healthy {
			status.State = Degraded
		}
	}
	if !meta.IsStatusConditionTrue(c.Status.Conditions, v1alpha1.ConditionReady) {
		status.State = Unavailable
	}
	for _, node := range c.Status.Nodes {
		if node.Up && c.isActive(node.Name) {
			status.NodesUp++
		}
	}
	status.Margins, status.Problems = margins(groups, len(volumes)), c.problems(volumes, lacking)
	return status
}

func (c *Cluster) isActive(node string) bool {
	return slices.ContainsFunc(c.Maps, func(m v1alpha1.ShardMap) bool {
		return slices.ContainsFunc(m.Spec.Members, func(member v1alpha1.Member) bool { return member.Node == node && c.serves(member) })
	})
}

// margins takes groups of which the first so many are volumes.
func margins(groups []copies, volumes int) []Margin {
	byFactor := map[int]Margin{}
	for i, group := range groups {
		margin, seen := byFactor[group.planned]
		if !seen {
			margin = Margin{ReplicationFactor: group.planned, WithWrites: group.planned, WithData: group.planned}
		}
		margin.WithWrites, margin.WithData = min(margin.WithWrites, max(group.least-group.needed, -1)), min(margin.WithData, group.least-1)
		if i < volumes {
			margin.Volumes++
		}
		byFactor[group.planned] = margin
	}
	list := slices.AppendSeq([]Margin{}, maps.Values(byFactor))
	slices.SortFunc(list, func(a, b Margin) int { return cmp.Compare(b.ReplicationFactor, a.ReplicationFactor) })
	return list
}

func (c *Cluster) problems(volumes []copies, lacking map[string]bool) []Problem {
	listed := slices.Clone(c.Status.Problems)
	for _, node := range slices.Sorted(maps.Keys(lacking)) {
		if !slices.ContainsFunc(listed, func(p v1alpha1.Problem) bool { return p.Node == node && isAboutData(p) }) {
			listed = append(listed, v1alpha1.Problem{
				Condition: v1alpha1.ConditionHealthy, Reason: "CopiesMissing", Node: node,
				Message: fmt.Sprintf("Node %q is down, or its copies are behind. Check its orlop-node-agent pod.", node),
			})
		}
	}
	if c.Status.ObservedGeneration != c.Generation {
		listed = append(listed, v1alpha1.Problem{
			Condition: v1alpha1.ConditionConfigured, Reason: "NotObserved",
			Message: fmt.Sprintf("StorageCluster %q: the operator has not seen its spec yet. If this lasts, check the orlop-operator pod.", c.Name),
		})
	}
	problems := []Problem{}
	for _, one := range listed {
		problem := Problem{Problem: one}
		for i, group := range volumes {
			if isAboutData(one) && group.nodes[one.Node] {
				problem.Volumes = append(problem.Volumes, c.Volumes[i].Name)
			}
		}
		problems = append(problems, problem)
	}
	return problems
}

func isAboutData(problem v1alpha1.Problem) bool {
	return problem.Condition == v1alpha1.ConditionReady || problem.Condition == v1alpha1.ConditionHealthy
}

func (c *Cluster) space(nodes []v1alpha1.StorageNode) *Space {
	usage := c.Status.Usage
	if usage == nil {
		return nil
	}
	space := &Space{
		UsableBytes: usage.StoredBytes + usage.AvailableBytes, StoredBytes: usage.StoredBytes,
		FreeBytes: max(0, usage.AvailableBytes-usage.KeptBytes), WrittenBytes: usage.LogicalBytes,
		Fullest: float64(usage.FullestPPM) / 1e6, Forecast: c.Forecast(time.Now()),
	}
	var mapped, stored int64
	for i := range nodes {
		if report := &nodes[i].Status; report.Pool != nil && report.ClusterID == c.Status.ID {
			mapped, stored = mapped+report.Pool.MappedBytes, stored+report.Pool.StoredBytes
		}
	}
	if stored > 0 {
		space.Reduction = float64(mapped) / float64(stored)
	}
	return space
}
