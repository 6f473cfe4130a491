apiVersion: orlop.io/v1alpha1
kind: StorageCluster
metadata: {name: main}
status:
  nodes: [{name: node-1, up: true}, {name: node-2, up: true}, {name: node-3, up: true}]
---
apiVersion: orlop.io/v1alpha1
kind: Drive
status:
  node: node-1
  type: disk
  sectorSize: 512
  role: cache
  conditions: [{type: Usable, reason: Claimed}, {type: Healthy, status: "True"}]
---
apiVersion: orlop.io/v1alpha1
kind: Drive
status:
  node: node-1
  type: disk
  sectorSize: 512
  role: capacity
  conditions: [{type: Usable, reason: Claimed}, {type: Healthy, status: "True"}]
---
apiVersion: orlop.io/v1alpha1
kind: Drive
status:
  node: node-2
  type: disk
  sectorSize: 4096
  role: cache
  conditions: [{type: Usable, reason: Claimed}, {type: Healthy, status: "True"}]
---
apiVersion: orlop.io/v1alpha1
kind: Drive
status:
  node: node-2
  type: disk
  sectorSize: 4096
  role: capacity
  conditions: [{type: Usable, reason: Claimed}, {type: Healthy, status: "True"}]
---
apiVersion: orlop.io/v1alpha1
kind: Drive
status:
  node: node-3
  type: partition
  sectorSize: 512
  role: capacity
  conditions: [{type: Usable, reason: Claimed}, {type: Healthy, status: "True"}]
---
apiVersion: orlop.io/v1alpha1
kind: Drive
status:
  serial: cache-3
  conditions: [{type: Usable, reason: Blank}, {type: Healthy, status: "True"}]
