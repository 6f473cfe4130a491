apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: fio-xfs}
provisioner: csi.orlop.io
parameters: {csi.storage.k8s.io/fstype: xfs, compression: dense}
