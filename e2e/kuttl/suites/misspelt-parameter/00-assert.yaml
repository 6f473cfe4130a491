apiVersion: kuttl.dev/v1beta1
kind: TestAssert
commands:
  - script: await-warning pvc/data 'compresion.*compression'
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: data}
status: {phase: Pending}
