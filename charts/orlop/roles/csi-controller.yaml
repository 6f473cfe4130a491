# For orlop-csi and its sidecars, which share a pod.
kind: ClusterRole
rules:
  - {apiGroups: [orlop.io], resources: [volumes], verbs: [get, list, create, update]}
  - {apiGroups: [orlop.io], resources: [snapshots], verbs: [get, list, create, update]}
  - {apiGroups: [orlop.io], resources: [storageclusters, storagenodes], verbs: [list]}
  - {apiGroups: [orlop.io], resources: [shardmaps], verbs: [get]}
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [persistentvolumes], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get, list, watch, update]}
  - {apiGroups: [""], resources: [persistentvolumeclaims/status], verbs: [patch]}
  - {apiGroups: ["", events.k8s.io], resources: [events], verbs: [create, patch]}
  - {apiGroups: [storage.k8s.io], resources: [csinodes, storageclasses, volumeattributesclasses], verbs: [get, list, watch]}
  - {apiGroups: [storage.k8s.io], resources: [volumeattachments], verbs: [get, list, watch, patch]}
  - {apiGroups: [storage.k8s.io], resources: [volumeattachments/status], verbs: [patch]}
  - apiGroups: [snapshot.storage.k8s.io, groupsnapshot.storage.k8s.io]
    resources: [volumesnapshotclasses, volumegroupsnapshotclasses]
    verbs: [get, list, watch]
  - apiGroups: [snapshot.storage.k8s.io, groupsnapshot.storage.k8s.io]
    resources: [volumesnapshots, volumesnapshotcontents, volumegroupsnapshotcontents]
    verbs: [get, list, watch, update, patch]
  - apiGroups: [snapshot.storage.k8s.io, groupsnapshot.storage.k8s.io]
    resources: [volumesnapshotcontents/status, volumegroupsnapshotcontents/status]
    verbs: [update, patch]
---
kind: Role
rules:
  - {apiGroups: [""], resources: [secrets], resourceNames: [orlop-query, orlop-metrics], verbs: [get]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [orlop-csi-attacher, csi-orlop-io, external-resizer-csi-orlop-io, external-snapshotter-leader-csi-orlop-io]
    verbs: [get, update]
