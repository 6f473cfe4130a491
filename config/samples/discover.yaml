# Claims nothing. See what the nodes have with: kubectl get drives -o wide
apiVersion: orlop.io/v1alpha1
kind: StorageCluster
metadata:
  name: main
spec: {}
