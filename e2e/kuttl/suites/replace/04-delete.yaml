apiVersion: kuttl.dev/v1beta1
kind: TestStep
delete:
  - {apiVersion: v1, kind: Pod, name: load}
  - {apiVersion: v1, kind: Pod, name: keeper}
  - {apiVersion: v1, kind: PersistentVolumeClaim, name: data}
  - {apiVersion: v1, kind: PersistentVolumeClaim, name: kept}
