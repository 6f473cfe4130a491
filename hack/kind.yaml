# A kind node's own /dev is a snapshot, in which a newly connected volume would never appear.
kind: Cluster
apiVersion: kind.x-k8s.io/v1alpha4
nodes:
  - role: control-plane
  - {role: worker, extraMounts: [{hostPath: /dev, containerPath: /dev}]}
  - {role: worker, extraMounts: [{hostPath: /dev, containerPath: /dev}]}
  - {role: worker, extraMounts: [{hostPath: /dev, containerPath: /dev}]}
