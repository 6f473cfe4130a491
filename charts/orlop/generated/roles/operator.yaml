---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: orlop-operator
rules:
- apiGroups:
  - ""
  resources:
  - nodes
  verbs:
  - get
  - list
  - patch
  - watch
- apiGroups:
  - ""
  resources:
  - nodes/status
  verbs:
  - patch
- apiGroups:
  - ""
  resources:
  - persistentvolumeclaims
  verbs:
  - get
- apiGroups:
  - ""
  resources:
  - persistentvolumes
  verbs:
  - create
  - get
  - list
  - watch
- apiGroups:
  - ""
  resources:
  - pods
  verbs:
  - delete
  - list
- apiGroups:
  - cdi.kubevirt.io
  resources:
  - storageprofiles
  verbs:
  - get
  - update
- apiGroups:
  - events.k8s.io
  resources:
  - events
  verbs:
  - create
  - patch
- apiGroups:
  - groupsnapshot.storage.k8s.io
  resources:
  - volumegroupsnapshotclasses
  verbs:
  - list
- apiGroups:
  - groupsnapshot.storage.k8s.io
  resourceNames:
  - orlop
  resources:
  - volumegroupsnapshotclasses
  verbs:
  - update
- apiGroups:
  - orlop.io
  resources:
  - drives
  verbs:
  - list
  - watch
- apiGroups:
  - orlop.io
  resources:
  - drives/status
  - shardmaps/status
  - snapshots/status
  - storageclusters/status
  - storagenodes/status
  - volumes/status
  verbs:
  - update
- apiGroups:
  - orlop.io
  resources:
  - shardmaps
  verbs:
  - create
  - list
  - update
  - watch
- apiGroups:
  - orlop.io
  resources:
  - snapshots
  - storagenodes
  verbs:
  - delete
  - list
  - watch
- apiGroups:
  - orlop.io
  resources:
  - storageclusters
  verbs:
  - list
  - patch
  - watch
- apiGroups:
  - orlop.io
  resources:
  - volumes
  verbs:
  - delete
  - list
  - patch
  - update
  - watch
- apiGroups:
  - snapshot.storage.k8s.io
  resources:
  - volumesnapshotclasses
  verbs:
  - list
- apiGroups:
  - snapshot.storage.k8s.io
  resourceNames:
  - orlop
  resources:
  - volumesnapshotclasses
  verbs:
  - update
- apiGroups:
  - storage.k8s.io
  resources:
  - csinodes
  verbs:
  - list
  - watch
- apiGroups:
  - storage.k8s.io
  resources:
  - storageclasses
  verbs:
  - create
  - list
  - watch
- apiGroups:
  - storage.k8s.io
  resources:
  - volumeattachments
  verbs:
  - delete
  - list
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: orlop-operator
  namespace: orlop-system
rules:
- apiGroups:
  - ""
  resources:
  - pods
  verbs:
  - create
  - delete
  - list
  - watch
- apiGroups:
  - ""
  resources:
  - secrets
  verbs:
  - create
  - delete
  - get
- apiGroups:
  - ""
  resourceNames:
  - orlop-metrics
  resources:
  - secrets
  verbs:
  - update
- apiGroups:
  - ""
  resourceNames:
  - orlop-peer-tls
  resources:
  - secrets
  verbs:
  - update
- apiGroups:
  - apps
  resources:
  - daemonsets
  verbs:
  - create
  - list
  - watch
- apiGroups:
  - apps
  resourceNames:
  - orlop-node-agent
  resources:
  - daemonsets
  verbs:
  - delete
  - update
- apiGroups:
  - coordination.k8s.io
  resources:
  - leases
  verbs:
  - create
- apiGroups:
  - coordination.k8s.io
  resourceNames:
  - orlop-operator
  resources:
  - leases
  verbs:
  - get
  - update
- apiGroups:
  - policy
  resources:
  - poddisruptionbudgets
  verbs:
  - create
  - delete
  - list
  - update
  - watch
- apiGroups:
  - storage.k8s.io
  resources:
  - csistoragecapacities
  verbs:
  - create
  - delete
  - list
  - update
  - watch
