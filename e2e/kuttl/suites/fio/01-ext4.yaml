apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: ext4}
spec:
  storageClassName: orlop
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: 256Mi}}
---
apiVersion: v1
kind: Pod
metadata: {name: ext4}
spec:
  nodeSelector: {kubernetes.io/hostname: node-1}
  restartPolicy: Never
  terminationGracePeriodSeconds: 1
  securityContext: {runAsUser: 1000, runAsGroup: 1000, fsGroup: 1000}
  containers:
    - name: main
      image: localhost/lab-test:dev
      command: [sh, -ec]
      args:
        - |
          grep -E '^/dev/(nvme|dm-|mapper/orlop-).* /data ext4 ' /proc/mounts
          fio /jobs/filesystem.fio
      volumeMounts: [{name: data, mountPath: /data}, {name: jobs, mountPath: /jobs}]
  volumes:
    - {name: data, persistentVolumeClaim: {claimName: ext4}}
    - {name: jobs, configMap: {name: jobs}}
