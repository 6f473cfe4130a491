# templates/csi-node-policy.yaml narrows what a patch may change.
kind: ClusterRole
rules:
  - {apiGroups: [orlop.io], resources: [volumes], verbs: [get, patch, watch]}
  # templates/host-report-policy.yaml narrows this one.
  - {apiGroups: [storage.k8s.io], resources: [csinodes], verbs: [patch]}
---
kind: Role
rules:
  - {apiGroups: [""], resources: [secrets], resourceNames: [orlop-host-key], verbs: [get]}
