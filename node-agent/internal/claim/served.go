package claim

import (
	"orlop.io/orlop/node-agent/enginepb"
)

// ServedLabel is the label of a drive that the serving store uses, and nil for any other drive.
// It comes from the engine's status, so that such a drive need not be read.
func ServedLabel(status *enginepb.Status, node, path string) *enginepb.DriveLabel {
	for _, drive := range status.GetDrives() {
		if status.GetState() == enginepb.State_STATE_SERVING && drive.GetInUse() && drive.GetPath() == path {
			return &enginepb.DriveLabel{Cluster: status.GetCluster(), Node: node, Store: status.GetStore(), Role: drive.GetRole()}
		}
	}
	return nil
}

// ServedPaths are the engine's paths to the drives that the serving store uses.
func ServedPaths(status *enginepb.Status) (paths []string) {
	for _, drive := range status.GetDrives() {
		if status.GetState() == enginepb.State_STATE_SERVING && drive.GetInUse() {
			paths = append(paths, drive.GetPath())
		}
	}
	return paths
}
