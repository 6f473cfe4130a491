package assess

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"

	"orlop.io/orlop/api/apitest"
	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/operator/internal/resources"
)

const (
	tib = 1 << 40
	// What engines store for a byte of noise.
	storedPerByte = 1.02
)

// site stands in for engines that hold data, and follow each plan at once.
type site struct {
	*Observed
	random *rand.Rand
	// In bytes: by node, and by shard.
	rooms, pinned map[string]float64
	data          []float64
}

type machine struct {
	tib  float64
	zone string
}

func equal(zones ...string) (machines []machine) {
	for _, zone := range zones {
		machines = append(machines, machine{1, zone})
	}
	return machines
}

func newSite(t *testing.T, seed uint64, copies int32, machines ...machine) *site {
	s := &site{Observed: serving(), random: rand.New(rand.NewPCG(seed, 0)), rooms: map[string]float64{}, pinned: map[string]float64{}, data: make([]float64, 256)}
	s.Cluster.Spec.Shards, s.Cluster.Spec.ReplicationFactor = 256, copies
	for _, m := range machines {
		s.add(m)
	}
	members, missing := s.Form()
	require.Empty(t, missing)
	s.Map = resources.ShardMap(s.FirstMap(members))
	s.settle(t)
	return s
}

func (s *site) add(m machine) string {
	name := string(rune('a' + len(s.rooms)))
	one := serving(name)
	if m.zone != "" {
		one.Nodes[0].Labels = map[string]string{corev1.LabelTopologyZone: m.zone}
	}
	s.Nodes, s.Reports[name], s.rooms[name] = append(s.Nodes, one.Nodes[0]), one.Reports[name], m.tib*tib
	s.Reports[name].Pool = &v1alpha1.PoolReport{AvailableBytes: int64(s.rooms[name])}
	return name
}

func (s *site) mapped(node string) (bytes float64, shards int) {
	for number, shard := range s.Map.Spec.Plan.Shards {
		if slices.Contains(shard.Homes, storeOf(node)) {
			bytes, shards = bytes+s.data[number], shards+1
		}
	}
	return bytes, shards
}

func (s *site) fill(node string) float64 {
	bytes, _ := s.mapped(node)
	return (bytes + s.pinned[node]) * storedPerByte / s.rooms[node]
}

func (s *site) isAlive(node string) bool {
	return readiness(s.Reports[node]).Reason == v1alpha1.ReasonServing
}

func (s *site) kill(node string) {
	s.says(node, v1alpha1.ReasonEngineDown)
	evict(s.Map, node)
}

func (s *site) follow() {
	spec, alive := &s.Map.Spec, map[v1alpha1.ID]bool{}
	spec.Active = nil
	for _, member := range spec.Members {
		if !s.isAlive(member.Node) {
			continue
		}
		alive[member.Store], spec.Active = true, append(spec.Active, member.Store)
		bytes, _ := s.mapped(member.Node)
		all, report := bytes+s.pinned[member.Node], s.Reports[member.Node]
		report.Maps = []v1alpha1.MapReport{{ReplicationFactor: spec.ReplicationFactor, Version: spec.Version, MappedBytes: int64(bytes)}}
		report.Pool = &v1alpha1.PoolReport{
			MappedBytes: int64(all), PinnedBytes: int64(s.pinned[member.Node]), StoredBytes: int64(all * storedPerByte),
			AvailableBytes: int64(max(0, s.rooms[member.Node]-all*storedPerByte)),
		}
	}
	for number, shard := range spec.Plan.Shards {
		if inSync := slices.DeleteFunc(slices.Clone(shard.Homes), func(id v1alpha1.ID) bool { return !alive[id] }); len(inSync) > 0 {
			spec.Shards[number].Primary, spec.Shards[number].InSync = inSync[0], inSync
		}
	}
}

func (s *site) settle(t *testing.T) {
	t.Helper()
	for calm, passes := 0, 0; calm < 2; passes++ {
		require.Less(t, passes, 8, "the plan does not settle")
		s.follow()
		before := s.Map.Spec.Plan.Version
		if s.pass(); s.Map.Spec.Plan.Version == before {
			calm++
		} else {
			calm = 0
		}
	}
}

// write has stripes of 1 MiB fall on the shards at random.
func (s *site) write(bytes float64) {
	stripes := bytes / (1 << 20) / float64(len(s.data))
	for number := range s.data {
		s.data[number] += max(0, stripes+s.random.NormFloat64()*math.Sqrt(stripes)) * (1 << 20)
	}
}

func (s *site) shown() float64 { return float64(*s.Cluster.Status.Usage.WritableBytes) }

func (s *site) tolerates(of string) v1alpha1.Tolerance {
	all := s.Cluster.Status.Tolerates
	return all[slices.IndexFunc(all, func(one v1alpha1.Tolerance) bool { return one.Of == of })]
}

func (s *site) mostInAZone() int {
	cluster, most := s.placement(s.Map.Spec.Members), 1
	for cluster.Crowded(s.Map.Spec.Plan.Shards, most) > 0 {
		most++
	}
	return most
}

func TestRandomSizesZonesAndChanges(t *testing.T) {
	seen := map[string]int{}
	for seed := range uint64(60) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 1))
			zones, spread := random.IntN(5), []float64{0, 1, 3}[random.IntN(3)]
			some := func() machine {
				m := machine{tib: math.Exp2(spread * (2*random.Float64() - 1))}
				if zones > 0 && random.IntN(10) > 0 {
					m.zone = fmt.Sprint(random.IntN(zones))
				}
				return m
			}
			machines := make([]machine, 3+random.IntN(6))
			for i := range machines {
				machines[i] = some()
			}
			s := newSite(t, seed, 2+random.Int32N(2), machines...)
			for range 12 {
				node, before, crowding := s.Nodes[random.IntN(len(s.Nodes))].Name, s.shown(), s.mostInAZone()
				switch random.IntN(8) {
				case 0, 1:
					whole := meta.IsStatusConditionTrue(s.Cluster.Status.Conditions, v1alpha1.ConditionHealthy)
					s.add(some())
					s.settle(t)
					// Only more safety may cost room: copies that were missing, or a spread over more zones.
					if whole && s.mostInAZone() >= crowding && len(s.Cluster.Spec.NodeOverrides) == 0 {
						require.GreaterOrEqual(t, s.shown(), before*0.97, "a new node took room away")
						seen["added"]++
					}
				case 2:
					if s.tolerates("node").Data > 0 && s.isAlive(node) && s.pinned[node] == 0 {
						promised := meta.IsStatusConditionTrue(s.Cluster.Status.Conditions, v1alpha1.ConditionRebuildable)
						s.kill(node)
						s.settle(t)
						s.Now = s.Now.Add(time.Hour)
						s.settle(t)
						rebuilt := !s.Map.Spec.IsHome(storeOf(node))
						require.True(t, rebuilt || !promised, "the status promised a rebuild")
						seen[fmt.Sprint("rebuilt ", rebuilt)]++
					}
				case 3:
					s.Cluster.Spec.NodeOverrides = append(s.Cluster.Spec.NodeOverrides, v1alpha1.NodeOverride{Name: node})
				case 4:
					s.pinned[node] += max(0, 0.99-s.fill(node)) * s.rooms[node] * random.Float64() / storedPerByte
				default:
					s.write(s.shown() * 0.9 * random.Float64())
				}
				s.settle(t)

				data := slices.Clone(s.data)
				for _, more := range []float64{0, 0.9 * s.shown()} {
					s.write(more)
					for node := range s.rooms {
						require.True(t, !s.isAlive(node) || s.fill(node) <= 1, "node %s is at %.3f, with %.0f more bytes", node, s.fill(node), more)
					}
				}
				s.data = data
				if zones := meta.FindStatusCondition(s.Cluster.Status.Conditions, v1alpha1.ConditionZonesSpread); zones != nil {
					seen[zones.Reason]++
				}
			}
		})
	}
	for _, kind := range []string{"added", "rebuilt true", "rebuilt false", "Spread", "ZoneTooSmall"} {
		require.Greater(t, seen[kind], 5, kind)
	}
}

func TestARebuildStopsShortOfTheHostsRoom(t *testing.T) {
	s := newSite(t, 0, 3, equal("", "", "", "")...)
	s.write(0.6 * tib * 4 / 3)
	s.settle(t)
	apitest.HasCondition(t, s.Cluster.Status.Conditions, v1alpha1.ConditionRebuildable, "Rebuildable")
	s.write(0.2 * tib * 4 / 3)
	s.settle(t)
	apitest.HasCondition(t, s.Cluster.Status.Conditions, v1alpha1.ConditionRebuildable, "NoRoom", `["a" "b" "c" "d"] could not be rebuilt`)

	s.kill("d")
	s.settle(t)
	s.Now = s.Now.Add(time.Hour)
	s.settle(t)
	for range 30 {
		for _, node := range []string{"a", "b", "c"} {
			require.InDelta(t, 0.9, s.fill(node), 0.015)
			s.rooms[node] = tib * (1 - s.random.Float64()/100)
		}
		s.settle(t)
	}
	apitest.HasCondition(t, s.Cluster.Status.Conditions, v1alpha1.ConditionHealthy, v1alpha1.ReasonEngineDown, "no room for all of its copies")

	// However full the pool is, a node of the same size can take the lost one's place.
	s.write(s.shown() / 2)
	s.add(machine{tib: 1})
	s.settle(t)
	require.False(t, s.Map.Spec.IsHome(storeOf("d")))
}

func TestASmallNodeGetsASmallShare(t *testing.T) {
	s := newSite(t, 0, 3, equal("", "", "")...)
	s.write(0.4 * tib)
	s.settle(t)
	before := s.shown()
	_, shards := s.mapped(func() string { defer s.settle(t); return s.add(machine{tib: 0.25}) }())
	require.InDelta(t, 768/13, shards, 1)
	require.InDelta(t, before+tib/12.0*16/17, s.shown(), tib/100)
}

func TestShardsLeaveANodeThatFills(t *testing.T) {
	s := newSite(t, 0, 3, equal("", "", "", "")...)
	s.write(0.4 * tib)
	s.pinned["b"] = 0.65 * tib
	s.settle(t)
	require.Less(t, s.fill("b"), 0.8)
	require.Greater(t, s.shown(), 0.6*tib)
}

func TestANodeThatLosesDrivesDoesNotFillTheOthers(t *testing.T) {
	s := newSite(t, 0, 3, equal("", "", "", "")...)
	s.write(0.86 * tib * 4 / 3)
	s.rooms["b"] /= 2
	s.follow()
	report := s.Reports["b"]
	report.Pool = &v1alpha1.PoolReport{AvailableBytes: tib / 2}
	report.Maps[0].MappedBytes, report.Maps[0].Resyncing = 0, 192
	s.pass()
	require.InDelta(t, 0.945, s.fill("a"), 0.006)
}

func TestNoiseInTheReportsMovesNothing(t *testing.T) {
	s := newSite(t, 0, 3, equal("", "", "", "", "")...)
	for range 20 {
		s.write(s.shown() / 10)
		for node := range s.rooms {
			s.rooms[node] = tib * (1 + s.random.Float64()/100)
		}
		s.settle(t)
	}
	require.EqualValues(t, 1, s.Map.Spec.Plan.Version)
}

func TestZones(t *testing.T) {
	s := newSite(t, 0, 3, equal("", "", "", "", "")...)
	s.write(0.5 * tib)
	for i, zone := range "aaabc" {
		s.Nodes[i].Labels = map[string]string{corev1.LabelTopologyZone: string(zone)}
	}
	s.settle(t)
	require.Equal(t, v1alpha1.Tolerance{Of: "zone", Writes: 1, Data: 2}, s.tolerates("zone"))
	apitest.HasCondition(t, s.Cluster.Status.Conditions, v1alpha1.ConditionZonesSpread, "Spread")

	// The pool does not stop for the sake of its zones.
	for range 6 {
		s.write(0.1 * tib)
		s.settle(t)
	}
	require.Equal(t, v1alpha1.Tolerance{Of: "zone", Writes: 0, Data: 1}, s.tolerates("zone"))
	apitest.HasCondition(t, s.Cluster.Status.Conditions, v1alpha1.ConditionZonesSpread, "ZoneTooSmall", `zone "b"`)

	s.add(machine{1, "b"})
	s.add(machine{1, "c"})
	s.settle(t)
	require.Equal(t, 1, s.mostInAZone())

	s = newSite(t, 0, 3, append(equal("a", "a", "b"), machine{0.1, "c"})...)
	require.Greater(t, s.shown(), 0.9*tib, "a tiny zone would take most of the room away")
	require.Equal(t, 2, newSite(t, 0, 3, equal("a", "a", "a", "b", "b")...).mostInAZone())
}

func TestADeletedNodeIsRebuiltAtOnce(t *testing.T) {
	s := newSite(t, 0, 3, equal("", "", "", "")...)
	s.Nodes = s.Nodes[1:]
	s.settle(t)
	require.True(t, s.Map.Spec.IsHome(storeOf("a")), "its engine still serves")
	s.kill("a")
	s.settle(t)
	require.False(t, s.Map.Spec.IsHome(storeOf("a")))
}
