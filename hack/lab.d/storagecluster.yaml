# node-1's drives have 512-byte sectors and node-2's have 4096. node-3 has one partition, and no cache drive.
apiVersion: orlop.io/v1alpha1
kind: StorageCluster
metadata: {name: main}
spec:
  replicationFactor: 3
  nodeSelector: {lab/storage: "true"}
  # Emulated guests stall for many seconds.
  failureTimeout: 60s
  memory: 256Mi
  cpu: 300m
  drives:
    cache: [{serial: "cache-*"}]
    capacity: [{serial: "capacity-*"}]
  nodeOverrides:
    - name: node-3
      drives:
        capacity: [{path: /dev/disk/by-id/nvme-QEMU_NVMe_Ctrl_capacity-3-part2}]
