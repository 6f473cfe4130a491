apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - bases/orlop.io_accelerators.yaml
  - bases/orlop.io_drives.yaml
  - bases/orlop.io_shardmaps.yaml
  - bases/orlop.io_storageclusters.yaml
  - bases/orlop.io_storagenodes.yaml
  - bases/orlop.io_volumes.yaml
