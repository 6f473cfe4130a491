package v1alpha1

// Conditions of a StorageCluster that say how well the plan protects the data.
const (
	// ConditionRebuildable is true while the copies of any one node could be rebuilt on the others.
	ConditionRebuildable = "Rebuildable"
	// ConditionZonesSpread is there while nodes are in several zones, and says whether the copies are spread over them.
	ConditionZonesSpread = "ZonesSpread"
)

// Reasons why copies cannot go to other nodes.
const (
	// ReasonNoRoom means that the other nodes are too full.
	ReasonNoRoom = "NoRoom"
	// ReasonNoSpareNode means that every other failure domain has a copy already.
	ReasonNoSpareNode = "NoSpareNode"
)

// Tolerance is how many nodes, zones or other failure domains can be lost at once, with the copies that are in sync now.
type Tolerance struct {
	// "node", "zone", or the label that spec.failureDomain names.
	Of string `json:"of"`
	// Writes go on through the loss of any this many.
	Writes int32 `json:"writes"`
	// No data is lost with any this many.
	Data int32 `json:"data"`
}
