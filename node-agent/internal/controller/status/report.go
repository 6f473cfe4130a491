package status

import (
	"cmp"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"orlop.io/orlop/api/v1alpha1"
	"orlop.io/orlop/node-agent/enginepb"
	"orlop.io/orlop/node-agent/internal/blockdev"
	"orlop.io/orlop/node-agent/internal/claim"
	"orlop.io/orlop/node-agent/internal/config"
	"orlop.io/orlop/node-agent/internal/controller/catalog"
	"orlop.io/orlop/node-agent/internal/controller/hardware"
	"orlop.io/orlop/node-agent/internal/convert"
)

const maxOrphans = 100

// facts are all that one report is made from. Their methods do no I/O.
type facts struct {
	*catalog.Observation
	cfg config.Config
	// Nil until the drives are examined.
	plan *claim.Plan
	// Identifies the credentials that the engine has.
	secrets string
	network hardware.Network
	// Nil until that is known, and where no card is asked for.
	acceleration *blockdev.Verdict
	// Why a lost ShardMap is not made again yet, or empty.
	awaitedNodes string
	// The volumes whose writes have lately failed here.
	refused []v1alpha1.ID
}

// report is the StorageNode's next status. It leaves the old one as it is.
func (f *facts) report(old *v1alpha1.StorageNodeStatus) v1alpha1.StorageNodeStatus {
	status := v1alpha1.StorageNodeStatus{}
	if old.ClusterID == f.Cluster.Status.ID {
		// What the engine last said of its store is kept while the engine is down.
		status = *old.DeepCopy()
	}
	status.ClusterID, status.Endpoint, status.PodRevision, status.Secrets = f.Cluster.Status.ID, f.network.Endpoint, f.cfg.PodRevision, f.secrets
	status.AskedAt, status.RefusedVolumes, status.NewerGateways = metav1.Time{}, f.refused, f.NewerGateways

	if f.plan != nil {
		status.ObservedGeneration, status.UnmatchedSelectors = f.plan.Target.Generation, f.plan.Unmatched
		reason, messages := "Usable", []string{"No selected drive is refused."}
		if refusals := f.plan.Refusals; len(refusals) > 0 {
			reason, messages = refusals[0].Reason, nil
			for _, refusal := range refusals {
				messages = append(messages, refusal.Message)
			}
		}
		v1alpha1.SetCondition(&status.Conditions, 0, v1alpha1.ConditionDrivesUsable, len(f.plan.Refusals) == 0, reason, v1alpha1.JoinMessages(messages))
	}
	f.reportHardware(&status)
	if f.awaitedNodes != "" {
		v1alpha1.SetCondition(&status.Conditions, 0, v1alpha1.ConditionAwaitsNodes, true, "ShardMapMissing", f.awaitedNodes)
	} else {
		meta.RemoveStatusCondition(&status.Conditions, v1alpha1.ConditionAwaitsNodes)
	}
	reason, message := f.readiness(meta.FindStatusCondition(status.Conditions, v1alpha1.ConditionReady))
	v1alpha1.SetCondition(&status.Conditions, 0, v1alpha1.ConditionReady, reason == v1alpha1.ReasonServing, reason, message)

	status.Maps, status.Unreachable, status.Gateway = nil, nil, gatewayReport(f.Engine)
	status.Slow = f.Engine.GetSlow()
	if f.Serving() {
		status.Store = v1alpha1.NewID(f.Engine.GetStore())
		status.Pool, status.Maps, status.Unreachable = f.pool(), f.maps(), f.unreachable(old.Unreachable)
		status.Volumes, status.OrphanedVolumes = f.volumeReports()
		status.Scrub = nil
		if scrub := f.Engine.GetScrub(); scrub.GetNumber() > 0 {
			status.Scrub = &v1alpha1.ScrubReport{Began: metav1.Unix(int64(scrub.GetNumber()/1000), 0), Percent: int32(scrub.GetPercent())}
		}
	}
	return status
}

func (f *facts) reportHardware(status *v1alpha1.StorageNodeStatus) {
	reason, problems := "SubnetCut", slices.Clone(f.network.Problems)
	if len(problems) > 0 {
		reason = "NoAddress"
	}
	for _, peer := range f.Engine.GetPeers() {
		if peer.GetLaneError() != "" {
			problems = append(problems, fmt.Sprintf("Node %q uses only one of its subnets. %s", f.cfg.Node, peer.GetLaneError()))
		}
	}
	if len(problems) > 0 {
		v1alpha1.SetCondition(&status.Conditions, 0, v1alpha1.ConditionNetworkUsable, false, reason, v1alpha1.JoinMessages(problems))
	} else {
		v1alpha1.SetCondition(&status.Conditions, 0, v1alpha1.ConditionNetworkUsable, true, "Usable", "No address or lane is missing.")
	}
	if verdict := f.acceleration; verdict != nil {
		v1alpha1.SetCondition(&status.Conditions, 0, v1alpha1.ConditionAccelerated, verdict.Reason == hardware.ReasonSound, verdict.Reason, verdict.Message)
	} else if !f.cfg.Cards {
		meta.RemoveStatusCondition(&status.Conditions, v1alpha1.ConditionAccelerated)
	}
}

func (f *facts) readiness(old *metav1.Condition) (reason, message string) {
	say := func(reason, format string, args ...any) (string, string) {
		return reason, fmt.Sprintf("Node %q", f.cfg.Node) + f.cfg.HostPaths(fmt.Sprintf(format, args...))
	}
	state := f.Engine.GetState()
	switch {
	case f.Engine == nil:
		return say(v1alpha1.ReasonEngineDown, ": its engine does not answer. If this lasts, read the log of the engine container in its orlop-node-agent pod.")
	case state == enginepb.State_STATE_SERVING && !f.Serving():
		return say(v1alpha1.ReasonEngineFailed, ": its engine still serves cluster %s. Delete its orlop-node-agent pod.", f.Engine.GetCluster())
	case f.plan != nil && f.plan.Hold.Reason != "":
		return f.plan.Hold.Reason, f.cfg.HostPaths(f.plan.Hold.Message)
	case f.Serving() && f.MapRefusal != "":
		return say(v1alpha1.ReasonEngineFailed, ": its engine refuses the shard map: %v", f.MapRefusal)
	case f.Serving():
		return say(v1alpha1.ReasonServing, " serves its store.")
	case state == enginepb.State_STATE_FAILED:
		return say(v1alpha1.ReasonEngineFailed, ": %s", f.Engine.GetError())
	case old != nil && old.Reason == v1alpha1.ReasonEngineFailed:
		// Another try is under way. The failure stands until one succeeds.
		return old.Reason, old.Message
	case state == enginepb.State_STATE_OPENING || f.plan != nil:
		return say(v1alpha1.ReasonStarting, " is opening its store.")
	}
	return say(v1alpha1.ReasonStarting, " is examining its drives.")
}

func (f *facts) pool() *v1alpha1.PoolReport {
	pool := f.Engine.GetPool()
	report := &v1alpha1.PoolReport{
		CapacityBytes: int64(pool.GetCapacityBytes()), AvailableBytes: int64(pool.GetAvailableBytes()),
		StoredBytes: int64(pool.GetStoredBytes()), Full: pool.GetFull(),
		DamagedBlocks: int64(pool.GetDamagedBlocks()), RepairedBlocks: int64(pool.GetRepairedBlocks()),
		KeptBytes: int64(pool.GetKeptBytes()), ReservedBytes: int64(pool.GetReservedBytes()), ReadCacheHits: int64(pool.GetReadCacheHits()),
		PinnedBytes: f.mapped(enginepb.PinnedMap),
	}
	for _, volume := range f.Engine.GetVolumes() {
		report.MappedBytes += int64(volume.GetMappedBytes())
		report.LostBlocks += int64(volume.GetLostBlocks().GetCount())
		report.DifferingStripes += int64(volume.GetDifferingStripes().GetCount())
	}
	return report
}

func (f *facts) mapped(onMap uint32) (bytes int64) {
	for _, volume := range f.Engine.GetVolumes() {
		if volume.GetMap() == onMap {
			bytes += int64(volume.GetMappedBytes())
		}
	}
	return bytes
}

func (f *facts) maps() []v1alpha1.MapReport {
	var reports []v1alpha1.MapReport
	for _, m := range f.Engine.GetMaps() {
		report := v1alpha1.MapReport{
			ReplicationFactor: int32(m.GetId()), Version: int64(m.GetVersion()), Plan: int64(m.GetPlan()),
			Led: int32(m.GetLed()), Writable: int32(m.GetWritable()), Diverged: int32(m.GetDiverged()),
			Resyncing: int32(m.GetResyncing()), FetchedBytes: int64(m.GetFetchedBytes()), Shedding: int32(m.GetShedding()),
			MappedBytes: f.mapped(m.GetId()),
		}
		if m.GetStamp() != 0 {
			report.Stamp = v1alpha1.NewID(m.GetStamp())
		}
		reports = append(reports, report)
	}
	slices.SortFunc(reports, func(a, b v1alpha1.MapReport) int { return cmp.Compare(a.ReplicationFactor, b.ReplicationFactor) })
	return reports
}

func (f *facts) unreachable(old []v1alpha1.UnreachablePeer) []v1alpha1.UnreachablePeer {
	var peers []v1alpha1.UnreachablePeer
	for _, link := range convert.UnlinkedPeers(f.Engine) {
		peer := v1alpha1.UnreachablePeer{Store: v1alpha1.NewID(link.GetStore()), Since: metav1.NewMicroTime(f.Time)}
		if i := slices.IndexFunc(old, func(p v1alpha1.UnreachablePeer) bool { return p.Store == peer.Store }); i >= 0 {
			peer = old[i]
		}
		peer.Error = cmp.Or(link.GetError(), peer.Error)
		peers = append(peers, peer)
	}
	slices.SortFunc(peers, func(a, b v1alpha1.UnreachablePeer) int { return cmp.Compare(a.Store, b.Store) })
	return peers
}

func (f *facts) volumeReports() (reports []v1alpha1.VolumeReport, orphans []v1alpha1.ID) {
	known := convert.VolumesByID(f.Engine)
	for _, volume := range f.Volumes {
		id := volume.Spec.ID
		held, refusal := known[id], f.VolumeRefusals[id]
		report := v1alpha1.VolumeReport{
			ID: id, Generation: volume.GenerationAt(held.GetRevision()), Fenced: volume.GenerationAt(held.GetFencedRevision()),
			Taken: held.GetTaken() && volume.AwaitsCut(), Late: f.IsLate(volume, known), Purged: f.IsPurged(id, known), Error: refusal,
		}
		if !volume.IsSnapshot() {
			report.NextCut = int32(held.GetGeneration())
		}
		// An engine that knows neither a clone nor its origin has none of its blocks, and ignores an order to delete it.
		if origin := volume.Spec.Origin; volume.Spec.DeleteData && held == nil && origin != nil && known[origin.VolumeID] == nil {
			report.Purged = true
		}
		if (held != nil || refusal != "" || report.Purged || report.Late) && !f.isRedundant(report, volume) {
			reports = append(reports, report)
		}
	}
	for _, volume := range f.Volumes {
		delete(known, volume.Spec.ID)
	}
	for id, held := range known {
		// A volume that the engine has set aside has no revision. It is an orphan only while it holds data.
		if !held.GetPurged() && (held.GetRevision() > 0 || held.GetMappedBytes() > 0) {
			orphans = append(orphans, id)
		}
	}
	slices.Sort(orphans)
	return reports, orphans[:min(len(orphans), maxOrphans)]
}

// isRedundant is true for a report that adds nothing to the volume's status. Leaving those out keeps a
// StorageNode from growing with the number of volumes.
func (f *facts) isRedundant(report v1alpha1.VolumeReport, volume *v1alpha1.Volume) bool {
	status := &volume.Status
	awaitsExport := slices.ContainsFunc(status.Attachments, func(a v1alpha1.AttachmentStatus) bool {
		return slices.ContainsFunc(a.Paths, func(path v1alpha1.Path) bool { return path.Node == f.cfg.Node && !path.Exported })
	})
	return report.Generation == volume.Generation && report.Error == "" && report.NextCut <= status.NextCut &&
		min(status.ObservedGeneration, status.FencedGeneration) >= volume.Generation && !awaitsExport &&
		meta.IsStatusConditionTrue(status.Conditions, v1alpha1.ConditionReady)
}

// gatewayReport is empty for an engine that does not answer.
func gatewayReport(status *enginepb.Status) *v1alpha1.GatewayReport {
	report := &v1alpha1.GatewayReport{Connected: map[string][]int64{}}
	for _, connection := range status.GetConnections() {
		id := string(v1alpha1.NewID(connection.GetVolume()))
		report.Connected[id] = append(report.Connected[id], int64(connection.GetAttachEpoch()))
	}
	return report
}
