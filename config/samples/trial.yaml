# A trial on three or more nodes, with sparse files as drives.
apiVersion: orlop.io/v1alpha1
kind: StorageCluster
metadata:
  name: main
spec:
  replicationFactor: 3
  memory: 512Mi
  cpu: 500m
  drives:
    cache:
      - file: {path: /var/lib/orlop/cache.img, size: 1Gi}
    capacity:
      - file: {path: /var/lib/orlop/capacity.img, size: 10Gi}
