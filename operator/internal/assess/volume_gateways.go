package assess

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/internal/gateways"
)

// A gateway that is down keeps its place for a while, so that a restart changes no attachment. But with
// fewer than this many up, one more failure would cut the host off, and another is added at once.
const leastGatewaysUp = 2

// ObservedGateways is one view of a volume whose attachments are to follow the cluster.
//
// A gateway is added first, and another is taken out only when the host can do without it. The engine that
// loses the attachment gives its token up, as when its host leaves, so P4 needs nothing more.
type ObservedGateways struct {
	Volume  *v1alpha1.Volume
	Cluster *v1alpha1.StorageCluster
	// The map for the volume's replication factor.
	Map     *v1alpha1.ShardMap
	Reports Reports
	// The storage nodes that are not in Kubernetes.
	Deleted sets.Set[string]
	Now     time.Time
}

// MayChange is false while the volume's status is behind its spec, or the spec behind what the engines hold.
func (o *ObservedGateways) MayChange() bool {
	// After a restore of etcd, a node's report shows that before the status does. A change would overtake what it holds.
	for _, member := range o.Map.Spec.Members {
		if o.Reports.volume(member, o.Volume.Spec.ID).Generation > o.Volume.Generation {
			return false
		}
	}
	status := &o.Volume.Status
	ready := meta.FindStatusCondition(status.Conditions, v1alpha1.ConditionReady)
	return status.ObservedGeneration == o.Volume.Generation && status.ClusterID == o.Cluster.Status.ID &&
		ready != nil && ready.Reason != v1alpha1.ReasonOlderThanData
}

// Next is the list of gateways that an attachment should have now.
func (o *ObservedGateways) Next(attachment *v1alpha1.Attachment) []string {
	next := slices.Clone(attachment.Gateways)
	if o.Volume.Spec.Pinned != nil {
		return next
	}
	wanted := gateways.Wanted(attachment.Host)
	ranked := gateways.Rank(o.Cluster.Status.Nodes, o.Volume.Spec.ID, attachment.Host)
	ranked = slices.DeleteFunc(ranked, func(node v1alpha1.ClusterNode) bool { return node.Leaving || o.Deleted.Has(node.Name) })

	paths := pathsOf(o.Volume, attachment)
	awaitsOwn := false
	if len(ranked) > 0 && ranked[0].Name == attachment.Host && ranked[0].Up && slices.Contains(next, attachment.Host) {
		awaitsOwn = !slices.ContainsFunc(paths, func(path v1alpha1.Path) bool { return path.Node == attachment.Host && isInUse(path) })
		// Of the others, the earliest is likely to have the token. If that is the one too many, the own node gets it.
		slices.SortStableFunc(ranked[1:], func(a, b v1alpha1.ClusterNode) int {
			return slices.Index(next, b.Name) - slices.Index(next, a.Name)
		})
	}

	var staying, dead []string
	up := 0
	for _, node := range ranked {
		switch at, absent := o.givenUpAt(node.Name); {
		case !slices.Contains(next, node.Name):
		case node.Up && up == wanted && !awaitsOwn:
			// One too many, now that those which were down are back.
		case node.Up:
			staying, up = append(staying, node.Name), up+1
		case absent && !o.Now.Before(at):
			dead = append(dead, node.Name)
		default:
			staying = append(staying, node.Name)
		}
	}
	for _, node := range ranked {
		// The host's own node comes back even to a full list, and a later round takes another out.
		isOwn := node.Name == attachment.Host && o.isFenced()
		if node.Up && !slices.Contains(next, node.Name) && (len(staying) < wanted || up < leastGatewaysUp || isOwn) {
			if next = o.withGateway(next, node.Name, isOwn); slices.Contains(next, node.Name) {
				staying, up = append(staying, node.Name), up+1
			}
		}
	}
	// One that nothing replaces serves again as soon as it is back.
	staying = append(staying, dead[:min(len(dead), max(0, wanted-len(staying)))]...)

	others := slices.DeleteFunc(slices.Clone(paths), func(path v1alpha1.Path) bool { return !slices.Contains(staying, path.Node) })
	for _, path := range paths {
		// A store that is not active holds no token, whatever it last reported.
		inUse := ptr.Deref(path.Connected, true) && o.isActive(path.Node)
		if !slices.Contains(staying, path.Node) && (slices.ContainsFunc(others, isInUse) || !inUse && slices.ContainsFunc(others, isOpen)) {
			if position := slices.Index(next, path.Node); position >= 0 {
				next[position] = v1alpha1.NoGateway
			}
		}
	}
	return next
}

// UntilNext is the time after which a gateway that is down is given up, or 0 if none will be.
func (o *ObservedGateways) UntilNext() (soonest time.Duration) {
	for i := range o.Volume.Spec.Attachments {
		for _, node := range o.Volume.Spec.Attachments[i].GatewayNodes() {
			if at, absent := o.givenUpAt(node); absent && at.After(o.Now) && (soonest == 0 || at.Sub(o.Now) < soonest) {
				soonest = at.Sub(o.Now)
			}
		}
	}
	return soonest
}

// withGateway gives a node a position that no gateway has had, for as long as there is one: Linux refuses a controller
// that has the id of another, even of one that is lost. It adds nothing while no position may be used.
//
// The host's own node takes the earliest empty one, as a rule its old one, because engines prefer earlier gateways.
func (o *ObservedGateways) withGateway(list []string, node string, isOwn bool) []string {
	if position := slices.Index(list, v1alpha1.NoGateway); isOwn && position >= 0 {
		list[position] = node
		return list
	}
	if len(list) < v1alpha1.MaxGateways {
		return append(list, node)
	}
	if !o.isFenced() {
		return list
	}
	// Starting further on with each change uses the positions in turn.
	for i := range list {
		if position := (int(o.Volume.Generation%v1alpha1.MaxGateways) + i) % len(list); list[position] == v1alpha1.NoGateway {
			list[position] = node
			break
		}
	}
	return list
}

// isFenced says whether every store knows which positions are empty. Two gateways at one could claim the same token.
func (o *ObservedGateways) isFenced() bool {
	return o.Volume.Status.FencedGeneration >= o.Volume.Generation
}

func (o *ObservedGateways) isActive(node string) bool {
	spec := &o.Map.Spec
	return slices.ContainsFunc(spec.Members, func(m v1alpha1.Member) bool { return m.Node == node && slices.Contains(spec.Active, m.Store) })
}

// givenUpAt is when the node's copies are rebuilt elsewhere, too.
func (o *ObservedGateways) givenUpAt(node string) (at time.Time, absent bool) {
	for _, absence := range o.Map.Status.Absent {
		if slices.Contains(o.Map.Spec.Members, v1alpha1.Member{Store: absence.Store, Node: node}) && absence.Since.After(at) {
			at, absent = absence.Since.Time, true
		}
	}
	return at.Add(o.Cluster.Spec.RebuildAfter.Duration), absent && !o.isActive(node)
}

// pathsOf is empty until the attachment has a status.
func pathsOf(volume *v1alpha1.Volume, attachment *v1alpha1.Attachment) []v1alpha1.Path {
	for _, status := range volume.Status.Attachments {
		if status.Epoch == attachment.Epoch {
			return status.Paths
		}
	}
	return nil
}

func isOpen(path v1alpha1.Path) bool { return path.Exported && !path.Down }

func isInUse(path v1alpha1.Path) bool { return isOpen(path) && ptr.Deref(path.Connected, false) }

// connected is nil where the node does not say.
func (r Reports) connected(node string, volume *v1alpha1.Volume, attachment *v1alpha1.Attachment) *bool {
	if r[node] == nil {
		return nil
	}
	return r[node].Gateway.IsConnected(volume.Spec.ID, attachment.Epoch)
}
