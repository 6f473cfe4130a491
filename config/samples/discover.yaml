# Claims nothing, and preempts no pod. See what the nodes have with: kubectl get drives -o wide
apiVersion: orlop.io/v1alpha1
kind: StorageCluster
metadata:
  name: main
spec: {}
