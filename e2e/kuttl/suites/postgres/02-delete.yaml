apiVersion: kuttl.dev/v1beta1
kind: TestStep
delete:
  - {apiVersion: apps/v1, kind: StatefulSet, name: db}
  - {apiVersion: v1, kind: PersistentVolumeClaim, name: data-db-0}
