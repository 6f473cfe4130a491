apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: block}
spec:
  storageClassName: orlop
  accessModes: [ReadWriteOnce]
  volumeMode: Block
  resources: {requests: {storage: 256Mi}}
---
apiVersion: v1
kind: Pod
metadata: {name: block}
spec:
  nodeSelector: {kubernetes.io/hostname: node-3}
  restartPolicy: Never
  terminationGracePeriodSeconds: 1
  # The container runtime gives the device the group that it has on the node: disk.
  securityContext: {runAsUser: 1000, runAsGroup: 1000, supplementalGroups: [6]}
  containers:
    - name: main
      image: localhost/lab-test:dev
      command: [sh, -ec]
      args:
        - |
          test -b /dev/data
          fio /jobs/block.fio
      volumeDevices: [{name: data, devicePath: /dev/data}]
      volumeMounts: [{name: jobs, mountPath: /jobs}]
  volumes:
    - {name: data, persistentVolumeClaim: {claimName: block}}
    - {name: jobs, configMap: {name: jobs}}
