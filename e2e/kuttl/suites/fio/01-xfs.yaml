apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: xfs}
spec:
  storageClassName: fio-xfs
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: 512Mi}}
---
apiVersion: v1
kind: Pod
metadata: {name: xfs}
spec:
  nodeSelector: {kubernetes.io/hostname: node-2}
  restartPolicy: Never
  terminationGracePeriodSeconds: 1
  securityContext: {runAsUser: 1000, runAsGroup: 1000, fsGroup: 1000}
  containers:
    - name: main
      image: localhost/lab-test:dev
      command: [sh, -ec]
      args:
        - |
          grep -E '^/dev/(nvme|dm-|mapper/orlop-).* /data xfs ' /proc/mounts
          fio /jobs/filesystem.fio
      volumeMounts: [{name: data, mountPath: /data}, {name: jobs, mountPath: /jobs}]
  volumes:
    - {name: data, persistentVolumeClaim: {claimName: xfs}}
    - {name: jobs, configMap: {name: jobs}}
