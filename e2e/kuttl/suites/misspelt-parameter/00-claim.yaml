apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: misspelt}
provisioner: csi.orlop.io
parameters: {compresion: dense}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: data}
spec:
  storageClassName: misspelt
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: 256Mi}}
