# templates/csi-node-policy.yaml narrows what a patch may change.
kind: ClusterRole
rules:
  - {apiGroups: [orlop.io], resources: [volumes], verbs: [get, patch, watch]}
---
kind: Role
rules:
  - {apiGroups: [""], resources: [secrets], resourceNames: [orlop-host-key], verbs: [get]}
