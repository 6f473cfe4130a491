apiVersion: kuttl.dev/v1beta1
kind: TestStep
delete:
  - {apiVersion: v1, kind: Pod, name: reader}
  - {apiVersion: v1, kind: PersistentVolumeClaim, name: data}
