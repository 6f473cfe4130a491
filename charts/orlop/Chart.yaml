apiVersion: v2
name: orlop
description: Replicated, compressed and deduplicated block storage from the drives in your nodes
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.31.0-0"
keywords: [storage, csi, nvme, spdk]
annotations:
  artifacthub.io/license: Apache-2.0
dependencies:
  - {name: snapshot-crds, version: 0.1.0, alias: snapshotController, condition: snapshotController.enabled}
