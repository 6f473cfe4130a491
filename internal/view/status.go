package view

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/duration"

	"orlop.io/orlop/api/v1alpha1"
)

// State sums up a cluster or a volume.
type State string

// The states.
const (
	Healthy State = "healthy"
	// Pending is only for a volume or a snapshot that is being made.
	Pending State = "pending"
	// Degraded means that copies or paths are missing or a node is slow, and I/O goes on.
	Degraded State = "degraded"
	// Full means that writes fail for lack of room.
	Full State = "full"
	// Unknown means that there is no current evidence.
	Unknown State = "unknown"
	// Unavailable means that I/O waits.
	Unavailable State = "unavailable"
)

// States runs from the best to the worst.
var States = []State{Healthy, Pending, Degraded, Full, Unknown, Unavailable}

// Rank is a state's place in States.
func (s State) Rank() int { return slices.Index(States, s) }

func worse(a, b State) State { return States[max(a.Rank(), b.Rank())] }

// Status says whether the data is safe, and how much room is left.
type Status struct {
	Name  string `json:"name"`
	State State  `json:"state"`
	// When the operator last looked.
	ObservedAt   time.Time `json:"observedAt,omitzero"`
	Nodes        int       `json:"nodes"`
	NodesUp      int       `json:"nodesUp"`
	NodesUnknown int       `json:"nodesUnknown,omitempty"`
	Volumes      int       `json:"volumes"`
	// Some writes fail for lack of room, whatever the margins are.
	RefusesWrites bool `json:"refusesWrites,omitempty"`
	// Empty while it is unknown which nodes serve.
	Margins []Margin `json:"margins"`
	// The same for zones and other failure domains.
	Domains []v1alpha1.Tolerance `json:"domains,omitempty"`
	// Whether a node's loss could be rebuilt, as a sentence.
	Rebuild  string    `json:"rebuild,omitempty"`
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

// Space counts every copy, except in WrittenBytes and WritableBytes.
type Space struct {
	// Set when the figures, or some node's part in them, are as old as this.
	StaleSince   time.Time `json:"staleSince,omitzero"`
	UsableBytes  int64     `json:"usableBytes"`
	StoredBytes  int64     `json:"storedBytes"`
	FreeBytes    int64     `json:"freeBytes"`
	WrittenBytes int64     `json:"writtenBytes"`
	// How much more fits in volumes with ReplicationFactor copies. Nil while that is unknown.
	WritableBytes     *int64 `json:"writableBytes"`
	ReplicationFactor int    `json:"replicationFactor"`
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
	status := Status{
		Name: c.Name, State: Healthy, ObservedAt: c.Status.ObservedAt.Time, Nodes: len(c.Status.Nodes), Volumes: len(c.Volumes), Space: c.space(nodes),
	}
	volumes := c.allCopies(c.Volumes)
	groups := slices.Clone(volumes)
	for i := range c.Maps {
		if c.Maps[i].Spec.ReplicationFactor == c.Spec.ReplicationFactor {
			groups = append(groups, c.mapCopies(&c.Maps[i]))
		}
	}
	lacking := map[string]bool{}
	for i, group := range groups {
		maps.Copy(lacking, group.lacking)
		state := group.state()
		if i < len(volumes) {
			state = worse(state, c.accessState(&c.Volumes[i]))
		}
		// A pinned volume is meant to share its node's fate.
		if state == Unavailable && (group.planned == 1 || group.nodes == nil) {
			state = Degraded
		}
		if i < len(volumes) && isShutDown(&c.Volumes[i]) {
			state = worse(state, Degraded)
		}
		status.State = worse(status.State, state)
	}
	status.State = worse(status.State, c.reportedState())
	for _, node := range c.Status.Nodes {
		if active := c.isActive(node.Name); active && c.isUnknown(node.Name) {
			status.NodesUnknown++
		} else if active {
			status.NodesUp++
		}
	}
	status.Margins, status.Problems = margins(groups, len(volumes)), c.problems(volumes, lacking)
	if status.NodesUnknown > 0 {
		status.Margins = []Margin{}
	} else if !c.IsStale() {
		status.Domains = slices.DeleteFunc(slices.Clone(c.Status.Tolerates), func(t v1alpha1.Tolerance) bool { return t.Of == "node" })
		// One that is a problem is listed there.
		if rebuild := meta.FindStatusCondition(c.Status.Conditions, v1alpha1.ConditionRebuildable); rebuild != nil &&
			!slices.ContainsFunc(c.Status.Problems, func(p v1alpha1.Problem) bool { return p.Condition == rebuild.Type }) {
			status.Rebuild = rebuild.Message
		}
	}
	status.RefusesWrites = !c.IsStale() && (c.isFull() || len(c.Status.RefusedVolumes) > 0)
	return status
}

func (c *Cluster) isFull() bool {
	return meta.IsStatusConditionTrue(c.Status.Conditions, v1alpha1.ConditionPoolFull)
}

// reportedState is what the operator's conditions say.
func (c *Cluster) reportedState() State {
	switch conditions := c.Status.Conditions; {
	case c.IsStale():
		return Unknown
	case meta.IsStatusConditionFalse(conditions, v1alpha1.ConditionReady):
		return Unavailable
	case !meta.IsStatusConditionTrue(conditions, v1alpha1.ConditionReady):
		return Unknown
	case c.isFull():
		return Full
	case slices.ContainsFunc(c.Status.Problems, func(p v1alpha1.Problem) bool { return p.Reason == "NodeSlow" }):
		return Degraded
	}
	return Healthy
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
	if c.Status.ObservedGeneration != c.Generation && !c.IsStale() {
		listed = append(listed, v1alpha1.Problem{
			Condition: v1alpha1.ConditionConfigured, Reason: "NotObserved",
			Message: fmt.Sprintf("StorageCluster %q: the operator has not seen its spec yet. If this lasts, check the orlop-operator pod.", c.Name),
		})
	}
	problems := []Problem{}
	if c.IsStale() {
		problems = append(problems, Problem{Problem: c.staleProblem()})
	}
	for _, one := range listed {
		problem := Problem{Problem: one}
		for i, group := range volumes {
			if isAboutData(one) && group.nodes[one.Node] {
				problem.Volumes = append(problem.Volumes, c.Volumes[i].Name)
			}
		}
		problems = append(problems, problem)
	}
	return append(problems, c.accessProblems(len(lacking) > 0)...)
}

func (c *Cluster) staleProblem() v1alpha1.Problem {
	what := "has not reported on it"
	if at := c.Status.ObservedAt; !at.IsZero() {
		what = fmt.Sprintf("last reported %s ago, so what it said is out of date", duration.HumanDuration(c.Now.Sub(at.Time)))
	}
	return v1alpha1.Problem{
		Condition: v1alpha1.ConditionReporting, Reason: "OperatorSilent",
		Message: fmt.Sprintf("StorageCluster %q: the operator %s. I/O does not need it. Check the orlop-operator pod.", c.Name, what),
	}
}

func isAboutData(problem v1alpha1.Problem) bool {
	return problem.Condition == v1alpha1.ConditionReady || problem.Condition == v1alpha1.ConditionHealthy
}

// staleSince takes what the operator has said of some figures. They are no newer than its own last look.
func (c *Cluster) staleSince(said metav1.Time) time.Time {
	if said.IsZero() && c.IsStale() {
		return c.Status.ObservedAt.Time
	}
	return said.Time
}

func (c *Cluster) space(nodes []v1alpha1.StorageNode) *Space {
	usage := c.Status.Usage
	if usage == nil {
		return nil
	}
	space := &Space{
		UsableBytes: usage.StoredBytes + usage.AvailableBytes, StoredBytes: usage.StoredBytes,
		FreeBytes: max(0, usage.AvailableBytes-usage.KeptBytes), WrittenBytes: usage.LogicalBytes,
		WritableBytes: usage.WritableBytes, ReplicationFactor: int(c.Spec.ReplicationFactor),
		Fullest: float64(usage.FullestPPM) / 1e6, StaleSince: c.staleSince(usage.StaleSince),
	}
	if space.StaleSince.IsZero() && !c.isFull() {
		space.Forecast = c.Forecast(c.Now)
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
