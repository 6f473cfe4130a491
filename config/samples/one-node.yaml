# One copy on one node, which may be the control plane. The write log takes a slice of the drive.
# Label the node first: kubectl label node NAME orlop.io/storage=true
apiVersion: orlop.io/v1alpha1
kind: StorageCluster
metadata:
  name: main
spec:
  replicationFactor: 1
  nodeSelector:
    orlop.io/storage: "true"
  tolerations:
    - {key: node-role.kubernetes.io/control-plane, operator: Exists}
  drives:
    capacity:
      - file: {path: /var/lib/orlop/capacity.img, size: 10Gi}
