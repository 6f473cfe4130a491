package view

import (
	"fmt"
	"slices"

	"orlop.io/orlop/api/v1alpha1"
)

// A host that has this many paths lacks none, however many it was given.
const enoughPaths = 3

// pathsOf is for the attachment that has the fewest. One that is still being made does not count.
func pathsOf(volume *v1alpha1.Volume) (usable, planned int) {
	for _, attachment := range volume.Status.Attachments {
		count := 0
		for _, path := range attachment.Paths {
			if path.Exported && !path.Down {
				count++
			}
		}
		if attachment.Ready && (planned == 0 || count < usable) {
			usable, planned = count, max(count, min(len(attachment.Paths), enoughPaths))
		}
	}
	return usable, planned
}

// connectionsOf is for the host that has the fewest, of those that have any. A host is free to take only some of its paths.
func connectionsOf(volume *v1alpha1.Volume) (fewest int) {
	for _, attachment := range volume.Status.Attachments {
		count, known := 0, true
		for _, path := range attachment.Paths {
			if known = known && (path.Down || path.Connected != nil); known && !path.Down && *path.Connected {
				count++
			}
		}
		if known && count > 0 && (fewest == 0 || count < fewest) {
			fewest = count
		}
	}
	return fewest
}

func isShutDown(volume *v1alpha1.Volume) bool {
	node, _ := volume.ShutDown()
	return node != ""
}

// gatewaysOf leaves out the nodes that are known to be down.
func (c *Cluster) gatewaysOf(volume *v1alpha1.Volume) (nodes []string) {
	for _, attachment := range volume.Status.Attachments {
		for _, path := range attachment.Paths {
			if !path.Down || c.IsStale() {
				nodes = append(nodes, path.Node)
			}
		}
	}
	return nodes
}

func (c *Cluster) isRefused(volume *v1alpha1.Volume) bool {
	return slices.Contains(c.Status.RefusedVolumes, volume.Spec.ID)
}

// accessState is what a volume's hosts meet with, apart from its copies.
func (c *Cluster) accessState(volume *v1alpha1.Volume) State {
	switch usable, planned := pathsOf(volume); {
	case c.IsStale():
		return Unknown
	case usable == 0 && planned > 0:
		return Unavailable
	case c.isRefused(volume):
		return Full
	case usable < planned:
		return Degraded
	}
	return Healthy
}

// accessProblems says nothing of a lost path while a node that lacks copies explains it.
func (c *Cluster) accessProblems(explained bool) (problems []Problem) {
	if c.IsStale() {
		return nil
	}
	add := func(reason string, holds func(*v1alpha1.Volume) bool, message string) {
		problem := Problem{Problem: v1alpha1.Problem{Condition: v1alpha1.ConditionHealthy, Reason: reason, Message: fmt.Sprintf("StorageCluster %q: %s", c.Name, message)}}
		for i := range c.Volumes {
			if holds(&c.Volumes[i]) {
				problem.Volumes = append(problem.Volumes, c.Volumes[i].Name)
			}
		}
		if len(problem.Volumes) > 0 {
			problems = append(problems, problem)
		}
	}
	in := func(state State) func(*v1alpha1.Volume) bool {
		return func(volume *v1alpha1.Volume) bool { return c.accessState(volume) == state }
	}
	add("NoPath", in(Unavailable), "some volumes have no gateway that is up, so their I/O waits. Bring back a node that is down, or restart their pods.")
	add("FilesystemShutDown", isShutDown, "the filesystems of some volumes have shut down. Their pods are restarted once writes can succeed. Their claims' events say more.")
	add("WritesRefused", c.isRefused, "writes to some volumes have failed for lack of room. Add drives or nodes, or delete volumes and snapshots.")
	if !explained {
		add("PathsMissing", in(Degraded), "some volumes have lost a path, because a gateway is down or has left. If this lasts, bring it back or restart their pods.")
	}
	return problems
}
