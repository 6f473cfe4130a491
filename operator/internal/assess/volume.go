package assess

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"

	"orlop.io/orlop/api/v1alpha1"
)

// ReasonNoShardMap is why a volume waits until there is a map for its replication factor.
const ReasonNoShardMap = v1alpha1.ReasonNoShardMap

// ObservedVolume is one view of a volume or a snapshot.
type ObservedVolume struct {
	Volume *v1alpha1.Volume
	// Nil when there is none of that name.
	Cluster *v1alpha1.StorageCluster
	// The map for the volume's replication factor, or nil.
	Map     *v1alpha1.ShardMap
	Reports Reports
	// Another object that has this volume's id and precedes it, or nil.
	Original *v1alpha1.Volume
	// The gateways that seem to be up have had their time.
	Overdue bool
	// Set by Pin.
	storeIsGone bool
}

// Pin stands in a map for a pinned volume, whose store has one that the API never sees. `shared` is the cluster's own.
func (o *ObservedVolume) Pin(shared *v1alpha1.ShardMap) {
	pinned := *o.Volume.Spec.Pinned
	o.Map = &v1alpha1.ShardMap{
		Spec:   v1alpha1.ShardMapSpec{ClusterID: shared.Spec.ClusterID, Members: []v1alpha1.Member{pinned}, Active: []v1alpha1.ID{pinned.Store}},
		Status: shared.Status,
	}
	report := o.Reports[pinned.Node]
	o.storeIsGone = !slices.Contains(shared.Spec.Members, pinned) || report != nil && report.Store != "" && report.Store != pinned.Store
}

// Gone is true when the order to delete is carried out, so that the object can be removed.
func (o *ObservedVolume) Gone() bool {
	if !o.Volume.Spec.DeleteData {
		return false
	}
	if o.unplaced() != nil {
		// An object that no cluster ever took up stands for no data.
		return o.Volume.Status.ClusterID == ""
	}
	return o.storeIsGone || !slices.ContainsFunc(o.witnesses(), func(m v1alpha1.Member) bool { return !o.report(m).Purged })
}

// NeedsPersistentVolume is true for an adopted volume that was not yet given one.
func (o *ObservedVolume) NeedsPersistentVolume() bool {
	spec := &o.Volume.Spec
	return spec.BaseRevision > 0 && !o.Volume.IsSnapshot() && !spec.DeleteData && o.Volume.Status.PersistentVolume == "" && o.unplaced() == nil
}

// Status folds the nodes' reports. What was once stored, exported or fenced stays so, because an
// engine keeps it on its drives.
func (o *ObservedVolume) Status() v1alpha1.VolumeStatus {
	volume := o.Volume
	status := *volume.Status.DeepCopy()
	status.ObservedGeneration = volume.Generation
	setReady := func(problems ...Problem) {
		setCondition(&status.Conditions, volume.Generation, v1alpha1.ConditionReady, problems, Problemf("Stored", "A storage node has stored it."))
	}
	if problem := o.unplaced(); problem != nil {
		setReady(*problem)
		return status
	}
	status.ClusterID = o.Map.Spec.ClusterID

	stored := meta.IsStatusConditionTrue(status.Conditions, v1alpha1.ConditionReady)
	var problems []Problem
	var unpurged []string
	for _, member := range o.Map.Spec.Members {
		report := o.report(member)
		if report.Generation > volume.Generation && !volume.Spec.DeleteData {
			setReady(Problemf(v1alpha1.ReasonOlderThanData,
				"%s is at generation %d, but node %q has generation %d of its id and ignores it. The data is kept. Stop its pod, delete this object, and set the StorageCluster's spec.adopt to %s.",
				volume.Title(), volume.Generation, member.Node, report.Generation, status.ClusterID))
			return status
		}
		stored = stored || report.Generation > 0
		status.NextCut = max(status.NextCut, report.NextCut)
	}
	late := false
	for _, member := range o.witnesses() {
		report := o.report(member)
		if report.Error != "" {
			problems = append(problems, Problemf("Refused", "Node %q: %s", member.Node, report.Error))
		}
		if !report.Purged {
			unpurged = append(unpurged, member.Node)
		}
		late = late || report.Late
	}
	fenced, taken := o.agreed()
	status.FencedGeneration = max(status.FencedGeneration, fenced)
	status.IdleSince = idleSince(volume, &status)
	// What is adopted was taken long ago, and nodes that have joined since then call it late.
	status.Taken = status.Taken || taken || volume.Spec.Origin != nil && volume.Spec.BaseRevision > 0

	status.Attachments = nil
	for _, attachment := range volume.Spec.Attachments {
		status.Attachments = append(status.Attachments, o.attachment(attachment))
	}

	if volume.Spec.DeleteData {
		problems = append(problems, Problemf("Deleting", "%s: its data is being freed on %s %q.", volume.Title(), plural(len(unpurged), "node"), unpurged))
	} else if o.storeIsGone {
		problems = append(problems, Problemf("StoreGone", "%s: node %q no longer has store %s, which held its only copy. Put those drives back, or delete it.",
			volume.Title(), volume.Spec.Pinned.Node, volume.Spec.Pinned.Store))
	} else if origin := volume.Spec.Origin; origin != nil && !status.Taken && late {
		problems = append(problems, Problemf(v1alpha1.ReasonLate, "%s came after %s %q was cut again or deleted. The CSI controller makes it anew.", volume.Title(), origin.Kind, origin.Name))
	} else if origin != nil && !status.Taken {
		problems = append(problems, Problemf("Pending", "%s: not every storage node has taken it yet. If this lasts, see StorageCluster %q.", volume.Title(), volume.Spec.Cluster))
	} else if !stored {
		problems = append(problems, Problemf("Pending", "%s: no storage node has stored it yet. If this lasts, see StorageCluster %q.", volume.Title(), volume.Spec.Cluster))
	}
	setReady(problems...)
	return status
}

// unplaced says why no engine is given this volume.
func (o *ObservedVolume) unplaced() *Problem {
	name, spec := o.Volume.Title(), o.Volume.Spec
	switch bound := o.Volume.Status.ClusterID; {
	case o.Original != nil:
		return new(Problemf("DuplicateID", "%s has the id of Volume %q, and is ignored. Delete this object.", name, o.Original.Name))
	case o.Cluster == nil:
		return new(Problemf("NoCluster", "%s: there is no StorageCluster %q. Create it.", name, spec.Cluster))
	case o.Map == nil || o.Map.Spec.ClusterID != o.Cluster.Status.ID:
		return new(Problemf(ReasonNoShardMap,
			"%s: StorageCluster %q has no shard map for replicationFactor %d yet. That needs nodes up in as many failure domains. See its status.",
			name, spec.Cluster, spec.ReplicationFactor))
	case bound != "" && bound != o.Cluster.Status.ID:
		return new(Problemf("OtherCluster",
			"%s has its data in cluster %s, but StorageCluster %q is now %s. Bring the old cluster back, or delete this object.",
			name, bound, spec.Cluster, o.Cluster.Status.ID))
	}
	return nil
}

func (o *ObservedVolume) report(member v1alpha1.Member) v1alpha1.VolumeReport {
	return o.Reports.volume(member, o.Volume.Spec.ID)
}

// volume is zero where the member has not reported the volume.
func (r Reports) volume(member v1alpha1.Member, id v1alpha1.ID) v1alpha1.VolumeReport {
	if node := r.of(member); node != nil {
		byID := func(r v1alpha1.VolumeReport, id v1alpha1.ID) int { return cmp.Compare(r.ID, id) }
		if i, found := slices.BinarySearchFunc(node.Volumes, id, byID); found {
			return node.Volumes[i]
		}
	}
	return v1alpha1.VolumeReport{}
}

func (o *ObservedVolume) isUp(node string) bool {
	return slices.ContainsFunc(o.Cluster.Status.Nodes, func(n v1alpha1.ClusterNode) bool { return n.Name == node && n.Up })
}

// servesPinned is true for a node that runs and has handed over, which takes it out of the shared maps alone.
func (o *ObservedVolume) servesPinned(node string) bool {
	report := o.Reports[node]
	return o.Volume.Spec.Pinned != nil && slices.Contains(o.Map.Status.HandingOver, node) && report != nil && readiness(report).Reason == v1alpha1.ReasonServing
}

func (o *ObservedVolume) attachment(attachment v1alpha1.Attachment) v1alpha1.AttachmentStatus {
	var old v1alpha1.AttachmentStatus
	for _, candidate := range o.Volume.Status.Attachments {
		if candidate.Epoch == attachment.Epoch {
			old = candidate
		}
	}

	status := v1alpha1.AttachmentStatus{Epoch: attachment.Epoch, Host: attachment.Host, Protection: attachment.Protection()}
	var served, lagging bool
	for position, gateway := range attachment.Gateways {
		if gateway == v1alpha1.NoGateway {
			continue
		}
		path := v1alpha1.Path{Node: gateway, Connected: o.Reports.connected(gateway, o.Volume, &attachment)}
		for _, endpoint := range o.Map.Status.Endpoints {
			if endpoint.Node == gateway {
				// A gateway takes one controller at a time. So a host's paths, and the first paths of its volumes, take the subnets in turn.
				addresses := endpoint.StorageAddresses()
				turn := int((o.Volume.Spec.ID.Uint64() + uint64(position)) % uint64(len(addresses)))
				path.Address, path.Port = addresses[turn].Address, endpoint.NVMePort
				if len(addresses) > 1 {
					other := addresses[(turn+1)%len(addresses)]
					path.FallbackAddress, path.FallbackRDMA = other.Address, other.RDMA && !attachment.TLS
				}
				if attachment.TLS {
					path.Port = endpoint.NVMeTLSPort
				} else {
					path.RDMA = addresses[turn].RDMA
				}
				path.Exported = slices.ContainsFunc(old.Paths, func(p v1alpha1.Path) bool { return p.Node == gateway && p.Exported }) ||
					o.report(endpoint.Member).Generation == o.Volume.Generation
			}
		}
		path.Down = !o.isUp(gateway) && !o.servesPinned(gateway)
		status.Paths = append(status.Paths, path)
		served = served || path.Exported && !path.Down
		// A host tries all its paths at once, so a gateway that is up is worth a moment's wait.
		lagging = lagging || !path.Exported && !path.Down
	}
	status.Ready = old.Ready || served && (!lagging || o.Overdue)
	return status
}
