apiVersion: kuttl.dev/v1beta1
kind: TestStep
delete:
  - {apiVersion: apps/v1, kind: Deployment, name: ext4}
  - {apiVersion: apps/v1, kind: Deployment, name: xfs}
  - {apiVersion: v1, kind: PersistentVolumeClaim, name: ext4}
  - {apiVersion: v1, kind: PersistentVolumeClaim, name: xfs}
  - {apiVersion: storage.k8s.io/v1, kind: StorageClass, name: shut-down-xfs}
