# For orlop-csi and csi-provisioner, which share a pod.
kind: ClusterRole
rules:
  - {apiGroups: [orlop.io], resources: [volumes], verbs: [get, create, update]}
  - {apiGroups: [orlop.io], resources: [snapshots], verbs: [get, list, create, update]}
  - {apiGroups: [orlop.io], resources: [storageclusters], verbs: [list]}
  - {apiGroups: [""], resources: [nodes], verbs: [get]}
  - {apiGroups: [""], resources: [persistentvolumes], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get, list, watch, update]}
  - {apiGroups: ["", events.k8s.io], resources: [events], verbs: [create, patch]}
  - {apiGroups: [storage.k8s.io], resources: [storageclasses], verbs: [get, list, watch]}
  - {apiGroups: [storage.k8s.io], resources: [volumeattachments], verbs: [get, list, watch, patch]}
  - {apiGroups: [storage.k8s.io], resources: [volumeattachments/status], verbs: [patch]}
---
kind: Role
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [orlop-csi-attacher, csi-orlop-io], verbs: [get, update]}
