# Three copies on NVMe drives, with an Optane drive for each node's write log.
apiVersion: orlop.io/v1alpha1
kind: StorageCluster
metadata: {name: main}
spec:
  replicationFactor: 3
  drives:
    cache: [{model: "INTEL SSDPE21K*"}]
    capacity: [{transport: nvme, minSize: 900Gi}]
