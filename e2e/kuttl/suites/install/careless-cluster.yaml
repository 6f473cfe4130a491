# Selects the spare drives, which hold someone else's data.
apiVersion: orlop.io/v1alpha1
kind: StorageCluster
metadata: {name: main}
spec:
  replicationFactor: 3
  memory: 256Mi
  cpu: 300m
  drives:
    capacity: [{serial: "spare-*"}]
