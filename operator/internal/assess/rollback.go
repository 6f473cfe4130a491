package assess

import (
	"fmt"
	"hash/crc32"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"orlop.io/orlop/api/v1alpha1"
)

// lostEpochs has the epoch of each shard whose in-sync copies are all down, and 0 for the others. It is nil if there is none.
func (o *Observed) lostEpochs() []int32 {
	spec, down := &o.Map.Spec, map[v1alpha1.ID]bool{}
	for _, member := range spec.Members {
		down[member.Store] = !o.survives(member)
	}
	epochs := make([]int32, len(spec.Shards))
	for n, shard := range spec.Shards {
		if !slices.ContainsFunc(shard.InSync, func(store v1alpha1.ID) bool { return !down[store] }) {
			epochs[n] = shard.Epoch
		}
	}
	if slices.Max(epochs) == 0 {
		return nil
	}
	return epochs
}

func (o *Observed) survives(member v1alpha1.Member) bool {
	problem := o.down(member)
	return problem == nil || problem.Reason == reasonNodeSlow
}

// lostAt is for the map's status.
func (o *Observed) lostAt() metav1.Time {
	switch old := o.Map.Status.LostAt; {
	case o.lostEpochs() == nil:
		return metav1.Time{}
	case old.IsZero():
		return metav1.NewTime(o.Now).Rfc3339Copy()
	default:
		return old
	}
}

// outage is the order that a user can give now, or nil. Its id stands for the time, the shards and the nodes that are
// left, so an order does only what the status said of it, and nothing in a later outage.
func (o *Observed) outage() *v1alpha1.RollbackOrder {
	spec := &o.Map.Spec
	order := &v1alpha1.RollbackOrder{LostAt: o.Map.Status.LostAt, Epochs: o.lostEpochs()}
	for _, member := range spec.Members {
		if o.survives(member) {
			order.Survivors = append(order.Survivors, member.Store)
		}
	}
	if order.LostAt.IsZero() || order.Epochs == nil || order.Survivors == nil || o.outdatedSurvivors() != nil {
		return nil
	}
	facts := fmt.Append(nil, spec.ReplicationFactor, order.LostAt.Unix(), order.Epochs, order.Survivors)
	order.Outage = v1alpha1.OutageID(fmt.Sprintf("outage-%08x", crc32.ChecksumIEEE(facts)))
	return order
}

// outdatedSurvivors names the nodes whose release cannot roll back, and would be waited for. It reports no gateway.
func (o *Observed) outdatedSurvivors() (nodes []string) {
	for _, member := range o.Map.Spec.Members {
		if o.survives(member) && o.Reports.of(member).Gateway == nil {
			nodes = append(nodes, member.Node)
		}
	}
	return nodes
}

// rollbackOrder is for the plan. An order that is under way keeps its id while its shards get fewer.
func (o *Observed) rollbackOrder() *v1alpha1.RollbackOrder {
	given, now, old := o.Cluster.Spec.RollBackAcceptingDataLoss, o.outage(), o.Map.Spec.Plan.Rollback
	if now == nil || slices.Contains(given, now.Outage) {
		return now
	}
	// A survivor that has gone may have the newest copy.
	if old == nil || !slices.Contains(given, old.Outage) || !old.LostAt.Equal(&now.LostAt) || len(old.Epochs) != len(now.Epochs) ||
		slices.ContainsFunc(old.Survivors, func(store v1alpha1.ID) bool { return !slices.Contains(now.Survivors, store) }) {
		return nil
	}
	for n := range now.Epochs {
		if now.Epochs[n] != old.Epochs[n] {
			now.Epochs[n] = 0
		}
	}
	if now.Outage = old.Outage; slices.Max(now.Epochs) == 0 {
		return nil
	}
	return now
}

// lostShards offers the order, and says what it would do.
func (o *Observed) lostShards() []Problem {
	spec, order := &o.Map.Spec, o.outage()
	if nodes := o.outdatedSurvivors(); nodes != nil && o.lostEpochs() != nil {
		return []Problem{Problemf("LastCopyDown",
			"StorageCluster %q: some shards are in sync only on nodes that are down. If that data is gone for good, delete the orlop-node-agent pod on %s %s, "+
				"whose release cannot roll back, one at a time.", o.Cluster.Name, plural(len(nodes), "node"), someNames(nodes))}
	}
	if order == nil {
		return nil
	}
	if given := spec.Plan.Rollback; given != nil {
		return []Problem{Problemf("RollingBack", "StorageCluster %q: the nodes that are up are choosing the copies for %s.", o.Cluster.Name, given.Outage)}
	}
	var preview v1alpha1.Rollback
	holders := map[v1alpha1.ID]bool{}
	for n, epoch := range order.Epochs {
		if epoch > 0 {
			preview.Add(spec.CopyTime(n, order.Survivors...))
			for _, store := range spec.Shards[n].InSync {
				holders[store] = true
			}
		}
	}
	var nodes []string
	for _, member := range spec.Members {
		if holders[member.Store] {
			nodes = append(nodes, member.Node)
		}
	}
	return []Problem{Problemf("LastCopyDown",
		"StorageCluster %q: %d of %d shards for replicationFactor %d are in sync only on %s %s. If that data is gone for good, start all other nodes, "+
			"stop the pods that use such volumes, and add %s to spec.rollBackAcceptingDataLoss. Then %s, and later writes are lost.",
		o.Cluster.Name, preview.Shards, len(spec.Shards), spec.ReplicationFactor, plural(len(nodes), "node"), someNames(nodes), order.Outage, extent(&preview, "go"))}
}

// extent says how far shards go or went back.
func extent(rollback *v1alpha1.Rollback, verb string) string {
	var parts []string
	if dated := int(rollback.Shards - rollback.Undated); dated > 0 {
		parts = append(parts, fmt.Sprintf("%d %s %s back to %s", dated, plural(dated, "shard"), verb, rollback.To.UTC().Format(time.RFC3339)))
	}
	if undated := int(rollback.Undated); undated > 0 {
		parts = append(parts, fmt.Sprintf("%d %s %s back to an unknown time or to zeros", undated, plural(undated, "shard"), verb))
	}
	return strings.Join(parts, " and ")
}

func someNames(names []string) string {
	const most = 8
	quoted := strings.Trim(fmt.Sprintf("%q", names[:min(len(names), most)]), "[]")
	if quoted = strings.ReplaceAll(quoted, " ", ", "); len(names) > most {
		return fmt.Sprintf("%s and %d more", quoted, len(names)-most)
	}
	return quoted
}

// rollbackOutcomes says what came of each order in the spec, until the user takes that out.
func (o *Observed) rollbackOutcomes() (problems []Problem) {
	for _, id := range o.Cluster.Spec.RollBackAcceptingDataLoss {
		problem := new(Problemf("NoSuchOutage",
			"StorageCluster %q: %s in spec.rollBackAcceptingDataLoss does nothing, because that outage is over or has changed. Take it out. The Ready condition names any that lasts.",
			o.Cluster.Name, id))
		for _, view := range o.Maps() {
			if view.Map == nil {
				continue
			}
			spec := &view.Map.Spec
			if i := slices.IndexFunc(spec.Rollbacks, func(r v1alpha1.Rollback) bool { return r.Outage == id }); i >= 0 {
				problem = new(o.rolledBack(&spec.Rollbacks[i]))
			} else if spec.Plan.Rollback != nil && spec.Plan.Rollback.Outage == id {
				problem = nil
			}
		}
		if problem != nil {
			problems = append(problems, *problem)
		}
	}
	return problems
}

func (o *Observed) rolledBack(rollback *v1alpha1.Rollback) Problem {
	var names []string
	for i := range o.Volumes {
		told := meta.FindStatusCondition(o.Volumes[i].Status.Conditions, v1alpha1.ConditionRolledBack)
		if told != nil && strings.Contains(told.Message, string(rollback.Outage)) {
			names = append(names, o.Volumes[i].Name)
		}
	}
	affected := "Any Volume or Snapshot that may have lost data has the condition RolledBack."
	if len(names) > 0 {
		affected = fmt.Sprintf("%s %s may have lost data. Each such Volume or Snapshot has the condition RolledBack.", plural(len(names), "Volume"), someNames(names))
	}
	return Problemf(v1alpha1.ConditionRolledBack, "StorageCluster %q: in %s, %s. %s Check them, and then take the order out of spec.rollBackAcceptingDataLoss.",
		o.Cluster.Name, rollback.Outage, extent(rollback, "went"), affected)
}

// RollbackNote is what a volume or a snapshot is told of a rollback in a map. It is empty for one that cannot have changed.
// Only the lost copies knew what was written, so any that could be written counts.
func RollbackNote(volume *v1alpha1.Volume, shards *v1alpha1.ShardMapSpec, rollback *v1alpha1.Rollback) string {
	spec := &volume.Spec
	if spec.Cluster != shards.Cluster || spec.ReplicationFactor != shards.ReplicationFactor || spec.Pinned != nil || spec.DeleteData ||
		!volume.CreationTimestamp.Before(&rollback.At) || spec.Origin == nil && spec.AttachEpoch == 0 {
		return ""
	}
	isEarlier := func(at metav1.Time) bool { return rollback.Undated == 0 && !at.IsZero() && at.Before(&rollback.To) }
	ready := meta.FindStatusCondition(volume.Status.Conditions, v1alpha1.ConditionReady)
	wasThere := ready != nil && ready.Status == metav1.ConditionTrue && isEarlier(ready.LastTransitionTime)
	remedy := "Pods that had it attached get I/O errors. Stop them, wait until it is detached, and start them again. Check its data, or restore it from a backup."
	switch {
	case wasThere && (volume.IsSnapshot() || isEarlier(volume.Status.IdleSince)):
		return ""
	case volume.IsSnapshot():
		remedy = "It may not hold what it was taken of. Delete it, and take another."
	case spec.Origin != nil && !wasThere:
		remedy += " If it is not ready, it was lost whole: delete it."
	}
	return fmt.Sprintf("%s may have lost data in %s: of the %d shards that it is spread over, %s. %s",
		volume.Title(), rollback.Outage, len(shards.Shards), extent(rollback, "went"), remedy)
}

// idleSince is for a volume's next status.
func idleSince(volume *v1alpha1.Volume, status *v1alpha1.VolumeStatus) metav1.Time {
	switch {
	case slices.ContainsFunc(volume.Spec.Attachments, func(a v1alpha1.Attachment) bool { return !a.ReadOnly }):
		return metav1.Time{}
	case status.IdleSince.IsZero() && status.FencedGeneration >= volume.Generation:
		return metav1.Now().Rfc3339Copy()
	}
	return status.IdleSince
}
