---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: orlop-agent
rules:
- apiGroups:
  - ""
  resources:
  - nodes
  verbs:
  - get
- apiGroups:
  - discovery.k8s.io
  resourceNames:
  - kubernetes
  resources:
  - endpointslices
  verbs:
  - get
- apiGroups:
  - events.k8s.io
  resources:
  - events
  verbs:
  - create
- apiGroups:
  - orlop.io
  resources:
  - accelerators
  verbs:
  - create
  - delete
  - get
  - list
- apiGroups:
  - orlop.io
  resources:
  - accelerators/status
  - drives/status
  - storagenodes/status
  verbs:
  - update
- apiGroups:
  - orlop.io
  resources:
  - drives
  verbs:
  - create
  - delete
  - get
  - list
  - watch
- apiGroups:
  - orlop.io
  resources:
  - shardmaps
  verbs:
  - create
  - get
  - list
  - update
  - watch
- apiGroups:
  - orlop.io
  resources:
  - snapshots
  - volumes
  verbs:
  - create
  - list
  - watch
- apiGroups:
  - orlop.io
  resources:
  - storageclusters
  verbs:
  - list
  - watch
- apiGroups:
  - orlop.io
  resources:
  - storagenodes
  verbs:
  - create
  - list
  - update
  - watch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: orlop-agent
  namespace: orlop-system
rules:
- apiGroups:
  - ""
  resources:
  - secrets
  verbs:
  - get
