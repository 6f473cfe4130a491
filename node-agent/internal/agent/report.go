package agent

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/node-agent/enginepb"
	"orlop.io/orlop/node-agent/internal/blockdev"
	"orlop.io/orlop/node-agent/internal/claim"
)

const maxOrphans = 100

// observation is all that one report is made from.
type observation struct {
	*Options
	now       time.Time
	clusterID string
	secrets   string
	volumes   []*v1alpha1.Volume
	// Nil when the engine does not answer.
	engine *enginepb.Status
	// Nil until the drives are examined.
	plan   *claim.Plan
	feeder *feeder
	// Nil unless the ShardMap is gone and other nodes are awaited.
	remakeWaits *string
	at          whereabouts
	// Nil until that is known, and where no card is asked for.
	acceleration *blockdev.Verdict
	// The volumes whose writes have lately failed here.
	refused []v1alpha1.ID
}

func (o *observation) serving() bool {
	return o.engine.GetState() == enginepb.State_STATE_SERVING && o.engine.GetCluster() == o.clusterID
}

// settled is false while the engine is at work on something that a caller may be waiting for.
func (o *observation) settled() bool {
	known := volumeStatuses(o.engine)
	return len(o.engine.GetMaps()) > 0 &&
		!slices.ContainsFunc(o.engine.GetMaps(), func(m *enginepb.MapStatus) bool { return m.GetWritable() < m.GetLed() }) &&
		!slices.ContainsFunc(o.volumes, func(v *v1alpha1.Volume) bool {
			held := known[v.Spec.ID]
			return min(held.GetRevision(), held.GetFencedRevision()) < v.Revision() || v.Spec.DeleteData && !held.GetPurged() ||
				v.AwaitsCut() && !held.GetTaken() && !isLate(v, known)
		})
}

// report is the StorageNode's next status. It leaves the old one as it is.
func (o *observation) report(old *v1alpha1.StorageNodeStatus) v1alpha1.StorageNodeStatus {
	status := v1alpha1.StorageNodeStatus{}
	if old.ClusterID == o.clusterID {
		// What the engine said of its drives stays true while it is away.
		status = *old.DeepCopy()
	}
	status.ClusterID, status.Endpoint, status.PodRevision, status.Secrets = o.clusterID, o.at.Endpoint, o.PodRevision, o.secrets
	status.AskedAt, status.RefusedVolumes = metav1.Time{}, o.refused

	if o.plan != nil {
		status.ObservedGeneration, status.UnmatchedSelectors = o.plan.Target.Generation, o.plan.Unmatched
		reason, messages := "Usable", []string{"No selected drive is refused."}
		if refusals := o.plan.Refusals; len(refusals) > 0 {
			reason, messages = refusals[0].Reason, nil
			for _, refusal := range refusals {
				messages = append(messages, refusal.Message)
			}
		}
		v1alpha1.SetCondition(&status.Conditions, 0, v1alpha1.ConditionDrivesUsable, len(o.plan.Refusals) == 0, reason, v1alpha1.JoinMessages(messages))
	}
	o.reportHardware(&status)
	if o.remakeWaits != nil {
		v1alpha1.SetCondition(&status.Conditions, 0, v1alpha1.ConditionAwaitsNodes, true, "ShardMapMissing", *o.remakeWaits)
	} else {
		meta.RemoveStatusCondition(&status.Conditions, v1alpha1.ConditionAwaitsNodes)
	}
	reason, message := o.readiness(meta.FindStatusCondition(status.Conditions, v1alpha1.ConditionReady))
	v1alpha1.SetCondition(&status.Conditions, 0, v1alpha1.ConditionReady, reason == v1alpha1.ReasonServing, reason, message)

	status.Maps, status.Unreachable, status.Gateway = nil, nil, gatewayReport(o.engine)
	status.Slow = o.engine.GetSlow()
	if o.serving() {
		status.Store = v1alpha1.NewID(o.engine.GetStore())
		status.Pool, status.Maps, status.Unreachable = o.pool(), o.maps(), o.unreachable(old.Unreachable)
		status.Volumes, status.OrphanedVolumes = o.volumeReports()
		status.Scrub = nil
		if scrub := o.engine.GetScrub(); scrub.GetNumber() > 0 {
			status.Scrub = &v1alpha1.ScrubReport{Began: metav1.Unix(int64(scrub.GetNumber()/1000), 0), Percent: int32(scrub.GetPercent())}
		}
	}
	return status
}

func (o *observation) reportHardware(status *v1alpha1.StorageNodeStatus) {
	reason, problems := "SubnetCut", slices.Clone(o.at.problems)
	if len(problems) > 0 {
		reason = "NoAddress"
	}
	for _, peer := range o.engine.GetPeers() {
		if peer.GetLaneError() != "" {
			problems = append(problems, fmt.Sprintf("Node %q uses only one of its subnets. %s", o.Node, peer.GetLaneError()))
		}
	}
	if len(problems) > 0 {
		v1alpha1.SetCondition(&status.Conditions, 0, v1alpha1.ConditionNetworkUsable, false, reason, v1alpha1.JoinMessages(problems))
	} else {
		v1alpha1.SetCondition(&status.Conditions, 0, v1alpha1.ConditionNetworkUsable, true, "Usable", "No address or lane is missing.")
	}
	if verdict := o.acceleration; verdict != nil {
		v1alpha1.SetCondition(&status.Conditions, 0, v1alpha1.ConditionAccelerated, verdict.Reason == reasonSound, verdict.Reason, verdict.Message)
	} else if !o.Cards {
		meta.RemoveStatusCondition(&status.Conditions, v1alpha1.ConditionAccelerated)
	}
}

func (o *observation) readiness(old *metav1.Condition) (reason, message string) {
	say := func(reason, format string, args ...any) (string, string) {
		return reason, fmt.Sprintf("Node %q", o.Node) + o.hostPaths(fmt.Sprintf(format, args...))
	}
	state := o.engine.GetState()
	switch {
	case o.engine == nil:
		return say(v1alpha1.ReasonEngineDown, ": its engine does not answer. If this lasts, read the log of the engine container in its orlop-node-agent pod.")
	case state == enginepb.State_STATE_SERVING && !o.serving():
		return say(v1alpha1.ReasonEngineFailed, ": its engine still serves cluster %s. Delete its orlop-node-agent pod.", o.engine.GetCluster())
	case o.plan != nil && o.plan.Hold.Reason != "":
		return o.plan.Hold.Reason, o.hostPaths(o.plan.Hold.Message)
	case o.serving() && o.feeder.layoutError != nil:
		return say(v1alpha1.ReasonEngineFailed, ": its engine refuses the shard map: %v", o.feeder.layoutError)
	case o.serving():
		return say(v1alpha1.ReasonServing, " serves its store.")
	case state == enginepb.State_STATE_FAILED:
		return say(v1alpha1.ReasonEngineFailed, ": %s", o.engine.GetError())
	case old != nil && old.Reason == v1alpha1.ReasonEngineFailed:
		// Another try is under way. The failure stands until one succeeds.
		return old.Reason, old.Message
	case state == enginepb.State_STATE_OPENING || o.plan != nil:
		return say(v1alpha1.ReasonStarting, " is opening its store.")
	}
	return say(v1alpha1.ReasonStarting, " is examining its drives.")
}

// hostPaths makes the paths in an engine's message those that a user sees on the node.
func (o *Options) hostPaths(message string) string {
	if o.HostRoot == "" {
		return message
	}
	return strings.ReplaceAll(message, " "+o.HostRoot+"/", " /")
}

func (o *observation) pool() *v1alpha1.PoolReport {
	pool := o.engine.GetPool()
	report := &v1alpha1.PoolReport{
		CapacityBytes: int64(pool.GetCapacityBytes()), AvailableBytes: int64(pool.GetAvailableBytes()),
		StoredBytes: int64(pool.GetStoredBytes()), Full: pool.GetFull(),
		DamagedBlocks: int64(pool.GetDamagedBlocks()), RepairedBlocks: int64(pool.GetRepairedBlocks()),
		KeptBytes: int64(pool.GetKeptBytes()), ReservedBytes: int64(pool.GetReservedBytes()), ReadCacheHits: int64(pool.GetReadCacheHits()),
		PinnedBytes: o.mapped(enginepb.PinnedMap),
	}
	for _, volume := range o.engine.GetVolumes() {
		report.MappedBytes += int64(volume.GetMappedBytes())
		report.LostBlocks += int64(volume.GetLostBlocks().GetCount())
		report.DifferingStripes += int64(volume.GetDifferingStripes().GetCount())
	}
	return report
}

func (o *observation) mapped(onMap uint32) (bytes int64) {
	for _, volume := range o.engine.GetVolumes() {
		if volume.GetMap() == onMap {
			bytes += int64(volume.GetMappedBytes())
		}
	}
	return bytes
}

func (o *observation) maps() []v1alpha1.MapReport {
	var reports []v1alpha1.MapReport
	for _, m := range o.engine.GetMaps() {
		report := v1alpha1.MapReport{
			ReplicationFactor: int32(m.GetId()), Version: int64(m.GetVersion()), Plan: int64(m.GetPlan()),
			Led: int32(m.GetLed()), Writable: int32(m.GetWritable()), Diverged: int32(m.GetDiverged()),
			Resyncing: int32(m.GetResyncing()), FetchedBytes: int64(m.GetFetchedBytes()), Shedding: int32(m.GetShedding()),
			MappedBytes: o.mapped(m.GetId()),
		}
		if m.GetStamp() != 0 {
			report.Stamp = v1alpha1.NewID(m.GetStamp())
		}
		reports = append(reports, report)
	}
	slices.SortFunc(reports, func(a, b v1alpha1.MapReport) int { return cmp.Compare(a.ReplicationFactor, b.ReplicationFactor) })
	return reports
}

func (o *observation) unreachable(old []v1alpha1.UnreachablePeer) []v1alpha1.UnreachablePeer {
	var peers []v1alpha1.UnreachablePeer
	for _, link := range unlinked(o.engine) {
		peer := v1alpha1.UnreachablePeer{Store: v1alpha1.NewID(link.GetStore()), Since: metav1.NewMicroTime(o.now)}
		if i := slices.IndexFunc(old, func(p v1alpha1.UnreachablePeer) bool { return p.Store == peer.Store }); i >= 0 {
			peer = old[i]
		}
		peer.Error = cmp.Or(link.GetError(), peer.Error)
		peers = append(peers, peer)
	}
	slices.SortFunc(peers, func(a, b v1alpha1.UnreachablePeer) int { return cmp.Compare(a.Store, b.Store) })
	return peers
}

func (o *observation) volumeReports() (reports []v1alpha1.VolumeReport, orphans []v1alpha1.ID) {
	known := volumeStatuses(o.engine)
	for _, volume := range o.volumes {
		id := volume.Spec.ID
		held, refusal := known[id], o.feeder.volumes[id].refusal
		report := v1alpha1.VolumeReport{
			ID: id, Generation: volume.GenerationAt(held.GetRevision()), Fenced: volume.GenerationAt(held.GetFencedRevision()),
			Taken: held.GetTaken() && volume.AwaitsCut(), Late: isLate(volume, known), Purged: held.GetPurged(), Error: refusal,
		}
		if !volume.IsSnapshot() {
			report.NextCut = int32(held.GetGeneration())
		}
		// An engine that knows nothing of its origin has none of its blocks, and takes no order about it.
		if origin := volume.Spec.Origin; volume.Spec.DeleteData && held == nil && origin != nil && known[origin.VolumeID] == nil {
			report.Purged = true
		}
		if (held != nil || refusal != "" || report.Purged) && !o.isFolded(report, volume) {
			reports = append(reports, report)
		}
	}
	for _, volume := range o.volumes {
		delete(known, volume.Spec.ID)
	}
	for id, held := range known {
		// One that the engine has set aside has no revision, and is gone from the cluster.
		if !held.GetPurged() && (held.GetRevision() > 0 || held.GetMappedBytes() > 0) {
			orphans = append(orphans, id)
		}
	}
	slices.Sort(orphans)
	return reports, orphans[:min(len(orphans), maxOrphans)]
}

// isLate is true for what this engine will never take.
func isLate(volume *v1alpha1.Volume, known map[v1alpha1.ID]*enginepb.VolumeStatus) bool {
	origin := volume.Spec.Origin
	return volume.AwaitsCut() && (known[volume.Spec.ID].GetLate() || origin.Kind == v1alpha1.KindVolume && known[origin.VolumeID].GetPurged())
}

// isFolded is true for a report that adds nothing to the volume's status. Leaving those out keeps a
// StorageNode's size from following the number of volumes.
func (o *observation) isFolded(report v1alpha1.VolumeReport, volume *v1alpha1.Volume) bool {
	status := &volume.Status
	awaitsExport := slices.ContainsFunc(status.Attachments, func(a v1alpha1.AttachmentStatus) bool {
		return slices.ContainsFunc(a.Paths, func(path v1alpha1.Path) bool { return path.Node == o.Node && !path.Exported })
	})
	return report.Generation == volume.Generation && report.Error == "" && report.NextCut <= status.NextCut &&
		min(status.ObservedGeneration, status.FencedGeneration) >= volume.Generation && !awaitsExport &&
		meta.IsStatusConditionTrue(status.Conditions, v1alpha1.ConditionReady)
}
